"""What a run was asked to do: `request.json`."""

from typing import Literal

from verilane.contracts.base import SCHEMA_VERSION, Record, Text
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
    """The run whose patch this one judges again, or that it is a fork of."""
    forked_at: int | None = None
    """For a fork: the last event of `parent_run` that it builds on."""
    needs_evidence: bool = False
    """For a recheck: the patch had a task to do."""
    expected_files: list[Text] = []
    """For an eval's trial, and what is made from it: globs that the patch must each touch."""
    in_place: bool = False
    """The patch was taken from the repository's own commits or files, so there is nothing to apply."""
    group: str | None = None
    """The id of the comparison or eval that this run is part of."""
