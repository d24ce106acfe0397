"""JSON-RPC in lines, both ways at once. Whatever is malformed gets an error that names the cause."""

import json
import math
import os
import select
import stat
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from itertools import count
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectSendStream

from verilane.contracts.errors import UsageError
from verilane.display.failures import explained
from verilane.display.text import plain

Json = dict[str, Any]
Handler = Callable[[str, object], Awaitable[Json]]

PARSE_ERROR, INVALID_REQUEST, NO_METHOD, INVALID_PARAMS, INTERNAL = -32700, -32600, -32601, -32602, -32603
MAX_LINE = 16_000_000
_FLUSH_SECONDS = 5


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: Json | None = None) -> None:
        super().__init__(message)
        self.body = {"code": code, "message": plain(message), **({"data": data} if data else {})}


def take_stdio() -> tuple[int, int]:
    """Standard input and output under other numbers, so that no stray `print` or child can use them."""
    reading, writing = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return reading, writing


class Peer:
    """Made by `connect`."""

    def __init__(self, reading: int, outbox: MemoryObjectSendStream[bytes], stop: anyio.CancelScope) -> None:
        self._reading, self._outbox, self._stop = reading, outbox, stop
        self._serials = count(1)
        self._waiting: dict[int, anyio.Event] = {}
        self._results: dict[int, object] = {}

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    async def request(self, method: str, params: Json) -> object:
        """The result, or None if the other side answers with an error."""
        serial = next(self._serials)
        self._waiting[serial] = answered = anyio.Event()
        self._send({"id": serial, "method": method, "params": params})
        try:
            await answered.wait()
            return self._results.pop(serial)
        finally:
            del self._waiting[serial]
            if not answered.is_set():
                self.notify("$/cancel_request", {"requestId": serial})

    async def serve(self, handle: Handler, wind_up: Callable[[], None]) -> None:
        """Handlers start in the order of their messages. At the end `wind_up` must make them return."""
        async with anyio.create_task_group() as group:
            with self._stop:
                async for line in read_lines(self._reading):
                    if message := self._read(line):
                        group.start_soon(self._answer, handle, message)
            wind_up()

    def _read(self, line: bytes) -> Json | None:
        """A request or a notification. Anything else is dealt with here."""
        if len(line) > MAX_LINE:
            self._refuse(None, INVALID_REQUEST, f"The message is over {MAX_LINE // 10**6} MB.")
            return None
        try:
            message = json.loads(line.decode("utf-8-sig"))
        except (ValueError, RecursionError) as error:
            if line.strip():
                self._refuse(None, PARSE_ERROR, f"The line is not JSON in UTF-8: {error}.")
            return None
        serial = message.get("id") if isinstance(message, dict) else None
        if problem := _problem(message):
            self._refuse(serial if type(serial) in (int, str) else None, INVALID_REQUEST, problem)
        elif "method" in message:
            return dict(message)
        elif isinstance(serial, int) and serial in self._waiting:
            self._results.setdefault(serial, None if "error" in message else message["result"])
            self._waiting[serial].set()
        return None

    async def _answer(self, handle: Handler, message: Json) -> None:
        try:
            answer = {"result": await handle(message["method"], message.get("params", {}))}
        except RpcError as error:
            answer = {"error": error.body}
        except Exception as error:
            known = explained(error)
            code = INVALID_PARAMS if isinstance(known, UsageError) else INTERNAL
            answer = {"error": RpcError(code, known.message, {"code": known.code}).body}
        if "id" in message:
            self._send({"id": message["id"], **answer})

    def _refuse(self, serial: object, code: int, why: str) -> None:
        self._send({"id": serial, "error": RpcError(code, why).body})

    def _send(self, message: Json) -> None:
        self._outbox.send_nowait(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def _problem(message: object) -> str | None:
    if not isinstance(message, dict):
        return "A message must be one JSON object. Batches are not taken."
    if message.get("jsonrpc") != "2.0":
        return '`jsonrpc` must be "2.0".'
    if type(message.get("id")) not in (int, str, type(None)):
        return "`id` must be a string or a whole number."
    if "method" in message:
        return None if isinstance(message["method"], str) else "`method` must be a string."
    return None if {"result", "error"} & message.keys() else "It has no `method`, `result` or `error`."


@asynccontextmanager
async def connect(reading: int, writing: int, stop: anyio.CancelScope) -> AsyncIterator[Peer]:
    """Serving ends with the input, when nobody reads the output any more, or when `stop` is cancelled."""
    outbox, queued = anyio.create_memory_object_stream[bytes](math.inf)

    async def deliver() -> None:
        async for line in queued:
            try:
                await write_all(writing, line)
            except OSError:
                stop.cancel()

    with queued:
        async with anyio.create_task_group() as group:
            group.start_soon(deliver)
            with outbox:
                yield Peer(reading, outbox, stop)
            group.cancel_scope.deadline = anyio.current_time() + _FLUSH_SECONDS


async def read_lines(descriptor: int) -> AsyncIterator[bytes]:
    """Of a line that is too long, only enough is kept to tell."""
    line = bytearray()
    while chunk := await _receive(descriptor):
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield bytes(line + end)
            line.clear()
        line += rest if len(line) <= MAX_LINE else b""
    yield bytes(line)


async def _receive(descriptor: int) -> bytes:
    await (anyio.wait_readable(descriptor) if _can_block(descriptor) else anyio.sleep(0))
    try:
        return os.read(descriptor, 2**16)
    except OSError:  # A socket or a terminal whose other side has gone.
        return b""


async def write_all(descriptor: int, data: bytes) -> None:
    """In pieces that never block. A thread that did would keep the process from ending."""
    rest, waits = memoryview(data), _can_block(descriptor)
    while rest:
        if waits:
            await anyio.wait_writable(descriptor)
        rest = rest[os.write(descriptor, rest[: select.PIPE_BUF]) :]


def _can_block(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)
