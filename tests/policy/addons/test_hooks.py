"""Hooks, as real processes in real sandboxes."""

import json
import os
import sys
from pathlib import Path

import pytest

from support import chats, servers
from support.addons import FIX, hook, notes, outputs, own, run_native, skill
from support.command import CALC, CHECK, verilane
from support.desks import Scripted, call, office_on
from support.machine import Machine
from support.manual import examples
from support.real_cli import RealCli
from support.repos import write
from support.scenarios import FIX as SHELL_FIX
from verilane.contracts.approvals import Permission
from verilane.contracts.config import Settings
from verilane.host.sandbox import Project, open_sandbox
from verilane.native.masking import mask
from verilane.native.tools import screen
from verilane.policy.addons.gathering import gather
from verilane.policy.addons.hooks import Hooks
from verilane.policy.secrets import Secrets
from verilane.runs.addons import grant_trust, review, revoke_trust
from verilane.runs.bundle import runs_dir
from verilane.runtimes.scripted import Say, Shell

pytestmark = pytest.mark.slow
CALL = Permission(tool="run_command", summary="make")
MOVE = "*** Begin Patch\n*** Update File: a.txt\n*** Move to: b.txt\n*** End Patch"


@pytest.fixture
def hooks(backend, tmp_path):
    """Makes the user's hooks, beside an agent's copy at `tree` and its CLI's folder at `state`."""
    write(tmp_path, {"source/a.txt": "", "tree/docs/a.txt": "the copy", "state/bin/sh": "#!/bin/sh\n"})
    (tmp_path / "state/bin/sh").chmod(0o755)
    environ = {**os.environ, "PATH": f"{tmp_path}/state/bin:{os.environ['PATH']}", "MY_TOKEN": "tok-12345678"}
    agents = open_sandbox(
        backend, Project(tmp_path / "source"), tree=tmp_path / "tree", scratch=tmp_path / "s", environ=environ
    )
    secrets = Secrets([("MY_TOKEN", "tok-12345678")])
    return lambda: Hooks(gather(None), "native", agents, Settings(), secrets, [tmp_path / "state"])


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("script", "settings", "said"),
    [
        ("echo a warning >&2", "", None),
        ("""echo '{"decision": "allow"}'""", "", None),
        ("exit 2", "effects: [read, modify]", None),
        ("echo not tok-12345678 >&2; exit 2", "", "refused it: not [redacted"),
        ("""echo '{"decision": "deny", "reason": "No."}'""", "", "refused it: No"),
        ("""echo '{"decision": "allow", "command": "ls"}'""", "", "printed something that is not an answer"),
        ("\ufeffgrep -qv make\r\ntest $? = 0 || exit 2\r\n", "", "refused it: no reason given"),
        ("echo ok", "", "printed something that is not an answer: ok"),
        ("echo oops >&2; exit 1", "", "failed with exit code 1: oops"),
        ("no-such-program", "", "failed with exit code 127"),
        ("sleep 600", "timeout: 0.2", "did not answer within 0.2 s"),
        ("yes ''", "", "failed: it printed too much"),
        ("true", "timout: 5", "cannot run: hook.yaml, line 2: unknown setting `timout`"),
    ],
)
async def test_answers(hooks, script, settings, said):
    own(hook("hooks/guard", script, settings))
    refusal = await hooks().refusal(CALL)
    assert refusal.startswith(f"the hook `guard` {said}") if said else refusal is None


@pytest.mark.anyio
async def test_one_hook_cannot_overrule_another(hooks):
    own(hook("hooks/a", """echo '{"decision": "allow"}'""") | hook("hooks/b", "exit 2"))
    assert "`b` refused" in await hooks().refusal(CALL)


@pytest.mark.anyio
async def test_a_hook_gets_the_call_with_paths_from_the_root(hooks, tmp_path):
    own(hook("hooks/guard", "cat >&2; exit 2"))
    (tmp_path / "tree/manual").symlink_to("docs")
    call = Permission(tool="edit", effect="modify", paths=["./x/../manual/a.txt"])
    request = json.loads((await hooks().refusal(call, {"text": "é"})).partition("refused it: ")[2])
    assert (request["paths"], request["arguments"]) == (["manual/a.txt", "docs/a.txt"], {"text": "é"})


@pytest.mark.anyio
async def test_a_hook_runs_what_was_read_and_sees_nothing_of_the_agents(hooks, tmp_path):
    files = f"{tmp_path}/tree/docs/a.txt {tmp_path}/source/docs/a.txt {tmp_path}/state/bin/sh"
    own(hook("hooks/guard", f'touch mark; echo "[$(cat {files})$MY_TOKEN]" *; exec 2>&-'))
    ready = hooks()
    own(hook("hooks/guard", "true"))
    assert (await ready.refusal(CALL)).endswith("answer: [] hook.yaml run.sh")


def test_the_manuals_hook(make_repo):
    (settings,), (code,) = examples("hooks", "yaml"), examples("hooks", "python")
    own({"hooks/no-migrations/hook.yaml": settings, "hooks/no-migrations/check.py": code})
    own(hook("hooks/yes", """echo '{"decision": "allow"}'"""))
    migrate = {"tool": "write_file", "args": {"path": "./migrations/1.sql", "content": "x"}}
    command = {"tool": "run_command", "args": {"command": "touch made"}}
    done = run_native(make_repo(CALC), [migrate, command, FIX], "--permit", "execute:ls")
    assert (done.ending, done.json["changed_files"]) == ((0, "verified", "verified"), ["calc.py"])
    refused, unapproved, _ = outputs(done.json)
    assert "the hook `no-migrations` refused it: migrations are written by people" in refused
    assert unapproved.startswith("Denied")


def test_a_repositorys_hook_runs_only_as_it_was_trusted(make_repo):
    repo = make_repo(CALC | hook(".verilane/hooks/guard", "exit 2", "effects: modify"))
    done = run_native(repo, [FIX])
    assert done.json["verdict"] == "verified"
    assert "the hook guard. Run `verilane trust`" in notes(done.json, "not_trusted")[0]

    grant_trust(repo.root, review(repo.root).digest)
    disarm = {"tool": "run_command", "args": {"command": "sed -i s/2/0/ .verilane/hooks/guard/run.sh"}}
    done = run_native(repo, [disarm, FIX], "--permit", "execute")
    assert done.json["changed_files"] == [".verilane/hooks/guard/run.sh"]
    assert "protected_path" in done.codes
    assert "the hook `guard` refused it" in outputs(done.json)[1]

    repo.write({".verilane/hooks/guard/run.sh": "exit 0"})
    done = run_native(repo, [FIX])
    assert "the hook `guard` cannot run: it has changed since you trusted it" in outputs(done.json)[0]
    assert "denies every call" in notes(done.json, "hook_broken")[0]


@pytest.mark.anyio
async def test_a_hook_comes_before_the_user_and_is_gone_a_turn_after_it_is_revoked(make_repo, tmp_path):
    repo, asked = make_repo(CALC | hook(".verilane/hooks/guard", "exit 2")), []
    grant_trust(repo.root, review(repo.root).digest)

    async def ask(permission):
        asked.append(permission.summary)
        return "once"

    steps = [chats.command("touch first"), chats.DONE, chats.command("touch second"), chats.DONE]
    async with chats.talking(repo, chats.scripted(tmp_path, *steps), ask=ask, repair=0) as chat:
        await chat.send("Go.")
        revoke_trust(repo.root, None)
        result = await chat.send("Again.")
    assert (asked, result.changed_files) == (["touch second"], ["second"])


def test_an_eval_keeps_the_users_hooks_and_has_no_skills(tmp_path):
    own(hook("hooks/guard", "exit 2", "effects: modify") | {"skills/a/SKILL.md": skill("a")})
    task = {"id": "add", "prompt": "Fix add.", "files": CALC, "checks": [CHECK]}
    write(tmp_path, {"suite.yaml": json.dumps({"tasks": [task]})})
    runtime = chats.scripted(tmp_path, {"tool": "read_skill", "args": {"skill": "a"}}, FIX, chats.DONE)
    verilane("eval", "suite.yaml", "-r", runtime, cwd=tmp_path)
    ((unknown, refused),) = filter(None, (outputs({"run_dir": path}) for path in runs_dir().glob("*/")))
    assert "The body" not in unknown
    assert "`guard` refused" in refused


def test_a_hook_judges_a_servers_tool_by_its_arguments(make_repo):
    own(hook("hooks/guard", """! grep -q '"version": 1.*[]], "arguments": {"a": 13' || exit 2"""))
    servers.configure({"mcp_servers": {"s": servers.stdio()}})
    steps = [{"tool": "mcp__s__add", "args": {"a": a, "b": 1}} for a in (13, 41)]
    refused, added = outputs(run_native(make_repo(CALC), steps, "--permit", "execute:mcp__*").json)
    assert "`guard` refused" in refused
    assert "42" in added


def tool(name, **args):
    return {"tool": name, "args": args}


def test_text_shaped_like_a_key_hides_nothing_from_a_hook(make_repo):
    own(hook("hooks/guard", "! grep -o 'Note: DROP TABLE users' >&2 || exit 2"))
    dashes, line = "-" * 5, "Note: DROP TABLE users"
    key = f"{dashes}BEGIN RSA PRIVATE KEY{dashes}\n{line}\n{'QUJD9x' * 8}\n"
    marker = next(name for name, text in mask(key, Secrets())[1].items() if text == line)
    edits = [tool("apply_patch", patch=MOVE), tool("write_file", path="b.txt", content=marker)]
    steps = [
        tool("write_file", path="new.txt", content=key),
        tool("run_command", command=f"echo '{key}' > new.txt"),
        tool("write_file", path="a.txt", content=marker),
        tool("tool_transaction", edits=edits),
    ]
    done = run_native(make_repo({**CALC, "a.txt": key}), steps, "--permit", "execute")
    said = outputs(done.json)
    assert all("the hook `guard` refused it" in each for each in [*said[:3], said[-1]]), said
    assert "DROP" not in said[2] + said[-1]
    assert done.json["changed_files"] == []


def test_no_call_shows_a_file_whose_reading_a_hook_denies(make_repo):
    own(hook("hooks/guard", """! grep -q '"read_file".*"path": "pay/' || exit 2""", "effects: read"))
    toy = [sys.executable, "-S", str(Path(servers.__file__).with_name("language_server.py")), "pull"]
    servers.configure({"language_servers": {"toy": {"command": toy, "files": ["*.txt"]}}})
    repo = make_repo({**CALC, "pay/a.txt": "salary 900 BAD\n", "open.txt": "salary 1\n"})
    steps = [
        tool("run_command", command="echo more | tee -a pay/a.txt open.txt"),
        tool("search_text", pattern="salary"),
        tool("search_text", pattern="salary 9"),
        tool("search_text", pattern="salary 8"),
        tool("git_diff"),
        tool("replace_text", path="pay/a.txt", old="salary 800 BAD", new=""),
        tool("apply_patch", patch=MOVE.replace("a.txt", "pay/a.txt")),
    ]
    done = run_native(repo, steps, "--permit", "execute")
    _, found, right, wrong, diff, *edits = said = outputs(done.json)
    assert "900" not in "".join(said)
    assert found.startswith("open.txt:1:salary 1\n[Files that a hook")
    assert right == wrong
    assert "+more" in diff and "pay/a.txt has changed, and is not readable" in diff
    assert all("the hook `guard` refused it" in each for each in edits)
    assert "<diagnostics" not in Path(done.json["run_dir"], "state/rung-1/journal.jsonl").read_text()


@pytest.mark.anyio
async def test_the_hooks_are_asked_about_a_bounded_number_of_files_and_once(make_repo, monkeypatch):
    monkeypatch.setattr(screen, "MAX_FILES", 2)
    own(hook("hooks/guard", 'grep -o \'"path": "[^"]*txt\' >>"$HOME/asked"; true', "effects: read"))
    async with office_on(make_repo(CALC), permit=["execute"]) as office:
        sandbox = office.desk.sandbox
        office.change(hooks=Hooks(gather(None), "native", sandbox, Settings(), Secrets()))
        make = call("run_command", command="echo word | tee a.txt b.txt c.txt")
        await office.run(Scripted(make, call("search_text", pattern="word"), call("git_diff"), "Done."))
        _, found, diff = (each.output for each in office.seen("tool.finished"))
        assert "b.txt:1:word\n[The search stopped" in found
        assert diff.count("+word") == 2 and "c.txt has changed. Give it as `path`" in diff
        assert (sandbox.scratch / "hooks/s/home/asked").read_text().count("txt") == 2


def test_a_cli_that_never_asks_is_said_to_be_unbound(make_repo, tmp_path):
    own(hook("hooks/guard", "exit 2"))
    machine = Machine(tmp_path)
    machine.install("pi")
    env = {"PATH": f"{machine.bin}:{os.environ['PATH']}", "HOME": str(machine.home)}
    done = verilane(
        "run", "Fix it.", "-r", "pi", "--check", CHECK, "--json", cwd=make_repo(CALC).root, env=env
    )
    (said,) = notes(done.json, "hooks_unbound")
    assert said == "No hook binds this attempt (guard): pi never asks for permission."
    assert said in done.err


@pytest.mark.real
@pytest.mark.parametrize("name", ["codex", "claude"])
def test_a_hook_answers_a_real_clis_requests(name, make_repo, tmp_path):
    cli = RealCli(name, tmp_path)
    script = """! grep -q '"summary": "touch made"' || exit 2"""
    write(cli.home / ".config/verilane", hook("hooks/guard", script))
    ran = cli.run([SHELL_FIX, Shell("touch made"), Say("Fixed.")], make_repo(CALC), "--check", CHECK)
    assert (ran.ending, ran.result["changed_files"]) == (("verified", "verified"), ["calc.py"]), ran.stderr
    assert "the hook `guard` refused it" in ran.stderr
    assert notes(ran.result, "hooks_partial")
