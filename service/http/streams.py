"""A run's events for one reader, from its bundles' logs. Nothing is buffered, and no run ever waits."""

import json
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

import anyio
from starlette.responses import Response

from verilane.contracts.service import ACTIVE
from verilane.runs.shelves import runs_dir
from verilane.service.http.outcomes import summary_of
from verilane.service.http.queue import Queue
from verilane.service.web import Receive, Refusal, Scope, Send, unbroken

SSE, NDJSON = "text/event-stream", "application/x-ndjson"
CHUNK_BYTES = 65_536
_STALLED_SECONDS = 600


@dataclass
class Log:
    bundle: str
    sent: int
    """The `seq` of the last event that the reader has, which is also its line."""
    line: int = 0
    offset: int = 0

    def read(self) -> list[bytes]:
        """Some lines after `sent`. The offset stays before a torn line, which `resume` will cut off."""
        lines: list[bytes] = []
        size = 0
        try:
            with open(self._path, "rb") as file:
                file.seek(self.offset)
                while size < CHUNK_BYTES and (line := file.readline()).endswith(b"\n"):
                    self.line, self.offset = self.line + 1, self.offset + len(line)
                    if self.line > self.sent:
                        lines.append(line)
                        size += len(line)
        except FileNotFoundError:
            pass
        return lines

    @property
    def _path(self) -> Path:
        return runs_dir() / self.bundle / "events.jsonl"


def read_cursor(text: str, bundles: int) -> list[int]:
    """A cursor is the last `seq` of each bundle, joined by dots."""
    places = [int(each) for each in text.split(".") if each]
    if any(places[bundles:]):
        raise Refusal(400, "bad_cursor", f"`{text[:100]}` is no cursor of this run.")
    return places


async def events(
    queue: Queue, name: str, after: list[int], *, sse: bool, keep_alive: float
) -> AsyncGenerator[bytes]:
    """If the server stops while the run has yet to end, this ends without `stream.end`."""
    logs: list[Log] = []
    while True:
        # Taken before the logs are read, so that nothing can happen unnoticed in between.
        entry, news = queue.get(name), queue.news(name)
        for index, bundle in enumerate(entry.bundles[len(logs) :], len(logs)):
            logs.append(Log(bundle, after[index] if index < len(after) else 0))
        for log in logs:
            while lines := await anyio.to_thread.run_sync(log.read):
                yield b"".join(_framed(line, log, logs, sse) for line in lines)
        if entry.state not in ACTIVE:
            run = await anyio.to_thread.run_sync(summary_of, entry)
            data = json.dumps({"type": "stream.end", "run": run.model_dump(mode="json")}).encode()
            yield b"event: end\ndata: %b\n\n" % data if sse else data + b"\n"
            return
        if queue.stopping and name not in queue.running and not news.is_set():
            return
        with anyio.move_on_after(keep_alive) as quiet:
            await news.wait()
        if quiet.cancelled_caught:
            yield b": keep-alive\n\n" if sse else b'{"type":"stream.keepalive"}\n'


def _framed(line: bytes, log: Log, logs: list[Log], sse: bool) -> bytes:
    """The stored line with two fields put in front, which spares each reader a parse."""
    log.sent += 1
    cursor = ".".join(str(each.sent) for each in logs).encode()
    data = b'{"cursor":"%b","bundle":"%b",%b' % (cursor, log.bundle.encode(), unbroken(line[1:]))
    return b"id: %b\ndata: %b\n" % (cursor, data) if sse else data


class Readers:
    """Counts the responses that last as long as their client likes."""

    def __init__(self, most: int) -> None:
        self._most, self._open = most, 0

    def stream(
        self, chunks: AsyncGenerator[bytes], media_type: str, headers: Mapping[str, str] | None = None
    ) -> Response:
        return _Stream(chunks, {"Content-Type": media_type, **(headers or {})}, self.enter)

    def enter(self) -> Callable[[], None]:
        if self._open >= self._most:
            message = f"{self._most} streams are open, which is this server's limit. Try again shortly."
            raise Refusal(429, "too_many_readers", message, {"Retry-After": "5"})
        self._open += 1
        return self._leave

    def _leave(self) -> None:
        self._open -= 1


class _Stream(Response):
    def __init__(
        self,
        chunks: AsyncGenerator[bytes],
        headers: Mapping[str, str],
        enter: Callable[[], Callable[[], None]],
    ) -> None:
        self._chunks, self._enter = chunks, enter
        self.status_code, self.background = 200, None
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            group.cancel_scope.cancel()

        leave = self._enter()
        try:
            async with aclosing(self._chunks), anyio.create_task_group() as group:
                group.start_soon(watch)
                await self._pour(send)
                group.cancel_scope.cancel()
        finally:
            leave()

    async def _pour(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async for chunk in self._chunks:
            with anyio.move_on_after(_STALLED_SECONDS) as stalled:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            if stalled.cancelled_caught:
                return
        await send({"type": "http.response.body", "body": b""})
