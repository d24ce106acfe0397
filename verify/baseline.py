"""What the checks do on the base. It is cached, since one base meets many patches."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM

from pydantic import TypeAdapter

from verilane import __version__
from verilane.contracts.findings import Finding
from verilane.contracts.resources import Overrun
from verilane.host.caches import cache_key
from verilane.host.relocation import Moves
from verilane.host.variables import plain_variables
from verilane.verify.baseline_cache import open_slot
from verilane.verify.bench import Observation, open_bench
from verilane.verify.job import Job
from verilane.verify.reporters.report import Report
from verilane.verify.reporters.rig import Plan
from verilane.verify.startup import cannot_start
from verilane.workspace.copies import ignored_files


@dataclass(frozen=True)
class Reference:
    """One check on the base."""

    exit_code: int | None
    report: Report
    rewritten: list[str] = field(default_factory=list)
    touched: list[str] = field(default_factory=list)
    unstartable: Finding | None = None
    overrun: Overrun | None = None
    counted: bool = False
    """It was cut short, but a census has found all of its tests."""

    @property
    def green(self) -> bool:
        return self.exit_code == 0 and not self.report.ids("failed")


@dataclass(frozen=True)
class Baseline:
    checks: list[Reference] = field(default_factory=list)
    rewritten_by_setup: list[str] = field(default_factory=list)
    failure: Finding | None = None
    """Why there are no `checks`."""
    cached: bool = False

    def of(self, check: int) -> Reference | None:
        return self.checks[check] if self.checks else None

    def with_reports_of(self, fuller: "Baseline") -> "Baseline":
        """A lenient run gets further, but its exit codes are not the checks' own."""
        pairs = zip(self.checks, fuller.checks or self.checks, strict=True)
        return replace(self, checks=[replace(more, exit_code=own.exit_code) for own, more in pairs])


_STORED = TypeAdapter(Baseline)
_CUT_SHORT = (None, *(128 + number for number in (SIGHUP, SIGINT, SIGKILL, SIGTERM)))
"""By a limit, or perhaps by a person or for want of memory. Later runs must not take that for the base."""


_OnLast = Callable[[Path], None] | None


async def baseline_of(job: Job, *, lenient: bool = False, on_last: _OnLast = None) -> Baseline:
    """Runners keep going past a failure. With `lenient`, so does the rest of the check.

    `on_last` is the plan's `on_begin` for the last check, if all that came before it could start.
    """
    lenient = lenient or job.settings.allow_preexisting
    if lenient not in job.baselines:
        async with job.baseline_lock:
            if lenient not in job.baselines:
                job.baselines[lenient] = await _take(job, lenient, on_last)
    return job.baselines[lenient]


async def _take(job: Job, lenient: bool, on_last: _OnLast) -> Baseline:
    if job.settings.services:  # What a service holds is no part of the key.
        return await _observe(job, lenient, on_last)
    with open_slot(_key(job, lenient)) as slot:
        if job.settings.baseline_cache and (stored := await slot.stored_or_claimed(job.settings.timeout)):
            with suppress(ValueError):
                return replace(_STORED.validate_python(stored), cached=True)
        baseline = await _observe(job, lenient, on_last)
        settled = all(each.exit_code not in _CUT_SHORT and not each.unstartable for each in baseline.checks)
        if settled and not baseline.failure:
            slot.store(_STORED.dump_python(baseline))
        return baseline


async def _observe(job: Job, lenient: bool, on_last: _OnLast) -> Baseline:
    async with open_bench(job, "base", job.base.tree) as bench:
        if failure := await bench.prepare():
            return Baseline(failure=failure)
        checks: list[Reference] = []
        for step in job.settings.checks:
            last = len(checks) + 1 == len(job.settings.checks) and not any(c.unstartable for c in checks)
            plan = Plan(keep_going=True, lenient=lenient, on_begin=on_last if last else None)
            checks.append(_reference(await bench.check(step, plan)))
        return Baseline(checks, bench.rewritten_by_setup)


def _reference(seen: Observation) -> Reference:
    # Messages are dropped: nothing reads them, and they may hold a secret.
    cases = {key: replace(case, message="") for key, case in seen.report.cases.items()}
    return Reference(
        seen.execution.exit_code,
        replace(seen.report, cases=cases),
        list(seen.rewritten),
        list(seen.touched),
        cannot_start(seen.execution),
        seen.execution.overrun,
    )


def _key(job: Job, lenient: bool) -> str:
    facts = [
        __version__,
        job.base.commit,
        lenient,
        job.settings.model_dump(mode="json", include={"checks", "setup", "carry", "junit", "timeout"}),
        [getattr(job.settings, f"{name}_limit") for name in ("memory", "process", "output", "disk")],
        dict(job.check_env),
        job.backend.report.backend,
        str(job.project.source),
        job.environ.get("PATH"),
        plain_variables(job.environ, Moves({})),
        [(str(path), _stamp(path)) for path in _installed(job)],
    ]
    return cache_key(*facts)


def _installed(job: Job) -> Iterator[Path]:
    """Folders and files that change when something that a check uses is installed, upgraded or removed."""
    source = job.project.source
    programs = [
        Path(entry) for entry in job.environ.get("PATH", "").split(os.pathsep) if os.path.isabs(entry)
    ]
    for folder in programs:
        yield folder
        yield from sorted(folder.parent.glob("lib/python*/*-packages"))
    for environment in (source / name for name in job.project.environments):
        yield environment
        for pattern in ("lib/*/site-packages", ".package-lock.json", ".modules.yaml", ".yarn-*"):
            yield from sorted(environment.glob(pattern))
    yield from (source / name for name in ignored_files(job.store, job.settings.carry))
    yield from sorted(
        path for path in (Path(__file__).parent / "reporters").rglob("*.*") if path.suffix != ".pyc"
    )


def _stamp(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None
