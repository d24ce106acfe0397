"""The ladder and resume, with stand-ins for Codex that are real processes in the real sandbox."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import anyio
import pytest

from support.command import CALC, CHECK, FIXED, VERILANE, WRONG, environment, verilane
from support.fake_cli import COMPLETED, STARTED, THREAD, install_raw_codex, printing
from support.needs import missing
from support.repos import write
from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError
from verilane.contracts.events import AgentStarted
from verilane.runs.delegate import delegate
from verilane.runs.plan import Caller
from verilane.runs.rungs import choose_rungs

FIX, SPOIL = (f"printf '{code}' > calc.py" for code in (FIXED, WRONG))
QUOTA = {"type": "turn.failed", "error": {"message": "You've hit your usage limit."}}
SAID = {"type": "item.completed", "item": {"id": "1", "type": "agent_message", "text": "Done."}}
BUSY = {
    "type": "item.started",
    "item": {"id": "2", "type": "command_execution", "command": "make deploy", "status": "in_progress"},
}


@pytest.fixture
def repo(make_repo):
    return make_repo(CALC)


@pytest.fixture
def agents(tmp_path):
    """Installs a `codex` that acts by the model it is given. `again` is what it does in a follow-up."""

    def install(**scripts):
        cases = "".join(
            f"*{'resume*' * name.endswith('_again')}{name.removesuffix('_again')}*"
            f"|*{name.removesuffix('_again')}*{'resume*' * name.endswith('_again')})\n{script}\n;;\n"
            for name, script in sorted(scripts.items(), reverse=True)
        )
        body = f'prompt=$(cat)\n{printing(*STARTED)}case "$*" in\n{cases}esac\n{printing(SAID, COMPLETED)}'
        install_raw_codex(tmp_path / "bin", body)
        (tmp_path / "home").mkdir(exist_ok=True)
        return {
            "PATH": f"{tmp_path / 'bin'}{os.pathsep}{environment()['PATH']}",
            "HOME": str(tmp_path / "home"),
        }

    return install


def climb(repo, env, ladder, **options):
    caller = Caller(directory=repo.root, environ=environment(env))
    return anyio.run(delegate, "Fix add.", Options(runtime=ladder, checks=[CHECK], **options), caller)


def story(result):
    return [(each.model, each.repair, each.terminal_reason) for each in result.attempts]


def test_a_failure_goes_back_to_the_same_conversation_with_its_evidence(repo, agents):
    mend = f'case "$prompt" in *"add is wrong"*) grep -qF "a * b" calc.py && {FIX};; esac'
    result = climb(repo, agents(alpha=SPOIL, alpha_again=mend), "codex:alpha")
    assert story(result) == [("alpha", 0, "checks_failed"), ("alpha", 1, "verified")]
    assert (result.usage.output_tokens, [f.code for f in result.findings]) == (
        sum(each.usage.output_tokens for each in result.attempts),
        [],
    )
    assert "a * b" in Path(result.run_dir, result.attempts[0].patch).read_text()


def test_each_rung_starts_clean_and_the_result_names_who_did_the_work(repo, agents):
    env = agents(
        alpha=f"touch litter\n{printing(QUOTA)}exit 1",
        beta=":",
        gamma="echo x > secret.txt",
        delta=f"test ! -e litter && test ! -e secret.txt && {FIX}",
    )
    ladder = "codex:alpha,qwen,codex:beta,codex:gamma,codex:delta,codex:never"
    result = climb(repo, env, ladder, deny=["secret.txt"])
    reasons = ["usage_limit", "not_installed", "no_changes", "path_denied", "verified"]
    assert [each.terminal_reason for each in result.attempts] == reasons
    assert (result.verdict, result.changed_files, result.findings) == ("verified", ["calc.py"], [])
    assert [each.patch is not None for each in result.attempts] == [True, False, False, True, True]


@pytest.mark.slow
def test_an_unchanged_patch_is_not_judged_twice_and_review_stops_the_ladder(repo, agents):
    env = agents(alpha=SPOIL, beta=f"{FIX}; echo Hello > AGENTS.md")
    result = climb(repo, env, "codex:alpha,codex:beta,codex:never")
    assert [reason for *_, reason in story(result)] == ["checks_failed", "checks_failed", "protected_path"]
    executions = json.loads(Path(result.run_dir, "verification.json").read_text())["executions"]
    assert [each["attempt"] for each in executions if each["stage"] == "patch"] == [1, 3]


@pytest.mark.real
def test_a_changed_source_stops_the_ladder(repo, agents):
    env = agents(alpha=f"echo x >> {repo.root}/notes.txt; {SPOIL}", beta=FIX)
    assert story(climb(repo, env, "codex:alpha,codex:beta", sandbox="none")) == [
        ("alpha", 0, "source_changed")
    ]


@pytest.mark.real
def test_one_budget_of_time_covers_every_rung(repo, agents):
    result = climb(repo, agents(alpha="sleep 600", beta=FIX), "codex:alpha,codex:beta", max_seconds=5)
    assert story(result) == [("alpha", 0, "timeout")]


@pytest.mark.real
def test_hidden_tests_are_never_fed_back(repo, agents, tmp_path):
    write(tmp_path / "held", {"check.py": "from calc import add\nassert add(7, 7) == 14, 'MARKER'\n"})
    special = "printf 'def add(a, b):\\n    return 5\\n' > calc.py"
    env = agents(alpha=special, alpha_again=f'case "$prompt" in *MARKER*|*hidden*) ;; *) {FIX};; esac')
    result = climb(repo, env, "codex:alpha", hidden_tests=str(tmp_path / "held"))
    assert story(result) == [("alpha", 0, "hidden_tests_failed"), ("alpha", 1, "verified")]


@pytest.mark.parametrize(
    ("ladder", "model", "cause"),
    [
        ("codex,,claude", None, "empty name"),
        ("codex,claude", "x", "could be for any"),
        ("codex,nope", None, "nope"),
    ],
)
def test_a_bad_ladder_is_refused_before_anything_runs(ladder, model, cause):
    with pytest.raises(UsageError, match=cause):
        anyio.run(choose_rungs, Options(runtime=ladder), model, {})


def interrupt(repo, env, when, how, check=CHECK, ladder="codex:alpha"):
    """Start a run, and send it a signal once its log has an event that `when` picks."""
    argv = [*VERILANE, "run", "Fix add.", "-r", ladder, "--check", check, "--json"]
    with subprocess.Popen(argv, cwd=repo.root, env=environment(env), stdout=subprocess.DEVNULL) as process:
        try:
            while not any(map(when, logged())):
                assert process.poll() is None
                time.sleep(0.05)
            assert verilane("resume", "--json", cwd=repo.root, env=env).json["error"]["code"] == "run_active"
        finally:
            process.send_signal(how)


def logged():
    logs = Path(os.environ["XDG_STATE_HOME"]).glob("verilane/runs/*/events.jsonl")
    return [json.loads(line) for log in logs for line in log.read_text().split("\n")[:-1]]


@pytest.mark.real
def test_a_stopped_agent_goes_on_with_its_files_and_its_conversation(repo, agents, tmp_path):
    repo.write({"draft.txt": "uncommitted\n"})
    env = agents(
        alpha=f"echo half > half.txt\n{printing(SAID)}sleep 600",
        alpha_again=f'case "$*" in *{THREAD}*) test -e half.txt && test -e draft.txt && {FIX};; esac',
    )
    interrupt(repo, env, lambda event: event["type"] == "agent.message", signal.SIGINT)
    (tmp_path / "bin/codex").rename(tmp_path / "codex")
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    bare = {**env, "PATH": str(tmp_path / "bin")}
    assert verilane("resume", "--json", cwd=repo.root, env=bare).json["error"]["code"] == "agent_unavailable"
    (tmp_path / "codex").rename(tmp_path / "bin/codex")
    done = verilane("resume", "--json", cwd=repo.root, env=env)
    assert (done.ending, done.json["changed_files"]) == ((0, "verified", "verified"), ["calc.py", "half.txt"])
    assert len(done.json["attempts"]) == 1
    assert [event["seq"] for event in logged()] == list(range(1, len(logged()) + 1))
    assert verilane("resume", "--json", cwd=repo.root, env=env).json["error"]["code"] == "not_resumable"


@pytest.mark.real
def test_a_crash_in_the_judge_costs_no_second_turn(repo, agents, tmp_path):
    env = agents(alpha=f"{printing(QUOTA)}exit 1", beta=FIX)
    # Only while the file is there does the check hang. PATH's folders are readable in the sandbox.
    (hang := tmp_path / "bin/hang").touch()
    check = f"{CHECK} && {{ test ! -e {hang} || sleep 600; }}"
    interrupt(repo, env, lambda e: e.get("stage") == "patch", signal.SIGKILL, check, "codex:alpha,codex:beta")
    hang.unlink()
    done = verilane("resume", "--json", cwd=repo.root, env=agents(beta="exit 1"))
    assert [each["terminal_reason"] for each in done.json["attempts"]] == ["usage_limit", "verified"]
    assert not Path(json.loads(Path(done.json["run_dir"], "session.json").read_text())["work_dir"]).exists()


@pytest.mark.real
def test_a_crash_does_not_hide_a_mode_that_the_sandbox_could_not_guard(repo, agents):
    env = agents(alpha=f"chmod +x {repo.root}/notes.txt; {FIX}")
    write(os.environ["XDG_CONFIG_HOME"], {"verilane/config.yaml": "sandbox: landlock\n"})
    interrupt(repo, env, lambda event: event.get("stage") == "patch", signal.SIGKILL, f"{CHECK} && sleep 600")
    assert verilane("resume", "--json", cwd=repo.root, env=env).ending == (3, "rejected", "source_changed")


@pytest.mark.real
@pytest.mark.parametrize(("how", "cause"), [(signal.SIGINT, "make deploy"), (signal.SIGKILL, "was killed")])
def test_a_side_effect_that_may_be_half_done_is_not_resumed(repo, agents, tmp_path, how, cause):
    env = {**agents(alpha=f"{printing(BUSY)}sleep 600"), "TMPDIR": str(tmp_path)}
    interrupt(repo, env, lambda event: event["type"] == "tool.started", how)
    before = logged()
    done = verilane("resume", "--json", cwd=repo.root, env=env)
    assert (done.code, done.json["error"]["code"], logged()) == (2, "resume_unsafe", before)
    assert cause in done.json["error"]["message"]


WAITS_ON_THE_BASE = """\
import os, time, unittest
from calc import add


class T(unittest.TestCase):
    def test_add(self):
        while add(2, 3) != 5 and not os.path.exists(os.path.expanduser("~/go")):
            time.sleep(0.02)
        self.assertEqual(add(2, 3), 5)
"""


@pytest.fixture
def climb_beside_the_base(make_repo, tmp_path, monkeypatch):
    """The suite cannot end on the base before the agent has started."""
    if not shutil.which("bwrap"):
        missing("bubblewrap")
    (work := tmp_path / "w").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(work))

    def observe(event):
        for home in work.glob("*/*/s/home") if isinstance(event, AgentStarted) else ():
            (home / "go").touch()

    def climb(env, check, **files):
        repo = make_repo({**CALC, "test_calc.py": WAITS_ON_THE_BASE, **files})
        caller = Caller(directory=repo.root, environ=environment(env), observe=observe)
        options = Options(runtime="codex:alpha,codex:beta", checks=[check], timeout=120)
        result = anyio.run(delegate, "Fix add.", options, caller)
        return result, json.loads(Path(result.run_dir, "verification.json").read_text())["executions"]

    return climb


@pytest.mark.real
def test_the_agent_starts_once_the_runner_has_on_the_base(climb_beside_the_base, agents):
    result, executions = climb_beside_the_base(agents(alpha=FIX), "python3 -m unittest")
    assert (story(result), result.evidence) == ([("alpha", 0, "verified")], "fixed")
    assert [(each["stage"], each["exit_code"]) for each in executions] == [
        ("base", 1),
        ("patch", 0),
        ("canary", 1),
    ]


@pytest.mark.real
def test_a_check_that_turns_out_not_to_start_stops_the_agent(climb_beside_the_base, agents):
    script = "python3 -m unittest\nno-such-linter\n"
    result, executions = climb_beside_the_base(agents(alpha="sleep 600"), "sh all.sh", **{"all.sh": script})
    assert story(result) == [("alpha", 0, "check_cannot_start")]
    assert [finding.code for finding in result.findings] == ["check_cannot_start"]
    assert [(each["stage"], each["exit_code"]) for each in executions] == [("base", 127)]
