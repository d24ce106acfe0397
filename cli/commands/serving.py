"""The commands that serve other programs."""

from contextlib import nullcontext
from pathlib import Path

from verilane.cli.groups import AgentFlags, JudgeFlags, RuntimeFlags, grouped


@grouped
def acp(
    *,
    who: RuntimeFlags,
    agent: AgentFlags,
    judge: JudgeFlags,
) -> None:
    """Serve an editor as an ACP agent, on stdin and stdout."""
    from verilane.cli import engine
    from verilane.service.acp.agent import serve

    options = who.options(agent, judge)
    engine.call(Path(), lambda caller: serve(options, caller, who.model), nullcontext())
