"""Fly the first check's canary in a second copy, while the check itself is still running.

Which tests to plant in depends on the check's results. For a patch that leaves the tests alone they can be
foreseen: if it is any good, whatever ran on the base passes. The trial counts only if that comes true.
"""

import os
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import anyio

from verilane.contracts.errors import VerilaneError
from verilane.policy.classes import is_test_file
from verilane.verify.aside import Aside, side_by_side
from verilane.verify.baseline import Reference
from verilane.verify.bench import open_bench
from verilane.verify.canary import Trial, choose, try_planted
from verilane.verify.grading import Grade
from verilane.verify.job import Job
from verilane.verify.planting import plant
from verilane.verify.reporters.report import Case
from verilane.workspace.store import changed_paths

# A compiler would have to start from nothing in the second copy.
_INTERPRETED = {"pytest", "unittest", "node:test", "jest", "vitest", "mocha"}
# Beyond this, a second copy costs more time than it saves.
_MAX_FILES = 5000


class EarlyCanary:
    def __init__(self, job: Job, tree: str, base: Reference) -> None:
        self._aside, self._tree = Aside(job), tree
        self._fixed = set(base.report.ids("failed"))
        self._passing = [
            replace(case, outcome="passed")
            for case in base.report.cases.values()
            if case.outcome != "skipped"
        ]
        self._trial: Trial | None = None
        self._landed = anyio.Event()
        self._scope = anyio.CancelScope()

    async def fly(self) -> None:
        """Whatever goes wrong here, the canary still flies after the check."""
        with self._scope, suppress(OSError, VerilaneError):
            self._trial = await self._try()
        self._landed.set()

    async def _try(self) -> Trial | None:
        async with open_bench(self._aside.job, "canary", self._tree) as bench:
            if await bench.prepare():
                return None
            chosen = choose(bench, self._passing, self._fixed, random.SystemRandom())
            planted = plant(chosen, bench.read, random.SystemRandom())
            return await try_planted(bench, 0, planted) if planted.victims else None

    async def trial_for(self, result: Grade) -> Trial | None:
        """The trial, if it is one that could have been chosen from `result`. It then enters the record."""
        foreseen = {case.id: _place(case) for case in self._passing}
        seen = {case.id: _place(case) for case in result.cases("passed")}
        if seen != foreseen or set(result.changes.fixed) != self._fixed or result.retries:
            self._scope.cancel()
            return None
        await self._landed.wait()
        trial = self._trial
        # One that was stopped may only have had too small a share of the machine.
        if trial is None or trial.silent or (trial.seen.execution.exit_code is None and not trial.survivors):
            return None
        self._aside.adopt()
        return trial


@asynccontextmanager
async def early_canary(job: Job, tree: str, base: Reference | None) -> AsyncIterator[EarlyCanary | None]:
    """`base` is the first check on the base. A trial that nobody has asked for is stopped and forgotten."""
    if not (base and _has_room(job) and _is_foreseeable(job, tree, base)):
        yield None
        return
    early = EarlyCanary(job, tree, base)
    async with side_by_side() as tasks:
        tasks.start_soon(early.fly)
        yield early
        tasks.cancel_scope.cancel()


def _has_room(job: Job) -> bool:
    """The two runs must share no port or database, and setup is too dear to repeat."""
    apart = job.backend.mounts and not job.settings.services and not job.settings.setup
    return apart and hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) > 1


def _is_foreseeable(job: Job, tree: str, base: Reference) -> bool:
    report, files = base.report, job.store.files(tree)
    if not (report.cases and report.complete and _INTERPRETED.issuperset(report.runners)):
        return False
    if len(files) > _MAX_FILES or any(case.kind == "load" for case in report.cases.values()):
        return False
    homes = {case.file for case in report.cases.values()}
    changed = changed_paths(job.store.files(job.base.tree), files)
    return homes <= files.keys() and not any(path in homes or is_test_file(path) for path in changed)


def _place(case: Case) -> object:
    return case.runner, case.kind, case.file, case.name, case.line
