"""The one way to start a process.

A command gets exactly its arguments and environment, three pipes and no terminal. It runs under a
supervisor that kills all its descendants when it exits, when we stop waiting for it, and when we die.
"""

import marshal
import math
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import anyio
import anyio.lowlevel

import verilane
from verilane.contracts.errors import VerilaneError
from verilane.contracts.resources import Overrun
from verilane.host._output import BoundedOutput
from verilane.host.children import Child, socket_pair
from verilane.host.resources import Limits

_CHUNK = 65536
_LIMIT = 1_000_000
_GATHER_SECONDS = 0.02
_BOOT = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from verilane.host._supervisor.main import main; main(int(sys.argv[2]))"
)
_IMPORT_ROOT = os.path.dirname(os.path.dirname(os.path.abspath(verilane.__file__)))


@dataclass(frozen=True)
class Jail:
    """A backend's orders to the supervisor. Made by `Backend.confine`, and opaque to everyone else."""

    kind: str
    settings: Mapping[str, object]


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    """Complete: nothing is inherited."""
    jail: Jail | None = None


@dataclass(frozen=True)
class Completed:
    exit_code: int | None
    """None when a deadline or a limit stopped it, 128+N for signal N, 127 or 126 when it could not start."""
    timed_out: Literal["total", "idle"] | None
    stdout: bytes
    stderr: bytes
    truncated: bool
    seconds: float
    overrun: Overrun | None = None
    signalled: bool = False
    """A signal to its supervisor ended it, so its exit code is not its own."""

    def require_own_end(self, what: str) -> None:
        """Or a run that was cut short would pass for a failing base, or for a canary that was caught."""
        if self.signalled:
            raise VerilaneError(
                "command_signalled",
                f"{what} was ended by a signal to Verilane's helper processes, so its result says nothing "
                "of the code. Run it again.",
            )


class Process:
    """A running command. Made by `spawn`."""

    def __init__(
        self,
        command: Command,
        *,
        merge_stderr: bool = False,
        limit: int = _LIMIT,
        limits: Limits | None = None,
    ) -> None:
        request = _request(command, limits)
        self._exceeded, self._signalled, self._limits = "", False, limits
        self._most_output = limits.output if limits else math.inf
        self._control, theirs = socket_pair()
        with theirs:
            try:
                self._supervisor = Child(
                    [
                        sys.executable,
                        "-I",
                        "-S",
                        "-X",
                        f"utf8={_utf8()}",
                        "-c",
                        _BOOT,
                        _IMPORT_ROOT,
                        str(theirs.fileno()),
                    ],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
                    bufsize=0,
                    cwd="/",
                    env=_interpreter_env(),
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            except BaseException:
                self._control.close()
                raise
        assert self._supervisor.stdin and self._supervisor.stdout
        self._stdin: IO[bytes] = self._supervisor.stdin
        self._stdout: IO[bytes] = self._supervisor.stdout
        os.set_blocking(self._stdin.fileno(), False)
        os.set_blocking(self._stdout.fileno(), False)
        self._stderr = BoundedOutput(limit)
        self._stderr_lock = threading.Lock()
        self._last_output = time.monotonic()
        self._sending, self._waiting = anyio.Lock(), anyio.Lock()
        self._over = False
        self._ended, self._announce_end = socket_pair()
        # A thread, not a task: a task group around the caller's block would wrap the caller's exceptions.
        self._watcher = threading.Thread(target=self._watch, args=[request], daemon=True)
        self._watcher.start()

    @property
    def stderr(self) -> bytes:
        with self._stderr_lock:
            return bytes(self._stderr)

    @property
    def ended(self) -> bool:
        return self._over

    @property
    def overrun(self) -> Overrun | None:
        """The limit at which it was stopped, once it has ended."""
        return self._overrun(flooded=self._stderr.seen > self._most_output)

    def _overrun(self, *, flooded: bool) -> Overrun | None:
        if name := self._exceeded or "output" * flooded:
            return Overrun.model_validate({"resource": name, "allowed": getattr(self._limits, name)})
        return None

    async def send(self, data: bytes) -> None:
        """Write to the command's input. A closed pipe is not an error."""
        rest = memoryview(data)
        async with self._sending:
            with suppress(BrokenPipeError, anyio.ClosedResourceError):
                while rest and not self._stdin.closed:
                    try:
                        rest = rest[os.write(self._stdin.fileno(), rest) :]
                    except BlockingIOError:
                        await anyio.wait_writable(self._stdin.fileno())

    async def close_stdin(self) -> None:
        async with self._sending:
            _close(self._stdin)

    async def receive(self) -> bytes:
        """The next chunk of output, or b"" at its end."""
        await anyio.lowlevel.checkpoint()
        while not self._stdout.closed:
            over = self._over
            try:
                chunk = os.read(self._stdout.fileno(), _CHUNK)
            except BlockingIOError:
                if over:  # Only a process that escaped the supervisor can still hold the pipe.
                    break
                with anyio.move_on_after(0.5), suppress(anyio.ClosedResourceError):
                    await anyio.wait_readable(self._stdout.fileno())
            else:
                self._last_output = time.monotonic()
                return chunk
        return b""

    async def wait(self) -> int:
        """The exit code, once the command and its descendants are gone."""
        async with self._waiting:
            if not self._over:
                await anyio.wait_readable(self._ended)
        return self._supervisor.exit_code()

    def _watch(self, request: bytes) -> None:
        """Hand over the request, then drain stderr until the supervisor has left."""
        errors = self._supervisor.stderr
        child = b""
        try:
            with suppress(OSError), selectors.DefaultSelector() as selector:
                self._control.sendall(request)
                selector.register(self._control, selectors.EVENT_READ)
                if errors:
                    selector.register(errors, selectors.EVENT_READ)
                while self._control in selector.get_map():
                    for key, _ in selector.select():
                        chunk = os.read(key.fd, _CHUNK)
                        if not chunk:
                            selector.unregister(key.fileobj)
                        elif key.fileobj is errors:
                            self._add_stderr(chunk)
                        else:
                            child += chunk
            child, cause = child[:8], child[8:].decode()
            killed = self._supervisor.wait() < 0
            self._signalled, self._exceeded = killed or cause == "signal", cause.removeprefix("signal")
            if killed and child:  # Do what we can.
                with suppress(OSError):
                    os.killpg(int.from_bytes(child), signal.SIGKILL)
            if errors:
                os.set_blocking(errors.fileno(), False)
                self._add_stderr(errors.read(16 * _CHUNK) or b"")
        finally:
            self._over = True
            with suppress(OSError):
                self._announce_end.shutdown(socket.SHUT_WR)  # A fork of ours may hold this end open.
            self._announce_end.close()

    def _add_stderr(self, chunk: bytes) -> None:
        self._last_output = time.monotonic()
        with self._stderr_lock:
            self._stderr.add(chunk)
        if self._stderr.seen > self._most_output:
            with suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)

    async def _stop(self) -> None:
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
        self._supervisor.send_signal(signal.SIGCONT)  # An unconfined command can have stopped it.
        with anyio.CancelScope(shield=True):
            try:
                await self.wait()
            finally:
                self._watcher.join()  # Holds even against asyncio's own cancellation, which no shield stops.

    def _release(self) -> None:
        for end in (self._stdin, self._stdout, self._supervisor.stderr, self._control, self._ended):
            if end:
                _close(end)


@asynccontextmanager
async def spawn(command: Command, limits: Limits | None = None) -> AsyncIterator[Process]:
    """Start a command. Leaving the block, in any way, returns only once every descendant is dead."""
    async with _running(Process(command, limits=limits)) as process:
        yield process


async def run(
    command: Command,
    *,
    stdin: bytes = b"",
    timeout: float,
    idle_timeout: float | None = None,
    merge_stderr: bool = False,
    limit: int = _LIMIT,
    limits: Limits | None = None,
) -> Completed:
    """Run a command to its end, a deadline or one of `limits`. Each stream's head and tail are kept."""
    started = time.monotonic()
    output = BoundedOutput(limit)
    exit_code: int | None = None
    timed_out: Literal["total", "idle"] | None = None

    async def feed() -> None:
        await process.send(stdin)
        await process.close_stdin()

    def flooded() -> bool:
        return output.seen + process._stderr.seen > process._most_output

    async def collect() -> None:
        while chunk := await process.receive():
            output.add(chunk)
            if flooded():
                await process._stop()
            elif _trickles(len(chunk), output.seen, time.monotonic() - started):
                with anyio.move_on_after(_GATHER_SECONDS):
                    await process.wait()

    async def enforce_deadlines() -> None:
        nonlocal timed_out
        while True:
            total = started + timeout
            idle = math.inf if idle_timeout is None else process._last_output + idle_timeout
            if (left := min(total, idle) - time.monotonic()) <= 0:
                break
            await anyio.sleep(left)
        timed_out = "total" if total <= idle else "idle"
        tasks.cancel_scope.cancel()

    async with _running(Process(command, merge_stderr=merge_stderr, limit=limit, limits=limits)) as process:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(feed)
            tasks.start_soon(enforce_deadlines)
            await collect()
            exit_code = await process.wait()
            tasks.cancel_scope.cancel()
        if exit_code is None:
            await process._stop()
            await collect()
    overrun = process._overrun(flooded=flooded())
    return Completed(
        exit_code=None if overrun else exit_code,
        overrun=overrun,
        signalled=process._signalled,
        timed_out=timed_out if exit_code is None and not overrun else None,
        stdout=bytes(output),
        stderr=process.stderr,
        truncated=output.truncated or process._stderr.truncated,
        seconds=time.monotonic() - started,
    )


def call(
    argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], stdin: bytes = b"", timeout: float = 600
) -> Completed:
    """Run one of our own short, trusted tools: blocking, unsupervised, with all of its output.

    It has its own session, so a terminal's Ctrl-C does not stop it halfway.
    """
    started = time.monotonic()
    pipe = subprocess.PIPE
    try:
        child = Child(argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    except OSError as error:
        code = 127 if isinstance(error, FileNotFoundError) and error.filename == argv[0] else 126
        reason = os.fsencode(f"verilane: cannot run {argv[0]}: {error}\n")
        return Completed(code, None, b"", reason, False, time.monotonic() - started)
    with child:
        try:
            stdout, stderr = child.communicate(stdin, timeout)
        except BaseException as error:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            if not isinstance(error, subprocess.TimeoutExpired):
                raise
            seconds = time.monotonic() - started
            return Completed(None, "total", error.stdout or b"", error.stderr or b"", False, seconds)
    return Completed(child.exit_code(), None, stdout, stderr, False, time.monotonic() - started)


@asynccontextmanager
async def _running(process: Process) -> AsyncIterator[Process]:
    try:
        yield process
    finally:
        try:
            await process._stop()
        finally:
            process._release()


def _trickles(latest: int, total: int, seconds: float) -> bool:
    """As a runner's dots do, each of which would wake us. At such a rate, a pause fills no pipe."""
    return latest < 100 and total < 50_000 * seconds


def _request(command: Command, limits: Limits | None) -> bytes:
    jail = command.jail or Jail("plain", {})
    request: dict[str, object] = {
        **jail.settings,
        "kind": jail.kind,
        "limits": limits and vars(limits),
        "argv": [os.fspath(argument) for argument in command.argv],
        "cwd": os.path.abspath(command.cwd),
        "env": {name: os.fspath(value) for name, value in command.env.items()},
    }
    data = marshal.dumps(request)
    return len(data).to_bytes(8) + data


def _utf8() -> int:
    return int(sys.getfilesystemencoding() == "utf-8")


def _interpreter_env() -> dict[str, str]:
    """What our interpreter needs to start, and to encode names as we do. The command's has no say."""
    names = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", *(() if _utf8() else ("LC_ALL", "LC_CTYPE", "LANG")))
    return {name: os.environ[name] for name in names if name in os.environ}


def _close(end: IO[bytes] | socket.socket) -> None:
    with suppress(ValueError):  # Closed before.
        anyio.notify_closing(end.fileno())
    end.close()
