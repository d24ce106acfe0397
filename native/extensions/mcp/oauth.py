"""OAuth with PKCE, by the SDK. Tokens are kept as provider keys are, each tied to its server's URL."""

import ipaddress
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp.client.oauth import (
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StoredTokens,
    StoreKey,
    UserAuth,
    authorize_in_browser,
)

from verilane.contracts.mcp import McpServer, OAuthSettings
from verilane.native.extensions.mcp.ground import Ground, ServerError
from verilane.native.providers import keys

_Learn = Callable[[Iterable[tuple[str, str]]], None]


def account(name: str) -> str:
    return f"mcp:{name}"


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def http_client(url: str, **settings: Any) -> httpx2.AsyncClient:
    """A proxy would read the tokens that loopback may get without TLS."""
    return httpx2.AsyncClient(trust_env=not is_loopback(url), **settings)


class _Store:
    """Only the tokens, with their client, outlast the process. The rest belongs to one login."""

    def __init__(self, name: str, url: str, learn: _Learn) -> None:
        self._place, self._tell, self._passing = (account(name), url), learn, InMemoryOAuthStore()

    async def get(self, key: StoreKey, /) -> str | None:
        if key.kind != "tokens":
            return await self._passing.get(key)
        return self._learn(await anyio.to_thread.run_sync(keys.load, *self._place, abandon_on_cancel=True))

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        if key.kind != "tokens":
            return await self._passing.compare_and_set(key, expected, value, ttl)
        return await anyio.to_thread.run_sync(keys.swap, *self._place, expected, self._learn(value))

    def _learn(self, value: str | None) -> str | None:
        with suppress(ValueError):
            if value and (tokens := StoredTokens.model_validate_json(value).tokens):
                found = (
                    tokens.access_token,
                    tokens.refresh_token,
                    tokens.client and tokens.client.client_secret,
                )
                self._tell(("an MCP token", each) for each in found if isinstance(each, str))
        return value


def stored_login(name: str, server: McpServer, learn: _Learn) -> UserAuth:
    """It sends and refreshes what is stored. It has no handler, so it never waits for a person."""
    url, oauth = server.url, server.oauth or OAuthSettings()
    assert url
    # Unless the user names the issuer, the path tells issuers apart, so that none can pose as another.
    client, path = None, "callback" if oauth.issuer else "{issuer_hash}/callback"
    try:
        if oauth.client_id and oauth.issuer:
            client = RegisteredClient(issuer=oauth.issuer, client_id=oauth.client_id)
        settings = ServerSettings(
            client=client,
            issuer=oauth.issuer,
            scopes=oauth.scopes,
            redirect_uri=f"http://127.0.0.1:{oauth.callback_port or 0}/{path}",
            allow_fixed_redirect_uri=bool(oauth.issuer),
        )
    except ValueError as error:
        raise ServerError(f"has unusable `oauth` settings: {error}") from None
    app = OAuthApp(
        "Verilane",
        store=_Store(name, url, learn),
        server_settings={url: settings},
        http_client_factory=partial(http_client, url),
    )
    return app.auth(url, user_id="local")


async def log_in(
    name: str, server: McpServer, ground: Ground, show: Callable[[str], Awaitable[None]], seconds: float
) -> None:
    """`show` gets the address to open. The answer comes back to a port on loopback."""
    try:
        await authorize_in_browser(stored_login(name, server, ground.learn), open_url=show, timeout=seconds)
    except PreRegistrationRequiredError as error:
        raise ServerError(
            f"does not register clients by itself. Register one at {error.issuer}, and set `client_id`, "
            "`issuer` and `callback_port` under `oauth`"
        ) from None
    except OAuthError as error:
        raise ServerError(f"did not log you in: {ground.redact(explain(error))[:500]}") from None


async def revoke(name: str, server: McpServer) -> None:
    """Tell the issuer, if it listens. The tokens are forgotten either way."""
    with suppress(OAuthError, ServerError):
        await stored_login(name, server, lambda found: None).delete_tokens(revoke=True)


def explain(error: OAuthError) -> str:
    return str(error.__cause__ if isinstance(error.__cause__, keys.KeyStoreError) else error)
