"""The SQLite file that holds the notes."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from verilane.contracts.errors import VerilaneError
from verilane.host.places import state_dir
from verilane.runs.memory.words import gist

_MIGRATIONS = [
    [
        """CREATE TABLE notes (
            id INTEGER PRIMARY KEY AUTOINCREMENT, project BLOB NOT NULL, text TEXT NOT NULL,
            gist TEXT NOT NULL, added_at TEXT NOT NULL, UNIQUE (project, gist))""",
        "CREATE VIRTUAL TABLE words USING fts5(text, tokenize = 'porter unicode61 remove_diacritics 2')",
    ],
    ["DROP TABLE words", "UPDATE OR IGNORE notes SET gist = gist(text)"],
]
"""The file's `user_version` is how many of these it has had. A reader needs only the first."""

_WRITER_SECONDS, _READER_SECONDS = 30, 3
"""How long to wait for a lock. A reader holds up a run, which can do without notes."""


def memory_file() -> Path:
    return state_dir() / "memory.db"


@contextmanager
def open_memory(*, write: bool) -> Iterator[sqlite3.Connection]:
    """One transaction. A reader finds an empty memory where there is no file, and makes none."""
    path = memory_file()
    try:
        if write and not path.exists():  # Closing the file would drop the locks of our other threads.
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        place = path if write or (path.exists() and path.stat().st_size) else ":memory:"
        patience = _WRITER_SECONDS if write else _READER_SECONDS
        with closing(sqlite3.connect(place, timeout=patience, isolation_level=None)) as database:
            database.text_factory = lambda data: data.decode("utf-8", "replace")
            database.execute("PRAGMA secure_delete = ON")
            database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            _migrate(database, path, write=write)
            yield database
            database.execute("COMMIT")
    except OSError as error:
        raise VerilaneError("memory_unusable", f"Cannot use {path}: {error.strerror}.") from None
    except sqlite3.DatabaseError as error:
        raise VerilaneError("memory_unusable", f"Cannot use {path}: {error}.{_advice(error)}") from None


def _advice(error: sqlite3.DatabaseError) -> str:
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF  # Python's own have none.
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return " Restore it, or move it away to start an empty memory."
    return " Close the program that holds it, and try again." if code == sqlite3.SQLITE_BUSY else ""


def _migrate(database: sqlite3.Connection, path: Path, *, write: bool) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > len(_MIGRATIONS):
        raise VerilaneError("memory_unusable", f"{path} was written by a newer Verilane. Upgrade to use it.")
    if version and not write:
        return
    database.create_function("gist", 1, lambda text: gist(str(text)))
    for number, statements in enumerate(_MIGRATIONS[version:], version + 1):
        for statement in (*statements, f"PRAGMA user_version = {number}"):
            database.execute(statement)
