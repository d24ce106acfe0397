"""Which run each session has come to. An editor needs a session's id before it has any."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from verilane.contracts.base import SCHEMA_VERSION, Record, Text
from verilane.contracts.errors import UsageError
from verilane.host.files import entries
from verilane.runs.bundle import replace_file
from verilane.runs.history import load_record
from verilane.runs.shelves import editor_sessions_dir, ids_on, runs_dir
from verilane.service.jsonrpc import Json


class _Bookmark(Record):
    schema_version: int = SCHEMA_VERSION
    run_id: str
    cwd: Text
    title: Text
    at: datetime


def remember(session: str, run_id: str, cwd: str, title: str) -> None:
    editor_sessions_dir().mkdir(mode=0o700, exist_ok=True)
    bookmark = _Bookmark(run_id=run_id, cwd=cwd, title=title, at=datetime.now(UTC))
    replace_file(editor_sessions_dir() / f"{session}.json", bookmark.model_dump_json().encode())


def last_run(session: str) -> Path | None:
    """A run's own id serves as a session's, so an editor can take up what began elsewhere."""
    if not re.fullmatch(r"[\w-]{1,100}", session, re.ASCII):
        return None
    file = editor_sessions_dir() / f"{session}.json"
    run_id = load_record(file, _Bookmark).run_id if file.exists() else session
    return runs_dir() / run_id if run_id in ids_on(runs_dir()) else None


def listed(cwd: str | None) -> list[Json]:
    """Newest first. Those whose run has been removed are forgotten."""
    found, runs = [], set(ids_on(runs_dir()))
    for file in (Path(entry) for entry in entries(editor_sessions_dir()) if entry.name.endswith(".json")):
        with suppress(UsageError, OSError):
            mark = load_record(file, _Bookmark)
            if mark.run_id not in runs and not (runs_dir() / mark.run_id).exists():
                file.unlink()
            elif cwd is None or Path(cwd) == Path(mark.cwd):
                at = mark.at.isoformat()
                found.append({"sessionId": file.stem, "cwd": mark.cwd, "title": mark.title, "updatedAt": at})
    return sorted(found, key=lambda each: each["updatedAt"], reverse=True)
