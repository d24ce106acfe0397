"""What stands in front of every HTTP server of ours: Host, Origin, the bearer token and the body's size.

It is plain ASGI, so that a request is turned away before any framework has read a byte of it.
"""

import hmac
import ipaddress
import json
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

import anyio

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")
_ALWAYS = (
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"default-src 'none'; sandbox"),
    (b"cache-control", b"no-store"),
)


class Refusal(Exception):
    """A request that is answered with an error."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.headers = dict(headers or {})


def error_document(refusal: Refusal) -> object:
    return {"error": {"code": refusal.code, "message": refusal.message}}


def unbroken(data: bytes) -> bytes:
    """Some clients also end a line at these three characters, which JSON may hold as they are."""
    for separator in "\x85\u2028\u2029":
        data = data.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return data


def unauthorized(message: str) -> Refusal:
    return Refusal(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})


def same_token(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def only(token: str) -> Callable[[Scope, str], None]:
    """The `admit` of a server that has one token."""

    def admit(scope: Scope, given: str) -> None:
        if not same_token(given, token):
            raise unauthorized("The bearer token is not this server's.")

    return admit


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def header(scope: Scope, name: str) -> str | None:
    """A header that may be sent once at most."""
    found: list[bytes] = [value for key, value in scope["headers"] if key == name.lower().encode()]
    if len(found) > 1:
        raise Refusal(400, "bad_header", f"The {name} header was sent {len(found)} times.")
    return found[0].decode("latin-1") if found else None


@dataclass(frozen=True)
class Guard:
    """Wraps an app. HTTP requests and WebSocket handshakes pass the same checks, on every path."""

    app: App
    admit: Callable[[Scope, str], None]
    """Gets the bearer token, and raises a `Refusal` unless it opens this request."""
    max_body: int
    hosts: Collection[str] = ()
    """Names that the server goes by, beyond loopback and the address that the client reached."""
    document: Callable[[Refusal], object] = error_document
    body_seconds: float = 120

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
            return

        async def hardened(message: Message) -> None:
            if message["type"] == "http.response.start":
                sent = list(message.get("headers", ()))
                named = {name for name, _ in sent}
                message["headers"] = [*sent, *(each for each in _ALWAYS if each[0] not in named)]
            await send(message)

        try:
            self._check_site(scope)
            self.admit(scope, _bearer(scope))
            if scope["type"] == "http":
                body = await self._body(scope, receive)
                if body is None:
                    return
                receive = _replaying(body, receive)
                del body
        except Refusal as refusal:
            await self._refuse(scope, hardened, refusal)
        else:
            await self.app(scope, receive, hardened)

    def _check_site(self, scope: Scope) -> None:
        """A page in a browser can reach loopback: under a name of its own, or from its own origin."""
        authority = (header(scope, "Host") or "").lower()
        found = _AUTHORITY.fullmatch(authority)
        name = (found[1] or found[2]) if found else ""
        reached = (scope.get("server") or (None,))[0]
        if not (is_loopback(name) or name == reached or name in self.hosts):
            message = f"This server does not go by the Host {authority[:100]!r}. See --allow-host."
            raise Refusal(403, "host_refused", message)
        origin = header(scope, "Origin")
        if origin is not None and origin.lower() not in (f"http://{authority}", f"https://{authority}"):
            raise Refusal(403, "origin_refused", f"Pages from the Origin {origin[:100]!r} are not served.")

    async def _body(self, scope: Scope, receive: Receive) -> bytes | None:
        """None if the client left. A chunked body declares no length, so the bytes are counted too."""
        large = Refusal(413, "body_too_large", f"The body is over the limit of {self.max_body:,} bytes.")
        declared = header(scope, "Content-Length") or "0"
        if declared.isdecimal() and int(declared) > self.max_body:
            raise large
        body = bytearray()
        with anyio.move_on_after(self.body_seconds):
            while (message := await receive())["type"] == "http.request":
                body += message.get("body", b"")
                if len(body) > self.max_body:
                    raise large
                if not message.get("more_body"):
                    return bytes(body)
            return None
        raise Refusal(408, "body_too_slow", f"The body did not arrive in {self.body_seconds:g} seconds.")

    async def _refuse(self, scope: Scope, send: Send, refusal: Refusal) -> None:
        prefix = "websocket.http" if scope["type"] == "websocket" else "http"
        body = json.dumps(self.document(refusal)).encode()
        fields = {**refusal.headers, "Content-Type": "application/json", "Content-Length": str(len(body))}
        headers = [(name.lower().encode(), value.encode()) for name, value in fields.items()]
        await send({"type": f"{prefix}.response.start", "status": refusal.status, "headers": headers})
        await send({"type": f"{prefix}.response.body", "body": body})


def _bearer(scope: Scope) -> str:
    scheme, _, token = (header(scope, "Authorization") or "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise unauthorized("Send the token in the header `Authorization: Bearer TOKEN`.")
    return token.strip()


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
