"""HTTP and server-sent events, for a CLI that listens on loopback."""

from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Any

from verilane.runtimes.adapter import Json
from verilane.runtimes.channel import Channel, StreamEndedError
from verilane.runtimes.drift import DriftError, parse_json
from verilane.runtimes.transport import LineSplitter

if TYPE_CHECKING:
    import httpx

_ANSWER_BYTES = 16_000_000


class LocalServer:
    def __init__(self, channel: Channel, port: int, login: tuple[str, str]) -> None:
        self._channel, self._port, self._login = channel, port, login

    async def call(
        self, route: str, body: Json | None = None, *, schema: str | None = None, only: Sequence[str] = ()
    ) -> Any:
        """The answer to `METHOD /path`. With `only`, no other field is kept, since it may hold a key."""
        method, _, path = route.partition(" ")

        async def perform() -> Json:
            import httpx

            try:
                async with self._client() as client, client.stream(method, path, json=body) as response:
                    text = await _text(route, response)
            except httpx.HTTPError:
                raise StreamEndedError from None
            answer = parse_json(text) if response.is_success and text else text
            if only and isinstance(answer, dict):
                answer = {key: answer[key] for key in only if key in answer}
            return {"status": response.status_code, "body": answer}

        reply = await self._channel.call({"route": route, "body": body}, perform)
        if not 200 <= reply["status"] < 300:
            raise HttpError(route, reply["status"], str(reply["body"]))
        if schema:
            self._channel.check(schema, reply["body"])
        return reply["body"]

    async def follow(self, path: str) -> None:
        """Make the events at `path` the channel's input."""

        async def events() -> AsyncIterator[bytes]:
            import httpx

            splitter = LineSplitter()
            try:
                async with self._client() as client, client.stream("GET", path) as response:
                    if not response.is_success:
                        raise HttpError(f"GET {path}", response.status_code, "")
                    async for chunk in response.aiter_bytes():
                        for line in splitter.feed(chunk) if chunk else ():
                            if line.startswith(b"data:"):
                                yield line.removeprefix(b"data:").strip()
            except httpx.HTTPError:
                return

        await self._channel.follow(events)

    def _client(self) -> "httpx.AsyncClient":
        import httpx

        # No proxy may see the password. There is no TLS, so no certificates are loaded.
        address = f"http://127.0.0.1:{self._port}"
        return httpx.AsyncClient(
            base_url=address, auth=self._login, trust_env=False, verify=False, timeout=None
        )


async def _text(route: str, response: "httpx.Response") -> str:
    data = bytearray()
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) > _ANSWER_BYTES:
            raise DriftError(f"answered `{route}` with more than {_ANSWER_BYTES:,} bytes")
    return data.decode("utf-8", "replace")


class HttpError(DriftError):
    def __init__(self, route: str, status: int, text: str) -> None:
        super().__init__(f"answered `{route}` with HTTP {status}: {text[:300]}")
        self.status, self.text = status, text
