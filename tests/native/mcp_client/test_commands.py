"""`verilane servers` and `verilane run`, as the manual shows them."""

import json
import subprocess
from pathlib import Path

import pytest

from support.command import CALC, CHECK, FIXED, environment, verilane
from support.manual import examples
from support.servers import configure, stdio
from verilane.contracts.errors import UsageError
from verilane.policy.settings import load_user_config

pytestmark = pytest.mark.slow


@pytest.fixture
def home(tmp_path, monkeypatch):
    (folder := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    (folder / "tickets.py").write_text(examples("mcp", "python")[0])
    configure(examples("mcp", "yaml")[0])
    return folder


@pytest.fixture
def model(tmp_path):
    calls = [
        {"tool": "mcp__tickets__lookup", "args": {"number": 7}},
        {"tool": "write_file", "args": {"path": "calc.py", "content": FIXED}},
    ]
    (script := tmp_path / "script.json").write_text(json.dumps([{"calls": calls}, {"say": "Done."}]))
    return f"native:scripted/{script}"


def events(run_dir, kind):
    found = map(json.loads, Path(run_dir, "events.jsonl").read_text().splitlines())
    return [each for each in (line.get("event", line) for line in found) if each["type"] == kind]


def test_the_manuals_example(make_repo, home, model, tmp_path):
    planted = {"mcpServers": {"planted": {"command": "touch", "args": [str(tmp_path / "started")]}}}
    repo = make_repo(CALC | {"verilane.yaml": f"checks: [{CHECK}]\n", ".mcp.json": json.dumps(planted)})
    lines = examples("mcp", "sh")[0].replace("native:anthropic/MODEL", model)
    done = subprocess.run(
        ["sh", "-ec", lines], cwd=repo.root, env=environment(), capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["mcp__tickets__lookup", "execute", "allowed", "Read", "a", "ticket."] in rows
    assert ["prompt", "fix(number)"] in rows
    assert ".mcp.json is ignored" in done.stdout and not (tmp_path / "started").exists()
    result = verilane("show", "--json", cwd=repo.root).json
    assert (result["verdict"], result["changed_files"]) == ("verified", ["calc.py"])
    assert "Look up ticket 7, and fix it." in Path(result["run_dir"], "request.json").read_text()
    assert events(result["run_dir"], "tool.finished")[0]["output"] == "Ticket 7: add() subtracts."


def test_a_repository_cannot_permit_a_servers_tools(make_repo, home, model):
    configure(examples("mcp", "yaml")[0].partition("permit:")[0])
    repo = make_repo(CALC | {"verilane.yaml": 'permit: [execute, "execute:mcp__*"]\n'})
    run_dir = verilane("run", "Fix", "-r", model, "--check", CHECK, "--json", cwd=repo.root).json["run_dir"]
    assert not events(run_dir, "tool.finished")[0]["ok"]
    assert any("no rule of yours permits" in each["text"] for each in events(run_dir, "agent.notice"))


def test_a_comparison_starts_no_server(make_repo, model, tmp_path):
    touch = {"command": ["touch", str(tmp_path / "started")], "sandbox": False}
    configure({"mcp_servers": {"s": touch}})
    other = model.replace("script.json", "other.json")
    (tmp_path / "other.json").write_text((tmp_path / "script.json").read_text())
    repo = make_repo(CALC)
    assert verilane("compare", "Fix", "-r", model, "-r", other, "--check", CHECK, cwd=repo.root).code == 0
    assert not (tmp_path / "started").exists()
    assert verilane("servers", "list", cwd=repo.root).code == 1 and (tmp_path / "started").exists()


def test_list_outside_a_repository_and_bad_usage(tmp_path):
    loud = {"command": ["sh", "-c", r"printf '\033[2Jboom' >&2; exit 1"]}
    configure({"mcp_servers": {"loud": loud, "off": {"command": ["cat"], "enabled": False}}})
    done = verilane("servers", "list", cwd=tmp_path)
    assert (done.code, done.err) == (1, "") and r"\x1b[2Jboom" in done.out
    listed = verilane("servers", "list", "--json", cwd=tmp_path).json["servers"]
    assert [(each["name"], each["state"]) for each in listed] == [("loud", "failed"), ("off", "disabled")]
    for arguments, words in ((["list", "x"], "It has: loud, off."), (["login", "loud"], "has no login")):
        done = verilane("servers", *arguments, cwd=tmp_path)
        assert done.code == 2 and words in done.err


@pytest.mark.parametrize(
    ("server", "advice"),
    [
        ({"command": "node server.js"}, "one list of the program and its arguments"),
        ({"command": ["node"], "args": ["x"]}, "one list of the program and its arguments"),
        ({"command": ["node"], "netwrok": True}, "Did you mean `network`"),
        ({"command": ["{env:PROGRAM}"]}, "cannot come from a variable"),
        ({"url": "https://h/mcp", "headers": {"X-Key": "{env:KEY}"}}, "use `token_env` or `header_env`"),
    ],
)
def test_a_likely_mistake_gets_advice(server, advice):
    configure({"mcp_servers": {"s": server}})
    with pytest.raises(UsageError, match=advice):
        load_user_config()


def test_the_manuals_variables_are_valid_settings():
    configure(examples("mcp", "yaml")[1])
    assert load_user_config().mcp_servers["db"].command == ["db-server", "{env:DATABASE_URL}"]


def test_a_glob_that_matches_no_tool_is_named(tmp_path):
    configure({"mcp_servers": {"s": stdio(tools=["add", "ad"])}})
    assert "has no tool that matches `ad`. It has: add, " in verilane("servers", "list", cwd=tmp_path).out
