"""Write a run's bundle, so that a crash at any point leaves it whole or plainly incomplete."""

import fcntl
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from verilane.contracts.errors import UsageError
from verilane.contracts.events import Event, PhaseStarted, RunFinished
from verilane.contracts.request import Request
from verilane.contracts.session import Session
from verilane.host.files import remove_tree
from verilane.runs.seal import digests_of
from verilane.runs.shelves import BUNDLE_FILES, COMING, is_running, runs_dir

__all__ = ["BUNDLE_FILES", "Bundle", "new_record", "repair", "replace_file", "runs_dir"]

_READER_SECONDS = 30


def replace_file(path: Path, data: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    draft = path.with_name(f".{path.name}.tmp")
    try:
        with open(draft, "wb", opener=_private) as file:
            file.write(data)
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def new_record(path: Path) -> Iterator[Path]:
    """A folder to fill, which then appears at `path` with all that it holds."""
    draft = path.with_name(COMING + path.name)
    try:
        for folder in (path.parent.parent, path.parent, draft):
            folder.mkdir(mode=0o700, parents=True, exist_ok=folder != draft)
        yield draft
        draft.rename(path)
    except OSError as error:
        with suppress(OSError):
            remove_tree(draft)
        raise _unwritable(path.parent, error) from None


def repair(bundle: Path) -> int:
    """Drop a last event that a crash cut short, and its drafts. Returns how many events there are.

    The caller holds the bundle's lock.
    """
    count = whole = size = 0
    with open(bundle / "events.jsonl", "r+b") as events:
        while chunk := events.read(1 << 20):
            if b"\n" in chunk:
                count, whole = count + chunk.count(b"\n"), size + chunk.rfind(b"\n") + 1
            size += len(chunk)
        if whole < size:
            events.truncate(whole)
    for draft in bundle.rglob(".*.tmp"):
        draft.unlink(missing_ok=True)
    return count


class Bundle:
    """The writer of one run's folder. It holds the folder's lock until it is closed."""

    def __init__(self, path: Path, session: Session | None = None) -> None:
        self.path, self.run_id, self.log_dir = path, path.name, path / "logs"
        self._events = open(path / "events.jsonl", "a+b", 0, opener=_private)  # noqa: SIM115
        try:
            self._lock(wait=session is not None)
            self._session = session or Session.model_validate_json((path / "session.json").read_bytes())
        except BaseException:
            self.close()
            raise
        self._seq = 0

    def _lock(self, *, wait: bool) -> None:
        """A reader, such as `list` or `gc`, is waited for. Another writer is not."""
        deadline = time.monotonic() + _READER_SECONDS
        while not wait and time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(self._events, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if is_running(self.path):
                break
            time.sleep(0.02)
        return fcntl.flock(self._events, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))

    @classmethod
    def create(cls, request: Request, work_dir: Path) -> "Bundle":
        now = datetime.now(UTC)
        # Ids sort by time, to the millisecond.
        path = runs_dir() / f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03x}{secrets.token_hex(2)}"
        session = Session(run_id=path.name, source=request.source, started_at=now, work_dir=str(work_dir))
        with new_record(path) as draft:
            (draft / "logs").mkdir(mode=0o700)
            bundle = cls(draft, session)
            bundle.write("request.json", request)
            bundle.write("session.json", session)
        bundle.path, bundle.run_id, bundle.log_dir = path, path.name, path / "logs"
        return bundle

    @classmethod
    def reopen(cls, path: Path) -> "Bundle":
        """Take the lock of a run that nobody is writing. Nothing is changed until `unfinish`."""
        try:
            if not (path / "events.jsonl").is_file():
                raise FileNotFoundError
            return cls(path)
        except BlockingIOError:
            raise UsageError("run_active", f"Run {path.name} is still going, in another process.") from None
        except (FileNotFoundError, ValueError):
            raise UsageError(
                "bundle_damaged", f"{path} has no session.json and events.jsonl to go on from."
            ) from None
        except OSError as error:
            raise _unwritable(path, error) from None

    @property
    def work_dir(self) -> Path:
        return Path(self._session.work_dir)

    @property
    def seq(self) -> int:
        return self._seq

    def unfinish(self, work_dir: Path) -> None:
        """Make this a running run again. A last line that a crash cut short is dropped."""
        self._seq = repair(self.path)
        (self.path / "result.json").unlink(missing_ok=True)
        self.log_dir.mkdir(mode=0o700, exist_ok=True)  # Git and some archives drop an empty folder.
        changes = {"state": "running", "work_dir": str(work_dir), "digests": {}}
        self._session = self._session.model_copy(update=changes)
        self.write("session.json", self._session)

    def write(self, name: str, content: BaseModel | bytes) -> None:
        data = content if isinstance(content, bytes) else content.model_dump_json(indent=2).encode() + b"\n"
        (self.path / name).parent.mkdir(mode=0o700, exist_ok=True)
        if name == "result.json":
            self._seal(data)
        replace_file(self.path / name, data)

    def _seal(self, result: bytes) -> None:
        """Logs are written by others, under the user's umask. They stay private even if copied elsewhere."""
        for path in self.path.rglob("*"):
            if not path.is_symlink():
                path.chmod(0o700 if path.is_dir() else 0o600)
        self._session = self._session.model_copy(update={"digests": digests_of(self.path, result)})
        self.write("session.json", self._session)

    def append(self, event: Event) -> Event:
        """Number the event and log it. The manifest changes first, when the event changes it."""
        seq = self._seq + 1
        event = event.model_copy(update={"seq": seq, "time": datetime.now(UTC)})
        if change := _state_change(event):
            self._session = self._session.model_copy(update={**change, "seq": seq})
            self.write("session.json", self._session)
        line, written = memoryview(event.model_dump_json().encode() + b"\n"), 0
        try:
            while written < len(line):
                written += self._events.write(line[written:])
        except OSError as error:
            # Or the next event, if there is room again, would share a line with half of this one.
            with suppress(OSError):
                self._events.truncate(self._events.seek(0, os.SEEK_END) - written)
            raise OSError(error.errno, error.strerror, str(self.path / "events.jsonl")) from None
        self._seq = seq
        return event

    def close(self) -> None:
        # A child that another thread has just forked shares the lock, and would keep it.
        with suppress(OSError, ValueError):
            fcntl.flock(self._events, fcntl.LOCK_UN)
        self._events.close()


def _unwritable(folder: Path, error: OSError) -> UsageError:
    return UsageError(
        "state_unwritable",
        f"Cannot write to {folder}: {error.strerror}. "
        "Make room there, or set XDG_STATE_HOME to a folder that can be written.",
    )


def _state_change(event: Event) -> dict[str, Any]:
    if isinstance(event, PhaseStarted):
        return {"phase": event.phase}
    return {"state": "finished"} if isinstance(event, RunFinished) else {}


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
