"""File operations that are safe in folders which untrusted commands have written to."""

import os
import stat
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def remove_tree(path: Path) -> None:
    """Remove whatever is at `path`, however deep and whatever its modes. A missing path is fine."""
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return
    if not stat.S_ISDIR(mode):
        os.unlink(path)
        return
    # One open folder at a time, and no recursion: depth is limited by neither descriptors nor PATH_MAX.
    folder = _enter(os.fspath(path), None)
    try:
        trail = [("", os.fstat(folder), _remove_files(folder))]
        while True:
            name, _, pending = trail[-1]
            if pending:
                child = pending.pop()
                folder, above = _enter(child, folder), folder
                os.close(above)
                trail.append((child, os.fstat(folder), _remove_files(folder)))
                continue
            trail.pop()
            if not trail:
                break
            folder, below = os.open("..", _FOLDER, dir_fd=folder), folder
            os.close(below)
            if not os.path.samestat(os.fstat(folder), trail[-1][1]):
                raise OSError(f"a folder in {path} moved while it was being removed")
            os.rmdir(name, dir_fd=folder)
    finally:
        os.close(folder)
    os.rmdir(path)


def _enter(name: str, parent: int | None) -> int:
    mode = os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode
    if stat.S_ISDIR(mode) and mode & 0o700 != 0o700:
        os.chmod(name, 0o700, dir_fd=parent)
    return os.open(name, _FOLDER, dir_fd=parent)


def _remove_files(folder: int) -> list[str]:
    """Unlink everything but subfolders, and name those."""
    with os.scandir(folder) as scan:
        entries = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in scan]
    for name, is_folder in entries:
        if not is_folder:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
    return [name for name, is_folder in entries if is_folder]


def real_folder(root: Path, relative: str) -> Path | None:
    """Create `root/relative` as needed. None when a link or a file is in the way."""
    path = root
    for part in Path(relative).parts:
        path /= part
        with suppress(FileExistsError):
            path.mkdir()
        if part == ".." or not stat.S_ISDIR(path.lstat().st_mode):
            return None
    return path


@lru_cache(maxsize=4096)
def lineage(path: Path) -> tuple[Path, ...]:
    """A path and its parents, nearest first. Every command asks for the same few, and pathlib is slow."""
    return (path, *path.parents)


def read_head(path: Path, limit: int = 1_000_000) -> bytes:
    """The start of a regular file, or nothing: a pipe does not block, and no error is raised."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except (OSError, ValueError):
        return b""
    try:
        found = os.fstat(descriptor)
        return os.read(descriptor, min(limit, found.st_size)) if stat.S_ISREG(found.st_mode) else b""
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, by name. One that cannot be listed holds nothing."""
    try:
        with os.scandir(folder) as scan:
            return sorted(scan, key=lambda entry: entry.name)
    except OSError:
        return []
