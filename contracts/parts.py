"""What a job is within an eval or a comparison. Files are named by their SHA-256, as in its order."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, StringConstraints

from verilane.contracts.base import SCHEMA_VERSION, Record, Text
from verilane.contracts.comparison import CrossCell

Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]


class _Part(Record):
    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")


class TrialPart(_Part):
    """An eval's trial, or a run that validates its task."""

    kind: Literal["trial"] = "trial"
    hide: list[Text] = []
    """Where the sender keeps the answers, in case a worker sees the same files."""
    solution: Digest | None = None
    """No agent starts on a worker that has this patch's lines installed."""


class SearchPart(_Part):
    """Only look for a task's solution among what is installed. No agent runs."""

    kind: Literal["search"] = "search"
    solution: Digest


class Rival(_Part):
    label: Text
    runtimes: list[Text]


class CandidatePart(_Part):
    kind: Literal["candidate"] = "candidate"
    label: Text
    rivals: list[Rival]
    at_once: bool


class Witness(_Part):
    run_id: Annotated[str, StringConstraints(pattern=r"^\d{8}-\d{6}-[0-9a-f]{7}$")]
    verified: bool
    patch: Digest
    testimony: Digest


class HearingPart(_Part):
    """A comparison's cross-examination."""

    kind: Literal["hearing"] = "hearing"
    witnesses: list[Witness]
    jobs: Annotated[int, Field(gt=0)]


Part = Annotated[TrialPart | SearchPart | CandidatePart | HearingPart, Field(discriminator="kind")]


class Answer(Record):
    """What a search or a hearing found: `logs/answer.json` in its bundle, which has no patch to judge."""

    schema_version: int = SCHEMA_VERSION
    installed: Text | None = None
    matrix: list[CrossCell] = []
    notes: list[Text] = []
