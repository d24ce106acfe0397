"""When each part of a run happened, and what its agent said and did."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from verilane.contracts import events
from verilane.display.steps import STAGES
from verilane.policy.secrets import Secrets

_PHASES = {
    "prepare": "Prepare",
    "baseline": "Baseline",
    "agent": "Agent",
    "audit": "Audit",
    "verify": "Verify",
    "review": "Reviewer model",
    "source_check": "Source check",
}
_STAGES = {**STAGES, "agent": "agent's copy"}


@dataclass
class Span:
    kind: str
    """`agent`, `checks` or `other` for a phase, and `command` for what ran within one."""
    label: str
    start: float
    end: float
    detail: str = ""


class Entry(NamedTuple):
    at: float
    what: str
    text: str


def spans(log: Sequence[events.Event], secrets: Secrets) -> list[Span]:
    found = [phase := Span("other", _PHASES["prepare"], 0, 0)]
    for at, event in _clocked(log):
        phase.end = at
        match event:
            case events.PhaseStarted(phase=name) if _PHASES[name] != phase.label:
                kind = "agent" if name == "agent" else "checks" if name in ("baseline", "verify") else "other"
                found.append(phase := Span(kind, _PHASES[name], at, at))
            case events.CommandFinished(exit_code=code):
                ending = "timed out" if code is None else f"exit {code}"
                detail = f"{_STAGES.get(event.stage, event.stage)}: {ending}"
                command = secrets.redact(event.command)
                found.append(Span("command", command, max(at - event.seconds, 0), at, detail))
    return found if log else []


def entries(log: Sequence[events.Event], secrets: Secrets, most: int) -> tuple[list[Entry], int]:
    """The first and the last of what there is to tell, and how many between them are left out."""
    told = [
        Entry(at, line[0], f"[{who}] {line[1]}" if (who := events.speaker(event)) else line[1])
        for at, event in _clocked(log)
        if (line := _told(event)) and line[1].strip()
    ]
    kept = told if len(told) <= most else told[: most // 2] + told[-(most // 2) :]
    return [each._replace(text=secrets.redact(each.text)) for each in kept], len(told) - len(kept)


def began(log: Sequence[events.Event]) -> datetime | None:
    return log[0].time if log else None


def _clocked(log: Sequence[events.Event]) -> Iterator[tuple[float, events.Event]]:
    """Seconds of work. The wait before a resume or a later approval is none, and time never runs back."""
    at, last, finished = 0.0, began(log), False
    for event in log:
        finished &= not isinstance(event, events.RunResumed)
        if event.time and last and not finished and not isinstance(event, events.RunResumed):
            at += max((event.time - last).total_seconds(), 0)
        last, finished = event.time, finished or isinstance(event, events.RunFinished)
        yield at, event


def _told(event: events.Event) -> tuple[str, str] | None:
    match event:
        case events.AttemptStarted():
            return "repair" if event.repair else "attempt", ":".join(
                filter(None, [event.runtime, event.model])
            )
        case events.AgentMessage() | events.AgentThought() | events.AgentNotice():
            return event.type.removeprefix("agent."), event.text
        case events.UserMessage():
            return "user", event.text
        case events.ToolStarted():
            return "tool", f"{event.tool} {event.summary}"
        case events.ToolFinished(ok=False):
            return "tool failed", event.output
        case events.ApprovalDecided(allowed=False):
            return "denied", event.permission.summary or event.permission.tool
        case events.ModelRetry():
            return "retry", event.reason
        case events.ModelFallback():
            return "fallback", f"{event.model} to {event.fallback}: {event.reason}"
        case events.ContextCompacted():
            return "compacted", f"{event.messages_dropped} messages"
        case events.AttemptJudged(attempt=attempt):
            return "judged", f"{attempt.verdict} ({attempt.terminal_reason})"
        case events.RunResumed():
            return "resumed", "The run was picked up again."
    return None
