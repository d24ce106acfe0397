"""The Streamable HTTP transport, with the server's credentials and a bound on what it sends."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import quote

import httpx2
from mcp.client.oauth import BearerAuth
from mcp.client.streamable_http import streamable_http_client

from verilane.contracts.mcp import McpServer, check_endpoint
from verilane.native.extensions.mcp.ground import MAX_BYTES, Ground, ServerError, Wire
from verilane.native.extensions.mcp.oauth import http_client, is_loopback, stored_login


class _Metered(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, wire: Wire) -> None:
        self._stream, self._wire = stream, wire

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            if not self._wire.admits(chunk):
                return
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def addressed(server: McpServer, ground: Ground) -> McpServer:
    """With the variables in its URL filled in."""
    assert server.url
    place, mark, query = server.url.partition("?")
    url = ground.expand(place) + mark + ground.expand(query, partial(quote, safe=""))
    ground.veil.hide_parts(url)
    try:
        check_endpoint(url)
    except ValueError as error:
        raise ServerError(f"has an unusable `url` once its variables are filled in: {error}") from None
    if url != server.url and not (url.startswith("https:") or is_loopback(url)):
        raise ServerError("is not sent your variables over plain HTTP. Use https://")
    return server.model_copy(update={"url": url})


@asynccontextmanager
async def http_transport(name: str, server: McpServer, ground: Ground, wire: Wire) -> AsyncIterator[Any]:
    server = addressed(server, ground)
    url = server.url
    assert url

    def secret(variable: str) -> str:
        if not (url.startswith("https:") or is_loopback(url)):
            raise ServerError(f"is not sent {variable} over plain HTTP. Use https://")
        if not re.fullmatch(r"[ -~]+", value := ground.variable(variable).strip()):
            raise ServerError(f"needs {variable}, which is empty or cannot be sent as a header")
        for part in (value, value.split()[-1]):
            ground.learn([(f"the token {variable}", part)])
            ground.veil.hide(part)
        return value

    async def watch(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            wire.refused = response.status_code if response.is_error else None
        if response.headers.get("content-encoding", "identity") != "identity":  # It may unpack to any size.
            wire.fail("sent a compressed answer, though it was asked not to")
            raise httpx2.DecodingError("compressed")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Metered(response.stream, wire)

    for header, value in server.headers.items():
        # Redaction goes by the label, and these two names do not tell that they hold a secret.
        label = f"the token {header}" if header.lower().endswith(("authorization", "cookie")) else header
        ground.learn((label, part) for part in (value, value.split()[-1]))
    headers = server.headers | {header: secret(variable) for header, variable in server.header_env.items()}
    auth: httpx2.Auth | None = None
    if server.token_env:
        auth = BearerAuth(secret(server.token_env))
    elif "authorization" not in map(str.lower, headers):
        auth = stored_login(name, server, ground.learn)
    async with (
        http_client(
            url,
            auth=auth,
            headers=headers | {"Accept-Encoding": "identity"},
            timeout=None,  # Each request has a deadline of ours, and the stream of changes has none.
            event_hooks={"response": [watch]},
        ) as client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=MAX_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams
