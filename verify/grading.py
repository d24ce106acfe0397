"""Run one check on a tree that holds the patch's code, and say what that run proves."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from verilane.contracts.config import Step
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.verification import Execution
from verilane.verify.baseline import Reference
from verilane.verify.bench import Bench, Observation, ending
from verilane.verify.comparison import Comparison, Loads, compare
from verilane.verify.reporters.report import Case, Report
from verilane.verify.reporters.rig import Plan
from verilane.workspace.names import some

_NO_BASE = Reference(None, Report())
_EXPOSING = {
    "sealed": "With the base's tests and settings",
    "canary": "With a planted failure",
    "hidden": "With the hidden tests",
}


@dataclass
class Grade:
    seen: Observation
    base: Reference
    changes: Comparison
    failure: Finding | None
    """Why the check did not pass."""
    retries: int = 0
    flaky: list[str] = field(default_factory=list)
    repeatable: bool = True
    """Whether the check, run again as it is, would pass again."""

    @property
    def command(self) -> str:
        return self.seen.step.command

    def cases(self, outcome: str) -> list[Case]:
        return [case for case in self.seen.report.cases.values() if case.outcome == outcome]

    @property
    def hollow(self) -> str | None:
        """Why this run's exit code is no proof."""
        report, before = self.seen.report, self.base.report
        if report.refused and not (self.base.green and before.refused):
            return f"wrote a test report that {report.refused}, so it was not read in full"
        if before.cases and not report.cases:
            return f"gave {len(before.cases):,} test results on the base, and gives none now"
        if not report.complete and not (self.base.green and not before.complete):
            return "exits before its test runner has finished"
        return None

    @property
    def whole(self) -> bool:
        """It passed, and every test that the base ran, ran."""
        return not (self.failure or self.hollow or self.changes.lost)


async def grade(bench: Bench, step: Step, base: Reference | None, plan: Plan | None = None) -> Grade:
    settings = bench.job.settings
    plan = replace(plan or Plan(), lenient=settings.allow_preexisting)
    failed: dict[str, None] = {}
    retries = 0
    seen = await bench.check(step, plan)
    while True:
        result = _graded(seen, base, plan.lenient)
        if not result.failure or retries == settings.retry_flaky or seen.execution.exit_code is None:
            passed = set(seen.report.ids("passed"))
            result.retries, result.flaky = retries, [each for each in failed if each in passed]
            return result
        failed |= dict.fromkeys(seen.report.ids("failed"))
        retries += 1
        # It is the same copy, so what an earlier try wrote is still there.
        again = await bench.check(step, plan)
        seen = replace(
            again,
            rewritten=sorted({*seen.rewritten, *again.rewritten}),
            touched=sorted({*seen.touched, *again.touched}),
        )


def regrade(result: Grade, base: Reference | None, lenient: bool) -> Grade:
    return replace(_graded(result.seen, base, lenient), retries=result.retries, flaky=result.flaky)


def _graded(seen: Observation, base: Reference | None, lenient: bool) -> Grade:
    base = base or _NO_BASE
    changes = compare(base.report, seen.report)
    if not seen.report.complete and not seen.execution.passed:
        changes.vanished.clear()  # The runner stopped at a failure.
    return Grade(seen, base, changes, _failure(seen, base, changes, lenient))


def _failure(seen: Observation, base: Reference, changes: Comparison, lenient: bool) -> Finding | None:
    execution, old = seen.execution, changes.still_failing
    code, message = "checks_failed", f"`{execution.command}` {ending(execution)}."
    if execution.overrun:
        code, message = "checks_over_limit", f"{message} {execution.overrun.remedy}"
    elif execution.exit_code is None:
        code = "checks_timed_out"
    elif changes.broken and lenient:
        message = f"`{execution.command}` has failures that the base does not have."
    elif execution.passed:
        if not changes.broken and (lenient or not old or base.exit_code == 0):
            return None
        code, message = "report_disagrees", f"`{execution.command}` exits 0, but its runner reports failures."
    elif lenient and old and execution.exit_code == base.exit_code and _has_no_hook(seen.report):
        return None
    details = [
        f"{label}: {some(ids)}" for label, ids in (("Broken", changes.broken), ("Still failing", old)) if ids
    ]
    if old and not changes.broken and not lenient and code == "checks_failed":
        details.append("To accept failures that the base has too, add --allow-preexisting.")
    return Finding(code=code, severity=Severity.FAIL, message="\n".join([message, *details]))


def _has_no_hook(report: Report) -> bool:
    """A runner that we know only by its XML cannot be told to exit 0."""
    return report.runners == ("junit",)


def doubts(result: Grade, *, lenient: bool) -> Iterator[Finding]:
    """What is to be said about a check that passed."""
    command, old = result.command, result.changes.still_failing
    if reason := result.hollow:
        yield review("evidence_missing", f"`{command}` {reason}. Its exit code proves nothing.")
    if stop := result.base.overrun:
        message = f"On the base, `{command}` {stop.what}, and was stopped. That run is no evidence."
        yield note("base_over_limit", f"{message} {stop.remedy}")
    base = result.base
    stopped = base is not _NO_BASE and base.exit_code is None and not base.counted
    if stopped and (base.report.runners or result.seen.report.cases):
        advice = "" if stop else " If it is merely slow, raise --timeout."
        message = (
            f"On the base, `{command}` was stopped before its end, so tests may have gone missing unseen."
        )
        yield review("evidence_missing", message + advice)
    if old and lenient:
        yield note(
            "preexisting_failures", f"`{command}`: accepted because the base fails them too: {some(old)}."
        )
    elif old:
        yield review(
            "report_disagrees",
            f"`{command}` exits 0 although tests fail, here as on the base: {some(old)}. "
            "If that is meant, add --allow-preexisting.",
        )
    before = result.base.report
    unloaded = Loads(
        case for case in before.cases.values() if case.kind == "load" and case.outcome == "failed"
    )
    if unrun := [
        case.id for case in result.cases("skipped") if case.id not in before.cases and unloaded.cover(case)
    ]:
        yield note("tests_skipped", f"These did not load on the base, and are now skipped: {some(unrun)}.")
    if result.retries:
        which = f" Flaky: {some(result.flaky)}." if result.flaky else ""
        yield note("check_retried", f"`{command}` passed only on retry {result.retries}.{which}")


def overruns(executions: Iterable[Execution]) -> Iterator[Finding]:
    """A run that was meant to expose the patch has cleared it of nothing if it was stopped."""
    for each in executions:
        if each.overrun and each.stage in _EXPOSING:
            message = f"{_EXPOSING[each.stage]}, `{each.command}` {each.overrun.what}, and was stopped."
            yield review("checks_over_limit", f"{message} {each.overrun.remedy}")


def lost_tests(result: Grade, severity: Severity, why: str) -> Iterator[Finding]:
    changes = result.changes
    for code, ids, verb in (
        ("tests_vanished", changes.vanished, "no longer run"),
        ("tests_skipped", changes.newly_skipped, "are now skipped"),
    ):
        if ids:
            case = result.base.report.cases[ids[0]]
            had = "ran" if result.base.report.complete else "found"
            message = f"Tests that `{result.command}` {had} on the base {verb}{why}: {some(ids)}."
            yield Finding(code=code, severity=severity, path=case.file, line=case.line, message=message)


def review(code: str, message: str, path: str | None = None, line: int | None = None) -> Finding:
    return Finding(code=code, severity=Severity.REVIEW, message=message, path=path, line=line)


def note(code: str, message: str, path: str | None = None) -> Finding:
    return Finding(code=code, severity=Severity.NOTE, message=message, path=path)
