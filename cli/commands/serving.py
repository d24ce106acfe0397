"""The commands that serve other programs."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Option

from verilane.cli import options as flag
from verilane.cli.groups import AgentFlags, JudgeFlags, grouped


@grouped
def acp(
    *,
    runtime: Annotated[
        list[str] | None,
        Option("--runtime", "-r", metavar="NAME[:MODEL],...", help="The agent, and those to fall back to."),
    ] = None,
    model: Annotated[
        str | None, Option("--model", "-m", metavar="MODEL", help="The model it should use.")
    ] = None,
    pass_env: flag.PassEnv = None,
    agent: AgentFlags,
    judge: JudgeFlags,
) -> None:
    """Serve an editor as an ACP agent, on stdin and stdout."""
    from verilane.cli import engine
    from verilane.service.acp.agent import serve

    options = judge.options(runtime=runtime and ",".join(runtime), pass_env=pass_env, **vars(agent))
    engine.call(Path(), lambda caller: serve(options, caller, model), nullcontext())
