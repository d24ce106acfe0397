"""Notes that a user wants agents to know in later runs."""

from datetime import datetime
from typing import Literal

from verilane.contracts.base import SCHEMA_VERSION, Record, Text


class Note(Record):
    id: int
    """Never given out twice."""
    text: Text
    scope: Literal["user", "project"]
    project: Text | None = None
    """The git directory that the project's worktrees share."""
    added_at: datetime


class NoteList(Record):
    """What `memory list` found, or what `memory forget` removed."""

    schema_version: int = SCHEMA_VERSION
    notes: list[Note]


class NoteAdded(Record):
    schema_version: int = SCHEMA_VERSION
    note: Note
    duplicate: bool
    """Nothing was added, since `note` says the same."""
