"""`verilane [TASK]`, `-p` and `exec`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

from support.chats import DONE, FIX, command, edit, scripted
from support.command import CALC, CHECK, FIXED, VERILANE, environment, verilane
from support.manual import examples
from verilane.cli import routing, turns
from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError
from verilane.runs.shelves import runs_dir


@pytest.fixture
def repo(make_repo):
    return make_repo(CALC)


def lines(done):
    return [json.loads(line) for line in done.out.splitlines()]


def request(result):
    return json.loads(Path(result["run_dir"], "request.json").read_text())


@pytest.mark.parametrize(
    ("arguments", "on_terminal", "elsewhere"),
    [
        ([], True, False),
        (["fix the parser"], True, True),
        (["修复测试"], True, True),
        (["-r", "codex"], True, True),
        (["-p", "why"], True, True),
        (["why is that", "-cp"], True, True),
        (["--", "-p"], True, True),
        (["-pr", "codex", "why"], True, True),
        (["--"], True, False),
        (["aply"], False, False),
        (["aply", "-p"], False, False),
        (["дшые"], False, False),
        ([""], False, False),
        (["--help"], False, False),
    ],
)
def test_what_counts_as_a_conversation(monkeypatch, arguments, on_terminal, elsewhere):
    for terminal, expected in ((True, on_terminal), (False, elsewhere)):
        monkeypatch.setattr(routing, "on_terminal", lambda terminal=terminal: terminal)
        assert (routing.routed(arguments)[:1] == ["chat"]) is expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["aply"], "Did you mean 'apply'"),
        (["-C", ".", "list"], "could be a command or a task"),
        (["-r", "codex", "aply", "last"], "unexpected extra argument"),
        (["fix it", "--json"], "Add -p"),
    ],
)
def test_on_a_terminal_a_slip_is_a_usage_error(tmp_path, arguments, said):
    out, code = pexpect.run(
        subprocess.list2cmdline([*VERILANE, *arguments]), cwd=tmp_path, env=environment(), withexitstatus=True
    )
    assert (code, said in out.decode(), runs_dir().exists()) == (2, True, False), out


def test_a_missing_textual_is_named_with_its_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "textual", None)
    with pytest.raises(UsageError, match=r"pip install 'verilane\[tui\]'"):
        turns.open_screen(turns.Start(Options(), tmp_path, None, None), None)


@pytest.mark.slow
def test_a_piped_task_without_p_is_told_what_it_lacks(tmp_path):
    done = verilane(cwd=tmp_path, stdin=b"fix the parser\n")
    assert (done.code, "Commands:" in done.out, runs_dir().exists()) == (0, True, False)
    assert "Nothing was run" in done.err and "| verilane -p" in done.err
    assert verilane("--version", cwd=tmp_path).err == ""


@pytest.mark.slow
@pytest.mark.parametrize(("task", "piped"), [([], b"\xef\xbb\xbf\r\n"), ([""], b"a log")])
def test_a_missing_task_is_named_before_anything_else(tmp_path, task, piped):
    done = verilane("-p", "--json", "-r", "nonesuch", *task, cwd=tmp_path, stdin=piped)
    assert (done.code, done.json["error"]["code"]) == (2, "empty_task")


@pytest.mark.slow
def test_without_a_terminal_nothing_is_opened(tmp_path):
    bare, task, named = (verilane(*args, cwd=tmp_path) for args in ([], ["fix the parser"], ["chat"]))
    assert (bare.code, "Commands:" in bare.out) == (0, True)
    assert (task.code, named.code, "needs a terminal" in named.err, task.err) == (2, 2, True, named.err)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["fix", "the", "bug"], "in quotes. See `verilane --help`."),
        (["exec", "fix", "the", "bug"], "in quotes. See `verilane exec --help`."),
        (["aply", "last"], "'replay'? See `verilane --help`."),
        (["-C", ".", "gate", "--staged"], "as in `verilane gate -C DIR`"),
        (["-p", "run", "the", "tests"], "in quotes"),
        (["-p", "- fix it"], "Put `--` before"),
        (["memory", "add", "--no-verify is banned"], "a dash. See `verilane memory add --help`."),
        (["-cp", "go on"], "not in a git repository"),
    ],
)
def test_a_slip_is_told_its_fix(tmp_path, arguments, said):
    done = verilane(*arguments, cwd=tmp_path)
    assert (done.code, said in done.err) == (2, True), done.err


@pytest.mark.real
def test_the_manuals_example(repo, tmp_path):
    steps = [{"say": "It \x1b]0;x\x07subtracts."}, FIX, {"say": "Fixed."}, edit("a + b", "b + a"), DONE]
    config = Path(os.environ["XDG_CONFIG_HOME"], "verilane/config.yaml")
    config.parent.mkdir(parents=True)
    config.write_text(json.dumps({"runtime": scripted(tmp_path, *steps), "checks": [CHECK]}))
    asked, fixed, streamed = (
        subprocess.run(
            line, shell=True, cwd=repo.root, env=environment(), input="", capture_output=True, text=True
        )
        for line in examples("conversations", "sh")[0].splitlines()
    )
    assert (asked.returncode, asked.stdout) == (5, "It \\x1b]0;x\\x07subtracts.\n")
    assert (fixed.returncode, fixed.stdout, "verified" in fixed.stderr.lower()) == (0, "Fixed.\n", True)
    *events, result, applied = map(json.loads, streamed.stdout.splitlines())
    stored = Path(result["result"]["run_dir"], "events.jsonl").read_text().splitlines()
    assert (streamed.returncode, streamed.stderr, events) == (0, "", list(map(json.loads, stored)))
    assert (request(result["result"])["turn"]["number"], applied["applied"]["status"]) == (3, "applied")
    assert (repo.root / "calc.py").read_text() == FIXED.replace("a + b", "b + a")
    first = json.loads((min(runs_dir().glob("2*")) / "request.json").read_text())
    assert "add is wrong" in first["turn"]["preface"][0]


@pytest.mark.real
def test_a_pipe_is_the_task_or_its_redacted_context(repo, tmp_path):
    args = ["-p", "-r", scripted(tmp_path, DONE), "--check", CHECK, "--json"]
    alone = verilane(*args, cwd=repo.root, stdin="Why?\r\n".encode("utf-16")).json
    beside = verilane(*args, "Why?", cwd=repo.root, stdin=b"log \xff ghp_" + b"a1B2" * 9).json
    assert request(alone)["task"]["text"].strip() == "Why?"
    assert request(beside)["turn"]["preface"][0].endswith("[redacted]")
    assert verilane(*args, cwd=repo.root).json["error"]["code"] == "empty_task"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "code"), [(["--nope"], "bad_usage"), (["-c", "go on"], "unknown_run"), ([], "no_checks")]
)
def test_exec_reports_an_error_as_a_line(repo, tmp_path, arguments, code):
    done = verilane("exec", "-r", scripted(tmp_path, DONE), *arguments, cwd=repo.root, stdin=b"Fix add.")
    ((kind, error),) = [(line["type"], line["error"]["code"]) for line in lines(done)]
    assert (done.code, kind, error) == (2, "error", code)


@pytest.mark.real
def test_a_reader_that_leaves_cancels_the_turn_and_resume_and_fork_keep_the_earlier_work(repo, tmp_path):
    runtime = scripted(tmp_path, FIX, DONE, command("sleep 0.5"), {"say": "All done now."}, DONE)
    args = ["-r", runtime, "--check", CHECK, "--permit", "execute:sleep*"]
    assert verilane("exec", "Fix add.", *args, cwd=repo.root).code == 0
    argv, pipes = [*VERILANE, "exec", "-c", "Wait."], {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=repo.root, env=environment(), **pipes) as process:
        next(line for line in process.stdout if b"approval.decided" in line)
        process.stdout.close()
    stopped = verilane("show", "--json", cwd=repo.root).json
    assert (process.returncode, stopped["verdict"]) == (141, "cancelled")
    for again in (["resume", stopped["run_id"]], ["fork", stopped["run_id"], "--at", "1"]):
        done = verilane(*again, "--json", cwd=repo.root)
        assert (done.ending, done.json["changed_files"]) == ((0, "verified", "verified"), ["calc.py"])


@pytest.mark.real
def test_the_first_turn_climbs_the_ladder_and_the_next_stays_with_its_winner(repo, tmp_path):
    quitter = scripted(tmp_path, {"say": "GIVE_UP: no"}, name="quitter.json")
    winner = scripted(tmp_path, FIX, DONE, {"say": "Quite sure of it."})
    first = verilane("-p", "Fix add.", "-r", f"{quitter},{winner}", "--check", CHECK, cwd=repo.root)
    second = lines(verilane("exec", "-c", "Sure?", cwd=repo.root))
    assert (first.code, first.out, second[-1]["result"]["verdict"]) == (0, "Done.\n", "verified")
    assert [each["text"] for each in second if each["type"] == "agent.delta"] == ["Quite ", "sure ", "of "]
