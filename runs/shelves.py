"""Where runs, comparisons and evals are stored. It imports little, since `list` starts here."""

import fcntl
import os
from pathlib import Path

from verilane.host.places import state_dir

BUNDLE_FILES = (
    "request.json",
    "session.json",
    "events.jsonl",
    "changes.patch",
    "verification.json",
    "result.json",
)

GROUP_FILES = {"comparisons": "comparison.json", "evals": "eval.json"}
"""The shelves whose records are made of runs, and the file that holds each record."""

ENTRY_FILE = "entry.json"
"""Where a served run stands."""

COMING, LEAVING = ".new-", ".gc-"
"""What a record's folder is called while it is being made or removed, so that nobody sees half of it."""


SENT_FROM_HERE = "sent-from-here"
"""An empty file in the bundle of a worker's job, if its settings are this user's."""


def sent_dir() -> Path:
    """An empty file for each job that this user has sent, until its bundle is home."""
    return state_dir() / "sent"


def runs_dir() -> Path:
    return state_dir() / "runs"


def editor_sessions_dir() -> Path:
    """One file for each session of an editor, with the `run_id` that it has come to."""
    return state_dir() / "editor-sessions"


def served_dir() -> Path:
    """`NAME/runs/ID/` for each run that the server of that name has taken."""
    return state_dir() / "served"


def is_eval(group: str | None) -> bool:
    return group is not None and (state_dir() / "evals" / group).is_dir()


def ids_on(shelf: Path) -> list[str]:
    """Newest first."""
    try:
        return sorted((name for name in os.listdir(shelf) if name[0].isdigit()), reverse=True)
    except (FileNotFoundError, NotADirectoryError):
        return []


def is_running(bundle: str | Path) -> bool:
    """Whether a writer holds the bundle's lock, which the kernel frees when that process dies."""
    try:
        log = os.open(f"{bundle}/events.jsonl", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(log)
    return False


def repository_around(directory: Path) -> str | None:
    here = directory.resolve()
    return next((str(folder) for folder in (here, *here.parents) if (folder / ".git").exists()), None)
