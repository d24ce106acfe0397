"""Learn which tests the base has, where a crash or a hang kept its runner from reaching them all."""

from collections.abc import Mapping
from dataclasses import replace

from verilane.verify.baseline import Baseline, Reference
from verilane.verify.bench import Observation, open_bench
from verilane.verify.grading import Grade
from verilane.verify.job import Job
from verilane.verify.reporters.rig import Plan

_CAN_LIST = frozenset({"pytest", "unittest"})
_SPARE_SECONDS = 30


async def with_unreached_tests(job: Job, baseline: Baseline, own: Mapping[int, Grade]) -> Baseline:
    """Each is entered as passing, so that a patch can lose it, but neither fix it nor be forgiven it."""
    wanted = [check for check, result in own.items() if _was_cut_short(result.base)]
    if not wanted or any(result.failure for result in own.values()):
        return baseline
    checks = list(baseline.checks)
    async with open_bench(job, "base", job.base.tree) as bench:
        if await bench.prepare():
            return baseline
        for check in range(max(wanted) + 1):  # An earlier check may build what a later one reads.
            ran = own[check].seen
            # What takes much longer to list than the patch took to run is the same hang again.
            patience = min(job.settings.timeout, 2 * ran.execution.seconds + _SPARE_SECONDS)
            seen = await bench.check(ran.step, Plan(lenient=True, census=True), "census", patience)
            if check in wanted:
                checks[check] = _completed(checks[check], seen)
    return replace(baseline, checks=checks)


def _was_cut_short(base: Reference) -> bool:
    stopped = base.exit_code is None or not (base.report.complete or base.green)
    return stopped and not _CAN_LIST.isdisjoint(base.report.runners)


def _completed(base: Reference, census: Observation) -> Reference:
    # A failure may be the census's own doing, as when a later runner needs what earlier tests write.
    listed = {key: case for key, case in census.report.cases.items() if case.outcome != "failed"}
    ran = base.report.cases
    tests = {key for key, case in ran.items() if case.kind != "load"}
    agrees = tests <= census.report.cases.keys() and ran.keys() >= set(census.report.ids("failed"))
    counted = agrees and census.execution.passed and census.report.complete
    return replace(base, report=replace(base.report, cases={**listed, **ran}), counted=counted)
