"""The connection to one server. It lives in a task of its own, so that its failure ends nothing else."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
import httpx2
import mcp_types as types
from anyio.abc import TaskGroup
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.subscriptions import PromptsListChanged, ResourcesListChanged, ToolsListChanged
from mcp.shared.exceptions import SessionNotFoundError
from pydantic import ValidationError

from verilane import __version__
from verilane.contracts.errors import first_error
from verilane.contracts.mcp import McpServer
from verilane.native.extensions.mcp.ground import Ground, ServerError, Wire
from verilane.native.extensions.mcp.oauth import explain
from verilane.native.extensions.mcp.remote import http_transport
from verilane.native.extensions.mcp.stdio import stdio_transport

_MAX_PAGES, _MAX_ITEMS = 100, 2000
_CHANGES = {
    "tools": (types.ToolListChangedNotification, ToolsListChanged),
    "resources": (types.ResourceListChangedNotification, ResourcesListChanged),
    "prompts": (types.PromptListChangedNotification, PromptsListChanged),
}
_T = TypeVar("_T")


class Link:
    def __init__(self, name: str, server: McpServer, ground: Ground, group: TaskGroup) -> None:
        self.name, self.server, self.ground, self._group = name, server, ground, group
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
        self._group.start_soon(self._live, ready := anyio.Event())
        with anyio.move_on_after(seconds) as waiting:
            self._waiting.add(waiting)
            await ready.wait()
        self._waiting.discard(waiting)
        if not ready.is_set():
            self._fail(f"did not start within {seconds:g} s (`start_timeout`)")
        await self.list_tools()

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
        said = " ".join(self.ground.secrets.redact(words[:100_000]).split())[:700]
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


@asynccontextmanager
async def open_links(
    servers: Mapping[str, McpServer], ground: Ground, seconds: float = float("inf")
) -> AsyncIterator[list[Link]]:
    """All start at once. Leaving the block returns when every server's process is dead."""
    raised: BaseException | None = None
    async with anyio.create_task_group() as group:
        links = [Link(name, server, ground, group) for name, server in servers.items()]
        try:
            async with anyio.create_task_group() as starting:
                for link in links:
                    starting.start_soon(link.start, min(link.server.start_timeout, seconds))
            yield links
        except anyio.get_cancelled_exc_class():
            raise
        except BaseException as error:  # The task group would wrap it.
            raised = error
        finally:
            for link in links:
                link.close()
    if raised:
        raise raised
