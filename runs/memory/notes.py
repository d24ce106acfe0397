"""Add, find and forget notes. A project is named by its git directory; None stands for the user."""

import os
import re
import sqlite3
import unicodedata
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from verilane.contracts.errors import UsageError
from verilane.contracts.memory import Note, NoteAdded
from verilane.policy.secrets import Secrets
from verilane.runs.memory.database import open_memory

NOTE_CHARACTERS = 1000

_QUERY_WORDS = 300
# In a handful of notes, bm25 cannot tell that these say nothing.
_FILLERS = re.compile(
    "a|an|and|are|as|at|be|by|do|for|from|i|if|in|is|it|not|of|on|or|so|that|the|this|to|we|when|with|you"
)
_COLUMNS = "notes.id, notes.project, notes.text, notes.added_at"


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
        database.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (number, " ".join(_words(text))))
    return NoteAdded(note=_note((number, key, text, now)), duplicate=False)


def find_notes(project: Path | None, about: str | None = None, *, everywhere: bool = False) -> list[Note]:
    """The user's and the project's. With `about`, those that share a word with it, the best first."""
    within, values = "(? OR project IN (?, x''))", [everywhere, _key(project)]
    if about is None:
        query = f"SELECT {_COLUMNS} FROM notes WHERE {within} ORDER BY id DESC"
    else:
        query = (
            f"SELECT {_COLUMNS} FROM words JOIN notes ON notes.id = words.rowid "
            f"WHERE {within} AND words MATCH ? ORDER BY bm25(words), notes.id DESC"
        )
        telling = [word for word in dict.fromkeys(_words(about)) if not _FILLERS.fullmatch(word)]
        values.append(" OR ".join(f'"{word}"' for word in telling[:_QUERY_WORDS]) or '""')
    with open_memory(write=False) as database:
        return [_note(row) for row in database.execute(query, values)]


def forget_notes(ids: Sequence[int]) -> list[Note]:
    """All of them or, if one is unknown, none."""
    with open_memory(write=True) as database:
        notes = [_take(database, number) for number in dict.fromkeys(ids)]
        # Until it is merged, the index still holds the words of a deleted row.
        database.execute("INSERT INTO words (words) VALUES ('optimize')")
    return notes


def gist(text: str) -> str:
    """What two notes share if they differ only in case, spacing or a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(". ")


def _take(database: sqlite3.Connection, number: int) -> Note:
    row = database.execute(f"SELECT {_COLUMNS} FROM notes WHERE id = ?", (str(number),)).fetchone()
    if row is None:
        message = f"There is no note {number}, so nothing was forgotten. See `verilane memory list --all`."
        raise UsageError("unknown_note", message)
    database.execute("DELETE FROM notes WHERE id = ?", (number,))
    database.execute("DELETE FROM words WHERE rowid = ?", (number,))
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


def _words(text: str) -> list[str]:
    """`parseDate` and `parse_date` are two words. Scripts without spaces are cut into characters."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?=[\u2e80-\u9fff])|(?<=[\u2e80-\u9fff])", " ", text)
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).lower())


def _key(project: Path | None) -> bytes:
    return os.fsencode(project) if project else b""


def _note(row: tuple[int, bytes, str, str]) -> Note:
    number, project, text, added_at = row
    return Note(
        id=number,
        text=text,
        scope="project" if project else "user",
        project=os.fsdecode(project) or None,
        added_at=datetime.fromisoformat(added_at),
    )
