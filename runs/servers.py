"""The user's MCP servers outside a run: try them, fetch a prompt, log in and out."""

import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from verilane.contracts.config import Options, ProjectConfig, Settings
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.mcp import McpServer
from verilane.contracts.mcp_report import ServerList, ServerReport, ServerTool
from verilane.host.backends import select_backend
from verilane.host.places import config_dir
from verilane.host.residents import at_work
from verilane.host.sandbox import Project
from verilane.native.extensions.mcp import require_sdk
from verilane.native.extensions.mcp.ground import Ground, ServerError
from verilane.native.providers import keys
from verilane.policy.permissions import Permissions
from verilane.policy.secrets import Secrets
from verilane.policy.settings import load_user_config, merge_settings
from verilane.runs.plan import Caller
from verilane.workspace.source import open_source

if TYPE_CHECKING:
    from verilane.native.extensions.mcp.link import Link

_REPOSITORY_FILES = (".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json")


async def list_servers(names: Sequence[str], caller: Caller) -> ServerList:
    """Start each as a run would, and see what it offers. One that is named starts even if it is disabled."""
    user, project = load_user_config(), _project(caller)
    servers = {name: _configured(name) for name in names} or user.mcp_servers or {}
    reports = {
        name: ServerReport(name=name, transport="http" if server.url else "stdio", state="disabled")
        for name, server in servers.items()
    }
    if wanted := {name: server for name, server in servers.items() if server.enabled or names}:
        require_sdk()
        from verilane.native.extensions.mcp.tools import offers

        permissions = Permissions(_settings())
        said: list[str] = []
        async with _started(wanted, caller, project, said.append) as links:
            for link in links:
                tools = [
                    ServerTool(
                        name=offer.spec.name,
                        effect=offer.effect,
                        approval="allowed" if rule.allowed else "ask" if rule.open else "forbidden",
                        description=offer.spec.description,
                    )
                    for offer in offers(link)
                    for rule in [offer.judge(permissions)]
                ]
                found = {
                    "prompts": await _prompts(link),
                    "state": "failed" if link.fault else "ready",
                    "protocol_version": link.protocol_version or None,
                    "tools": tools,
                    "messages": [each for each in said if each.startswith(f"The MCP server `{link.name}`")],
                }
                reports[link.name] = reports[link.name].model_copy(update=found)
    ignored = [name for name in _REPOSITORY_FILES if project and os.path.lexists(project.source / name)]
    return ServerList(servers=list(reports.values()), ignored=ignored)


async def _prompts(link: "Link") -> list[str]:
    from verilane.native.extensions.mcp.tools import prompt_lines

    if link.capabilities.prompts and not link.fault:
        try:
            return list(map(link.ground.redact, await prompt_lines(link, link.server.start_timeout)))
        except ServerError as error:
            if not link.fault:  # A fault has been told already.
                link.ground.notify(str(error))
    return []


async def fetch_prompt(name: str, prompt: str, arguments: Mapping[str, str], caller: Caller) -> str:
    server = _configured(name)
    require_sdk()
    from verilane.native.extensions.mcp.tools import get_prompt

    async with _started({name: server}, caller, _project(caller), lambda text: None) as [link]:
        try:
            result = await get_prompt(link, {"name": prompt, "arguments": dict(arguments)})
        except ServerError as error:
            raise VerilaneError("server_failed", str(error)) from None
        return link.ground.redact(result.text)


async def log_in(name: str, show: Callable[[str], Awaitable[None]], seconds: float) -> None:
    server = _configured(name)
    if not server.url or server.token_env:
        how = f"the token in {server.token_env}" if server.url else "the variables in its `pass_env`"
        raise UsageError("bad_usage", f"The MCP server `{name}` has no login: it gets {how}.")
    require_sdk()
    from verilane.native.extensions.mcp import oauth
    from verilane.native.extensions.mcp.remote import addressed

    ground = Ground(os.environ, Secrets(), lambda text: None, Path(), _settings())
    try:
        await oauth.log_in(name, addressed(server, ground), ground, show, seconds)
    except ServerError as error:
        said = ground.redact(str(error)).rstrip(".")
        raise VerilaneError("login_failed", f"The MCP server `{name}` {said}.") from None


async def log_out(name: str) -> bool:
    """Whether there was a login. The server need not be configured any longer."""
    require_sdk()
    from verilane.native.extensions.mcp import oauth

    try:
        urls = keys.stored_urls(oauth.account(name))
        for url in urls:
            server = (load_user_config().mcp_servers or {}).get(name)
            await oauth.revoke(name, server if server and server.url == url else McpServer(url=url))
        keys.forget(oauth.account(name))
    except keys.KeyStoreError as error:
        raise VerilaneError("key_store", str(error)) from None
    if not urls:
        _configured(name)
    return bool(urls)


def _configured(name: str) -> McpServer:
    servers = load_user_config().mcp_servers or {}
    if name not in servers:
        known = f"It has: {', '.join(servers)}." if servers else "Add it under `mcp_servers`."
        raise UsageError("unknown_server", f"{config_dir() / 'config.yaml'} has no server `{name}`. {known}")
    return servers[name]


def _settings() -> Settings:
    return merge_settings(Options(), ProjectConfig(), load_user_config(), ".")


def _project(caller: Caller) -> Project | None:
    try:
        source = open_source(caller.directory)
    except UsageError:
        return None
    return Project(source.root, hide=source.private_paths())


@asynccontextmanager
async def _started(
    servers: Mapping[str, McpServer], caller: Caller, project: Project | None, notify: Callable[[str], None]
) -> AsyncIterator[list["Link"]]:
    from verilane.native.extensions.mcp.link import start_links

    confined = any(server.command and server.sandbox for server in servers.values())
    backend = await select_backend(load_user_config().sandbox or "auto") if confined else None
    with tempfile.TemporaryDirectory(prefix="verilane-servers-", ignore_cleanup_errors=True) as scratch:
        ground = Ground(caller.environ, Secrets(), notify, Path(scratch), _settings(), project, backend)
        async with at_work(None) as residents:
            yield await start_links(servers, ground, residents)
