"""The SQLite file that holds the notes and their full-text index."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from verilane.contracts.errors import VerilaneError
from verilane.host.places import state_dir

_MIGRATIONS = [
    [
        """CREATE TABLE notes (
            id INTEGER PRIMARY KEY AUTOINCREMENT, project BLOB NOT NULL, text TEXT NOT NULL,
            gist TEXT NOT NULL, added_at TEXT NOT NULL, UNIQUE (project, gist))""",
        "CREATE VIRTUAL TABLE words USING fts5(text, tokenize = 'porter unicode61 remove_diacritics 2')",
    ],
]
"""The file's `user_version` is how many of these it has had."""


def memory_file() -> Path:
    return state_dir() / "memory.db"


@contextmanager
def open_memory(*, write: bool) -> Iterator[sqlite3.Connection]:
    """One transaction. A reader finds an empty memory where there is no file, and makes none."""
    path = memory_file()
    try:
        if write:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        place = path if write or (path.exists() and path.stat().st_size) else ":memory:"
        with closing(sqlite3.connect(place, timeout=30, isolation_level=None)) as database:
            database.execute("PRAGMA secure_delete = ON")
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            _migrate(database, path)
            yield database
            database.execute("COMMIT")
    except OSError as error:
        raise VerilaneError("memory_unusable", f"Cannot use {path}: {error.strerror}.") from None
    except sqlite3.DatabaseError as error:
        damaged = error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        advice = " Restore it, or move it away to start an empty memory." if damaged else ""
        raise VerilaneError("memory_unusable", f"Cannot use {path}: {error}.{advice}") from None


def _migrate(database: sqlite3.Connection, path: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > len(_MIGRATIONS):
        raise VerilaneError("memory_unusable", f"{path} was written by a newer Verilane. Upgrade to use it.")
    for number, statements in enumerate(_MIGRATIONS[version:], version + 1):
        for statement in (*statements, f"PRAGMA user_version = {number}"):
            database.execute(statement)
