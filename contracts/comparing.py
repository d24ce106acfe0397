"""What happens in a comparison, as one tagged union. Each candidate's bundle stores its own events."""

from typing import Annotated, Literal

from pydantic import Field

from verilane.contracts.base import Record, Text
from verilane.contracts.comparison import Candidate
from verilane.contracts.events import Event


class ComparisonStarted(Record):
    type: Literal["comparison.started"] = "comparison.started"
    comparison_id: str
    labels: list[Text]


class CandidateEvent(Record):
    """An event of one candidate's run."""

    type: Literal["candidate.event"] = "candidate.event"
    label: Text
    event: Event


class CandidateFinished(Record):
    type: Literal["candidate.finished"] = "candidate.finished"
    candidate: Candidate


class CrossExamining(Record):
    type: Literal["comparison.examining"] = "comparison.examining"
    done: int
    total: int


ComparisonEvent = Annotated[
    ComparisonStarted | CandidateEvent | CandidateFinished | CrossExamining, Field(discriminator="type")
]
