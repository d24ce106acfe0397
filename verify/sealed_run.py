"""The base's tests and harness judge the new code, and so excuse or expose what the patch did to them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from verilane.contracts.findings import Finding, Severity
from verilane.policy.classes import is_test_file
from verilane.verify.bench import Bench, ending
from verilane.verify.comparison import compare
from verilane.verify.grading import Grade, grade, lost_tests, review
from verilane.verify.job import Job
from verilane.verify.reporters.report import Case
from verilane.verify.reporters.rig import Plan
from verilane.verify.sealing.expectations import changed_expectations
from verilane.verify.sealing.trees import Seal
from verilane.verify.shortfalls import excuse_shortfall
from verilane.workspace.names import some


async def grade_sealed(bench: Bench, seal: Seal, check: int, own: Grade) -> Grade:
    sealed = await grade(bench, own.seen.step, own.base, Plan(keep_going=True))
    if sealed.failure:
        sealed = await excuse_shortfall(bench.job, seal, check, own, sealed)
    if not sealed.failure and _unexcused(own, sealed):
        # A failure that the base had is forgiven only while the patch leaves it in plain sight.
        return replace(sealed, failure=review("tests_changed", "The base's failing tests were changed."))
    return sealed


def as_on_base(own: Grade) -> Grade:
    """The run of a check that passed on the base and on the patch, with what it showed on the base."""
    base = own.base
    seen = replace(own.seen, report=base.report, rewritten=base.rewritten, touched=base.touched)
    return Grade(seen, base, compare(base.report, base.report), failure=None)


def _unexcused(own: Grade, sealed: Grade) -> list[Case]:
    return [case for case in sealed.cases("failed") if case.id not in own.changes.still_failing]


def judge_sealed(job: Job, seal: Seal, own: Grade, sealed: Grade) -> Iterator[Finding]:
    if sealed.failure:
        failures = [case for case in _unexcused(own, sealed) if not _is_unknown_name(case)]
        how = "fails" if failures else ending(sealed.seen.execution)
        summary = f"With the base's tests and settings, `{sealed.command}` {how}."
        yield from changed_expectations(job.store, seal, failures, summary)
    elif reason := sealed.hollow:
        yield review("evidence_missing", f"With the base's tests and settings, `{sealed.command}` {reason}.")
    else:
        yield from lost_tests(sealed, Severity.REVIEW, ", even with the base's test files")


def judge_losses(own: Grade, sealed: Grade, everything: Mapping[int, Grade]) -> Iterator[Finding]:
    """Tests that the patch takes away although they pass sealed. Renaming them is ordinary work."""
    here = {case.id for case in own.cases("passed") if case.kind != "load"} - sealed.seen.report.cases.keys()
    if here or any(
        set(each.changes.new) & set(each.seen.report.ids("passed")) for each in everything.values()
    ):
        yield from lost_tests(own, Severity.NOTE, ", though they pass against the new code")
    elif lost := own.changes.lost:
        case = own.base.report.cases[lost[0]]
        message = (
            f"The patch removes or skips tests and adds none. They pass against the new code: {some(lost)}."
        )
        yield review("tests_removed", message, case.file, case.line)


def brings_first_tests(job: Job, seal: Seal, own: Grade, sealed: Grade) -> bool:
    """The check names only what the patch adds, so no test of the base's is being evaded."""
    report = sealed.seen.report
    if not (own.seen.report.cases and report.runners and all(map(_is_unknown_name, report.cases.values()))):
        return False
    if own.base.report.cases.keys() - report.cases.keys():
        return False
    files = job.store.files(job.base.tree)
    if not files.where(is_test_file):
        return True
    if seal.linted != seal.patched or any(path.endswith("conftest.py") for path in seal.restored):
        return False
    if all(path not in files and is_test_file(path) for path in seal.restored):
        return True
    return not any(_was_there(job, case) for case in own.seen.report.cases.values())


def _was_there(job: Job, case: Case) -> bool:
    source = (job.store.read(job.base.tree, case.file or "") or b"").decode("utf-8", "replace")
    return not case.name or re.search(rf"(?<!\w){re.escape(case.name)}(?!\w)", source) is not None


def _is_unknown_name(case: Case) -> bool:
    """unittest reports a name on its command line that leads nowhere as a test that failed to load."""
    unknown = rf"(No module named|has no attribute) '([\w.]+\.)?{re.escape(case.id)}'\s*$"
    return case.kind == "load" and case.file is None and re.search(unknown, case.message) is not None
