"""A server's socket and token, and uvicorn on them."""

import os
import re
import secrets
import signal
import socket
import ssl
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
import uvicorn

from verilane.contracts.errors import UsageError
from verilane.service.tokens import Token, given_token, read_token, unusable
from verilane.service.web import App, is_loopback

_GRACE_SECONDS = 5
_IDLE_SECONDS = 30


def find_token(file: Path | None, variable: str, environ: Mapping[str, str], kept: Path) -> Token:
    """From the operator's file, or else the variable, or else `kept`, which is made at the first start."""
    if given := given_token(file, variable, environ):
        return given
    try:
        if not kept.exists():
            _make_token(kept)
    except OSError as error:
        raise unusable(kept, error) from error
    return read_token(kept)


def _make_token(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # Its mode is 0600.
        draft.write(secrets.token_urlsafe(32) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)


def host_names(host: str, allowed: Sequence[str]) -> set[str]:
    """What `--host` and `--allow-host` let a Host header say."""
    for name in allowed:
        if not re.fullmatch(r"[\w.-]+|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*", name, re.ASCII):
            raise UsageError("bad_usage", f"--allow-host takes a name with no scheme or port, not `{name}`.")
    return {name.lower() for name in (host, *allowed)}


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    host: str
    tls_cert: Path | None = None
    tls_key: Path | None = None

    @property
    def loopback(self) -> bool:
        return is_loopback(self.socket.getsockname()[0])

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls_cert else 'http'}://{host}:{self.socket.getsockname()[1]}"

    @property
    def warning(self) -> str | None:
        if self.loopback or self.tls_cert:
            return None
        return (
            f"{self.host} is not loopback and there is no TLS, so the token and all data cross the network "
            "in the clear. Give --tls-cert and --tls-key, or put a proxy with TLS in front."
        )


def listen(host: str, port: int, tls_cert: Path | None = None, tls_key: Path | None = None) -> Listener:
    """Port 0 takes a free one. Clients that connect before `serve` starts wait for it."""
    if tls_key and not tls_cert:
        raise UsageError("bad_tls", "--tls-key needs --tls-cert.")
    if tls_cert:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls_cert, tls_key, password="")
        except OSError as error:
            files = " and ".join(str(each) for each in (tls_cert, tls_key) if each)
            message = f"No PEM certificate with its unencrypted key was read from {files}: {error.strerror}."
            raise UsageError("bad_tls", message) from error
    if not host:
        raise UsageError("cannot_listen", "--host is empty.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        bound = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError, TypeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError("cannot_listen", f"Cannot listen on {host} port {port}: {reason}.") from error
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Accepted sockets inherit it.
    return Listener(bound, host, tls_cert, tls_key)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn would raise the signal again, before our caller has cleaned up.

    async def close_idle(self) -> None:
        """uvicorn waits for a request's headers for ever, and they take no token. Runs need descriptors."""
        before: set[tuple[object, object]] = set()
        while True:
            # A WebSocket has no `cycle`, which is the latest request.
            cycles = [(each, each.cycle) for each in self.server_state.connections if hasattr(each, "cycle")]
            idle = [(each, cycle) for each, cycle in cycles if cycle is None or cycle.response_complete]
            for each, cycle in idle:
                if (each, cycle) in before:
                    each.transport.close()
            before = set(idle)
            await anyio.sleep(_IDLE_SECONDS)


async def serve(
    app: App,
    listener: Listener,
    *,
    ready: Callable[[], object] = lambda: None,
    stopping: Callable[[], object] = lambda: None,
    max_message: int = 2**20,
) -> None:
    """Until a signal. `stopping` is called then, and open responses get a few seconds to end."""
    config = uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="websockets-sansio",
        ws_max_size=max_message,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=4 * _GRACE_SECONDS,
        ssl_certfile=listener.tls_cert,
        ssl_keyfile=listener.tls_key,
    )
    server = _Server(config)
    nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    stops = (signal.SIGINT, signal.SIGTERM, *(() if nohup else [signal.SIGHUP]))
    with anyio.open_signal_receiver(*stops) as signals:

        async def watch() -> None:
            async for _ in signals:
                server.force_exit = server.should_exit
                server.should_exit = True
                stopping()
                tasks.start_soon(hang_up)

        async def hang_up() -> None:
            """On clients that do not read. uvicorn would cancel their responses, with a traceback each."""
            await anyio.sleep(_GRACE_SECONDS)
            for connection in list(server.server_state.connections):
                connection.transport.abort()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            tasks.start_soon(server.close_idle)
            ready()
            await server.serve([listener.socket])
            tasks.cancel_scope.cancel()
