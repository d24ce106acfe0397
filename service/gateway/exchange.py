"""One HTTP response, and the line that the log keeps of it."""

import hashlib
import json
import secrets
import time
from collections.abc import Mapping
from datetime import UTC, datetime

import anyio

from verilane.contracts.agent import Usage
from verilane.service.gateway.errors import error_response
from verilane.service.web import Message, Refusal, Send, unbroken

_READ_SECONDS = 60
"""A client that reads nothing for this long has left, though its connection is open."""


class ClientLeftError(Exception):
    pass


class Exchange:
    def __init__(self, send: Send) -> None:
        self._send, self._began = send, time.monotonic()
        self.id = f"req_{secrets.token_hex(12)}"
        self.status: int | None = None
        self.route: str | None = None
        self.model: str | None = None
        self.user: str | None = None
        self.error: str | None = None
        self.usage = Usage()

    async def send(self, message: Message) -> None:
        if message["type"].endswith("response.start"):
            self.status = message["status"]
            message["headers"] = [*message["headers"], (b"x-request-id", self.id.encode())]
        with anyio.move_on_after(_READ_SECONDS) as waiting:
            await self._send(message)
        if waiting.cancelled_caught:
            raise ClientLeftError

    def line(self) -> str:
        """Nothing in it was written by a client or by a model."""
        fields = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "request_id": self.id,
            "route": self.route,
            "model": self.model,
            "user": self.user and hashlib.sha256(self.user.encode()).hexdigest()[:16],
            "status": self.status,
            "error": self.error,
            "seconds": round(time.monotonic() - self._began, 3),
        }
        return json.dumps(fields | self.usage.model_dump(exclude={"billing"}))


class Reply:
    """A JSON document, or a stream of events. The first thing that is sent decides which."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.streaming = self.ended = False

    async def document(
        self, body: bytes, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        fields = {**(headers or {}), "Content-Type": "application/json", "Content-Length": str(len(body))}
        await self._start(status, fields)
        await self.end(body)

    async def frames(self, data: bytes) -> None:
        if not self.streaming:
            self.streaming = True
            await self._start(200, {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
        await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def end(self, body: bytes = b"") -> None:
        self.ended = True
        await self._send({"type": "http.response.body", "body": body})

    async def refuse(self, refusal: Refusal) -> None:
        body = error_response(refusal).encoded()
        await (
            self.end(event(body)) if self.streaming else self.document(body, refusal.status, refusal.headers)
        )

    async def _start(self, status: int, fields: Mapping[str, str]) -> None:
        headers = [(name.lower().encode(), value.encode()) for name, value in fields.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": headers})


def event(data: bytes) -> bytes:
    return b"data: " + unbroken(data) + b"\n\n"
