"""The command that offers Verilane to another agent."""

import math
import os
from pathlib import Path
from typing import Annotated

from typer import Option

from verilane.cli import options as flag
from verilane.cli.groups import AgentFlags, JudgeFlags, grouped
from verilane.contracts.errors import UsageError


@grouped
def mcp(
    *,
    repo: Annotated[
        list[Path] | None,
        Option("--repo", "-C", metavar="DIR", help="A repository to serve. Repeatable. Default: this one."),
    ] = None,
    runtime: Annotated[
        list[str] | None,
        Option("--runtime", "-r", metavar="NAME[:MODEL]", help="An agent that calls may use. Repeatable."),
    ] = None,
    jobs: Annotated[int, Option("--jobs", "-j", metavar="N", help="How many calls may work at once.")] = 2,
    wait: Annotated[
        float, Option("--wait", metavar="SECONDS", help="A call returns `running` after this long.")
    ] = 45,
    pass_env: flag.PassEnv = None,
    agent: AgentFlags,
    judge: JudgeFlags,
) -> None:
    """Serve another agent delegate, gate, compare and show as MCP tools, on stdin and stdout."""
    from verilane.host.extras import require_extra

    if jobs < 1:
        raise UsageError("bad_usage", "Bad --jobs: it must be 1 or more.")
    if not 0 <= wait < math.inf:
        raise UsageError("bad_usage", "Bad --wait: it must be a number of seconds, from 0.")
    runtimes = list(dict.fromkeys(each.strip() for each in runtime or ()))
    if "" in runtimes:
        raise UsageError("bad_usage", "-r has an empty name.")
    options = judge.options(pass_env=pass_env, **vars(agent))
    require_extra("mcp", "`verilane mcp`")

    import anyio

    from verilane.service.mcp.house import House, is_nested, open_repositories
    from verilane.service.mcp.server import serve

    repositories = open_repositories(repo or (), options)
    anyio.run(serve, House(repositories, options, runtimes, jobs, wait, is_nested(repo or (), os.environ)))
