"""The connection to one server. It lives in a task of its own, so that its failure ends nothing else."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import anyio
import httpx2
import mcp_types as types
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.subscriptions import PromptsListChanged, ResourcesListChanged, ToolsListChanged
from mcp.shared.exceptions import SessionNotFoundError
from pydantic import ValidationError

from verilane import __version__
from verilane.contracts.errors import first_error
from verilane.contracts.mcp import McpServer
from verilane.host.residents import Residents
from verilane.host.resources import chosen_limits
from verilane.native.extensions.mcp.ground import Ground, ServerError, Wire
from verilane.native.extensions.mcp.launch import spares_the_copy
from verilane.native.extensions.mcp.oauth import explain
from verilane.native.extensions.mcp.remote import http_transport
from verilane.native.extensions.mcp.stdio import stdio_transport

_MAX_PAGES, _MAX_ITEMS, _MAX_UNSAID = 100, 2000, 10
_CHANGES = {
    "tools": (types.ToolListChangedNotification, ToolsListChanged),
    "resources": (types.ResourceListChangedNotification, ResourcesListChanged),
    "prompts": (types.PromptListChangedNotification, PromptsListChanged),
}
_T = TypeVar("_T")


class Link:
    shares_folders = False

    def __init__(self, name: str, server: McpServer, ground: Ground) -> None:
        self.name, self.server, self.ground = name, server, replace(ground)
        self.wanted, self.kept = True, False
        """Whether it was there for an earlier turn."""
        self._task: asyncio.Task[None] | None = None
        self._unsaid: list[str] = []
        self.tools: list[types.Tool] = []
        self.capabilities = types.ServerCapabilities()
        self.instructions, self.protocol_version = "", ""
        self.fault: str | None = None
        """Why it is not connected, as a sentence."""
        self.changed: set[str] = set()
        """The lists that the server has said are different: tools, resources, prompts."""
        self._client: Client | None = None
        self._wire = Wire(self._fail, self.warn)
        self._life, self._over = anyio.CancelScope(), anyio.Event()
        self._over.set()
        self._waiting: set[anyio.CancelScope] = set()

    async def start(self, seconds: float) -> None:
        """Afterwards it has either its tools or a `fault`."""
        await self._over.wait()
        # Shielded, so that a cancelled call can still tell the server. `close` ends it.
        self._life, self._over, self.fault = anyio.CancelScope(shield=True), anyio.Event(), None
        self._wire.reset()
        # In no task group: each turn of a conversation may run in another task, and this outlasts them.
        self._task = asyncio.create_task(self._live(ready := anyio.Event()))
        with anyio.move_on_after(seconds) as waiting:
            self._waiting.add(waiting)
            await ready.wait()
        self._waiting.discard(waiting)
        if not ready.is_set():
            self._fail(f"did not start within {seconds:g} s (`start_timeout`)")
        await self.list_tools()

    @property
    def may_stay(self) -> bool:
        return not self.fault and spares_the_copy(self.server, self.ground)

    def rest(self) -> None:
        """Between turns there is no run to tell."""
        self.ground.notify = self._remember

    async def take_up(self, server: McpServer, ground: Ground) -> bool:
        """Work for another turn, if it still answers and would be started in the same way."""
        ground.secrets.adopt(self.ground.secrets)
        self.ground.secrets, self.ground.notify = ground.secrets, ground.notify
        while self._unsaid:
            ground.notify(self._unsaid.pop(0))
        old, new = (chosen_limits(each.settings) for each in (self.ground, ground))
        if same := (self.server, old) == (server, new):
            await self.list_tools()
        self.wanted = self.kept = same and not self.fault
        return self.kept

    def _remember(self, text: str) -> None:
        self._unsaid = [*self._unsaid[-_MAX_UNSAID:], text]

    async def aclose(self) -> None:
        self.close()
        with anyio.CancelScope(shield=True):
            await self._over.wait()

    def close(self) -> None:
        self.fault = self.fault or self._sentence("was closed")
        self._life.cancel()
        for scope in self._waiting:
            scope.cancel()

    async def ask(self, request: Callable[[Client], Awaitable[_T]], seconds: float | None = None) -> _T:
        """The answer, or a ServerError with a whole sentence. A request that is given up is cancelled."""
        seconds, problem = seconds or self.server.timeout, None
        if self._client and not self.fault:
            self._wire.reset()
            with anyio.move_on_after(seconds) as waiting:
                self._waiting.add(waiting)
                try:
                    return await request(self._client)
                except SessionNotFoundError:
                    self._fail("has lost our session")
                except Exception as error:  # The SDK lets many kinds through.
                    problem = self._explain(error)
                finally:
                    self._waiting.discard(waiting)
        problem = problem or f"did not answer within {seconds:g} s, so the request was cancelled"
        raise ServerError(self.fault or self._sentence(problem))

    async def pages(self, method: str, field: str, seconds: float | None = None) -> list[Any]:
        async def walk(client: Client) -> list[Any]:
            found: list[Any] = []
            cursors: list[str | None] = [None]
            while len(cursors) <= _MAX_PAGES and len(found) <= _MAX_ITEMS:
                page = await getattr(client, method)(cursor=cursors[-1])
                found += getattr(page, field)
                if not page.next_cursor:
                    return found[:_MAX_ITEMS]
                if page.next_cursor in cursors:
                    break
                cursors.append(page.next_cursor)
            self.warn(f"has a list of {field} that does not end. Only its start is used")
            return found[:_MAX_ITEMS]

        return await self.ask(walk, seconds)

    async def list_tools(self) -> None:
        self.changed.discard("tools")
        if self.capabilities.tools and not self.fault:
            try:
                self.tools = await self.pages("list_tools", "tools", self.server.start_timeout)
            except ServerError as error:
                self._end(f"{error} Its tools cannot be listed.")

    def warn(self, words: str) -> None:
        self.ground.notify(self._sentence(words))

    async def _live(self, ready: anyio.Event) -> None:
        name, server, ground, wire = self.name, self.server, self.ground, self._wire
        # With no callback for them, the SDK offers neither sampling, elicitation nor roots, and refuses each.
        client = Client(
            http_transport(name, server, ground, wire)
            if server.url
            else stdio_transport(server, ground, wire),
            client_info=types.Implementation(name="verilane", version=__version__),
            message_handler=self._hear,
            cache=None,
            validate_tool_results=False,  # That would run the server's regular expressions in our process.
        )
        try:
            with self._life:
                async with client:
                    self._client, self.capabilities = client, client.server_capabilities
                    self.instructions, self.protocol_version = (
                        client.instructions or "",
                        client.protocol_version,
                    )
                    await self._listen(client, ready)
                    await anyio.sleep_forever()
        except Exception as error:
            self._fail(self._explain(error))
        finally:
            self._client = None
            self._over.set()

    async def _listen(self, client: Client, ready: anyio.Event) -> None:
        """Recent versions of the protocol send changes only to those who subscribe."""
        offered = {kind: getattr(self.capabilities, kind) for kind in _CHANGES}
        wanted: dict[str, Any] = {
            f"{kind}_list_changed": True for kind, each in offered.items() if each and each.list_changed
        }
        while wanted:
            with suppress(Exception), anyio.move_on_after(self.server.start_timeout / 3) as scope:
                async with client.listen(**wanted) as events:
                    scope.deadline = float("inf")
                    ready.set()
                    async for event in events:
                        await self._hear(event)
            if not ready.is_set():  # It is older, or takes no subscriptions.
                break
            await anyio.sleep(5)
            self.changed.add("tools")
        ready.set()

    async def _hear(self, message: object) -> None:
        self.changed |= {kind for kind, signs in _CHANGES.items() if isinstance(message, signs)}

    def _fail(self, words: str) -> None:
        self._end(self._sentence(words))

    def _end(self, sentence: str) -> None:
        if not self.fault:
            self.fault = sentence
            self.ground.notify(sentence)
        self.close()

    def _sentence(self, words: str) -> str:
        said = " ".join(self.ground.redact(words[:100_000]).split())[:700]
        return f"The MCP server `{self.name}` {said.rstrip('.')}."

    def _explain(self, error: BaseException) -> str:
        error = first_error(error)
        for cause in _causes(error):
            if isinstance(cause, ServerError):
                return str(cause)
            if isinstance(cause, AuthorizationRequiredError):
                if self.server.token_env:
                    return f"refused the token in {self.server.token_env}"
                return f"needs a login: run `verilane servers login {self.name}`"
            if isinstance(cause, OAuthError):
                return f"cannot be logged in to: {explain(cause)}"
            if isinstance(cause, httpx2.RequestError):
                return f"cannot be reached: {str(cause) or type(cause).__name__}"
        if isinstance(error, ValidationError):
            return f"sent an answer that is not valid MCP: {error.errors()[0]['msg']}"
        status = f"HTTP {self._wire.refused}, " if self._wire.refused else ""
        return f"answered with an error: {status}{str(error) or type(error).__name__}"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


async def start_links(
    servers: Mapping[str, McpServer], ground: Ground, residents: Residents, seconds: float = float("inf")
) -> list[Link]:
    """Those of `residents` that still fit, and the others started, all at once."""
    links = residents.of(Link)

    async def bring(name: str, server: McpServer) -> None:
        if old := links.get(name):
            if await old.take_up(server, ground):
                return
            await old.aclose()  # It may hold a lock or a port that the next one needs.
        links[name] = Link(name, server, ground)
        await links[name].start(min(server.start_timeout, seconds))

    async with anyio.create_task_group() as group:
        for name, server in servers.items():
            group.start_soon(bring, name, server)
    return [links[name] for name in servers]
