"""Run one turn of a conversation for `-p` or `exec`, or hand the terminal to the app."""

import json
import select
import sys
from contextlib import nullcontext, redirect_stdout, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from verilane.cli import engine
from verilane.cli.commands.judging import conclude_run
from verilane.cli.formats.publish import reserve
from verilane.cli.groups import ReportFlags
from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError
from verilane.contracts.events import AgentMessage, AttemptStarted, Event, speaker
from verilane.contracts.result import Applied, RunResult
from verilane.display.text import plain
from verilane.host.extras import require_extra
from verilane.policy.yaml_files import decode_text
from verilane.runs.apply import apply_run, may_apply
from verilane.runs.chat import Attachment, open_chat
from verilane.runs.chat.reopening import latest_with_agent
from verilane.runs.history import find_bundle, open_run
from verilane.runs.plan import Caller
from verilane.workspace.source import open_source

_QUIET_SECONDS = 2


@dataclass(frozen=True)
class Start:
    options: Options
    directory: Path
    model: str | None
    resume: Path | None

    async def turn(self, caller: Caller, text: str, context: list[Attachment]) -> RunResult:
        async with open_chat(self.options, caller, model=self.model, resume=self.resume) as chat:
            return await chat.send(text, context=context)


def run_to_continue(name: str | None, latest: bool, directory: Path) -> Path | None:
    if latest and name is not None:
        raise UsageError("bad_usage", "--continue and --resume each name a run. Give one of them.")
    if latest or name == "last":
        open_source(directory)  # Outside a repository, say that rather than that it has no runs.
        return latest_with_agent(directory)
    return None if name is None else find_bundle(name, directory, anywhere=False)


def open_screen(start: Start, task: str | None) -> int:
    require_extra("tui", "The terminal app, unlike -p,")
    from verilane.tui.app import run_app

    return run_app(task, start.options, start.directory.absolute(), model=start.model, resume=start.resume)


def print_turn(start: Start, task: str | None, reports: ReportFlags, *, apply: bool, as_json: bool) -> int:
    """Only the agent's last message goes to stdout, unless JSON is asked for."""
    reserve(reports.files(), as_json=as_json)
    text, context = _read_message(task)
    answer = ""

    async def work(caller: Caller) -> RunResult:
        def observe(event: Event) -> None:
            nonlocal answer
            if isinstance(event, AgentMessage) and not speaker(event):
                answer = event.text
                return
            if isinstance(event, AttemptStarted) and not event.repair:
                answer = ""
            caller.observe(event)

        return await start.turn(replace(caller, observe=observe), text, context)

    result = engine.call(start.directory, work)
    if answer and not as_json:
        print(plain(answer).rstrip(), flush=True)
    with nullcontext() if as_json else redirect_stdout(sys.stderr):
        return conclude_run(result, start.directory, reports, apply=apply, as_json=as_json)


def stream_turn(start: Start, task: str | None, *, apply: bool) -> int:
    text, context = _read_message(task)
    result = engine.call(
        start.directory, lambda caller: start.turn(_streaming(caller), text, context), nullcontext()
    )
    print_line({"type": "result", "result": result.model_dump(mode="json")})
    if not (apply and may_apply(result)):
        return result.exit_code
    run = open_run(Path(result.run_dir))
    applied: Applied = engine.call(
        start.directory, lambda caller: apply_run(run, _streaming(caller)), nullcontext()
    )
    print_line({"type": "applied", "applied": applied.model_dump(mode="json")})
    return applied.exit_code


def print_line(value: dict[str, Any]) -> None:
    """In ASCII, since some readers also end a line at U+2028."""
    print(json.dumps(value), flush=True)


def _streaming(caller: Caller) -> Caller:
    def observe(event: Event) -> None:
        try:
            print_line(event.model_dump(mode="json"))
        except OSError:  # The reader is gone. Stop in good order, so that the work is kept.
            if caller.stop:
                caller.stop.cancel()

    return replace(caller, observe=observe)


def _read_message(task: str | None) -> tuple[str, list[Attachment]]:
    """What is piped in is the task or, beside one, its context."""
    piped = sys.stdin is not None and not sys.stdin.isatty()
    data = _read_pipe() if piped else engine.read_input("-", "task") if task == "-" else b""
    if task in (None, "-"):
        task, data = decode_text(data, "The task"), b""
    if not (task and task.strip()):
        raise UsageError("empty_task", "Give a task, as an argument or through a pipe.")
    try:
        context = decode_text(data, "The input")
    except UsageError:
        context = data.decode("utf-8", "replace")  # A log with one stray byte is still worth reading.
    return task, [Attachment("standard input", context)] if context.strip() else []


def _read_pipe() -> bytes:
    with suppress(OSError, ValueError):
        if not select.select([sys.stdin], [], [], _QUIET_SECONDS)[0]:
            print("Waiting for standard input. If there is none, add </dev/null.", file=sys.stderr)
    return engine.read_input("-", "task")
