"""A comparison's progress as events, and those events as an audience hears them."""

from collections.abc import Callable, Sequence
from typing import Any

from verilane.contracts import comparing
from verilane.contracts.comparison import Candidate
from verilane.contracts.events import Event
from verilane.runs.compare.contest import Audience


class Reporter(Audience):
    def __init__(self, emit: Callable[[Any], object]) -> None:
        self._emit: Callable[[comparing.ComparisonEvent], object] = emit
        self._id = ""

    def filed(self, comparison_id: str) -> None:
        self._id = comparison_id

    def lined_up(self, labels: Sequence[str]) -> None:
        self._emit(comparing.ComparisonStarted(comparison_id=self._id, labels=list(labels)))

    def heard(self, label: str, event: Event) -> None:
        self._emit(comparing.CandidateEvent(label=label, event=event))

    def finished(self, candidate: Candidate) -> None:
        self._emit(comparing.CandidateFinished(candidate=candidate))

    def examining(self, done: int, total: int) -> None:
        self._emit(comparing.CrossExamining(done=done, total=total))


def tell(audience: Audience, event: comparing.ComparisonEvent) -> None:
    match event:
        case comparing.ComparisonStarted():
            audience.filed(event.comparison_id)
            audience.lined_up(event.labels)
        case comparing.CandidateEvent():
            audience.heard(event.label, event.event)
        case comparing.CandidateFinished():
            audience.finished(event.candidate)
        case comparing.CrossExamining():
            audience.examining(event.done, event.total)
