"""The client's side of JSON-RPC over a channel: one request at a time, and an answer to each of theirs."""

from collections.abc import Awaitable, Callable
from typing import Any

from verilane.runtimes.adapter import Json
from verilane.runtimes.channel import Channel
from verilane.runtimes.drift import DriftError

RESPONSE = "response"
"""The name that the matrix gives a message with no method."""
Handler = Callable[[str, Json], Awaitable[Json | None]]
"""Takes a declared message's name and params. For a request, it returns the result."""

# Parse error, invalid request, method not found, invalid params.
_MISUNDERSTOOD = (-32700, -32600, -32601, -32602)


class RefusedError(Exception):
    """The CLI answered a request with an error."""

    def __init__(self, method: str, error: Json) -> None:
        data = error.get("data")
        details = data.values() if isinstance(data, dict) else [data]
        message: str = error["message"]
        extra = [detail for detail in details if isinstance(detail, str) and detail not in message]
        super().__init__(f"{message} ({'; '.join(extra)})" if extra else message)
        self.method = method
        self.code: int = error["code"]
        self.misunderstood = self.code in _MISUNDERSTOOD

    def as_drift(self) -> DriftError:
        return DriftError(f"did not accept `{self.method}`: {str(self)[:300]}")


class Rpc:
    def __init__(
        self, channel: Channel, handle: Handler, envelope: Json, skipped: Callable[[Json], None] | None = None
    ) -> None:
        """`envelope` holds the fields that every message starts with. `skipped` sees what is unchecked."""
        self._channel, self._handle, self._envelope = channel, handle, envelope
        self._skipped, self._serial = skipped, 0

    async def notify(self, method: str) -> None:
        await self._channel.send({**self._envelope, "method": method})

    async def request(self, method: str, params: Json) -> Any:
        """The result, held to the schema `reply to METHOD`. What comes before it goes to the handler."""
        self._serial += 1
        await self._channel.send({**self._envelope, "id": self._serial, "method": method, "params": params})
        while (response := await self._next()) is None:
            pass
        if "error" in response and response["id"] in (self._serial, None):
            raise RefusedError(method, response["error"])
        if response["id"] != self._serial:
            raise _unasked(response)
        self._channel.check(f"reply to {method}", response["result"])
        return response["result"]

    async def serve(self) -> None:
        """Handle one message, while no request of ours is open."""
        if (response := await self._next()) is not None:
            raise _unasked(response)

    async def _next(self) -> Json | None:
        name, message = await self._channel.receive_any()
        if name == RESPONSE:
            return message
        if not name and self._skipped:
            self._skipped(message)
        result = await self._handle(name, message.get("params", {})) if name else None
        if message.get("id") is not None:
            # Even a request that the matrix skips is answered, or the CLI would wait for ever.
            unknown = {"error": {"code": -32601, "message": "Method not found"}}
            answer = unknown if result is None else {"result": result}
            await self._channel.send({**self._envelope, "id": message["id"], **answer})
        return None


def _unasked(response: Json) -> DriftError:
    return DriftError(f"answered request {str(response['id'])[:80]}, which was not open")
