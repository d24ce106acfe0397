"""Call `verilane mcp` with the official client."""

import json
import sys
from contextlib import asynccontextmanager

from mcp import Client, StdioServerParameters

from support.command import VERILANE, environment


class Calls:
    def __init__(self, client):
        self.client = client

    async def tools(self):
        return {tool.name: tool for tool in (await self.client.list_tools()).tools}

    async def __call__(self, tool, progress=None, **arguments):
        result = await self.client.call_tool(tool, arguments, progress_callback=progress)
        assert not result.is_error, result.content
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    async def refused(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, result.content
        return json.loads(result.content[0].text)["error"]


@asynccontextmanager
async def serving(cwd, *flags, env=None, **how):
    arguments = [*VERILANE[1:], "mcp", "--wait", "600", *map(str, flags)]
    server = StdioServerParameters(command=sys.executable, args=arguments, cwd=cwd, env=environment(env))
    async with Client(server, **how) as client:
        yield Calls(client)
