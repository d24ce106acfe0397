import os
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from verilane.host._output import BoundedOutput
from verilane.host._supervisor.main import _family
from verilane.host.process import Command, Process, call, run, spawn

pytestmark = pytest.mark.anyio
PATH = {"PATH": "/usr/bin:/bin"}


def shell(script, cwd=Path("/")):
    return Command(["sh", "-c", script], cwd, PATH)


async def test_streams_and_exit_code():
    result = await run(shell("cat; echo oops >&2; exit 3"), stdin=b"x" * 500_000, timeout=60)
    assert (result.exit_code, result.stdout, result.stderr) == (3, b"x" * 500_000, b"oops\n")
    assert (result.timed_out, result.truncated) == (None, False)


async def test_merged_streams_keep_their_order():
    result = await run(shell("echo 1; echo 2 >&2; echo 3"), timeout=60, merge_stderr=True)
    assert (result.stdout, result.stderr) == (b"1\n2\n3\n", b"")


async def test_unread_input_is_no_error():
    assert (await run(shell("exec <&-; echo ok"), stdin=b"x" * 2_000_000, timeout=60)).stdout == b"ok\n"


@pytest.mark.parametrize("name", ["TERM", "PIPE", "INT"])
async def test_signals_have_their_default_effect(name):
    result = await run(shell(f"kill -{name} $$; exit 0"), timeout=60)
    assert result.exit_code == 128 + getattr(signal, f"SIG{name}")


async def test_output_is_bounded():
    result = await run(shell("echo first; seq 100000; echo last; seq 100000 >&2"), timeout=60, limit=100)
    assert result.truncated and len(result.stdout) < 150 and len(result.stderr) < 150
    assert result.stdout.startswith(b"first\n") and result.stdout.endswith(b"last\n")


@settings(max_examples=50, database=None, deadline=None)
@given(st.lists(st.binary(max_size=20)), st.integers(0, 40))
def test_bounded_output_keeps_head_and_tail(chunks, limit):
    output, whole = BoundedOutput(limit), b"".join(chunks)
    for chunk in chunks:
        output.add(chunk)
    if (extra := len(whole) - limit) > 0:
        whole = whole[: limit // 2] + b"\n[... %d bytes left out ...]\n" % extra + whole[limit // 2 + extra :]
    assert (bytes(output), output.truncated) == (whole, extra > 0)


@pytest.mark.parametrize("script", ["sleep 600", "exec >&- 2>&-; sleep 600", "yes"])
async def test_total_deadline(script):
    result = await run(shell(script), timeout=0.2, idle_timeout=60)
    assert (result.exit_code, result.timed_out) == (None, "total")


@pytest.mark.slow
async def test_a_trickle_of_output_is_read_in_batches_and_whole(monkeypatch):
    reads, receive = [], Process.receive

    async def counted(process):
        reads.append(await receive(process))
        return reads[-1]

    monkeypatch.setattr(Process, "receive", counted)
    result = await run(shell("for n in $(seq 300); do printf .; sleep 0.001; done"), timeout=60)
    assert (result.exit_code, result.stdout) == (0, b"." * 300)
    assert len(reads) <= 10 + result.seconds / 0.02


async def test_idle_deadline():
    result = await run(shell("sleep 600"), timeout=60, idle_timeout=0.1)
    assert (result.exit_code, result.timed_out) == (None, "idle")


@pytest.mark.slow
async def test_talk_on_stderr_is_not_idleness():
    result = await run(shell("while :; do echo . >&2; sleep 0.02; done"), timeout=1.5, idle_timeout=1.2)
    assert result.timed_out == "total"


async def test_the_command_has_no_say_over_the_supervisor(tmp_path):
    for name in ("signal", "select", "sitecustomize", "verilane"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(99)")
    env = {"PYTHONPATH": str(tmp_path), "PYTHONHOME": str(tmp_path)}
    assert (await run(Command(["/bin/sh", "-c", "exit 7"], tmp_path, env), timeout=60)).exit_code == 7


@pytest.mark.parametrize("name", ["KILL", "STOP"])
async def test_a_command_that_turns_on_its_supervisor_still_ends(name):
    async with spawn(shell(f"read go; kill -{name} $PPID; echo hit; sleep 600")) as process:
        await process.send(b"go\n")
        await process.receive()
    assert await process.wait() == 137


async def test_conversation():
    async with spawn(shell("cat; echo bye >&2")) as process:
        await process.send(b"one\n")
        assert await process.receive() == b"one\n"
        await process.close_stdin()
        await process.send(b"too late")
        assert (await process.receive(), await process.wait(), process.stderr) == (b"", 0, b"bye\n")


async def test_exceptions_pass_unwrapped_and_no_descriptor_leaks():
    await run(shell(":"), timeout=60)
    before = set(os.listdir("/dev/fd"))
    with pytest.raises(KeyError):
        async with spawn(shell("sleep 600")):
            raise KeyError
    assert len(os.listdir("/dev/fd")) <= len(before)


async def test_leaving_the_block_releases_a_blocked_sender():
    async with anyio.create_task_group() as tasks, spawn(shell("echo up; sleep 600")) as process:
        tasks.start_soon(process.send, b"x" * 2_000_000)
        assert await process.receive() == b"up\n"


@pytest.mark.skipif(not os.path.exists("/bin/ps"), reason="needs ps")
def test_without_a_subreaper_the_family_is_traced_across_sessions():
    code = "import os, sys\nif not os.fork(): os.setsid(); print(os.getpid(), flush=True)\nsys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        grandchild = int(child.stdout.readline())
        assert _family(child.pid) == {child.pid, grandchild}


def test_call(tmp_path):
    result = call(["sh", "-c", "cat; exit 2"], cwd=tmp_path, env=PATH, stdin=b"x" * 2_000_000)
    assert (result.exit_code, len(result.stdout)) == (2, 2_000_000)
    assert call(["sh", "-c", "sleep 600 & wait"], cwd=tmp_path, env=PATH, timeout=0.1).timed_out == "total"
    assert call(["no-such-program"], cwd=tmp_path, env=PATH).exit_code == 127
    assert call(["sh"], cwd=tmp_path / "gone", env=PATH).exit_code == 126
