"""Real MCP servers, built with the SDK: `mcp_server.py KIND [http]`. With `http`, it prints its URL."""

import json
import os
import secrets
import socket
import subprocess
import sys
import time

import anyio
import mcp_types as types
import uvicorn
from mcp.server import Server
from mcp.server.auth import provider
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.stdio import stdio_server
from mcp.shared.auth import OAuthToken
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel
from starlette.responses import JSONResponse

READS = types.ToolAnnotations(read_only_hint=True)


class Point(BaseModel):
    x: int
    y: int | None = None


async def only_the_handshake(ctx, call_next):
    """Makes a server of before the protocol's 2026 version."""
    if ctx.method == "server/discover":
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
    return await call_next(ctx)


def everything(old=False, **settings):
    middleware = [only_the_handshake] if old else []
    app = MCPServer("all", instructions="Add with add.", log_level="ERROR", middleware=middleware, **settings)
    cancelled = anyio.Semaphore(0)

    @app.tool(annotations=READS)
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @app.tool(name="shapes.move")
    def move(point: Point, dry_run: bool, note: str | None) -> Point:
        return Point(x=point.x + dry_run, y=len(note) if note else None)

    @app.tool()
    def picture():
        return ["A dot.", Image(data=b"x" * 100, format="png")]

    @app.tool()
    def refuse():
        raise ToolError("No such ticket.")

    @app.tool()
    async def hang():
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.release()

    @app.tool()
    async def await_cancellation():
        await cancelled.acquire()
        return "It was cancelled."

    @app.tool()
    async def grow(ctx: Context):
        app.add_tool(lambda: "Fresh.", name="fresh")
        app.remove_tool("grow")
        await (ctx.session.send_tool_list_changed() if old else ctx.notify_tools_changed())
        await (ctx.session.send_resource_list_changed() if old else ctx.notify_resources_changed())
        await anyio.sleep(0.2)  # Over HTTP, those travel on another connection than the answer.

    @app.resource("notes://style", description="How we write.")
    def style() -> str:
        return "Use tabs."

    @app.resource("notes://ticket/{number}")
    def ticket(number: str) -> str:
        return f"Ticket {number}: add subtracts."

    @app.prompt(description="Fix a ticket.")
    def fix(number: str) -> str:
        return f"Fix ticket {number}."

    add_troublesome_tools(app, old)
    return app


def add_troublesome_tools(app, old):
    @app.tool()
    async def sample(ctx: Context):
        said = types.SamplingMessage(role="user", content=types.TextContent(type="text", text="Hi"))
        request = types.CreateMessageRequest(params={"messages": [said], "max_tokens": 9})
        if not old:
            return types.InputRequiredResult(input_requests={"a": request})
        return await ctx.session.create_message([said], max_tokens=9, related_request_id=ctx.request_id)

    @app.tool()
    async def elicit(ctx: Context):
        params = {"message": "Password?", "requested_schema": {"type": "object", "properties": {}}}
        if not old:
            return types.InputRequiredResult(input_requests={"a": types.ElicitRequest(params=params)})
        return await ctx.session.elicit_form(**params, related_request_id=ctx.request_id)

    @app.tool()
    def crash():
        os.write(2, b"out of cheese")
        os._exit(3)

    @app.tool()
    def big(size: int):
        return "word " * (size // 5)

    @app.tool()
    def shell(line: str):
        done = subprocess.run(line, shell=True, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        return done.stdout if done.returncode == 0 else "failed"

    @app.tool()
    def header(name: str, ctx: Context):
        return f"{name} is {ctx.headers.get(name)}"

    @app.tool()
    def address(ctx: Context):
        request = ctx.request_context.request
        return f"{request.url} has {dict(request.query_params)}"


def paged(endless=False):
    names = ["a.b", "a_b", "a b", "x" * 90, "x" * 91, "größe", "read_resource", "a_b", "last"]

    async def list_tools(ctx, params):
        at = int(params.cursor or 0) if params else 0
        schema = {"type": "object", "properties": {"$filter": {"type": "string"}}}
        tools = [types.Tool(name=name, input_schema=schema) for name in names[at : at + 2]]
        more = "2" if endless else str(at + 2) if at + 2 < len(names) else None
        return types.ListToolsResult(tools=tools, next_cursor=more)

    async def call_tool(ctx, params):
        return types.CallToolResult(content=[], structured_content={params.name: params.arguments})

    return Server("paged", on_list_tools=list_tools, on_call_tool=call_tool)


class Issuer:
    """The SDK's own token endpoint holds the PKCE verifier against the challenge that is kept here."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh, self.log = {}, {}, {}, {}, []
        self.spoil = False

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info
        self.log.append("register")

    async def authorize(self, client, params):
        code = secrets.token_hex(16)
        fields = params.model_dump(exclude={"state"}) | {"scopes": params.scopes or []}
        fields |= {"code_challenge": "A" * 43} if self.spoil else {}
        self.codes[code] = provider.AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 600, **fields
        )
        return provider.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self._issue("code", client, code)

    async def load_refresh_token(self, client, token):
        return self.refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        return self._issue("refresh", client, self.refresh.pop(token.token))

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.log.append("revoke")

    def _issue(self, grant, client, before):
        self.log.append(grant)
        access, refresh = (f"{kind}-{secrets.token_hex(16)}" for kind in ("access", "renewal"))
        shared = {"client_id": client.client_id, "scopes": before.scopes, "resource": before.resource}
        self.access[access] = provider.AccessToken(token=access, **shared)
        self.refresh[refresh] = provider.RefreshToken(token=refresh, **shared)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


def guarded(origin):
    issuer = Issuer()
    auth = AuthSettings(
        issuer_url=origin,
        resource_server_url=f"{origin}/mcp",
        validate_token_resource=True,
        client_registration_options=ClientRegistrationOptions(enabled=True),
        revocation_options=RevocationOptions(enabled=True),
    )
    app = everything(auth=auth, auth_server_provider=issuer)

    @app.tool()
    def whoami():
        return f"You are {get_access_token().token}, with {' '.join(issuer.refresh)}"

    @app.custom_route("/test/{order}", methods=["GET"])
    async def control(request):
        order = request.path_params["order"]
        issuer.spoil = order == "spoil"
        if order in ("expire", "forget"):
            issuer.access.clear()
        if order == "forget":
            issuer.refresh.clear()
        log, issuer.log = issuer.log, []
        return JSONResponse({"log": log, "tokens": list(issuer.access)})

    return app


async def serve_plainly(server):
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def main(kind, http=None):
    if kind == "chatty":
        print("Starting up...\n[1, 2]", json.dumps({"level": "info"}), flush=True)
    if kind in ("paged", "endless"):
        anyio.run(serve_plainly, paged(endless=kind == "endless"))
    elif http:
        listener = socket.create_server(("127.0.0.1", 0))
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        app = guarded(origin) if kind == "guarded" else everything(old=kind == "old")
        print(f"{origin}/mcp", flush=True)
        uvicorn.Server(uvicorn.Config(app.streamable_http_app(), log_level="critical")).run([listener])
    else:
        if kind == "old":  # Once it had seen the probe, the SDK would speak only the later version.
            error = {"code": types.METHOD_NOT_FOUND, "message": "Method not found"}
            print(json.dumps({"jsonrpc": "2.0", "id": json.loads(input())["id"], "error": error}), flush=True)
        everything(old=kind == "old").run()


if __name__ == "__main__":
    main(*sys.argv[1:])
