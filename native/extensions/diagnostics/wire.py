"""LSP's frames over a process's pipes. Output is read only on demand, so a flood stalls its sender."""

import json
import re
from typing import Any

import anyio
import anyio.lowlevel

from verilane.host.process import Process

Json = dict[str, Any]

_MAX_HEADER = 1000
_MAX_BYTES, _MAX_MESSAGES = 16_000_000, 20_000
_LENGTH = re.compile(rb"^content-length: *(\d{1,12}) *\r?$", re.IGNORECASE | re.MULTILINE)
_HEADER = re.compile(rb"(?:content-[\w-]+:[^\r\n]*\r\n)+\r\n", re.IGNORECASE)


class BrokenError(Exception):
    """What the server did, worded to follow its name."""


class Wire:
    def __init__(self, process: Process) -> None:
        self._process, self._buffer = process, bytearray()
        self._bytes = self._messages = 0

    @property
    def ended(self) -> bool:
        return self._process.ended

    def renew(self) -> None:
        """Start counting what the server sends afresh."""
        self._bytes = self._messages = 0

    async def send(self, message: Json) -> None:
        """Reads meanwhile: a server that is stuck writing takes no input."""
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()

        async def write() -> None:
            await self._process.send(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(write)
            while self._bytes <= _MAX_BYTES and await self._read():
                pass
            group.cancel_scope.cancel()
        self._refuse_flood()

    async def receive(self) -> Json:
        """Nothing is lost if this is cancelled."""
        await anyio.lowlevel.checkpoint()
        while (message := self._take()) is None:
            self._refuse_flood()
            if not await self._read():
                raise BrokenError(await self._ending())
        self._messages += 1
        self._refuse_flood()
        return message

    async def _read(self) -> bool:
        chunk = await self._process.receive()
        self._buffer += chunk
        self._bytes += len(chunk)
        return bool(chunk)

    def _refuse_flood(self) -> None:
        if self._bytes > _MAX_BYTES or self._messages > _MAX_MESSAGES:
            raise BrokenError(
                f"sent more than {_MAX_BYTES // 10**6} MB or {_MAX_MESSAGES:,} messages in one step"
            )

    def _take(self) -> Json | None:
        start = bytes(self._buffer[:_MAX_HEADER])
        if not (header := _HEADER.match(start)):
            hopeless = b"\n\n" in start.replace(b"\r", b"") or len(start) == _MAX_HEADER
            if hopeless or not b"content-".startswith(start[:8].lower()):
                raise junk(start)
            return None
        if not (length := _LENGTH.search(header[0])) or int(length[1]) > _MAX_BYTES:
            raise junk(start)
        if len(self._buffer) < (end := header.end() + int(length[1])):
            return None
        body = bytes(self._buffer[header.end() : end])
        del self._buffer[:end]
        try:
            message = json.loads(body)
        except (ValueError, RecursionError):
            raise junk(body) from None
        if not isinstance(message, dict) or not (isinstance(message.get("method"), str) or "id" in message):
            raise junk(body)
        return message

    async def _ending(self) -> str:
        code = await self._process.wait()
        if overrun := self._process.overrun:
            return f"{overrun.what}, and was stopped. {overrun.remedy}"
        said = self._process.stderr.decode("utf-8", "replace").strip().rpartition("\n")[2]
        what = "could not be started" if code in (126, 127) else f"exited with code {code}"
        return f"{what}: {said}" if said else what


def junk(sample: bytes) -> BrokenError:
    return BrokenError(f"sent something that is not LSP: {sample[:_MAX_HEADER].decode('utf-8', 'replace')}")
