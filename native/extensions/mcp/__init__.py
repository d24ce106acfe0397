"""The MCP client. The SDK takes a second to import, so nothing does that until a server is to start."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from verilane.contracts.errors import UsageError
from verilane.contracts.events import AgentNotice
from verilane.host.extras import require_extra
from verilane.native.extensions.base import Extension, Scene


def require_sdk() -> None:
    require_extra("mcp", "An MCP server")
    # Python prints what no handler takes, and the SDK logs a server's own words, unredacted.
    for logger in map(logging.getLogger, ("mcp", "client")):
        if not logger.handlers:
            logger.addHandler(logging.NullHandler())


@asynccontextmanager
async def open_mcp(scene: Scene) -> AsyncIterator[Extension]:
    desk = scene.desk
    servers = {name: server for name, server in desk.servers.items() if server.enabled}
    if servers:
        try:
            require_sdk()
        except UsageError as error:
            desk.emit(AgentNotice(text=f"Going on without {', '.join(servers)}. {error.message}"))
        else:
            from verilane.native.extensions.mcp.extension import open_servers

            async with open_servers(servers, scene) as extension:
                yield extension
            return
    yield Extension()
