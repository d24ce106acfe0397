"""Fold `events.jsonl` into the state of a run. Nothing here reads a clock, a setting or another file."""

import io
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, reduce
from pathlib import Path
from typing import Any, NoReturn, get_args

from pydantic import TypeAdapter

from verilane.contracts import events as ev
from verilane.contracts.agent import Usage
from verilane.contracts.errors import UsageError
from verilane.contracts.findings import decide
from verilane.contracts.history import LogProblem, Replayed, ReplayedAttempt, ReplayedTool
from verilane.contracts.result import Attempt
from verilane.contracts.verdicts import Verdict
from verilane.runs.approval import accepted

_TYPES = frozenset(kind.model_fields["type"].default for kind in get_args(get_args(ev.Event)[0]))


@dataclass
class Log:
    events: list[ev.Event] = field(default_factory=list)
    problems: list[LogProblem] = field(default_factory=list)
    seq: int = 0
    """The last number read, whether or not its event was understood."""

    def note(self, code: Any, line: int, message: str) -> None:
        self.problems.append(LogProblem(code=code, line=line, message=message))


def load_log(bundle: Path, at: int | None = None) -> Log:
    if not (bundle / "events.jsonl").is_file():
        raise UsageError("bundle_damaged", f"{bundle} has no events.jsonl.")
    with open(bundle / "events.jsonl", "rb") as lines:
        log = _read_lines(lines, at)
    if at is not None and (at < 1 or log.seq < at):
        last = load_log(bundle).seq
        if not 1 <= at <= last:
            raise UsageError("bad_usage", f"--at takes an event of this run, from 1 to {last}, not {at}.")
    return log


def read_log(data: bytes, at: int | None = None) -> Log:
    """The events up to number `at`. What follows it has no effect, so a growing log gives the same."""
    return _read_lines(io.BytesIO(data), at)


def _read_lines(lines: Iterable[bytes], at: int | None) -> Log:
    log = Log()
    for number, line in enumerate(lines, 1):
        if at is not None and log.seq >= at:
            break
        if not line.strip():
            continue
        try:
            raw = json.loads(line, parse_constant=_refuse, parse_float=_finite)
            seq, kind = raw["seq"], raw["type"]
            if type(seq) is not int or type(kind) is not str:
                raise TypeError
        except (ValueError, LookupError, TypeError, RecursionError):
            if not line.endswith(b"\n"):
                log.note("torn_line", number, "The last line was cut short, and is left out.")
                break  # If it is still being written, what follows is only its rest.
            log.note("unreadable_line", number, "This line is no event, and is left out.")
            continue
        if seq <= log.seq:
            log.note("out_of_order", number, f"Event {seq} follows event {log.seq}, and is left out.")
            continue
        if seq > log.seq + 1:
            log.note("gap", number, f"The log jumps from event {log.seq} to event {seq}.")
        if at is not None and seq > at:
            break
        log.seq = seq
        _take(log, raw, number)
    return log


def replay(log: Log) -> Replayed:
    fold = _Fold()
    for event in log.events:
        fold.of_run(event)
        fold.of_agent(event)
    attempts = [ReplayedAttempt.model_validate(each) for each in fold.attempts]
    usages = [usage for each in attempts for usage in (each.usage, each.review_usage) if usage]
    usage = reduce(Usage.plus, usages) if usages else Usage()
    return Replayed(**fold.state, seq=log.seq, attempts=attempts, usage=usage, problems=log.problems)


def canonical(state: Replayed) -> str:
    """Sorted keys, no spaces, ASCII only."""
    return json.dumps(state.model_dump(mode="json"), sort_keys=True, separators=(",", ":"))


class _Fold:
    def __init__(self) -> None:
        self.state: dict[str, Any] = {"findings": [], "commands": [], "resumes": 0, "started_at": None}
        self.attempts: list[dict[str, Any]] = []
        self._open: dict[str, Any] | None = None
        """The attempt that has no verdict yet."""
        self._talking = False
        self._running: dict[tuple[int, str], list[dict[str, Any]]] = {}
        """The unfinished calls of each attempt and id."""
        self._latest: list[Any] = []
        """The findings since the last attempt began."""

    def of_run(self, event: ev.Event) -> None:
        state = self.state
        state.update(time=event.time, started_at=state["started_at"] or event.time)
        match event:
            case ev.RunStarted():
                state.update(run_id=event.run_id, base_commit=event.base_commit)
            case ev.SandboxReady():
                state["sandbox"] = event.sandbox.backend
            case ev.PhaseStarted():
                state["phase"] = event.phase
            case ev.PatchCaptured():
                state.update(patch_sha256=event.patch_sha256, changed_files=event.changed_files)
            case ev.FindingRaised():
                state["findings"].append(event.finding)
                self._latest.append(event.finding)
            case ev.CommandFinished():
                state["commands"].append(event)
            case ev.RunResumed():
                state.update(finished=False, verdict=None, terminal_reason=None, resumes=state["resumes"] + 1)
                self._latest = []
            case ev.RunApproved():
                state["approval"] = event.approval
                if state.get("verdict") is Verdict.NEEDS_REVIEW and (findings := accepted(self._latest)):
                    state["verdict"], state["terminal_reason"] = decide(findings)
            case ev.RunFinished():
                state.update(finished=True, verdict=event.verdict, terminal_reason=event.terminal_reason)

    def of_agent(self, event: ev.Event) -> None:
        attempt = self._open
        match event:
            case ev.AttemptStarted():
                self._begin(event)
            case ev.AttemptJudged():
                self._judged(event.attempt)
            case ev.AttemptFinished() if attempt:
                attempt.update(usage=event.outcome.usage, message=event.outcome.message)
                self._talking = False
            case ev.ModelAnswered() if attempt:
                name = "usage" if self._talking else "review_usage"
                attempt[name] = (attempt.get(name) or Usage()).plus(event.usage)
            case ev.AgentMessage(subagent=None) if attempt:
                attempt["message"] = event.text
            case ev.ToolStarted() if attempt:
                attempt["tools"].append(tool := event.model_dump(include=set(ReplayedTool.model_fields)))
                self._running.setdefault((len(self.attempts), event.call_id), []).append(tool)
            case ev.ToolFinished() if attempt:
                if calls := self._running.get((len(self.attempts), event.call_id)):
                    calls.pop()["ok"] = event.ok

    def _begin(self, event: ev.AttemptStarted) -> None:
        """A resumed attempt starts again under its own number."""
        if not (self.attempts and self.attempts[-1]["number"] == event.number):
            self.attempts.append({"tools": []})
        self._open, self._talking, self._latest = self.attempts[-1], True, []
        self._open.update(event.model_dump(include={"number", "runtime", "model", "repair"}))
        self._open.update(verdict=None, terminal_reason=None)

    def _judged(self, judged: Attempt) -> None:
        """An attempt whose agent was never started has only this event."""
        last = self.attempts[-1] if self.attempts else {}
        if self._open is None and last.get("verdict") is not Verdict.CANCELLED:
            self.attempts.append({"number": len(self.attempts) + 1, "tools": []})
        shared = ReplayedAttempt.model_fields.keys() & Attempt.model_fields.keys()
        self.attempts[-1].update({name: getattr(judged, name) for name in shared})
        self._open, self._latest = None, list(judged.findings)
        if judged.patch_sha256 is None:
            self.state.update(patch_sha256=None, changed_files=[])
        else:
            self.state["patch_sha256"] = judged.patch_sha256


def _take(log: Log, raw: dict[str, Any], line: int) -> None:
    what = f"Event {raw['seq']}"
    if raw["type"] not in _TYPES:
        log.note(
            "unknown_event", line, f"{what} is of the unknown type `{raw['type'][:80]}`, and is skipped."
        )
        return
    try:
        event = _events().validate_python(raw)
        if event.time and not event.time.tzinfo:
            raise ValueError
        log.events.append(event)
    except ValueError:
        log.note("unreadable_line", line, f"{what} is not a valid {raw['type']}, and is left out.")


@cache
def _events() -> TypeAdapter[ev.Event]:
    return TypeAdapter(ev.Event)


def _refuse(text: str) -> NoReturn:
    raise ValueError(text)


def _finite(text: str) -> float:
    return number if abs(number := float(text)) < 1e300 else _refuse(text)
