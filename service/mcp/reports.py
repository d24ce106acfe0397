"""A stored run or comparison, cut to fit a model's context."""

import os
from pathlib import Path

from verilane.contracts.comparison import Comparison
from verilane.contracts.errors import UsageError
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.request import Request
from verilane.contracts.verdicts import Verdict
from verilane.display.summary import failing_commands
from verilane.display.text import one_line, plain
from verilane.host.places import state_dir
from verilane.runs.compare.record import open_comparison
from verilane.runs.history import StoredRun, load_record, open_run, record_kind
from verilane.runs.redaction import printable_patch
from verilane.runs.shelves import ids_on, is_running, runs_dir
from verilane.service.mcp.house import House, unknown_run
from verilane.service.mcp.shapes import Check, Contender, Part, Remark, Report, Untrusted
from verilane.verify.hidden import withheld

PAGE = 16_000
"""In characters, as are the next."""
_SHARES: dict[Part, int] = {"output": 3000, "patch": 5000, "message": 1000}
_FINDING, _FINDINGS, _LISTED = 500, 8, 20

_NEXT = {
    Verdict.VERIFIED: "The checks pass. Read the patch, since they prove only what they test.",
    Verdict.FAILED: "A check fails. Read the findings and the output, mend the change, and try again.",
    Verdict.REJECTED: "Do not use this patch. The findings say which line it crossed.",
    Verdict.NEEDS_REVIEW: "This is not verified, and only the user can accept it. Tell them the findings.",
    Verdict.NO_CHANGES: "The patch is empty, so nothing was checked.",
    Verdict.ERROR: "Nothing was proven. The findings name the cause; tell the user if it is their set-up.",
    Verdict.CANCELLED: "It was stopped, so nothing was proven.",
}


def running(name: str, phase: str | None = None) -> Report:
    advice = f'There is no verdict yet. Call show with id "{name}", which waits. Do not start it again.'
    return Report(state="running", id=name, next_step=advice, phase=phase)


def stored(house: House, name: str, part: Part = "summary", page: int = 1) -> Report:
    """Only a whole id names a record: no path, no prefix and no `last`. Blocking."""
    shelves = (runs_dir(), state_dir() / "comparisons")
    folder = next((shelf / name for shelf in shelves if name in ids_on(shelf)), None)
    if folder is None:
        raise unknown_run()
    if record_kind(folder) == "comparison":
        return _comparison(house, open_comparison(folder), part, page)
    house.vet(_request(folder))
    if is_running(folder):
        return running(name)
    run = open_run(folder)
    return _summary(run) if part == "summary" else _page(run, part, page)


def _request(folder: Path) -> Request:
    return load_record(folder / "request.json", Request)


def _comparison(house: House, record: Comparison, part: Part, page: int) -> Report:
    name = record.comparison_id
    if all(each.root != record.source for each in house.repositories):
        raise unknown_run()
    if record.state == "running":
        raise UsageError("bundle_incomplete", f"Comparison {name} is another process's, or was killed.")
    for each in record.candidates:
        house.vet(_request(runs_dir() / each.run_id))
    if record.winner:
        report = stored(house, record.winner, part, page)
        if part != "summary":
            return report
    elif part != "summary":
        raise UsageError("no_winner", f"Comparison {name} has no winner. Give a candidate's `id`.")
    else:
        verdict, reason = _without_winner(record)
        advice = "No candidate won. Call show with a candidate's id for its findings."
        report = Report(verdict=verdict, reason=reason, state="finished", id=name, next_step=advice)
    contenders = [
        Contender(
            id=each.run_id,
            runtime=each.label,
            verdict=each.verdict,
            reason=each.terminal_reason,
            evidence=each.evidence,
            lines_changed=each.patch_size.added + each.patch_size.removed,
            rivals_tests_failed=each.cross_failed,
        )
        for each in record.candidates
    ]
    why = one_line(" ".join([record.why, *record.notes]), 1500)
    untrusted = (report.untrusted or Untrusted()).model_copy(update={"why": why})
    facts: dict[str, object] = {
        "id": name,
        "winner": record.winner,
        "candidates": contenders,
        "untrusted": untrusted,
    }
    costs = [each.cost_usd for each in record.candidates]
    facts["cost_usd"] = None if None in costs else sum(filter(None, costs))
    return report.model_copy(update=facts)


def _without_winner(record: Comparison) -> tuple[Verdict, str]:
    if record.state == "cancelled" or not record.candidates:
        return Verdict.CANCELLED, "cancelled"
    best = record.candidates[0]
    if best.verdict is Verdict.VERIFIED:
        return Verdict.REJECTED, "source_changed"
    return best.verdict, best.terminal_reason


def _head(run: StoredRun) -> Report:
    result, advice = run.result, _NEXT[run.result.verdict]
    if result.verdict is Verdict.VERIFIED and not run.request.in_place:
        advice += f" It is not applied: `verilane apply {result.run_id}` takes it into the user's files."
    return Report(
        verdict=result.verdict,
        reason=result.terminal_reason,
        state="finished",
        id=result.run_id,
        next_step=advice,
    )


def _summary(run: StoredRun) -> Report:
    result, findings = run.result, _findings(run)
    texts = {part: _text(run, part) for part in _SHARES}
    more = {part: _pages(text) for part, text in texts.items() if len(text) > _SHARES[part]}
    if len(findings) > _FINDINGS or any(len(each.message) > _FINDING for each in findings):
        more["findings"] = _pages(_text(run, "findings"))
    if len(result.changed_files) > _LISTED:
        more["patch"] = _pages(texts["patch"])
    untrusted = Untrusted(
        findings=[
            Remark(
                severity=each.severity,
                code=each.code,
                path=each.path and one_line(each.path, 200),
                line=each.line,
                message=plain(each.message)[:_FINDING],
            )
            for each in findings[:_FINDINGS]
        ],
        output=texts["output"][-_SHARES["output"] :] or None,
        changed_files=[one_line(path, 200) for path in result.changed_files[:_LISTED]],
        patch=texts["patch"][: _SHARES["patch"]] or None,
        message=texts["message"][: _SHARES["message"]] or None,
    )
    checks = [
        Check(
            command=one_line(each.command, 200),
            passed=each.passed,
            tests_passed=each.tests_passed,
            tests_failed=each.tests_failed,
        )
        for each in result.checks
    ]
    facts = {
        **result.model_dump(include={"evidence", "runtime", "base_commit", "patch_sha256"}),
        "checks": checks,
        "sandbox": result.sandbox.backend,
        "sandbox_gaps": result.sandbox.gaps or None,
        "cost_usd": result.usage.cost_usd,
        "more": more or None,
        "untrusted": untrusted,
    }
    return _head(run).model_copy(update=facts)


def _page(run: StoredRun, part: Part, page: int) -> Report:
    text = _text(run, part)
    if page > (pages := _pages(text)):
        raise UsageError("bad_usage", f"The last page of `{part}` is {pages}.")
    untrusted = Untrusted(text=text[(page - 1) * PAGE : page * PAGE])
    return _head(run).model_copy(update={"part": part, "page": page, "pages": pages, "untrusted": untrusted})


def _pages(text: str) -> int:
    return max(1, -(-len(text) // PAGE))


def _findings(run: StoredRun) -> list[Finding]:
    """Worst first. The caller may be the patch's author, who must learn nothing of hidden tests."""
    return sorted(map(withheld, run.result.findings), key=lambda each: -list(Severity).index(each.severity))


def _text(run: StoredRun, part: Part) -> str:
    if part == "patch":
        return printable_patch(run, os.environ).decode("utf-8", "backslashreplace")
    if part == "message":
        return plain(run.result.attempts[-1].message) if run.result.attempts else ""
    if part == "findings":
        return plain("\n".join(map(_spelled, _findings(run))))
    failed = [each for each in failing_commands(run.result, run.verification) if each.stage != "hidden"]
    return plain("\n".join(f"$ {each.command}\n{each.tail}" for each in failed))


def _spelled(finding: Finding) -> str:
    place = f" {finding.path}{f':{finding.line}' if finding.line else ''}" if finding.path else ""
    return f"{finding.severity} {finding.code}{place}: {finding.message}"
