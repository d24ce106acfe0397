"""Reading the upper folder of an overlay, which lists all that was done to the layer beneath."""

import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from verilane.workspace.disk import Folder


def disturbed(merged: Folder, upper: Path, lower: Path) -> Iterator[str]:
    """The paths of `lower` that may have been written to, replaced or removed.

    Folders that `lower` lacks are not entered, so build output costs nothing.
    """
    pending = [""]
    while pending:
        path = pending.pop()
        # Asking `merged` comes first, since that restores any right to read which a command took away.
        if not merged.is_folder(path) or _is_opaque(upper / path):
            yield from _beneath(lower, path)
            continue
        for name in os.listdir(upper / path):
            child = f"{path}/{name}" if path else name
            if name != ".git" and (below := _status(lower / child)):
                if stat.S_ISDIR(below.st_mode):
                    pending.append(child)
                yield child


def fill_in(upper: Path, lower: Path) -> None:
    """Move into `upper` whatever an overlay would show of `lower`. It can be repeated after a crash."""
    folder, pending = Folder(upper, disposable=True), [""]
    while pending:
        path = pending.pop()
        if not folder.is_folder(path) or _is_opaque(upper / path):
            continue
        for name in os.listdir(lower / path):
            child = f"{path}/{name}" if path else name
            if not folder.status(child):
                os.rename(lower / child, upper / child)
            elif stat.S_ISDIR((lower / child).lstat().st_mode):
                pending.append(child)


def remove_whiteouts(upper: Path) -> None:
    for folder, _, names in os.walk(upper):
        for path in (Path(folder, name) for name in names):
            if (status := _status(path)) and stat.S_ISCHR(status.st_mode):
                path.unlink()


def _beneath(root: Path, top: str) -> Iterator[str]:
    pending = [f"{top}/" if top else ""]
    while pending:
        prefix = pending.pop()
        with os.scandir(root / prefix) as scan:
            for entry in scan:
                yield prefix + entry.name
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{prefix}{entry.name}/")


def _status(path: Path) -> os.stat_result | None:
    try:
        return path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None


def _is_opaque(folder: Path) -> bool:
    """Such a folder was made where another had been removed, and hides all that the other held."""
    try:
        return os.getxattr(folder, "user.overlay.opaque", follow_symlinks=False) == b"y"
    except OSError as error:
        if error.errno != errno.ENODATA:
            raise
        return False
