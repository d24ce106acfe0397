"""The commands for the MCP servers that the native lane uses."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Argument, Option, Typer

from verilane.cli import options as flag
from verilane.cli.screen import Screen

if TYPE_CHECKING:
    from verilane.contracts.mcp_report import ServerList
    from verilane.runs.plan import Caller

servers = Typer(help="Test MCP servers, and log in to them.", rich_markup_mode=None, add_completion=False)

_Name = Annotated[str, Argument(metavar="SERVER", help="Its name under mcp_servers in your config.yaml.")]
_Result = TypeVar("_Result")


@servers.command("list")
def list_(
    names: Annotated[list[str] | None, Argument(metavar="[SERVER]...", help="Default: all.")] = None,
    directory: flag.Directory = Path(),
    as_json: flag.Json = False,
) -> int:
    """Start each server as a run would, and list its tools."""
    from verilane.cli import engine
    from verilane.runs.servers import list_servers

    found = _call(directory, lambda caller: list_servers(names or (), caller))
    if as_json:
        engine.print_json(found)
    else:
        _show(found)
    return int(any(server.state == "failed" for server in found.servers))


@servers.command()
def prompt(
    name: _Name,
    which: Annotated[str, Argument(metavar="PROMPT", help="The prompt's name.")],
    arguments: Annotated[list[str] | None, Argument(metavar="[NAME=VALUE]...", help="Its arguments.")] = None,
    directory: flag.Directory = Path(),
) -> None:
    """Print a server's prompt, to use as a task."""
    from verilane.cli.text import plain
    from verilane.contracts.errors import UsageError
    from verilane.runs.servers import fetch_prompt

    if bad := [each for each in arguments or () if "=" not in each]:
        raise UsageError("bad_usage", f"A prompt's argument is NAME=VALUE, not `{bad[0]}`.")
    values = dict(each.split("=", 1) for each in arguments or ())
    print(plain(_call(directory, lambda caller: fetch_prompt(name, which, values, caller))))


@servers.command()
def login(
    name: _Name,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address to open.")] = False,
    timeout: Annotated[float, Option("--timeout", metavar="SECONDS", min=0, help="How long to wait.")] = 300,
) -> None:
    """Log in to a server in your browser, and store its tokens."""
    import threading
    import webbrowser

    from verilane.runs.servers import log_in

    async def show(url: str) -> None:
        Screen(sys.stderr).line(f"To log in to {name}, open {url}")
        if not no_browser:  # Opening blocks for as long as some browsers run.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    _call(Path(), lambda caller: log_in(name, show, timeout))
    Screen(sys.stdout).line(f"Logged in to {name}.")


@servers.command()
def logout(name: _Name) -> None:
    """Revoke a server's tokens, and forget them."""
    from verilane.runs.servers import log_out

    had = _call(Path(), lambda caller: log_out(name))
    Screen(sys.stdout).line(f"Logged out of {name}." if had else f"You were not logged in to {name}.")


def _call(directory: Path, work: Callable[["Caller"], Awaitable[_Result]]) -> _Result:
    from contextlib import nullcontext

    from verilane.cli import engine

    async def until_stopped(caller: "Caller") -> list[_Result]:
        assert caller.stop
        with caller.stop:
            return [await work(caller)]
        return []

    if not (done := engine.call(directory, until_stopped, nullcontext())):
        raise KeyboardInterrupt
    return done[0]


def _show(found: "ServerList") -> None:
    screen = Screen(sys.stdout)
    styles = {"ready": "green", "failed": "red", "disabled": "dim"}
    for server in found.servers:
        screen.line((server.name, "bold"), f" ({server.transport}): ", (server.state, styles[server.state]))
        for message in server.messages:
            screen.line(f"  {message}")
        width = max((len(tool.name) for tool in server.tools), default=0)
        for tool in server.tools:
            words = (" ".join(tool.description.split())[:60], "dim")
            screen.line(f"  {tool.name:{width}}  {tool.effect:7}  {tool.approval:9}  ", words)
        for line in server.prompts:
            screen.line(f"  prompt {line[:100]}")
    if not found.servers:
        screen.line("No MCP servers. Add one under `mcp_servers` in your config.yaml.")
    for name in found.ignored:
        screen.line(f"The repository's {name} is ignored. Copy a server that you trust to your config.yaml.")
