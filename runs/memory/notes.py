"""Add, find and forget notes. A project is named by its git directory; None stands for the user."""

import os
import re
import sqlite3
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from verilane.contracts.errors import UsageError
from verilane.contracts.memory import Note, NoteAdded
from verilane.policy.secrets import Secrets
from verilane.runs.memory.database import open_memory
from verilane.runs.memory.words import gist, ranked

NOTE_CHARACTERS = 1000

_COLUMNS = "id, project, text, added_at"


def add_note(text: str, project: Path | None) -> NoteAdded:
    text = _checked(text)
    key, same = _key(project), gist(text)
    with open_memory(write=True) as database:
        query = f"SELECT {_COLUMNS} FROM notes WHERE project IN (?, x'') AND gist = ?"
        if row := database.execute(query, (key, same)).fetchone():
            return NoteAdded(note=_note(row), duplicate=True)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        insert = "INSERT INTO notes (project, text, gist, added_at) VALUES (?, ?, ?, ?)"
        number = database.execute(insert, (key, text, same, now)).lastrowid or 0
    return NoteAdded(note=_note((number, key, text, now)), duplicate=False)


def find_notes(project: Path | None, about: str | None = None, *, everywhere: bool = False) -> list[Note]:
    """The user's and the project's. With `about`, those that share a word with it, the best first."""
    query = f"SELECT {_COLUMNS} FROM notes WHERE ? OR project IN (?, x'') ORDER BY id DESC"
    with open_memory(write=False) as database:
        notes = [_note(row) for row in database.execute(query, (everywhere, _key(project)))]
        return notes if about is None else [notes[at] for at in ranked([each.text for each in notes], about)]


def forget_notes(ids: Sequence[int]) -> list[Note]:
    """All of them or, if one is unknown, none."""
    with open_memory(write=True) as database:
        return [_take(database, number) for number in dict.fromkeys(ids)]


def _take(database: sqlite3.Connection, number: int) -> Note:
    row = database.execute(f"SELECT {_COLUMNS} FROM notes WHERE id = ?", (str(number),)).fetchone()
    if row is None:
        message = f"There is no note {number}, so nothing was forgotten. See `verilane memory list --all`."
        raise UsageError("unknown_note", message)
    database.execute("DELETE FROM notes WHERE id = ?", (number,))
    return _note(row)


def _checked(text: str) -> str:
    text = text.strip()
    if not text:
        raise UsageError("bad_note", "The note is empty.")
    if re.search("[\0\ud800-\udfff]", text):
        raise UsageError("bad_note", "The note is not valid text. Give it in UTF-8.")
    if len(text) > NOTE_CHARACTERS:
        raise UsageError(
            "bad_note",
            f"The note has {len(text):,} characters, and the limit is {NOTE_CHARACTERS:,}. "
            "Split it, or put it in AGENTS.md.",
        )
    if secret := next(Secrets().find(text), None):
        raise UsageError("bad_note", f"The note holds {secret.kind}, and notes are sent to models.")
    return text


def _key(project: Path | None) -> bytes:
    return os.fsencode(project) if project else b""


def _note(row: tuple[int, bytes, str, str]) -> Note:
    number, project, text, added_at = row
    try:
        return Note(
            id=number,
            text=text,
            scope="project" if project else "user",
            project=os.fsdecode(project) or None,
            added_at=datetime.fromisoformat(added_at),
        )
    except (TypeError, ValueError):
        raise sqlite3.DataError(f"note {number} is damaged") from None
