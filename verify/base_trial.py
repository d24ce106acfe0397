"""Try setup and the checks on the base, so that no agent is paid for work that could not be verified."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from verilane.contracts.findings import Finding
from verilane.host.files import entries
from verilane.verify.aside import Aside, side_by_side
from verilane.verify.baseline import baseline_of
from verilane.verify.job import Job

_GOES_ON = re.compile(r"[;|\n]|&&")
_POLL_SECONDS = 0.02
_UNSEEN_SECONDS = 5


async def try_base(job: Job, on_last: Callable[[Path], None] | None = None) -> list[Finding]:
    """What would make an agent's work unverifiable: setup that fails, or a check that cannot start."""
    baseline = await baseline_of(job, on_last=on_last)
    problems = [baseline.failure, *(each.unstartable for each in baseline.checks)]
    return [problem for problem in problems if problem][:1]


def may_overlap(job: Job) -> bool:
    """Whether an agent may work while the last check finishes on the base.

    They must share no port or database. The check must be one command, so that its runner's start vouches
    for all of it. And a test that fails because the agent took the machine must excuse nothing.
    """
    settings = job.settings
    if settings.services or settings.allow_preexisting or not job.backend.mounts:
        return False
    return not _GOES_ON.search(settings.checks[-1].command.strip())


@asynccontextmanager
async def base_beside(job: Job, report: Callable[[list[Finding]], None]) -> AsyncIterator[anyio.Event]:
    """`try_base` beside the block. The event is set once it is over, or its last check's runner has started.

    A problem that shows only later, as in a script that goes on to a missing program, cancels the block.
    Leaving the block waits for the baseline.
    """
    aside, ready = Aside(job, live=True), anyio.Event()
    problems: list[Finding] = []

    def on_last(reports: Path) -> None:
        aside.live = False
        tasks.start_soon(await_runner, reports)

    async def await_runner(reports: Path) -> None:
        with anyio.move_on_after(_UNSEEN_SECONDS):
            while not (ready.is_set() or entries(reports)):
                await anyio.sleep(_POLL_SECONDS)
            ready.set()
        if not ready.is_set():  # The agent waits for this check, so the user must see that it runs.
            aside.live = True
            aside.adopt()

    async def take() -> None:
        problems.extend(await try_base(aside.job, on_last))
        last = job.baselines[False].checks[-1:]
        if not ready.is_set() and (problems or not any(each.report.runners for each in last)):
            aside.adopt()
            report(problems)
            problems.clear()
        elif problems:
            tasks.cancel_scope.cancel()
        elif ready.is_set() and last[0].exit_code is None:
            job.baselines.clear()  # The agent may have taken its time away, so the judge tries it again.
        ready.set()

    try:
        async with side_by_side() as tasks:
            tasks.start_soon(take)
            yield ready
    finally:
        aside.adopt()
        report(problems)
