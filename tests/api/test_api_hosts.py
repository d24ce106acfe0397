"""The engine inside someone else's program."""

import json
import os
import signal
import subprocess

import pytest

import verilane
from support.calls import endless, program, require_cancelled
from support.command import CHECK, FIXED, VERILANE, WRONG, environment
from support.judging import FIXED as MENDED
from support.judging import SUITE, UNITTEST
from support.needs import missing
from support.real_cli import TOOLS
from verilane.host.surveys import surveyed

pytestmark = pytest.mark.slow

CROWD = """
import json, os, signal, sys, tempfile, threading, warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import verilane

def state():
    os.umask(mask := os.umask(0))
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return os.getcwd(), dict(os.environ), mask, handlers, list(warnings.filters), len(os.listdir("/dev/fd"))

def gate(path):
    together.wait()
    events = []
    result = verilane.gate(path, checks=sys.argv[1], on_event=events.append)
    assert events == list(verilane.open_bundle(result).events())
    return result.verdict, result.changed_files

sys.setswitchinterval(1e-4)
together, before = threading.Barrier(8), state()
with ThreadPoolExecutor(8) as pool:
    print(json.dumps(list(pool.map(gate, map(Path, sys.argv[2:])))))
assert state() == before, (state(), before)
try:
    sys.exit(f"a child is left: {os.waitpid(-1, os.WNOHANG)}")
except ChildProcessError:
    pass
"""


@pytest.mark.parametrize("overlays", [False, True])
def test_eight_gates_at_once_in_a_new_process_each_get_their_own_verdict(overlays, make_repo, tmp_path):
    repo, expected = make_repo(SUITE), []
    for number in range(8):
        code = MENDED if number % 2 else MENDED.replace("-a", "a")
        (tmp_path / f"{number}.patch").write_bytes(repo.patch({"calc.py": code, f"n{number}.txt": "x\n"}))
        expected.append(["verified" if number % 2 else "failed", ["calc.py", f"n{number}.txt"]])
    env = {"VERILANE_OVERLAY_MIN_FILES": "1"} if overlays else {}
    out = program(CROWD, UNITTEST, *sorted(tmp_path.glob("*.patch")), cwd=repo.root, env=env)
    assert json.loads(out) == expected


@pytest.mark.parametrize("when", ["at once", "command.started"])
def test_a_program_that_ignores_sigchld_gets_an_error_and_no_verdict(when, repo):
    repo.write({"calc.py": WRONG})
    source = f"""import signal, verilane
def hear(event):
    if getattr(event, "type", event) == {when!r}:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
hear("at once")
try:
    print(verilane.gate(worktree=True, checks="sleep 1; false", on_event=hear).terminal_reason)
except verilane.VerilaneError as error:
    print(error.code)
"""
    assert program(source, cwd=repo.root) == "exit_code_lost\n"


def test_the_command_judges_as_ever_when_its_parent_ignores_sigchld(repo):
    repo.write({"calc.py": WRONG})
    done = subprocess.run(
        [*VERILANE, "gate", "--worktree", "--json", "--check", CHECK],
        cwd=repo.root,
        env=environment(),
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN),
    )
    assert json.loads(done.stdout)["terminal_reason"] == "checks_failed"


def test_a_pool_of_processes_gets_results_and_errors(repo):
    repo.write({"calc.py": FIXED})
    source = f"""import concurrent.futures, multiprocessing, verilane
with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
    for wrong in ({{"timeout": -1}}, {{"commits": "HEAD"}}):
        error = pool.submit(verilane.gate, worktree="timeout" in wrong, **wrong).exception()
        print(isinstance(error, verilane.UsageError), error.code, str(error) == error.message)
    print(pool.submit(verilane.gate, worktree=True, checks={CHECK!r}).result().verdict)
"""
    assert program(source, cwd=repo.root) == "True bad_usage True\n" * 2 + "verified\n"


def test_a_default_socket_timeout_changes_nothing(repo):
    repo.write({"calc.py": FIXED})
    source = f"""import os, socket, sys, verilane
from verilane.host.dialogue import Dialogue
socket.setdefaulttimeout(0.001)
asking = [sys.executable, "-c", "import os; print(os.get_blocking(0))"]
assert Dialogue(asking, cwd="/", env=os.environ).line() == b"True"
print(verilane.gate(worktree=True, checks={CHECK!r}).verdict)
"""
    assert program(source, cwd=repo.root, env={"VERILANE_OVERLAY_MIN_FILES": "1"}) == "verified\n"


def test_a_fork_that_lives_on_does_not_keep_a_run_going(repo):
    repo.write({"calc.py": FIXED})
    source = """import os, sys, warnings, verilane
from verilane.host import process
from verilane.runs.shelves import is_running
warnings.simplefilter("ignore", DeprecationWarning)
hold, release = os.pipe()
wait = process.Process.wait

async def forking(self):
    if not os.fork():
        os.close(release)
        os.read(hold, 1)
        os._exit(0)
    return await wait(self)

process.Process.wait = forking
result = verilane.gate(worktree=True, checks="true")
print(result.verdict, is_running(verilane.open_bundle(result).path))
"""
    assert program(source, cwd=repo.root) == "verified False\n"


def test_each_call_looks_at_the_machine_anew(here, tmp_path):
    listing = surveyed(lambda: os.listdir(tmp_path))
    before = listing()
    (tmp_path / "installed").touch()
    assert listing() == before
    verilane.gate(worktree=True, checks="true", **here)
    assert "installed" in listing()


@pytest.mark.real
def test_trio_gets_results_and_cancels(repo):
    if not (trio := next(TOOLS.glob("package/trio-*"), None)):
        missing("trio (run scripts/install-tools)")
    repo.write({"calc.py": FIXED})
    source = f"""import sys; sys.path.append({str(trio)!r})
import trio
from verilane import aio

async def main():
    print((await aio.gate(worktree=True, checks={CHECK!r})).verdict)
    with trio.CancelScope() as scope:
        async with aio.stream(aio.gate, worktree=True, checks={(check := endless())!r}) as stream:
            async for event in stream:
                if event.type == "command.started":
                    scope.cancel()

trio.run(main)
"""
    assert program(source, cwd=repo.root) == "verified\n"
    require_cancelled(check)
