import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
import pytest

from support.command import FIXED, WRONG, environment
from support.fake_cli import install_fake_codex
from support.stored import READ, caller, contents, delegated, edit, events, script
from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError
from verilane.runs.fork import fork_run
from verilane.runs.history import open_run
from verilane.runs.integrity import confirm_files
from verilane.runs.resume import resume_run

COMMAND = {"tool": "run_command", "args": {"command": "echo once >> notes.txt"}}
DONE = {"say": "Done."}


def fork(repo, parent, at, env=None, model=None, **options):
    work = partial(fork_run, Path(parent.run_dir), at, Options(**options), caller(repo, env), model=model)
    result = anyio.run(work)
    confirm_files(open_run(Path(result.run_dir)))
    return result


def seq(result, kind, index=0):
    return events(result, kind)[index]["seq"]


def tools(result):
    return [event["tool"] for event in events(result, "tool.started")]


def patch(result):
    return Path(result.run_dir, "changes.patch").read_text()


def codex(tmp_path, body):
    install_fake_codex(tmp_path / "bin", body)
    (tmp_path / "home").mkdir(exist_ok=True)
    return {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{environment()['PATH']}", "HOME": str(tmp_path / "home")}


@pytest.mark.real
def test_a_native_run_goes_on_with_another_model_and_runs_no_command_twice(repo, tmp_path):
    steps = [COMMAND, READ, edit("a - b", "a * b"), DONE]
    parent = delegated(repo, script(tmp_path, steps), permit=["execute:*"], repair=0)
    before, finished = contents(parent.run_dir), seq(parent, "tool.finished")
    with pytest.raises(
        UsageError, match=f"second time.*--at {seq(parent, 'model.answered') - 1} or --at {finished}"
    ):
        fork(repo, parent, seq(parent, "tool.started"))
    better = script(tmp_path, [COMMAND, READ, edit("a - b", "a + b"), DONE], "better")
    child = fork(repo, parent, finished, runtime=better)
    assert (parent.verdict, child.verdict, tools(child)) == (
        "failed",
        "verified",
        ["read_file", "replace_text"],
    )
    assert (patch(child).count("+once"), contents(parent.run_dir)) == (1, before)


@pytest.mark.real
def test_every_event_of_a_repaired_run_gives_the_same_patch_or_is_refused(repo, tmp_path):
    paid = {"usage": {"input_tokens": 10, "output_tokens": 1}}
    steps = [{"calls": [READ, COMMAND]}, edit("a - b", "a * b"), DONE, edit("a * b", "a + b"), DONE]
    parent = delegated(repo, script(tmp_path, [step | paid for step in steps]), permit=["execute:*"])
    assert [each.verdict for each in parent.attempts] == ["failed", "verified"]
    refused, answers = [], [event["seq"] for event in events(parent, "model.answered")]
    for at in (
        event["seq"] for event in events(parent) if not event["type"].startswith(("command.", "phase."))
    ):
        try:
            child = fork(repo, parent, at)
        except UsageError:
            refused.append(at)
            continue
        assert (child.verdict, child.patch_sha256) == ("verified", parent.patch_sha256), at
        assert (child.usage.output_tokens or 0) == sum(answer > at for answer in answers), at
    assert refused == list(range(answers[0], seq(parent, "tool.finished", 1)))
    child = fork(repo, parent, seq(parent, "tool.finished", 1))
    grandchild = fork(repo, child, seq(child, "tool.finished"))
    assert (grandchild.patch_sha256, tools(grandchild)) == (parent.patch_sha256, ["replace_text"])


@pytest.mark.real
def test_a_cli_forks_between_turns_and_its_patch_stays_its_own(repo, tmp_path):
    env = codex(tmp_path, f"printf '{WRONG}' > calc.py")
    parent = delegated(repo, "codex", env, repair=0)
    with pytest.raises(UsageError, match=f"codex was at work.* or --at {seq(parent, 'patch.captured')}"):
        fork(repo, parent, seq(parent, "tool.finished"), env)
    end = seq(parent, "run.finished")
    again = fork(repo, parent, end, env)
    assert (again.verdict, again.patch_sha256, tools(again)) == ("failed", parent.patch_sha256, [])
    assert again.usage.output_tokens == 0

    env = codex(tmp_path, f"grep -q 'Fix add' && grep -qF 'a * b' calc.py && printf '{FIXED}' > calc.py")
    assert [each.verdict for each in fork(repo, parent, end, env, repair=1).attempts] == [
        "failed",
        "verified",
    ]
    assert fork(repo, parent, seq(parent, "attempt.started"), env).verdict == "no_changes"
    other = fork(repo, parent, end, runtime=script(tmp_path, [READ, edit("a * b", "a + b"), DONE]))
    assert [(each.runtime, each.verdict) for each in other.attempts] == [("native", "verified")]


@pytest.mark.real
def test_a_later_rung_starts_clean_and_a_failed_turn_stays_failed(repo, tmp_path):
    quitter = script(tmp_path, [READ, edit("a - b", "a + b"), {"say": "GIVE_UP: no"}], "quitter")
    parent = delegated(repo, f"qwen,{quitter},{script(tmp_path, [DONE])}", {"PATH": "/usr/bin:/bin"})
    for at, reasons in (
        (seq(parent, "patch.captured"), ["gave_up", "no_changes"]),
        (seq(parent, "attempt.started", 1), ["no_changes"]),
    ):
        assert [each.terminal_reason for each in fork(repo, parent, at).attempts] == reasons


@pytest.mark.real
def test_a_fork_does_not_hide_a_changed_source(repo, tmp_path):
    env = codex(tmp_path, f"echo x >> {repo.root}/notes.txt; printf '{FIXED}' > calc.py")
    parent = delegated(repo, "codex", env, sandbox="none")
    with pytest.raises(UsageError, match="source_changed"):
        fork(repo, parent, seq(parent, "attempt.finished"), env)


@pytest.mark.real
def test_a_fork_that_is_stopped_resumes_with_the_work_that_it_was_given(repo, tmp_path):
    parent = delegated(repo, script(tmp_path, [READ, edit("a - b", "a + b"), DONE]))
    env = codex(tmp_path, "echo more >> notes.txt")

    async def stopped():
        stop = anyio.CancelScope()
        who = replace(
            caller(repo, env), stop=stop, observe=lambda e: e.type == "phase.started" and stop.cancel()
        )
        return await fork_run(
            Path(parent.run_dir), seq(parent, "run.finished"), Options(runtime="codex"), who
        )

    child = anyio.run(stopped)
    resumed = anyio.run(resume_run, Path(child.run_dir), caller(repo, env))
    assert (child.verdict, resumed.verdict) == ("cancelled", "verified")
    assert resumed.changed_files == ["calc.py", "notes.txt"]


@pytest.mark.real
def test_no_fork_repeats_a_call_of_an_mcp_tool(repo, tmp_path):
    parent = delegated(repo, script(tmp_path, [{"tool": "mcp__mail__send", "args": {}}, DONE]))
    with pytest.raises(UsageError, match=f"MCP tool.*--at {seq(parent, 'tool.finished')}"):
        fork(repo, parent, seq(parent, "tool.started"))
