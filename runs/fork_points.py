"""For each event of a run: where a new run could go on from it without repeating an effect, or why not."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from verilane.contracts import events as ev
from verilane.contracts.agent import Outcome
from verilane.contracts.errors import UsageError
from verilane.contracts.findings import Finding
from verilane.contracts.request import NATIVE, Request
from verilane.contracts.verdicts import Verdict
from verilane.native.forking import Past, State
from verilane.runs.history import read_part
from verilane.runs.lanes import journal_folder
from verilane.runs.replay import Log
from verilane.runs.resume import START_FILE

_AGENT_EVENTS = ("agent.", "tool.", "model.", "approval.", "context.")
TAINTS = ("source_changed", "agent_settings_changed")


@dataclass(frozen=True)
class Point:
    rung: int
    patch: bytes = b""
    state: State | None = None
    """The native lane's conversation."""
    outcome: Outcome | None = None
    """Set if the agent had finished, so that its patch is judged first."""
    findings: Sequence[Finding] = ()
    """What was found while it worked."""


def find_point(bundle: Path, request: Request, log: Log, at: int) -> Point:
    points = _Walk(bundle, request, log.events).points()
    for problem in log.problems:
        if problem.code in ("gap", "out_of_order", "unreadable_line"):
            raise UsageError(
                "bundle_damaged", f"Line {problem.line} of {bundle / 'events.jsonl'}: {problem.message}"
            )
    found = points.get(at, "It is not an event that this version of Verilane knows.")
    if isinstance(found, Point):
        return found
    safe = [seq for seq, point in points.items() if isinstance(point, Point)]
    near = [*[seq for seq in safe if seq < at][-1:], *[seq for seq in safe if seq > at][:1]]
    way = f"The nearest that can: {' or '.join(f'--at {seq}' for seq in near)}." if near else "No event can."
    raise UsageError("fork_unsafe", f"Event {at} cannot start a fork. {found} {way}")


class _Walk:
    def __init__(self, bundle: Path, request: Request, events: Sequence[ev.Event]) -> None:
        self._bundle, self._events = bundle, events
        self._past = cache(lambda rung: Past(journal_folder(bundle, rung)))
        self._checkpoint = cache(lambda rung, state: self._past(rung).patch(state))
        self._repairs: list[int] = []
        """Of each attempt that has its verdict."""
        self._attempt: ev.AttemptStarted | None = None
        self._talking, self._rung, self._began = False, 0, 0
        self._start = Point(
            0, read_part(bundle / START_FILE) if request.turn and not request.forked_at else b""
        )
        self._now: Point | str = self._start
        if request.forked_at:
            self._now = f"This run was then still at event {request.forked_at} of {request.parent_run}."

    def points(self) -> dict[int, Point | str]:
        points = {}
        for index, event in enumerate(self._events):
            self._follow(index, event)
            points[event.seq] = self._now
        raised = {event.finding.code for event in self._events if isinstance(event, ev.FindingRaised)}
        if taint := next((code for code in TAINTS if code in raised), None):
            why = f"The run was stopped by {taint}, which a fork of its work would hide."
            return {seq: point if point == self._start else why for seq, point in points.items()}
        return points

    def _follow(self, index: int, event: ev.Event) -> None:
        match event:
            case ev.AttemptStarted():
                resumed = self._attempt and self._attempt.number == event.number
                del self._repairs[event.number - 1 :]
                self._rung = self._repairs.count(0) - bool(event.repair)
                self._attempt, self._talking, self._began = event, True, index
                if event.number > 1 and not (resumed or event.repair):
                    self._now = Point(self._rung)
            case ev.AttemptJudged():
                self._talking = False
                if event.attempt.verdict is not Verdict.CANCELLED:
                    self._repairs.append(event.attempt.repair)
            case ev.PatchCaptured() if self._talking:
                self._talking = False
                self._now = self._finished(event) or self._now
            case _ if self._talking and event.type.startswith(_AGENT_EVENTS):
                self._now = self._at_work(event.seq)

    def _at_work(self, seq: int) -> Point | str:
        assert self._attempt
        if self._attempt.runtime != NATIVE:
            return f"{self._attempt.runtime} was at work, and its files are stored only when its turn ends."
        state = self._past(self._rung).at(seq, self._attempt.repair, ended=False)
        if state is None:
            return "The journal has no entry for it."
        if state.command_due:
            return "The model had asked for a command or an MCP tool, which the fork would run a second time."
        patch = self._checkpoint(self._rung, replace(state, seq=None, entries=0))
        return "The files of that step were not kept." if patch is None else Point(self._rung, patch, state)

    def _finished(self, captured: ev.PatchCaptured) -> Point | str | None:
        """None if the turn was cut short."""
        assert self._attempt
        ended: ev.AttemptFinished | None = None
        findings = []
        for event in self._events[self._began :]:
            if isinstance(event, ev.FindingRaised):
                findings.append(event.finding)
            elif isinstance(event, ev.AttemptFinished):
                ended = event
            elif event.seq > captured.seq:
                break
        if ended is None:
            return None
        patch, state = self._patches.get(captured.patch_sha256), None
        if self._attempt.runtime == NATIVE:
            state = self._past(self._rung).at(ended.seq, self._attempt.repair, ended=True)
        if patch is None or (self._attempt.runtime == NATIVE and state is None):
            return "The work of that attempt is no longer in the bundle."
        if (failure := ended.outcome.failure) and all(each.code != failure.value for each in findings):
            return "The log ends before it says how that attempt failed."
        return Point(self._rung, patch, state, ended.outcome, findings)

    @cached_property
    def _patches(self) -> dict[str, bytes]:
        files = [*self._bundle.glob("changes.patch"), *self._bundle.glob("attempts/*.patch")]
        return {hashlib.sha256(data).hexdigest(): data for data in (b"", *map(Path.read_bytes, files))}
