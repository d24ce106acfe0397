"""The app on real CLIs, offline. Only the model is scripted."""

import json

import pytest

from support.apps import PROJECT, app_here
from support.real_cli import RealCli
from verilane.runtimes.scripted import Call, Say, Shell

pytestmark = pytest.mark.real

FIX = "sed -i 's/a - b/a + b/' calc.py"


def used(name, repo, tmp_path, steps):
    cli = RealCli(name, tmp_path / "cli")
    asked, turns, requests = cli._offline(app_here, steps, repo, ["Fix add, zebra.", "Remember?"])
    assert [result.verdict for result, _ in turns] == ["verified"] * 2, turns[-1][1]
    assert len({result.attempts[0].conversation_id for result, _ in turns}) == 1
    assert all(screen.startswith(f" verilane  {name}") for screen in [*asked, *(s for _, s in turns)])
    assert "Yes, I do." in turns[-1][1]
    assert any("zebra" in body and "Remember?" in body for body in (json.dumps(r.body) for r in requests))
    return [screen.partition("Approval")[2] for screen in asked]


def test_codex_names_the_folder_and_a_grant_stays_in_it(make_repo, tmp_path):
    there = Call("exec_command", {"cmd": "touch made", "workdir": "sub"})
    here = Call("exec_command", {"cmd": "touch made"})
    steps = [Shell(FIX), there, Say("Done."), there, here, Say("Yes, I do.")]
    _, first, second = used("codex", make_repo({**PROJECT, "sub/a": ""}), tmp_path, steps)
    assert "touch made" in first and "touch made" in second
    assert "in the copy's folder sub " in first and "in the copy's folder . " in second


def test_claude_shows_every_argument_and_a_grant_is_for_those(make_repo, tmp_path):
    def touch(timeout, description):
        return Call("Bash", {"command": "touch made", "description": description, "timeout": timeout})

    steps = [Shell(FIX), touch(91_234, "One"), Say("Done.")]
    steps += [touch(91_234, "Two"), touch(95_678, "Three"), Say("Yes, I do.")]
    _, first, second = used("claude", make_repo(PROJECT), tmp_path, steps)
    assert "· timeout: 91234" in first and "· timeout: 95678" in second
