"""However a caller stops, stalls or leaves, the bundle is whole and no process is left."""

import asyncio
import signal
import subprocess
import sys
import threading
import time
import weakref

import anyio
import pytest

import verilane
from support.calls import alive, endless, require_cancelled
from support.command import CHECK, FIXED, environment
from verilane import aio
from verilane.contracts.events import AgentMessage
from verilane.runs.apart import apart, apart_blocking
from verilane.runs.backlog import IN_MEMORY, Backlog
from verilane.runs.plan import Caller

slow = pytest.mark.slow


@pytest.fixture
def stuck(repo, here):
    """A gate's keywords. It goes on until it is stopped."""
    return {**here, "patch": repo.patch({"calc.py": FIXED}), "checks": endless()}


def at_work(event, stuck):
    """Whether the check has just been started. It is waited for, so that there is something to kill."""
    while event.type == "command.started" and not alive(stuck["checks"]):
        time.sleep(0.01)
    return event.type == "command.started"


@slow
def test_a_token_cancels_from_another_thread_and_before_the_start(stuck):
    cancel = verilane.Cancel()

    def hear(event):
        if at_work(event, stuck):
            threading.Thread(target=cancel.cancel).start()

    require_cancelled(stuck["checks"], verilane.gate(cancel=cancel, on_event=hear, **stuck))
    require_cancelled(stuck["checks"], verilane.gate(cancel=cancel, **stuck))
    require_cancelled(stuck["checks"], anyio.run(lambda: aio.gate(cancel=cancel, **stuck)))
    with verilane.stream(verilane.gate, cancel=cancel, **stuck) as stream:
        assert [event.type for event in stream][-1] == "run.finished"
    require_cancelled(stuck["checks"], stream.result())


@slow
@pytest.mark.parametrize("form", ["blocking", "awaited"])
def test_a_raising_callback_cancels_the_run_and_is_raised(form, stuck):
    def hear(event):
        if at_work(event, stuck):
            raise LookupError("mine")

    with pytest.raises(LookupError, match="mine"):
        if form == "blocking":
            verilane.gate(on_event=hear, **stuck)
        else:
            anyio.run(lambda: aio.gate(on_event=hear, **stuck))
    require_cancelled(stuck["checks"])


@slow
def test_a_reader_who_leaves_cancels_the_run(stuck):
    with verilane.stream(verilane.gate, **stuck) as stream:
        assert any(at_work(event, stuck) for event in stream)
    require_cancelled(stuck["checks"], stream.result())
    with pytest.raises(LookupError), verilane.stream(verilane.gate, **stuck):
        raise LookupError
    require_cancelled(stuck["checks"])


@slow
@pytest.mark.anyio
async def test_an_async_reader_who_leaves_cancels_the_run(stuck):
    async with aio.stream(aio.gate, **stuck) as stream:
        async for event in stream:
            if at_work(event, stuck):
                break
    require_cancelled(stuck["checks"], await stream.result())
    with pytest.raises(LookupError):
        async with aio.stream(aio.gate, **stuck) as stream:
            async for event in stream:
                if at_work(event, stuck):
                    raise LookupError
    require_cancelled(stuck["checks"])
    with anyio.CancelScope() as scope:
        async with aio.stream(aio.gate, **stuck) as stream:
            async for event in stream:
                if at_work(event, stuck):
                    scope.cancel()
    assert scope.cancelled_caught
    require_cancelled(stuck["checks"])


@pytest.mark.anyio
async def test_a_stream_raises_bad_input_even_if_nobody_reads_it(here):
    with pytest.raises(verilane.UsageError, match="Name one thing"), verilane.stream(verilane.gate, **here):
        pass
    with pytest.raises(verilane.UsageError, match="Name one thing"):
        async with aio.stream(aio.gate, **here):
            pass
    for call in (aio.gate, "gate", lambda **how: aio.gate(**how)):
        with pytest.raises(verilane.UsageError, match="takes a call of `verilane`"), verilane.stream(call):
            pass


@slow
@pytest.mark.anyio
async def test_a_task_that_is_cancelled_over_and_over_ends_only_after_its_run(stuck):
    working = asyncio.Event()
    task = asyncio.create_task(
        aio.gate(on_event=lambda each: at_work(each, stuck) and working.set(), **stuck)
    )
    await working.wait()
    while task.cancel():
        await asyncio.sleep(0)
    assert task.cancelled()
    require_cancelled(stuck["checks"])


@slow
@pytest.mark.parametrize(
    "call",
    [
        "verilane.gate(**how)",
        "asyncio.run(verilane.aio.gate(**how))",
        "with verilane.stream(verilane.gate, **how) as stream: stream.result()",
    ],
)
def test_ctrl_c_ends_the_run_in_good_order_and_is_raised(call, repo):
    repo.write({"calc.py": FIXED})
    check = endless()
    source = f"""import asyncio, signal, sys, verilane
signal.signal(signal.SIGINT, signal.default_int_handler)
how = dict(worktree=True, checks=sys.stdin.read())
try:
    {call}
except KeyboardInterrupt:
    print(verilane.open_bundle().result.verdict)
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", source], cwd=repo.root, env=environment(), **pipes) as child:
        child.stdin.write(check.encode())
        child.stdin.close()
        while child.poll() is None and not alive(check):
            time.sleep(0.05)
        child.send_signal(signal.SIGINT)
        assert (child.stdout.read(), child.stderr.read()) == (b"cancelled\n", b"")
    require_cancelled(check)


@slow
@pytest.mark.anyio
async def test_a_blocking_call_works_inside_a_running_loop(repo, here):
    assert verilane.gate(repo.patch({"calc.py": FIXED}), checks=CHECK, **here).verdict == "verified"


def test_a_stalled_reader_stalls_nothing_misses_nothing_and_holds_little():
    done, held, heard = threading.Event(), [], []

    async def flood(caller):
        made = []
        for number in range(4 * IN_MEMORY):
            caller.observe(event := AgentMessage(text=str(number)))
            made.append(weakref.ref(event))
        held.append(sum(each() is not None for each in made))
        done.set()

    apart_blocking(flood, Caller(observe=lambda event: done.wait(60) and heard.append(event.text)))
    assert heard == [str(number) for number in range(4 * IN_MEMORY)]
    assert held[0] <= IN_MEMORY + 2


def test_a_backlog_keeps_its_order_as_it_overflows_and_empties():
    backlog, numbers, taken = Backlog(), iter(range(10**6)), []
    for put, take in [(IN_MEMORY + 9, 5), (3, IN_MEMORY + 2), (2, 7), (IN_MEMORY + 1, IN_MEMORY + 1)]:
        for _ in range(put):
            backlog.put(next(numbers))
        taken += [backlog.take() for _ in range(take)]
    assert (taken, backlog.take()) == (list(range(next(numbers))), None)
    backlog.close()


@pytest.mark.anyio
async def test_the_callers_scope_stops_the_work_and_its_result_comes_back():
    stop = anyio.CancelScope()

    async def work(caller):
        with caller.stop:
            caller.observe(AgentMessage(text="begun"))
            await anyio.sleep_forever()
        return threading.current_thread()

    assert await apart(work, Caller(observe=lambda _: stop.cancel(), stop=stop)) != threading.current_thread()
