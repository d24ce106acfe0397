"""Commands that run beside a run's main line, and enter its record in an order that no race decides."""

import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from verilane.contracts.errors import first_error
from verilane.contracts.events import Event
from verilane.contracts.verification import Execution
from verilane.verify.job import Job


class Aside:
    """What runs under `job` is held back until `adopt`, unless `live` is set."""

    def __init__(self, main: Job, *, live: bool = False) -> None:
        self.live = live
        self._main = main
        self._events: list[Event] = []
        self._adopted = 0
        logs = Path(tempfile.mkdtemp(prefix="logs-", dir=main.work_dir))
        self.job = replace(main, emit=self._hold, executions=[], log_dir=logs)

    def adopt(self) -> None:
        main = self._main
        for each in self.job.executions[self._adopted :]:
            adopt_execution(main, each, self.job.log_dir)
            self._adopted += 1
        while self._events:
            main.emit(self._events.pop(0))

    def _hold(self, event: Event) -> None:
        self._events.append(event)
        if self.live:
            self.adopt()


def adopt_execution(job: Job, execution: Execution, log_dir: Path) -> None:
    """Record a command that ran elsewhere, with a copy of its log from `log_dir`."""
    log = job.log_dir / f"{len(job.executions) + 1:02}-{execution.stage}-{execution.kind}.log"
    shutil.copyfile(log_dir / Path(execution.log).name, log)
    job.executions.append(execution.model_copy(update={"log": f"{log.parent.name}/{log.name}"}))


@asynccontextmanager
async def side_by_side() -> AsyncIterator[TaskGroup]:
    """A task group whose first error comes out as itself, since callers handle errors by their type."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
    except BaseExceptionGroup as group:
        error = first_error(group)
        raise error from error.__cause__
