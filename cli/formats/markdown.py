"""What a maintainer needs on a pull request: the verdict, its evidence, what to read and how to approve."""

from collections.abc import Iterator, Sequence

from verilane.cli.formats.markup import block, cell, code, prose
from verilane.cli.formats.report import MEANINGS, Report, blocks, place
from verilane.contracts.evidence import CheckResult
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.result import RunResult
from verilane.contracts.verdicts import Verdict
from verilane.runs.approval import open_to_approval

MARK = "<!-- verilane report -->"
COMMENT_BYTES = 60_000
"""A comment on GitHub may have 65,536 characters."""

# How many items of each list, and lines of each quotation, from the fullest report to the shortest.
_SIZES = ((1000, 400), (200, 40), (100, 12), (50, 4), (20, 2), (5, 1), (1, 0))
_LABELS = {
    Severity.REJECT: "Rejected",
    Severity.ERROR: "Error",
    Severity.FAIL: "Failed",
    Severity.REVIEW: "To review",
    Severity.NOTE: "Note",
}
_EVIDENCE = {
    "fixed": "**Evidence: fixed.** These fail on the base and pass with the patch",
    "new_tests": "**Evidence: new tests.** These fail on the base and pass with the patch",
}


def render(report: Report, limit: int = COMMENT_BYTES) -> str:
    """The fullest report that fits. Whatever it leaves out, it says so."""
    for items, lines in _SIZES:
        text = "\n\n".join(_parts(report, items, lines)) + "\n"
        if len(text.encode()) <= limit:
            return text
    return f"{MARK}\n\n## Verilane: {code(report.verdict)}\n\nThe report is too long to show here.\n"


def _parts(report: Report, items: int, lines: int) -> Iterator[str]:
    result = report.result
    reason = "" if report.reason == report.verdict else f" ({code(report.reason)})"
    yield from (MARK, f"## Verilane: {code(report.verdict)}{reason}", MEANINGS[report.verdict])
    if result and result.checks:
        yield _evidence(result, min(items, 10))
    if result and (approval := result.approval):
        yield f"**Approved** by {code(approval.by)} on {approval.at:%Y-%m-%d}, for exactly this patch."
    if weighty := [finding for finding in report.findings if finding.severity is not Severity.NOTE]:
        yield "### Findings"
        yield from _findings(weighty, items, lines)
    if result:
        yield from _next(report, result)
    if report.checks:
        yield "### Checks"
        yield _table(report.checks[:items])
        yield from _more(report.checks, items, "checks")
        for check in report.checks[:items]:
            yield from _tests(report, check, min(items, 20), min(lines, 20))
    for command in report.failed_commands()[:items] if lines else ():
        tail = "\n".join(command.tail.strip("\n").split("\n")[-min(lines, 40) :])
        yield from _folded("Output", f"The end of the output of {code(command.command)}:", block(tail, 40))
    if notes := [finding for finding in report.findings if finding.severity is Severity.NOTE]:
        yield from _folded(f"Notes ({len(notes)})", *_findings(notes, min(items, 50), min(lines, 20)))
    if result:
        yield from _folded("This run", _facts(result, min(items, 50)))


def _evidence(result: RunResult, items: int) -> str:
    if result.evidence == "none":
        return "**Evidence: none.** No test or check was shown to fail without the patch and pass with it."
    return f"{_EVIDENCE[result.evidence]}: {_names(result.evidence_tests, items)}"


def _findings(findings: Sequence[Finding], items: int, lines: int) -> Iterator[str]:
    for finding in findings[:items]:
        summary, _, quoted = finding.message.partition("\n")
        label = "Approved" if finding.accepted else _LABELS[finding.severity]
        where = f" in {code(place(finding.path, finding.line))}" if finding.path else ""
        yield f"**{label}**{where}: {prose(summary)} ({code(finding.code)})"
        if quoted.strip():
            yield block(quoted, lines)
    yield from _more(findings, items, "findings")


def _next(report: Report, result: RunResult) -> Iterator[str]:
    waiting = list(filter(blocks, report.findings))
    if report.verdict is Verdict.NEEDS_REVIEW and any(map(open_to_approval, waiting)):
        yield "### To approve"
        if report.reviewed_commit:
            yield (
                f"Approve commit {code(report.reviewed_commit)} in a review, and let this job run again. "
                "That takes write access, and does not count from the pull request's author."
            )
        elif result.runtime:
            yield f"If this is intended, run {code(f'verilane approve {result.run_id}')}."
        else:
            yield f"If this is intended, run the gate again with {code(f'--accept {result.patch_sha256}')}."
        yield "An approval holds for exactly this patch."
        if beyond := [finding.code for finding in waiting if not open_to_approval(finding)]:
            yield f"No approval lifts {_names(sorted(set(beyond)), 5)}."
    elif report.verdict in (Verdict.NEEDS_REVIEW, Verdict.ERROR):
        yield f"**Next:** {prose(result.next_step)}"


def _table(checks: Sequence[CheckResult]) -> str:
    rows = [
        ["Check", "Base", "Patch", "Passed", "Failed", "Skipped", "Fixed", "Broken", "New", "Also"],
        [*["---"] * 3, *["--:"] * 6, "---"],
    ]
    for check in checks:
        counts = [check.tests_passed, check.tests_failed, check.tests_skipped]
        counts += map(len, (check.fixed, check.broken, check.new))
        remarks = {
            "by exit code": check.basis == "exit_code",
            f"the base's tests {check.sealed}": check.sealed,
            f"hidden tests {check.hidden}": check.hidden,
            f"canary {check.canary}": check.canary,
            f"retries: {check.retries}": check.retries,
        }
        rows.append(
            [
                cell(check.command) + ("" if check.cwd == "." else f" in {cell(check.cwd)}"),
                {True: "passed", False: "failed", None: "not run"}[check.passed_on_base],
                "passed" if check.passed else "**failed**",
                *(f"{count:,}" if check.basis == "tests" else "" for count in counts),
                ", ".join(remark for remark, holds in remarks.items() if holds),
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _tests(report: Report, check: CheckResult, items: int, lines: int) -> Iterator[str]:
    groups = {
        "Broken": check.broken,
        "Failing on the base as well": check.still_failing,
        "No longer run": check.vanished,
        "Newly skipped": check.newly_skipped,
        "Passed on a retry": check.flaky,
    }
    if rows := [f"- {label}: {_names(names, items)}" for label, names in groups.items() if names]:
        yield from (f"Tests of {code(check.command)}:", "\n".join(rows))
    explained = [test for test in report.failures(check) if test.message.strip()][: min(items, 10)]
    if explained and lines:
        parts = [
            part for test in explained for part in (f"Test {code(test.id)}:", block(test.message, lines))
        ]
        yield from _folded("Failures", *parts)


def _facts(result: RunResult, items: int) -> str:
    facts = [
        ("Changed", _names(result.changed_files, items) or "nothing"),
        ("Base", code(result.base_commit)),
        ("Patch", code(result.patch_sha256)),
        *([("Runtime", code(result.runtime))] if result.runtime else []),
        *([("Worker", code(result.worker))] if result.worker else []),
        ("Sandbox", result.sandbox.backend),
        *(("Gap", prose(gap)) for gap in result.sandbox.gaps),
        ("Run", f"{code(result.run_id)}, {result.seconds:.0f} s"),
    ]
    return "\n".join(f"- {label}: {value}" for label, value in facts)


def _folded(title: str, *parts: str) -> Iterator[str]:
    yield from (f"<details><summary>{title}</summary>", *parts, "</details>")


def _names(names: Sequence[str], items: int) -> str:
    more = f" and {len(names) - items:,} more" if len(names) > items else ""
    return ", ".join(map(code, names[:items])) + more


def _more(things: Sequence[object], items: int, what: str) -> Iterator[str]:
    if len(things) > items:
        yield f"**{len(things) - items:,} more {what} are not shown.** The run's `result.json` has them all."
