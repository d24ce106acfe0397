"""Keep folders that are dear to make: bounded, shared by concurrent runs, and whole after any crash.

An entry is filled as a draft, appears by one rename, and never changes. A newer one of the same key takes
over from it. Whoever uses an entry or fills a draft holds a lock on its folder, which ends with the process,
and only a folder that nobody holds is removed.
"""

import fcntl
import hashlib
import json
import os
import stat
import time
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verilane.host.files import entries, read_head, remove_tree
from verilane.host.places import cache_dir

DAY = 86_400
GIGABYTE = 1 << 30

_DRAFT, _LEAVING = ".draft-", ".leaving-"
_RECORD = "record.json"


def cache_key(*facts: object) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


class Entry:
    """A folder that stays as it is until `release`, or until nothing refers to this object."""

    def __init__(self, folder: Path, lock: int) -> None:
        """Raises BlockingIOError if another's lock is in the way, and OSError if the folder is gone."""
        self.folder = folder
        self.facts: dict[str, Any] = {}
        """What its maker noted."""
        self.digest = ""
        self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        try:
            self.lock(lock)
        except OSError:
            self.release()
            raise

    @property
    def path(self) -> Path:
        """The content. A sandbox may be shown this, and never `folder`."""
        return self.folder / "data"

    def lock(self, kind: int) -> None:
        fcntl.flock(self._descriptor, kind | fcntl.LOCK_NB)
        if not os.path.samestat(os.fstat(self._descriptor), os.lstat(self.folder)):
            raise BlockingIOError(f"{self.folder} was replaced")

    def release(self) -> None:
        self._close()


@dataclass(frozen=True)
class Cache:
    name: str
    """Its folder in the cache folder, or an absolute path."""
    max_bytes: int
    max_idle_seconds: float = 30 * DAY
    max_entries: int = 64
    reads_content: bool = True
    """Whether `take` proves each byte. If not, it trusts sizes and ctimes, which is far quicker."""

    @property
    def folder(self) -> Path:
        return cache_dir() / self.name

    def take(self, key: str) -> Entry | None:
        """The newest entry, if it is as it was published. A damaged one is removed. Blocking."""
        for folder in reversed([each for each in self._folders() if _key_of(each) == key]):
            try:
                entry = Entry(folder, fcntl.LOCK_SH)
            except OSError:
                continue
            record = _record(folder)
            with suppress(OSError):
                if record and record.get("digest") == self._survey(entry.path, record.get("facts"))[0]:
                    entry.facts, entry.digest = record["facts"], record["digest"]
                    with suppress(OSError):
                        os.utime(folder)
                    return entry
            entry.release()
            _remove(folder)
        return None

    def is_intact(self, entry: Entry) -> bool:
        """Whether one that is held is still as it was published. Blocking."""
        try:
            return self._survey(entry.path, entry.facts)[0] == entry.digest
        except OSError:
            return False

    def keys(self) -> list[str]:
        """The last used comes first."""
        published = (each for each in self._folders() if not each.name.startswith("."))
        return list(dict.fromkeys(map(_key_of, sorted(published, key=_idle_seconds))))

    @contextmanager
    def draft(self, key: str) -> Iterator[Entry]:
        """An empty `path` to fill and `publish`. It is removed if that is not done.

        Raises BlockingIOError while another is filling this key, and OSError if the cache cannot be written.
        """
        folder = self.folder / f"{_DRAFT}{key}"
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
        try:
            draft = Entry(folder, fcntl.LOCK_EX)
        except FileNotFoundError as error:
            raise BlockingIOError(f"{folder} was just published") from error
        try:
            for left in entries(folder):
                remove_tree(Path(left))
            draft.path.mkdir()
            yield draft
        finally:
            if draft.folder == folder:
                draft.release()
                _remove(folder)

    def publish(self, draft: Entry, facts: dict[str, Any] | None = None) -> Entry:
        """Make the draft the newest entry of its key, still held. Blocking. Raises OSError."""
        draft.facts = facts or {}
        draft.digest, size = self._survey(draft.path, draft.facts)
        if size > self.max_bytes:
            raise OSError(f"{size} bytes are more than the cache {self.name} may hold")
        record = {"digest": draft.digest, "bytes": size, "facts": draft.facts}
        (draft.folder / _RECORD).write_text(json.dumps(record))
        draft.lock(fcntl.LOCK_SH)
        key = draft.folder.name.removeprefix(_DRAFT)
        draft.folder = draft.folder.rename(self.folder / f"{key}.{time.time_ns():020}")
        self.prune()
        return draft

    def surplus(self) -> list[Path]:
        """What is outdated, idle, beyond the limits or left by a crash, and is in nobody's use."""
        folders = self._folders()
        newest = {_key_of(each): each for each in folders if not each.name.startswith(".") and _record(each)}
        kept: set[Path] = set()
        size = 0
        for folder in sorted(newest.values(), key=_idle_seconds):
            size += _record(folder)["bytes"]
            fits = size <= self.max_bytes and len(kept) < self.max_entries
            if fits and _idle_seconds(folder) <= self.max_idle_seconds:
                kept.add(folder)
        return [folder for folder in folders if folder not in kept and not _is_held(folder)]

    def prune(self) -> list[Path]:
        """Remove the surplus, and name what went."""
        return [folder for folder in self.surplus() if self.remove(folder)]

    def remove(self, folder: Path) -> bool:
        """False if it is in use, or cannot be removed."""
        return _remove(folder)

    def _folders(self) -> list[Path]:
        return [Path(each) for each in entries(self.folder) if each.is_dir(follow_symlinks=False)]

    def _survey(self, root: Path, facts: object) -> tuple[str, int]:
        """A digest of all that is under `root`, and its size."""
        if not self.reads_content:
            count, times, size = _tally(root)
            return cache_key(facts, count, times, size), size
        digest, size, pending = hashlib.sha256(cache_key(facts).encode()), 0, [""]
        while pending:
            folder = pending.pop()
            with os.scandir(f"{root}/{folder}") as scan:
                found = sorted(scan, key=lambda each: each.name)
            for each in found:
                status = each.stat(follow_symlinks=False)
                marks: list[object] = [folder, each.name, status.st_mode]
                if stat.S_ISDIR(status.st_mode):
                    pending.append(f"{folder}{each.name}/")
                elif stat.S_ISREG(status.st_mode):
                    size += status.st_size
                    marks += [status.st_size, status.st_mtime_ns, _checksum(each.path)]
                elif stat.S_ISLNK(status.st_mode):
                    marks.append(os.readlink(each))
                digest.update(ascii(marks).encode())
        return digest.hexdigest(), size


def _tally(root: Path) -> tuple[int, int, int]:
    """The entries, their ctimes and the bytes, each summed. Any change moves a ctime, and only forward."""
    count, times, size, pending = 0, root.lstat().st_ctime_ns, 0, [str(root)]
    while pending:
        # By descriptor, the kernel looks up one name for each file and not its whole path.
        folder = os.open(path := pending.pop(), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            with os.scandir(folder) as scan:
                for each in scan:
                    status = each.stat(follow_symlinks=False)
                    count += 1
                    times += status.st_ctime_ns
                    if each.is_dir(follow_symlinks=False):
                        pending.append(f"{path}/{each.name}")
                    else:
                        size += status.st_size
        finally:
            os.close(folder)
    return count, times, size


def _checksum(path: str) -> int:
    """Against accidents. Whoever can write here on purpose can rewrite the record too."""
    total = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 18):
            total = zlib.crc32(block, total)
    return total


def _key_of(folder: Path) -> str:
    return folder.name.rpartition(".")[0]


def _record(folder: Path) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        record = json.loads(read_head(folder / _RECORD, 100_000_000))
        if isinstance(record, dict) and isinstance(record.get("bytes"), int) and "facts" in record:
            return record
    return {}


def _idle_seconds(folder: Path) -> float:
    try:
        return time.time() - folder.lstat().st_mtime
    except OSError:
        return float("inf")


def _is_held(folder: Path) -> bool:
    try:
        Entry(folder, fcntl.LOCK_EX).release()
    except OSError:
        return True
    return False


def _remove(folder: Path) -> bool:
    try:
        held = Entry(folder, fcntl.LOCK_EX)
    except OSError:
        return False
    try:
        # Under this name, what a crash leaves of it is never taken.
        remove_tree(folder.rename(folder.with_name(f"{_LEAVING}{os.urandom(8).hex()}")))
    except OSError:
        return False
    finally:
        held.release()
    return True
