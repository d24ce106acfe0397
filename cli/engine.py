"""Call the engine from a command: flags in, progress and signals handled, a result printed."""

import json
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import anyio
from pydantic import BaseModel, ValidationError

from verilane.api.inputs import read_bounded
from verilane.api.settings import first_problem
from verilane.api.wording import in_flags
from verilane.cli.progress import Progress
from verilane.cli.screen import Screen
from verilane.cli.summary import print_result
from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError
from verilane.contracts.result import RunResult
from verilane.runs.cancel import Cancel
from verilane.runs.history import open_run
from verilane.runs.plan import Caller

_Result = TypeVar("_Result")

_FLAGS = {"checks": "check", "services": "service"}


def flag_options(**values: Any) -> Options:
    try:
        return Options.model_validate(
            {name: value for name, value in values.items() if value not in (None, [])}
        )
    except ValidationError as invalid:
        name, problem = first_problem(invalid)
        raise UsageError(
            "bad_usage", f"Bad --{_FLAGS.get(name, name).replace('_', '-')}: {problem}."
        ) from None


def read_input(name: str, what: str) -> bytes:
    """The bytes of a file, or of standard input for `-`."""
    if name == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError(f"unreadable_{what}", f"`-` reads the {what} from a pipe, and there is none.")
    return read_bounded(sys.stdin.fileno() if name == "-" else name, name, what)


def _stop_signals() -> list[signal.Signals]:
    wanted = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    # nohup's choice to ignore a hang-up stands.
    return [sig for sig in wanted if sig != signal.SIGHUP or signal.getsignal(sig) != signal.SIG_IGN]


@contextmanager
def attended(
    directory: Path, options: Options | None = None, display: AbstractContextManager[None] | None = None
) -> Iterator[dict[str, Any]]:
    """Keywords for a call of the API, with live progress under `display` or a spinner. A signal cancels."""
    screen, cancel = Screen(sys.stderr), Cancel()
    settings = options.model_dump(exclude_defaults=True) if options else {}
    before = {number: signal.signal(number, lambda *_: cancel.cancel()) for number in _stop_signals()}
    try:
        with display or screen.busy():
            yield {"directory": directory, "on_event": Progress(screen), "cancel": cancel, **settings}
    except UsageError as error:
        raise in_flags(error) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def call(
    directory: Path,
    work: Callable[[Caller], Awaitable[_Result]],
    display: AbstractContextManager[None] | None = None,
) -> _Result:
    """Run `work` with live progress, under `display` or a spinner. A signal stops it in good order."""
    screen = Screen(sys.stderr)

    async def stop_on_signal(stop: anyio.CancelScope, *, task_status: Any) -> None:
        with anyio.open_signal_receiver(*_stop_signals()) as signals:
            task_status.started()
            async for _ in signals:
                stop.cancel()

    async def main() -> _Result:
        stop = anyio.CancelScope()
        async with anyio.create_task_group() as group:
            await group.start(stop_on_signal, stop)
            result = await work(Caller(directory=directory.absolute(), observe=Progress(screen), stop=stop))
            group.cancel_scope.cancel()
        return result

    with display or screen.busy():
        return anyio.run(main)


def print_json(value: BaseModel | dict[str, Any]) -> None:
    print(json.dumps(value.model_dump(mode="json") if isinstance(value, BaseModel) else value, indent=2))


def print_run(result: RunResult, as_json: bool = False) -> None:
    if as_json:
        print_json(result)
    else:
        print_result(Screen(sys.stdout), result, open_run(Path(result.run_dir)).verification)
