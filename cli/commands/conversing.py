"""Talk with an agent: on the screen, for one printed turn, or as a stream of events."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from verilane.cli import options as flag
from verilane.cli.groups import AgentFlags, JudgeFlags, ReportFlags, RuntimeFlags, grouped
from verilane.cli.routing import IMPLIED, is_one_word, on_terminal
from verilane.contracts.errors import UsageError

_Task = Annotated[str | None, Argument(metavar="[TASK]", help="What to do or to answer.", show_default=False)]
_Continue = Annotated[bool, Option("--continue", "-c", help="Go on from this repository's latest agent.")]
_Resume = Annotated[str | None, Option("--resume", metavar="RUN", help="Go on from that run.")]


@grouped
def chat(
    task: _Task = None,
    *,
    prints: Annotated[bool, Option("--print", "-p", help="One turn, with its answer on stdout.")] = False,
    latest: _Continue = False,
    resume: _Resume = None,
    who: RuntimeFlags,
    apply: flag.Apply = False,
    directory: flag.Directory = Path(),
    agent: AgentFlags,
    judge: JudgeFlags,
    reports: ReportFlags,
    as_json: flag.Json = False,
    implied: Annotated[bool, Option(IMPLIED, hidden=True)] = False,
) -> int:
    """Talk with an agent, and get a verdict after each turn. On a terminal, `chat` can be left out."""
    if not prints:
        _require_screen(task, implied=implied, for_one_turn=apply or as_json or bool(reports.files()))
    from verilane.cli import turns

    options = who.options(agent, judge)
    start = turns.Start(options, directory, who.model, turns.run_to_continue(resume, latest, directory))
    if prints:
        return turns.print_turn(start, task, reports, apply=apply, as_json=as_json)
    return turns.open_screen(start, task)


def _require_screen(task: str | None, *, implied: bool, for_one_turn: bool) -> None:
    if implied and task is not None and is_one_word(task):
        way = f"A command comes before its flags, and a task of one word is `verilane chat {task}`"
        raise UsageError("bad_usage", f"`{task}` could be a command or a task. {way}.")
    if for_one_turn or task == "-":
        raise UsageError("bad_usage", "--apply, --json, reports and `-` are for one turn. Add -p.")
    if not on_terminal():
        raise UsageError(
            "bad_usage", "A conversation needs a terminal. Use -p or `verilane exec` for one turn."
        )


@grouped
def execute(
    task: _Task = None,
    *,
    latest: _Continue = False,
    resume: _Resume = None,
    who: RuntimeFlags,
    apply: flag.Apply = False,
    directory: flag.Directory = Path(),
    agent: AgentFlags,
    judge: JudgeFlags,
    as_json: Annotated[bool, Option("--json", help="Changes nothing: the output is JSON lines.")] = False,
) -> int:
    """Run one turn, and print each event as a line of JSON."""
    from verilane.cli import turns

    options = who.options(agent, judge)
    start = turns.Start(options, directory, who.model, turns.run_to_continue(resume, latest, directory))
    return turns.stream_turn(start, task, apply=apply)
