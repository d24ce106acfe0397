"""What a run was asked to do: `request.json`."""

from typing import Literal

from pydantic import Field

from verilane.contracts.base import SCHEMA_VERSION, RareText, Record, Text
from verilane.contracts.config import Settings

NATIVE = "native"
"""The runtime that is Verilane's own model loop."""


class Rung(Record):
    runtime: Text
    model: Text | None = None


class Task(Rung):
    text: Text
    fallbacks: list[Rung] = []
    """Who gets the task next, in turn, if the first does not end verified."""

    @property
    def rungs(self) -> list[Rung]:
        return [Rung(runtime=self.runtime, model=self.model), *self.fallbacks]


class Exchange(Record):
    """An earlier turn of a conversation, in short."""

    number: int
    asked: Text
    agent: Text
    calls: list[Text] = []
    answer: Text = ""
    verdict: Text


class KeyHolders(Record):
    """Whose keys may lie in a patch. Names only."""

    models: list[Text] = []
    variables: list[Text] = []


class ChatTurn(Record):
    """What a turn takes from the conversation before it, so that its bundle needs no other."""

    number: int
    before: list[Exchange] = []
    """The first turn and the latest ones, for an agent that does not remember them."""
    preface: list[Text] = []
    """What the agent is told before the user's text: the last verdict, the user's edits, attachments."""
    attachments: list[Text] = []
    """Their names."""
    spent_usd: float = 0
    """The part of `max_cost` that earlier turns have used."""
    taints: list[str] = []
    """The codes by which an earlier turn, whose work is in this patch or its base, left its copy."""
    key_holders: KeyHolders = Field(default_factory=KeyHolders)
    """Of the earlier turns."""


class Request(Record):
    schema_version: int = SCHEMA_VERSION
    kind: Literal["run", "gate"]
    source: Text
    """The root of the user's repository."""
    directory: Text = "."
    """Where the user stood, relative to that root."""
    head_commit: str
    """The commit under the base. With uncommitted work, `base.patch` leads from it to the base."""
    base_commit: str
    task: Task | None = None
    settings: Settings
    parent_run: str | None = None
    """The run whose patch this one judges again, that it is a fork of, or that was the turn before it."""
    forked_at: int | None = None
    """For a fork: the last event of `parent_run` that it builds on."""
    needs_evidence: bool = False
    """For a recheck: the patch had a task to do."""
    expected_files: list[Text] = []
    """For an eval's trial, and what is made from it: globs that the patch must each touch."""
    in_place: bool = False
    """The patch was taken from the repository's own commits or files, so there is nothing to apply."""
    turn: ChatTurn | None = None
    """Set for a turn of a conversation. Its patch includes the earlier turns' work."""
    group: str | None = None
    """The id of the comparison or eval that this run is part of."""
    job_id: RareText = None
    """Set if it was sent to a worker."""
