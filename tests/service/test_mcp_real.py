"""The real CLIs call `verilane mcp`, set up as the manual says. They run offline, on the scripted model."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import verilane
from support.chats import DONE, FIX, scripted
from support.command import BROKEN, CALC, CHECK
from support.manual import examples
from support.real_cli import RealCli, run_here
from verilane.runtimes.scripted import Call, Say, Shell

pytestmark = pytest.mark.real

WAITING = {
    "CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "120000",
    "MCP_CONNECTION_NONBLOCKING": "0",
    "MCP_CONNECT_TIMEOUT_MS": "120000",
    "MCP_TIMEOUT": "120000",
}
"""The scripted model answers at once, so the CLI must wait for its servers before it asks."""


@pytest.fixture
def repo(make_repo):
    return make_repo({**CALC, "verilane.yaml": f"checks: [{CHECK}]\n"})


def start(cli, repo, script, argv):
    done, requests = cli._offline(run_here, script, argv, repo.root)
    assert done.returncode == 0, done.stdout + done.stderr
    return requests


def stored_results(cli):
    return [
        json.loads(each.read_text()) for each in cli.home.glob(".local/state/verilane/runs/*/result.json")
    ]


def test_claude_code_delegates_and_gets_the_verdict(repo, tmp_path):
    cli = RealCli("claude", tmp_path / "cli", env=WAITING)
    line = examples("mcp-server", "sh")[0].replace("-r codex", f"-r {scripted(tmp_path, FIX, DONE)}")
    start(cli, repo, [], [*shlex.split(line), "--wait", "300"])
    script = [Call("mcp__verilane__delegate", {"task": "Fix add."}), Say("It is verified.")]
    requests = start(cli, repo, script, ["claude", "-p", "Delegate it.", "--allowedTools", "mcp__verilane"])

    blocks = [block for each in requests[-1].body["messages"] for block in each["content"]]
    (answer,) = (
        each["content"] for each in blocks if isinstance(each, dict) and each["type"] == "tool_result"
    )
    report, _ = json.JSONDecoder().raw_decode(answer if isinstance(answer, str) else answer[0]["text"])
    (result,) = stored_results(cli)
    assert (report["verdict"], report["id"]) == ("verified", result["run_id"])
    assert "+    return a + b" in report["untrusted"]["patch"]
    assert repo.read("calc.py") == BROKEN


AGAIN = """
import anyio, os
from mcp import Client, StdioServerParameters

async def main():
    few = {"PYTHONPATH": os.environ["PYTHONPATH"]}
    for folder, env in ((".", few), ("/", dict(os.environ))):
        server = StdioServerParameters(command="verilane", args=["mcp"], cwd=folder, env=env)
        async with Client(server) as client:
            print((await client.call_tool("delegate", {"task": "Again."})).content[0].text)

anyio.run(main)
"""


def test_an_agent_of_a_run_starts_no_further_one_by_either_mark(repo, tmp_path):
    # A sandbox does not show the checkout that an editable install points to.
    shutil.copytree(Path(verilane.__file__).parent, tmp_path / "site/verilane")
    cli = RealCli("claude", tmp_path / "cli", env={"PYTHONPATH": str(tmp_path / "site")})
    repo.commit({"again.py": AGAIN})
    ran = cli.run([Shell("python3 again.py"), Say("GIVE_UP: It is refused.")], repo, "--repair", "0")
    assert json.dumps(ran.requests[-1].body).count("so no further agent is started") == 2


def test_codex_takes_the_manuals_settings(repo, tmp_path):
    settings = examples("mcp-server", "toml")[0]
    cli = RealCli(
        "codex",
        tmp_path / "cli",
        settings={".codex/config.toml": f"\n{settings}required = true\nstartup_timeout_sec = 120\n"},
    )
    requests = start(
        cli, repo, [Say("Hello.")], ["sh", "-c", "codex exec --skip-git-repo-check Hello </dev/null"]
    )
    assert any(each.mentions("mcp__verilane: Verilane judges code changes") for each in requests)
