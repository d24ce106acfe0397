"""What fails without the patch and passes with it."""

from collections.abc import Mapping

from verilane.verify.bench import open_bench
from verilane.verify.comparison import Loads
from verilane.verify.grading import Grade
from verilane.verify.job import Job
from verilane.verify.reporters.report import Case
from verilane.verify.reporters.rig import Plan
from verilane.verify.sealing.trees import Seal


def fixed_by(result: Grade) -> list[str]:
    """The base's failing tests that pass in `result`, or the check itself if it went from red to green."""
    base = result.base
    if base.overrun:
        return []
    if result.changes.fixed:
        flaky = set(result.flaky)
        return [each for each in result.changes.fixed if each not in flaky]
    was_red = base.exit_code != 0 and not base.unstartable and not base.report.ids("failed")
    return [result.command] if was_red and result.whole and not result.retries else []


async def new_tests(job: Job, seal: Seal, own: Mapping[int, Grade]) -> list[str]:
    """The patch's new or changed tests that fail against the base's code."""
    wanted = {check: _candidates(seal, check, result) for check, result in own.items()}
    if seal.reversed in (job.base.tree, seal.patched) or all(cases is None for cases in wanted.values()):
        return []
    found: list[str] = []
    async with open_bench(job, "new_tests", seal.reversed) as bench:
        if await bench.prepare():
            return []
        for check, cases in wanted.items():
            result = own[check]
            if cases is None:
                continue
            seen = await bench.check(result.seen.step, Plan(lenient=bool(cases), only=cases))
            if seen.execution.overrun:
                continue
            failed = set(seen.report.ids("failed")) - set(result.base.report.ids("failed"))
            unloaded = Loads(
                case for case in seen.report.cases.values() if case.kind == "load" and case.id in failed
            )
            new = set(result.changes.new)
            found += [c.id for c in cases if c.id in failed or (c.id in new and unloaded.cover(c))]
            if not cases and not seen.execution.passed and result.base.green:
                found.append(result.command)
    return found


def _candidates(seal: Seal, check: int, result: Grade) -> list[Case] | None:
    """The tests worth running on the base. Empty for a script, and None for a check to leave out."""
    if not result.seen.report.cases:
        return None if check in seal.linters else []
    passed, new, restored = result.cases("passed"), set(result.changes.new), set(seal.restored)
    touched = [case for case in passed if case.id in new or case.file in restored]
    return touched or None
