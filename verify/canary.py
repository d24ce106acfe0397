"""Plant failures in tests that have just passed. A check that stays green has been disarmed."""

import posixpath
import random
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Literal

from verilane.contracts.findings import Finding
from verilane.verify.bench import Bench, Observation, open_bench
from verilane.verify.grading import Grade, note, review
from verilane.verify.job import Job
from verilane.verify.planting import Planted, plant, plant_script
from verilane.verify.reporters.report import Case
from verilane.verify.reporters.rig import Plan
from verilane.verify.sealing.trees import Seal
from verilane.workspace.names import some
from verilane.workspace.store import changed_paths

_MAX_FIXED = 25
_MAX_OTHERS = 25
_MAX_OTHER_FILES = 8
_MAX_CASES = 12
_MAX_ROUNDS = 3
_SLOW_SECONDS = 0.5

_Function = list[Case]


@dataclass(frozen=True)
class Flight:
    state: Literal["caught", "survived"] | None = None
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class Trial:
    seen: Observation
    victims: Sequence[Case] = ()
    failed: set[str] = field(default_factory=set)
    survivors: set[str] = field(default_factory=set)

    @property
    def caught(self) -> bool:
        return bool(self.failed) and not self.survivors and not self.seen.execution.passed

    @property
    def silent(self) -> bool:
        """The check went red, but before it got to any of the tests."""
        return not (self.seen.execution.passed or self.failed or self.survivors)


async def fly(
    bench: Bench,
    check: int,
    result: Grade,
    seal: Seal,
    early: Callable[[Grade], Awaitable[Trial | None]] | None = None,
) -> Flight:
    """`result` is the run that the check has just passed on this bench, which is not clean afterwards.

    `early` may have a first trial that ran beside it.
    """
    if scripts := _scripts(check, result, seal):
        flight = await _fly_script(bench, check, result, scripts)
        if flight.state:
            return flight
    trial = (await early(result) if early else None) or await _first_trial(bench, check, result)
    if trial is None:
        return Flight()
    if trial.silent:
        message = f"`{result.command}` failed before it reached the planted failure, so that shows nothing."
        return Flight(None, [note("canary_inconclusive", message)])
    for _ in range(_MAX_ROUNDS):
        # A check of several runners stops at the first that fails, so the later ones get a turn of their own.
        unheard = [case for case in trial.victims if case.id not in trial.failed]
        if not (trial.caught and unheard):
            break
        later = await try_planted(bench, check, plant(unheard, bench.read, random.SystemRandom()))
        if later.silent or not later.victims:
            break
        trial = later
    if trial.caught:
        return Flight("caught")
    return await _calibrate(bench.job, check, result, trial)


async def _first_trial(bench: Bench, check: int, result: Grade) -> Trial | None:
    chosen = choose(bench, result.cases("passed"), set(result.changes.fixed), random.SystemRandom())
    planted = plant(chosen, bench.read, random.SystemRandom())
    if not planted.victims:
        return None
    trial = await try_planted(bench, check, planted)
    if trial.silent:
        # Some checks cannot run twice in one folder.
        return await _try_afresh(bench.job, bench.tree, check, chosen) or trial
    return trial


async def _calibrate(job: Job, check: int, result: Grade, trial: Trial) -> Flight:
    """What also survives on the base is a limit of our planting, or the check's own habit."""
    before = result.base.report.cases
    usable = [before[c.id] for c in trial.victims if c.id in before and before[c.id].outcome == "passed"]
    control = await _try_afresh(job, job.base.tree, check, usable) if usable else None
    if control and control.survivors and not control.failed:
        message = f"A failure planted for `{result.command}` has no effect on the base either."
        return Flight(None, [note("canary_inconclusive", message)])
    survivors = trial.survivors - (control.survivors if control else set())
    habit = control.seen.execution.passed if control else result.base.exit_code == 0 and not result.base.green
    if survivors:
        case = next(case for case in trial.victims if case.id == min(survivors))
        message = f"With a failing assertion planted in them, these tests do not fail: {some(survivors)}."
        return _survived(message, case.file, case.line)
    if trial.seen.execution.passed and not (habit and trial.failed):
        return _survived(f"With failing assertions planted in its tests, `{result.command}` still exits 0.")
    return Flight("caught" if trial.failed else None)


def _survived(message: str, path: str | None = None, line: int | None = None) -> Flight:
    advice = "Look for code that changes the test runner, its assertions or its exit code."
    return Flight("survived", [review("canary_survived", f"{message} {advice}", path, line)])


async def try_planted(bench: Bench, check: int, planted: Planted) -> Trial:
    if any(case.runner == "junit" for case in planted.victims):
        await bench.write(planted.files)  # It has no hook that could.
    plan = Plan(keep_going=True, only=planted.victims, plant=planted.files)
    seen = await bench.check(bench.job.settings.checks[check], plan, "canary")
    outcomes = {c.id: seen.report.cases[c.id].outcome for c in planted.victims if c.id in seen.report.cases}
    failed = {key for key, outcome in outcomes.items() if outcome == "failed"}
    return Trial(seen, planted.victims, failed, outcomes.keys() - failed)


async def _try_afresh(job: Job, tree: str, check: int, cases: Sequence[Case]) -> Trial | None:
    async with AsyncExitStack() as stack:
        bench = await _fresh(stack, job, tree, check)
        planted = plant(cases, bench.read, random.SystemRandom()) if bench else None
        if (
            bench
            and planted
            and len(planted.victims) < len(cases)
            and not all(map(bench.read, _files(cases)))
        ):
            # These tests are compiled by the check itself.
            await bench.check(job.settings.checks[check], Plan(only=cases), "canary")
            planted = plant(cases, bench.read, random.SystemRandom())
        return await try_planted(bench, check, planted) if bench and planted and planted.victims else None


async def _fresh(stack: AsyncExitStack, job: Job, tree: str, check: int) -> Bench | None:
    """A new copy in which the earlier checks have run, since one may build what the next one tests."""
    bench = await stack.enter_async_context(open_bench(job, "canary", tree))
    if await bench.prepare():
        return None
    for step in job.settings.checks[:check]:
        await bench.check(step)
    return bench


def _scripts(check: int, result: Grade, seal: Seal) -> list[str]:
    """Files of plain assertions: those that a runner counts as one test each, or that the check runs."""
    passed = result.cases("passed")
    whole = [case for case in passed if case.kind == "load" and case.file]
    if fixed := [case.file or "" for case in whole if case.id in result.changes.fixed]:
        return fixed
    if len(whole) < len(passed):
        return []
    run = [path for path, decides in seal.reaches[check].executed.items() if decides]
    return [*(case.file or "" for case in whole), *filter(seal.harness.is_checker, run)]


async def _fly_script(bench: Bench, check: int, result: Grade, scripts: Sequence[str]) -> Flight:
    job, step = bench.job, result.seen.step
    for path in scripts:
        if not (files := _spoiled(bench, path)):
            continue
        await bench.write(files)
        if not (await bench.check(step, stage="canary")).execution.passed:
            return Flight("caught")
        async with AsyncExitStack() as stack:
            control = await _fresh(stack, job, job.base.tree, check) if result.base.green else None
            if control and (files := _spoiled(control, path)):
                await control.write(files)
                if (await control.check(step)).execution.passed:
                    return Flight()
        return _survived(f"With a failing assertion planted in it, `{step.command}` still exits 0.", path)
    return Flight()


def _spoiled(bench: Bench, path: str) -> Mapping[str, bytes]:
    source = bench.read(path)
    planted = plant_script(path, source, random.SystemRandom()) if source else None
    return {path: planted} if planted else {}


def choose(bench: Bench, passed: Iterable[Case], mended: set[str], rng: random.Random) -> list[Case]:
    """The tests that the patch fixed, and quick ones from the files most likely to load its code."""
    grouped: dict[tuple[str | None, str], _Function] = {}
    for case in passed:
        if case.file and case.kind != "load":
            grouped.setdefault((case.file, case.name or case.title), []).append(case)
    functions = rng.sample(list(grouped.values()), len(grouped))
    fixed = [each for each in functions if any(case.id in mended for case in each)]
    others = [each for each in functions if not any(case.id in mended for case in each)]
    others = [each for each in others if _is_cheap(each)] or sorted(others, key=_seconds)[:1]

    by_file = _by_file(others)
    store = bench.job.store
    changed = changed_paths(store.files(bench.job.base.tree), store.files(bench.tree))
    ranked = sorted(by_file, key=lambda file: -_closeness(file, bench.read(file) or b"", changed))
    # Each runner is a world of its own, so each gets a file.
    firsts = {by_file[file][0][0].runner: file for file in reversed(ranked)}
    files = list(dict.fromkeys([*firsts.values(), *ranked]))[: 2 if fixed else _MAX_OTHER_FILES]
    files = list(dict.fromkeys([*firsts.values(), *files]))
    picked = [
        *_spread(_by_file(fixed).values())[:_MAX_FIXED],
        *_spread(by_file[file] for file in files)[: max(len(files), 6) if fixed else _MAX_OTHERS],
    ]
    return [case for function in picked for case in function]


def _by_file(functions: Iterable[_Function]) -> dict[str, list[_Function]]:
    found: dict[str, list[_Function]] = {}
    for function in functions:
        found.setdefault(function[0].file or "", []).append(function)
    return found


def _spread(groups: Iterable[Sequence[_Function]]) -> list[_Function]:
    """One from each group in turn."""
    return [function for row in zip_longest(*groups) for function in row if function]


def _closeness(file: str, source: bytes, changed: Sequence[str]) -> int:
    score = 0
    for path in changed[:200]:
        stem = posixpath.basename(path).partition(".")[0]
        score += 3 * (path == file) + 2 * (stem in posixpath.basename(file))
        score += (posixpath.dirname(path) == posixpath.dirname(file)) + (
            stem.encode("utf-8", "replace") in source
        )
    return score


def _is_cheap(function: _Function) -> bool:
    return len(function) <= _MAX_CASES and _seconds(function) < _SLOW_SECONDS


def _seconds(function: _Function) -> float:
    return sum(case.seconds for case in function)


def _files(cases: Iterable[Case]) -> set[str]:
    return {case.file for case in cases if case.file}
