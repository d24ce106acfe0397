"""Exchange files in the user's working tree by renames, under a journal that lets anyone undo half of it.

The journal's first line names the staging folder. While it has a second, the plan, files are on the move.
This file is also a program, which settles the journal once its input closes, so it imports none of ours.
"""

import fcntl
import json
import os
import shutil
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

JOURNAL = "verilane-apply"


class StrandedError(Exception):
    """Earlier files could not be put back. Its arguments are the folder that holds them, and their paths."""


class Swap:
    """Made by `swapping`."""

    def __init__(self, root: Path, journal: Path, staging: Path) -> None:
        self._root, self._journal, self.staging = root, journal, staging

    def make(self, leaving: Sequence[str], prepared: Mapping[str, Path]) -> None:
        """Move `leaving` into the staging folder, and the files prepared there to their paths."""
        root, staging = self._root, self.staging
        folders = sorted({str(parent) for path in prepared for parent in Path(path).parents[:-1]})
        going = set(leaving)
        plan: dict[str, Any] = {
            "out": {path: f"old-{n}-{os.path.basename(path)[:40]}" for n, path in enumerate(leaving)},
            "in": {path: [file.name, _identity(file)] for path, file in prepared.items()},
            "made": [each for each in folders if going & _steps_to(each) or not _is_folder(root / each)],
        }
        _flush([*prepared.values(), staging, root])
        _log(self._journal, plan)
        for path, name in plan["out"].items():
            os.rename(root / path, staging / name)
        for folder in folders:
            if not _is_folder(root / folder):
                (root / folder).mkdir()
        for path, file in prepared.items():
            os.rename(file, root / path)


@contextmanager
def swapping(root: Path, journal: Path, prune: Sequence[str]) -> Iterator[Swap]:
    """Leaving the block undoes a swap that is half made, and removes those of `prune` that are empty."""
    # Inside the working tree, so that every step after the writing is a rename.
    staging = root / f".verilane-{os.urandom(8).hex()}"
    with _locked(journal.parent):
        _settle(root, journal)
        try:
            _log(journal, {"staging": staging.name, "prune": prune})
            staging.mkdir(mode=0o700)
            (staging / ".gitignore").write_text("*\n")
            yield Swap(root, journal, staging)
        finally:
            _settle(root, journal)


def settle(root: Path, journal: Path) -> None:
    """Wait for a swap that is under way, and undo one that was cut short."""
    if os.path.lexists(journal):
        with _locked(journal.parent):
            _settle(root, journal)


def _settle(root: Path, journal: Path) -> None:
    """Safe to cut short at any point, and to repeat."""
    try:
        lines = journal.read_bytes().split(b"\n")[:-1]
    except FileNotFoundError:
        return
    records = []
    with suppress(ValueError):  # Nothing is done on a line before the disk has all of it.
        for line in lines:
            records.append(json.loads(line))
    if records:
        staging = root / records[0]["staging"]
        if len(records) > 1 and staging.is_dir():
            plan = records[1]
            stranded = [] if _is_made(staging, plan) else _undo(root, staging, plan)
            _flush({(root / path).parent for path in (*plan["out"], *plan["in"], *plan["made"])})
            if stranded:
                journal.unlink()
                raise StrandedError(staging, stranded)
            os.truncate(journal, len(lines[0]) + 1)
            _flush([journal])
        shutil.rmtree(staging, ignore_errors=True)
        for folder in records[0]["prune"]:
            if all(_is_folder(root / step) for step in _steps_to(folder)):
                with suppress(OSError):
                    (root / folder).rmdir()
    journal.unlink()


def _is_made(staging: Path, plan: Mapping[str, Any]) -> bool:
    return set(os.listdir(staging)) & {*plan["out"].values(), *(name for name, _ in plan["in"].values())} == {
        *plan["out"].values()
    }


def _undo(root: Path, staging: Path, plan: Mapping[str, Any]) -> list[str]:
    """Returns the earlier files whose places are taken. What the user has written since is never moved."""
    for path, (name, identity) in plan["in"].items():
        if not os.path.lexists(staging / name) and _identity(root / path) == identity:
            os.rename(root / path, staging / name)
    for folder in reversed(plan["made"]):
        if all(_is_folder(root / step) for step in _steps_to(folder)):
            with suppress(OSError):
                (root / folder).rmdir()
    stranded = []
    for path, name in reversed(plan["out"].items()):
        if not os.path.lexists(staging / name):
            continue
        if os.path.lexists(root / path) or not (root / path).parent.is_dir():
            stranded.append(path)
        else:
            os.rename(staging / name, root / path)
    return sorted(stranded)


def _steps_to(path: str) -> set[str]:
    return {path, *map(str, Path(path).parents[:-1])}


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _identity(path: Path) -> list[int] | None:
    """What a rename and a restart leave as it is."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return [status.st_mode, status.st_size, status.st_mtime_ns]


def _log(journal: Path, record: object) -> None:
    with open(journal, "ab") as file:
        file.write(json.dumps(record).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())
    _flush([journal.parent])


def _flush(paths: Iterable[Path]) -> None:
    """A link has nothing to flush, and some file systems cannot flush a folder."""
    for path in paths:
        with suppress(OSError), _opened(path, os.O_NOFOLLOW) as descriptor:
            os.fsync(descriptor)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with _opened(folder, os.O_DIRECTORY) as descriptor:
        with suppress(OSError):  # NFS cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.buffer.read()
    settle(Path(sys.argv[1]), Path(sys.argv[2]))
