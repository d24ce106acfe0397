"""What came of a served run, as its bundle tells it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from verilane.contracts.comparison import Comparison
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.result import RunResult
from verilane.contracts.service import Problem, QueueEntry, RunStatus, ServedRun
from verilane.contracts.verdicts import Verdict
from verilane.display.failures import explained
from verilane.host.places import state_dir
from verilane.runs.compare.record import open_comparison
from verilane.runs.history import open_run
from verilane.runs.shelves import runs_dir
from verilane.service.web import Refusal

Outcome = RunResult | Comparison


def problem_of(error: BaseException) -> Problem:
    cause = error if isinstance(error, Refusal) else explained(error)
    return Problem(code=cause.code, message=cause.message)


def folder_of(entry: QueueEntry) -> Path:
    assert entry.current, "it has begun"
    return (state_dir() / "comparisons" if entry.kind == "compare" else runs_dir()) / entry.current


def read_outcome(entry: QueueEntry) -> Outcome:
    if not (folder := folder_of(entry)).is_dir():
        raise UsageError("bundle_gone", f"{entry.current} has been removed from the server's history.")
    return open_comparison(folder) if entry.kind == "compare" else open_run(folder).result


def is_final(outcome: Outcome) -> bool:
    if isinstance(outcome, Comparison):
        return outcome.state == "finished"
    return outcome.verdict is not Verdict.CANCELLED


def has_finished(entry: QueueEntry) -> bool:
    with suppress(VerilaneError, OSError):
        return entry.current is not None and is_final(read_outcome(entry))
    return False


def status_of(entry: QueueEntry) -> RunStatus:
    """Blocking."""
    known: dict[str, Any] = entry.model_dump(include=set(ServedRun.model_fields))
    if entry.current is None or entry.state not in ("finished", "cancelled"):
        return RunStatus(**known)
    try:
        outcome = read_outcome(entry)
    except (VerilaneError, OSError) as error:
        return RunStatus(**{**known, "error": problem_of(error)})
    if isinstance(outcome, RunResult):
        return RunStatus(**known, verdict=outcome.verdict, exit_code=outcome.exit_code, result=outcome)
    return RunStatus(**known, verdict=_verdict(outcome), exit_code=outcome.exit_code, comparison=outcome)


def summary_of(entry: QueueEntry) -> ServedRun:
    status = status_of(entry)
    return ServedRun(**{name: getattr(status, name) for name in ServedRun.model_fields})


def _verdict(comparison: Comparison) -> Verdict:
    """As its exit code has it: `verified` only with a winner."""
    if comparison.state != "finished" or not comparison.candidates:
        return Verdict.CANCELLED
    best = comparison.candidates[0].verdict
    return Verdict.REJECTED if best is Verdict.VERIFIED and comparison.winner is None else best
