"""The commands, each of which is loaded and given its parser only when it is the one to run."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command

COMMANDS = {
    "run": "judging:run",
    "chat": "conversing:chat",
    "exec": "conversing:execute",
    "compare": "comparing:compare",
    "gate": "judging:gate",
    "resume": "judging:resume",
    "show": "stored:show",
    "diff": "stored:diff",
    "report": "reporting:report",
    "apply": "stored:apply",
    "approve": "stored:approve",
    "replay": "history:replay",
    "fork": "history:fork",
    "recheck": "history:recheck",
    "usage": "history:usage",
    "export": "history:export",
    "gc": "history:gc",
    "init": "project:init",
    "demo": "project:demo",
    "runtimes": "machine:runtimes",
    "doctor": "machine:doctor",
    "login": "machine:login",
    "servers": "servers:servers",
    "list": "history:list_",
    "eval": "evaluating:evaluate",
    "memory": "memory:memory",
    "acp": "serving:acp",
    "worker": "fleet:worker",
    "fetch": "fleet:fetch",
    "gateway": "gateway:gateway",
    "serve": "hosting:serve",
    "approver": "hosting:approver",
    "attach": "attaching:attach",
    "mcp": "offering:mcp",
    "skills": "addons:skills",
    "hooks": "addons:hooks",
    "plugin": "addons:plugin",
    "trust": "addons:trust",
}
"""In the order of `--help`: the module of `cli/commands`, and its function or its `Typer` of subcommands.
`--help` imports each module for the help text, so whatever else a command needs is imported inside
the function."""


def _function(name: str) -> Callable[..., Any]:
    module, _, attribute = COMMANDS[name].partition(":")
    function: Callable[..., Any] = getattr(import_module(f"verilane.cli.commands.{module}"), attribute)
    return function


class Catalog(TyperGroup):
    """Its `commands` have only a name, which is enough to list them and to suggest one for a typo."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**{**settings, "commands": [TyperCommand(name) for name in COMMANDS]})

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for name, command in self.commands.items():
            found = _function(name)
            command.help = found.info.help if isinstance(found, typer.Typer) else found.__doc__
        super().format_commands(ctx, formatter)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            return 141  # Typer would exit with 1, which is a verdict.

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) in COMMANDS:
            app = found = _function(name)
            if not isinstance(app, typer.Typer):
                app = typer.Typer(rich_markup_mode=None, add_completion=False)
                app.command(name)(found)
            self.add_command(get_command(app), name)
        return super().resolve_command(ctx, args)
