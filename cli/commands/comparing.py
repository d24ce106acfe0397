"""The command that sets agents side by side."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import verilane
from verilane.cli import options as flag
from verilane.cli.groups import AgentFlags, JudgeFlags, RepoFlags, grouped


@grouped
def compare(
    task: Annotated[str, Argument(metavar="TASK", help="What to do, or - to read it from stdin.")],
    *,
    runtime: Annotated[
        list[str] | None, Option("--runtime", "-r", metavar="NAME[:MODEL]", help="A candidate. Repeatable.")
    ] = None,
    samples: Annotated[int, Option("--samples", metavar="N", help="Run each of them N times.")] = 1,
    jobs: Annotated[
        int | None, Option("--jobs", "-j", metavar="N", help="How many work at once. Default: all.")
    ] = None,
    first: Annotated[bool, Option("--first", help="Stop the others at the first verified patch.")] = False,
    pass_env: flag.PassEnv = None,
    directory: flag.Directory = Path(),
    agent: AgentFlags,
    judge: JudgeFlags,
    where: RepoFlags,
    as_json: flag.Json = False,
) -> int:
    """Give one task to several agents at once, cross-examine their patches, and name the winner."""
    from verilane.cli import engine
    from verilane.cli.live import Board
    from verilane.cli.live_result import print_comparison
    from verilane.cli.screen import Screen
    from verilane.policy.yaml_files import decode_text
    from verilane.runs.compare.reporter import tell

    options = judge.options(pass_env=pass_env, **vars(agent))
    text = decode_text(engine.read_input("-", "task"), "The task") if task == "-" else task
    board = Board(Screen(sys.stderr))
    with engine.attended(directory, options, board.shown()) as common:
        common["on_event"] = partial(tell, board)
        comparison = verilane.compare(
            text,
            runtimes=runtime or (),
            samples=samples,
            jobs=jobs,
            first=first,
            fleet=where.fleet(),
            **common,
        )
    if as_json:
        engine.print_json(comparison)
    else:
        print_comparison(Screen(sys.stdout), comparison)
    return comparison.exit_code


def show_comparison(folder: Path, as_json: bool) -> None:
    from verilane.cli import engine
    from verilane.cli.live_result import print_comparison
    from verilane.cli.screen import Screen
    from verilane.runs.compare.record import open_comparison

    comparison = open_comparison(folder)
    if as_json:
        engine.print_json(comparison)
        return
    screen = Screen(sys.stdout)
    screen.line((f"Comparison {comparison.comparison_id}", "bold"), f" in {comparison.source}")
    screen.quote(comparison.task, 10)
    print_comparison(screen, comparison)
