"""HTTP to one provider. It retries nothing, follows no redirect, and turns every failure into a CallError."""

import json
import ssl
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx

from verilane import __version__
from verilane.contracts.json_text import TooDeepError, load_json
from verilane.contracts.limits import MODEL_ANSWER_BYTES
from verilane.contracts.verdicts import Failure
from verilane.native.providers.endpoints import Endpoint, Key, is_loopback
from verilane.native.providers.faults import CallError, classify, passing
from verilane.native.providers.sse import EventStream
from verilane.native.providers.wires import WIRES
from verilane.native.providers.wires.base import Json, Reader

_MAX_ERROR = 100_000
_CONNECT_SECONDS = 15
_USAGE_SECONDS = 10
"""After a whole answer only its token counts can follow, and some servers never close the stream."""
_HEARTBEAT_PATIENCE = 3
"""A model that thinks sends only heartbeats. They are worth this many idle periods, and no more."""


class Connection:
    def __init__(self, endpoint: Endpoint, key: Key | None, environ: Mapping[str, str]) -> None:
        self.endpoint, self.key, self._environ = endpoint, key, environ
        self.base = endpoint.url
        self._client: httpx.AsyncClient | None = None

    async def aclose(self) -> None:
        if self._client:
            with anyio.move_on_after(2, shield=True):
                await self._client.aclose()

    async def get(self, path: str, seconds: float) -> Any:
        with anyio.move_on_after(seconds):
            async with self._request("GET", path, None) as response:
                return _parse(await _head(response, MODEL_ANSWER_BYTES))
        raise passing(f"{self.endpoint.url} did not answer in {seconds:g} s")

    async def post(self, path: str, body: Json, reader: Reader) -> None:
        """Feed the answer to `reader`, whether it comes as a stream or as one JSON document."""
        content = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
        patience = self.endpoint.vendor.idle_seconds * _HEARTBEAT_PATIENCE
        with anyio.move_on_after(patience) as scope:

            def progress() -> None:
                scope.deadline = anyio.current_time() + (_USAGE_SECONDS if reader.finished else patience)

            async with self._request("POST", path, content) as response:
                await _consume(response, reader, progress)
        if scope.cancelled_caught and not reader.finished:
            raise passing(f"the answer made no progress for {patience:g} s", timed_out=True)

    def add_version(self) -> bool:
        """After a 404. OpenAI's SDK takes a bare host as it is, but most servers answer under /v1."""
        bare = self.endpoint.wire in ("chat", "responses") and not urlsplit(self.base).path
        if bare:
            self.base += "/v1"
        return bare

    def scrub(self, text: str) -> str:
        """Servers quote the key that they refuse. A very short one is a placeholder, and part of any word."""
        return text.replace(self.key.value, "[key]") if self.key and len(self.key.value) >= 6 else text

    @asynccontextmanager
    async def _request(self, method: str, path: str, content: bytes | None) -> AsyncIterator[httpx.Response]:
        url = self.endpoint.url
        try:
            self._client = self._client or self._new_client()
            async with self._client.stream(method, self.base + path, content=content) as response:
                if 300 <= response.status_code < 400:
                    raise CallError(
                        Failure.PROVIDER_ERROR,
                        f"{url} redirects (HTTP {response.status_code}), and a redirect is never followed. "
                        "Set the provider's final URL",
                    )
                if response.status_code >= 400:
                    body = (await _head(response, _MAX_ERROR)).decode(errors="replace")
                    raise classify(response.status_code, body, response.headers)
                yield response
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> CallError:
        url, cause = self.endpoint.url, str(error) or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            advice = "To trust a private authority, name its certificate in SSL_CERT_FILE"
            return CallError(
                Failure.PROVIDER_ERROR, f"the certificate of {url} is refused: {cause}. {advice}"
            )
        if isinstance(error, httpx.InvalidURL | httpx.LocalProtocolError):
            return CallError(Failure.PROVIDER_ERROR, f"no valid request can be made to {url}")
        if isinstance(error, httpx.ProxyError):
            message = f"the proxy refused the way to {url}: {cause}"
            return CallError(Failure.PROVIDER_ERROR, message, transient=not cause.startswith("4"))
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            way = " through the proxy" if proxy_for(url, self._environ) else ""
            hint = ". Is the server running?" if is_loopback(urlsplit(url).hostname or "") else ""
            timed_out = isinstance(error, httpx.ConnectTimeout)
            return passing(f"cannot connect to {url}{way}: {cause}{hint}", timed_out=timed_out)
        if isinstance(error, httpx.TimeoutException):
            return passing(f"{url} was silent for {self.endpoint.vendor.idle_seconds:g} s", timed_out=True)
        return passing(f"the connection to {url} was cut: {cause}")

    def _new_client(self) -> httpx.AsyncClient:
        url = self.endpoint.url
        headers = {"user-agent": f"verilane/{__version__}", "content-type": "application/json"}
        headers |= WIRES[self.endpoint.wire].headers(self.key.value if self.key else None)
        try:
            return httpx.AsyncClient(
                headers=headers,
                timeout=httpx.Timeout(self.endpoint.vendor.idle_seconds, connect=_CONNECT_SECONDS),
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),  # Callers bound it.
                verify=_trust(url, self._environ),
                proxy=proxy_for(url, self._environ),
                trust_env=False,
                follow_redirects=False,
            )
        except ImportError:
            problem = (
                "a SOCKS proxy needs the package socksio. Install it, or set HTTPS_PROXY to an HTTP proxy"
            )
        except OSError as error:
            problem = f"cannot load the certificates in SSL_CERT_FILE or SSL_CERT_DIR: {error.strerror}"
        except (ValueError, httpx.InvalidURL):
            problem = "HTTPS_PROXY or ALL_PROXY is not the URL of a proxy"
        raise CallError(Failure.PROVIDER_ERROR, problem)


def proxy_for(url: str, environ: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return (environ.get(name) or environ.get(name.upper(), "")).strip()

    parts, proxy = urlsplit(url), variable("https_proxy") or variable("all_proxy")
    host = parts.hostname or ""
    if not proxy or is_loopback(host):
        return None
    if any(
        _covers(entry, host, parts.port or 443) for entry in variable("no_proxy").replace(",", " ").split()
    ):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int) -> bool:
    try:
        return ip_address(host) in ip_network(entry, strict=False)
    except ValueError:
        domain = entry.lower().removesuffix(f":{port}").lstrip("*.").strip("[]")
        return entry == "*" or host == domain or host.endswith(f".{domain}")


def _trust(url: str, environ: Mapping[str, str]) -> ssl.SSLContext | bool:
    if url.startswith("http:"):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Never used, so no authorities are loaded.
    file, folder = environ.get("SSL_CERT_FILE") or None, environ.get("SSL_CERT_DIR") or None
    return ssl.create_default_context(cafile=file, capath=folder) if file or folder else True


async def _head(response: httpx.Response, limit: int) -> bytes:
    data = bytearray()
    async for chunk in response.aiter_bytes():
        data += chunk
        if len(data) > limit:
            break
    return bytes(data)


async def _consume(response: httpx.Response, reader: Reader, progress: Callable[[], None]) -> None:
    """The first byte tells a stream from a document: simple servers get the content type wrong."""
    stream, document, size = EventStream(), bytearray(), 0
    streaming: bool | None = None
    chunks = response.aiter_bytes()
    async for chunk in chunks:
        if (size := size + len(chunk)) > MODEL_ANSWER_BYTES:
            raise CallError(Failure.PROVIDER_ERROR, f"the answer is larger than {MODEL_ANSWER_BYTES:,} bytes")
        if streaming is None and (start := chunk.lstrip(b"\xef\xbb\xbf \t\r\n")):
            streaming = start[:1] not in b"{[<"
        if not streaming:
            document += chunk
            continue
        for event in _events(stream.feed(chunk)):
            if event is None or event.get("type") not in ("ping", "keepalive"):
                reader.take(event)
                progress()
            if reader.closed:
                await _drain(chunks)
                return
    if streaming:
        for event in _events(stream.close()):
            reader.take(event)
    elif streaming is not None:
        reader.take_whole(_parse(bytes(document)))


async def _drain(chunks: AsyncIterator[bytes]) -> None:
    """Reading to the end keeps the connection for the next call. The answer is complete either way."""
    with anyio.move_on_after(0.5), suppress(httpx.HTTPError, ssl.SSLError):
        async for _ in chunks:
            pass


def _events(texts: list[str]) -> Iterator[Json | None]:
    """None stands for `[DONE]`."""
    for text in texts:
        try:
            parsed = [load_json(text)]
        except ValueError:
            # Some servers leave out the blank line between events.
            parsed = [None if line == "[DONE]" else _parse(line) for line in text.split("\n") if line.strip()]
        for event in parsed:
            if not isinstance(event, dict | None):
                raise passing("an event of the stream is not a JSON object")
            yield event


def _parse(data: bytes | str) -> Any:
    try:
        return load_json(data)
    except TooDeepError as error:
        raise CallError(Failure.PROVIDER_ERROR, f"the answer is {error}") from None
    except ValueError:
        if data.lstrip()[:1] == b"<":
            raise CallError(Failure.PROVIDER_ERROR, "the answer is a web page. Check the URL") from None
        raise passing("the answer is cut off, or is not JSON") from None
