"""Conversations with CLIs: a shell script in place of Codex, and the real ones on the scripted model."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from support.chats import DONE, converse_here, of_type, scripted, talking, told
from support.command import CHECK, VERILANE, environment, verilane
from support.fake_cli import COMPLETED, STARTED, THREAD, install_fake_codex, install_raw_codex, printing
from support.judging import codes, ending
from support.real_cli import RealCli
from verilane.contracts.errors import UsageError
from verilane.runs.shelves import runs_dir
from verilane.runtimes.scripted import Say, Shell

pytestmark = [pytest.mark.real, pytest.mark.anyio]

VERIFIED = ("verified", "verified")
FIX = "sed -i 's/a - b/a + b/' calc.py"


@pytest.fixture
def tools(tmp_path):
    (tmp_path / "home").mkdir()
    return {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{environment()['PATH']}", "HOME": str(tmp_path / "home")}


def telling_codex(tmp_path, first=""):
    """It fixes `add`, and leaves its arguments and its prompt in the run's stderr.log."""
    ending = printing(*STARTED, COMPLETED)
    install_raw_codex(tmp_path / "bin", f'{first}\necho "$*" >&2; cat >&2; {FIX}\n{ending}')


def heard(result):
    return Path(result.run_dir, "logs/stderr.log").read_text()


async def test_a_cli_follows_up_once_and_a_second_branch_gets_an_account(repo, tmp_path, tools):
    telling_codex(tmp_path)
    async with talking(repo, "codex", env=tools) as chat:
        first, second = await chat.send("Fix add."), await chat.send("Sure?")
    async with talking(repo, None, env=tools, resume=first.run_dir) as chat:
        branch = await chat.send("Really?")
    assert "Nobody can answer" not in heard(first)
    assert "end your turn with your question" in heard(first)
    assert (THREAD in heard(second), heard(second).splitlines()[1:]) == (True, ["Sure?"])
    assert (THREAD in heard(branch), "The user: Fix add." in heard(branch)) == (False, True)
    assert "Sure?" not in heard(branch)
    assert [ending(each) for each in (first, second, branch)] == [VERIFIED] * 3


async def test_a_cli_that_lost_its_conversation_gets_an_account_in_the_same_turn(repo, tmp_path, tools):
    telling_codex(tmp_path, 'case "$*" in *resume*) echo "Error: no session found" >&2; exit 1;; esac')
    async with talking(repo, "codex", env=tools) as chat:
        await chat.send("Fix add.")
        result = await chat.send("Sure?")
    assert (ending(result), "The user: Fix add." in heard(result)) == (VERIFIED, True)
    assert any("could not take up" in each.text for each in of_type(chat.events, "agent.notice"))


async def test_a_plain_run_is_taken_up_with_its_flags_and_the_users_new_files(repo, tmp_path, tools):
    telling_codex(tmp_path)
    args = ["-r", "codex", "--check", CHECK, "--deny", "notes.txt", "--json"]
    plain = verilane("run", "Fix add.", *args, cwd=repo.root, env=tools).json
    (repo.root / "new.txt").write_text("mine\n")
    async with talking(repo, None, env=tools, resume=plain["run_dir"]) as chat:
        assert (chat.rung.runtime, chat.last.run_id) == ("codex", plain["run_id"])
        assert [each.text for each in of_type(chat.past, "user.message")] == ["Fix add."]
        result = await chat.send("Sure?")
    request = json.loads(Path(result.run_dir, "request.json").read_text())
    assert (request["settings"]["deny"], request["parent_run"]) == (["notes.txt"], plain["run_id"])
    assert (ending(result), result.changed_files) == (VERIFIED, ["calc.py"])
    for part in (THREAD, "The user has joined", "first: new.txt."):
        assert part in heard(result)


async def test_the_files_of_a_killed_cli_are_taken_up(make_repo, repo, tmp_path, tools):
    hidden = {".codex/config.toml": "", "pkg/.agents/skills/a/SKILL.md": ""}
    repo = make_repo({p.name: p.read_text() for p in repo.root.glob("*.py")} | hidden, "p")
    said = {"type": "item.completed", "item": {"id": "1", "type": "agent_message", "text": "Half way."}}
    install_raw_codex(tmp_path / "bin", f"{FIX}\n{printing(*STARTED, said)}sleep 600")
    argv = [*VERILANE, "exec", "Fix add.", "-r", "codex", "--check", CHECK]
    env = environment({**tools, "TMPDIR": str(tmp_path)})
    with subprocess.Popen(argv, cwd=repo.root, env=env, stdin=subprocess.DEVNULL, stdout=-1) as process:
        next(line for line in process.stdout if b"Half way." in line)
        (bundle,) = runs_dir().glob("2*")
        with pytest.raises(UsageError, match="still going"):
            await talking(repo, None, resume=bundle).__aenter__()
        process.kill()
    async with talking(repo, scripted(tmp_path, DONE), resume=bundle) as chat:
        assert chat.last is None
        result = await chat.send("Finish it.")
    assert (ending(result), result.changed_files) == (VERIFIED, ["calc.py"])
    assert "codex answered: Half way." in told(result)


async def test_a_switch_does_not_clear_a_forbidden_edit(repo, tmp_path, tools):
    install_fake_codex(tmp_path / "bin", f"{FIX}; echo x > notes.txt")
    async with talking(repo, "codex", env=tools) as chat:
        first = await chat.send("Fix add.")
    runtime = scripted(tmp_path, DONE)
    async with talking(repo, runtime, resume=first.run_dir, forbid=["modify:notes.txt"]) as chat:
        with pytest.raises(UsageError, match="could not hold"):
            await chat.switch("pi")
        assert ending(await chat.send("Well?")) == ("rejected", "path_denied")


async def test_a_turn_that_reached_outside_its_copy_stays_on_its_work(repo, tmp_path, tools):
    install_fake_codex(tmp_path / "bin", f"{FIX}; echo x > {repo.root}/notes.txt")
    async with talking(repo, "codex", env=tools, sandbox="none") as chat:
        first = await chat.send("Fix add.")
    async with talking(repo, scripted(tmp_path, DONE), resume=first.run_dir, sandbox="auto") as chat:
        second = await chat.send("Well?")
        await chat.apply(force=True)
        third = await chat.send("And now?")
    assert ending(first) == ("rejected", "source_changed")
    assert ending(second) == ("needs_review", "earlier_turn_rejected")
    assert "earlier_turn_rejected" not in codes(third)


@pytest.mark.parametrize("name", ["codex", "claude"])
def test_a_real_cli_asks_streams_and_follows_up(name, repo, tmp_path):
    script = [Shell(FIX), Shell("touch no.txt"), Shell("sudo touch x"), Say("It adds again. Anything else?")]
    script += [Shell(FIX), Say("Still fine."), Say("Yes, I remember.")]
    sittings = [["Fix add, zebra.", "Again."], ["Remember?"]]
    cli = RealCli(name, tmp_path / "cli")
    results, events, requests = cli._offline(
        converse_here, script, repo.root, sittings, {"sed": "run", "no.txt": "deny"}
    )
    assert [(ending(each), each.changed_files) for each in results] == [(VERIFIED, ["calc.py"])] * 3
    assert len({each.attempts[0].conversation_id for each in results}) == 1
    assert len(of_type(events, "approval.requested")) == 2
    assert [each.allowed for each in of_type(events, "approval.decided")] == [True, False, False, True]
    assert "".join(each.text for each in of_type(events, "agent.delta")).startswith("It adds again. ")
    last = json.dumps(next(each.body for each in reversed(requests) if "Remember?" in json.dumps(each.body)))
    assert ("zebra" in last, "The conversation so far" in last) == (True, False)
    assert [each.usage.output_tokens for each in results][1:] == [40, 20]
