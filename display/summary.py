"""Print how a run ended."""

from verilane.contracts.agent import Usage
from verilane.contracts.evidence import CheckResult
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.result import Applied, RunResult
from verilane.contracts.verdicts import Verdict
from verilane.contracts.verification import Execution, Verification
from verilane.display.screen import Screen

_VERDICT_STYLES = {
    Verdict.VERIFIED: "green",
    Verdict.FAILED: "red",
    Verdict.REJECTED: "red",
    Verdict.ERROR: "red",
}
_SEVERITY_STYLES = {Severity.NOTE: "dim", Severity.REVIEW: "yellow"}
_MAX_FILES = 8
_MAX_FINDINGS = 30
_TAIL_LINES = 20


def print_result(screen: Screen, result: RunResult, verification: Verification) -> None:
    if result.verdict in (Verdict.FAILED, Verdict.ERROR):
        for execution in failing_commands(result, verification):
            screen.line()
            screen.line((f"End of the output of `{execution.command}`", "bold"))
            screen.quote("\n".join(execution.tail.split("\n")[-_TAIL_LINES:]), _TAIL_LINES)
    screen.line()
    reason = "" if result.terminal_reason == result.verdict else f" ({result.terminal_reason})"
    screen.line((f"{result.verdict}{reason}", f"bold {_VERDICT_STYLES.get(result.verdict, 'yellow')}"))
    findings = sorted(result.findings, key=lambda finding: -list(Severity).index(finding.severity))
    for finding in findings[:_MAX_FINDINGS]:
        print_finding(screen, finding)
    if len(findings) > _MAX_FINDINGS:
        screen.line(f"  and {len(findings) - _MAX_FINDINGS} more findings, in result.json")
    screen.line()
    for label, value in _facts(result):
        screen.line((f"  {label:<9}", "dim"), value)
    screen.line()
    screen.line(("Next: ", "bold"), result.next_step)


def print_applied(screen: Screen, applied: Applied) -> None:
    for note in applied.notes:
        screen.line(note)
    if applied.commit:
        where = f" {applied.commit[:12]} to the new branch {applied.branch}: "
        screen.line(("Committed", "bold green"), where, listed(applied.changed_files))
    elif applied.branch and applied.status != "not_verified":
        found = (
            f"conflicts with this patch in {listed(applied.conflicts)}"
            if applied.conflicts
            else "has this patch"
        )
        screen.line(f"HEAD {found}, so no branch was made.")
    elif applied.status == "applied":
        screen.line(("Applied", "bold green"), f" to {applied.source}: {listed(applied.changed_files)}")
    elif applied.status == "already_applied":
        screen.line(f"{applied.source} already has this patch. Nothing was changed.")
    elif applied.status == "conflict":
        screen.line(("Conflict", "bold red"), f" with your changes in {listed(applied.conflicts)}.")
        screen.line(
            "Nothing was changed. Set those changes aside, or run the task again on the present tree."
        )
    else:
        screen.line(("Not applied", "bold red"), ": the patch is not verified on your present tree.")


def failing_commands(result: RunResult, verification: Verification) -> list[Execution]:
    judged = [each for each in verification.executions if each.stage not in ("base", "agent")]
    earlier = range(1, judged[-1].attempt or 0) if judged else range(0)
    failed = [e for e in verification.executions if not e.passed and e.tail and e.attempt not in earlier]
    if result.verdict is Verdict.FAILED:
        # Of a check that was retried, only its last run.
        last = {(each.stage, each.command): each for each in verification.executions}
        return [each for each in failed if each.stage in ("patch", "hidden") and each in last.values()]
    return failed[-1:] if result.terminal_reason in ("setup_failed", "check_cannot_start") else []


def print_finding(screen: Screen, finding: Finding) -> None:
    place = f"{finding.path}{f':{finding.line}' if finding.line else ''}: " if finding.path else ""
    first, _, rest = finding.message.partition("\n")
    label = "accepted" if finding.accepted else finding.severity
    screen.line((f"  {label:<9}", _SEVERITY_STYLES.get(finding.severity, "red")), (place, "bold"), first)
    if rest:
        screen.quote(rest, 40)


def _facts(result: RunResult) -> list[tuple[str, str]]:
    facts = []
    if result.changed_files:
        facts.append(("changed", listed(result.changed_files)))
    for check in result.checks:
        facts.append(("check", f"{check.command}: {_counts(check)}"))
        facts += [("", line) for line in _details(check)]
    if result.checks:
        facts.append(("evidence", _evidence(result)))
    if result.approval:
        facts.append(("approved", f"by {result.approval.by}, {result.approval.at:%Y-%m-%d %H:%M} UTC"))
    elif result.verdict is Verdict.NEEDS_REVIEW:
        facts.append(("patch", result.patch_sha256))
    for attempt in result.attempts:
        name = " ".join(filter(None, [attempt.runtime, attempt.version, attempt.model]))
        told = ", ".join([name, *spending(attempt.usage)])
        if len(result.attempts) == 1:
            facts.append(("runtime", told))
        else:
            kept = f", kept as {attempt.patch}" if attempt.patch else ""
            facts.append(
                ("repair" if attempt.repair else "attempt", f"{told}: {attempt.terminal_reason}{kept}")
            )
    if len(result.attempts) > 1 and (total := spending(result.usage)):
        facts.append(("in all", ", ".join(total)))
    if result.worker:
        facts.append(("worker", result.worker))
    facts.append(("sandbox", result.sandbox.backend))
    facts += [("gap", gap) for gap in result.sandbox.gaps]
    if result.workspace:
        facts.append(("kept", result.workspace))
    return [*facts, ("bundle", result.run_dir)]


def _counts(check: CheckResult) -> str:
    state = "passed" if check.passed else "failed"
    if check.basis == "exit_code":
        return f"{state}, by exit code alone"
    counts = {"passed": check.tests_passed, "failed": check.tests_failed, "skipped": check.tests_skipped}
    return f"{state} (tests: {', '.join(f'{count:,} {word}' for word, count in counts.items() if count)})"


def _details(check: CheckResult) -> list[str]:
    lists = ("fixed", "broken", "still_failing", "new", "vanished", "newly_skipped", "flaky")
    changes = [f"{len(ids):,} {name.replace('_', ' ')}" for name in lists if (ids := getattr(check, name))]
    trials = {"sealed run": check.sealed, "canary": check.canary, "hidden tests": check.hidden}
    lines = [", ".join(changes), ", ".join(f"{name} {state}" for name, state in trials.items() if state)]
    return [line for line in lines if line]


def _evidence(result: RunResult) -> str:
    if result.evidence == "none":
        return "none: nothing was seen to fail without the patch and pass with it"
    kind = "fixed" if result.evidence == "fixed" else "new tests that fail on the base"
    return f"{kind}: {listed(result.evidence_tests, 3)}"


def spending(usage: Usage) -> list[str]:
    parts = []
    if usage.input_tokens is not None and usage.output_tokens is not None:
        read = usage.input_tokens + (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
        parts.append(f"{read:,} tokens in, {usage.output_tokens:,} out")
    if usage.cost_usd is not None:
        parts.append(f"${usage.cost_usd:.4f}" + (" (estimated)" if usage.cost_estimated else ""))
    if usage.billing != "unknown":
        parts.append("on a subscription" if usage.billing == "subscription" else "on an API key")
    return parts


def listed(names: list[str], limit: int = _MAX_FILES) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
