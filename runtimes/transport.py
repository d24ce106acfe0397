"""The bytes between Verilane and a CLI. `replay.py` has the other transport, which needs no process."""

import contextlib
import io
import os
import re
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import anyio
from anyio.abc import TaskGroup

from verilane.contracts.limits import EVENT_LINE_BYTES
from verilane.host.process import Process
from verilane.runtimes.adapter import Json
from verilane.runtimes.drift import DriftError

Tape = Callable[[Json], None]
"""Takes each entry of a recording."""
LineSource = Callable[[], AsyncIterator[bytes]]

_LOG_LIMIT = 16 * 2**20
_UNREAD_LIMIT = 8 * 2**20
_POLL_SECONDS = 0.25
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)


@dataclass(frozen=True)
class LoggedRetry:
    """A failed model request, found in the CLI's log."""

    text: str


class Transport(Protocol):
    async def write(self, text: str) -> None: ...

    async def close_input(self) -> None: ...

    async def read(self) -> bytes | LoggedRetry | None:
        """The next line, or None at the end."""

    async def call(self, request: Json, perform: Callable[[], Awaitable[Any]]) -> Any:
        """A side request, such as one over HTTP. `request` describes it; the answer must be JSON."""

    async def follow(self, source: LineSource) -> None:
        """Read lines from `source`, such as server-sent events, in place of stdout."""

    async def wait(self) -> tuple[int | None, str]:
        """The exit code and stderr."""

    def redact(self, text: str) -> str:
        """For text that was put together from pieces, each of which held only part of a key."""


class LineSplitter:
    """Frames bytes on LF alone: JSON strings may hold U+2028, and a chunk may end inside a character."""

    def __init__(self, limit: int = EVENT_LINE_BYTES) -> None:
        self._limit = limit
        self._open = io.BytesIO()  # It gives up its bytes with no copy.

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that `chunk` completes. An empty chunk is the end, and completes the last."""
        lines = []
        for index, piece in enumerate(chunk.split(b"\n") if chunk else [b"", b""]):
            if index:
                lines.append(self._open.getvalue())
                self._open = io.BytesIO()
            self._open.write(piece)
            if self._open.tell() > self._limit:
                self._open = io.BytesIO()
                raise DriftError(f"sent a line of more than {self._limit} bytes")
        return [line for line in lines if line and not line.isspace()]


class LiveTransport:
    """A running CLI. Keys that it was given never reach an event, a log or a recording."""

    def __init__(
        self, process: Process, tasks: TaskGroup, log_dir: Path, passed: Mapping[str, str], tape: Tape | None
    ) -> None:
        self.retries: Callable[[], list[str]] | None = None
        """Asked for logged retries whenever stdout is quiet."""
        self._process = process
        self._tasks = tasks
        self._log_dir = log_dir
        self._logged = 0
        self._tape = tape or (lambda entry: None)
        self._taping = tape is not None
        self._unread = 0
        self._secrets = {
            os.fsencode(value): f"[{name}]".encode()
            for name, value in passed.items()
            if len(value) >= 12 and _SECRET_NAME.search(name)
        }
        self._splitter = LineSplitter()
        self._lines: deque[bytes | LoggedRetry] = deque()
        self._ended = False
        self._source: AsyncIterator[bytes] | None = None
        # Input is fed in the background: a CLI may fill its stdout before it reads a long prompt.
        self._input, self._queued = anyio.create_memory_object_stream[bytes](float("inf"))
        tasks.start_soon(self._feed)

    async def _feed(self) -> None:
        with self._input, self._queued:
            async for data in self._queued:
                self._unread -= len(data)
                await self._process.send(data)
        await self._process.close_stdin()

    async def write(self, text: str) -> None:
        if self._unread > _UNREAD_LIMIT:
            raise DriftError("keeps sending requests, and does not read the answers")
        if self._taping:
            self._tape({"send": self.redact(text)})
        self._input.send_nowait(data := text.encode("utf-8", "replace"))
        self._unread += len(data)

    async def close_input(self) -> None:
        self._tape({"close": True})
        self._input.close()

    async def read(self) -> bytes | LoggedRetry | None:
        await anyio.lowlevel.checkpoint()
        line = await (self._stdout_line() if self._source is None else anext(self._source, None))
        if line is None:
            return None
        if isinstance(line, LoggedRetry):
            self._tape({"retry": line.text})
            return line
        line = self._redact(line)
        if self._taping:
            self._tape({"read": line.decode("utf-8", "replace")})
        if self._logged < _LOG_LIMIT:
            self._logged += len(line) + 1
            cut = self._logged >= _LOG_LIMIT
            self._log("stdout.log", b"[The log is full; the rest is left out.]\n" if cut else line + b"\n")
        return line

    async def _stdout_line(self) -> bytes | LoggedRetry | None:
        while not self._lines and not self._ended:
            with anyio.move_on_after(_POLL_SECONDS if self.retries else None) as quiet:
                chunk = await self._process.receive()
                self._ended = not chunk
                self._lines.extend(self._splitter.feed(chunk))
            if quiet.cancelled_caught and self.retries:
                self._lines.extend(LoggedRetry(self.redact(text)) for text in self.retries())
        return self._lines.popleft() if self._lines else None

    async def call(self, request: Json, perform: Callable[[], Awaitable[Any]]) -> Any:
        reply = await perform()
        self._tape({"call": request, "reply": reply})
        return reply

    async def follow(self, source: LineSource) -> None:
        if self._source is None:
            self._tasks.start_soon(self._discard_stdout)
        self._source = source()

    async def _discard_stdout(self) -> None:
        while await self._process.receive():
            pass

    async def wait(self) -> tuple[int | None, str]:
        code = await self._process.wait()
        stderr = self._redact(self._process.stderr).decode("utf-8", "replace")
        self._tape({"exit": code, "stderr": stderr})
        return code, stderr

    async def close(self) -> None:
        """Keep stderr, and end a source that was being followed."""
        self._log("stderr.log", self._redact(self._process.stderr))
        if close := getattr(self._source, "aclose", None):
            with anyio.move_on_after(1, shield=True):
                await close()

    def redact(self, text: str) -> str:
        if not self._secrets and text.isascii():
            return text
        return self._redact(text.encode("utf-8", "backslashreplace")).decode("utf-8", "replace")

    def _redact(self, data: bytes) -> bytes:
        for value, name in self._secrets.items():
            data = data.replace(value, name)
        return data

    def _log(self, name: str, data: bytes) -> None:
        # A raw log is not worth the turn. On a full disk, writing the bundle reports the cause.
        with contextlib.suppress(OSError), (self._log_dir / name).open("ab") as file:
            file.write(data)
