"""Mark a temporary folder as ours and in use, so that `gc` can tell what a crash left from all else.

The mark names the history that the folder belongs to, and its lock ends with the process. It is the first
file to come and the last to go, so a folder of ours either has it or is empty.
"""

import errno
import fcntl
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path

from verilane.host.files import entries, remove_tree
from verilane.host.places import state_dir

_OWNER, _KEPT = "owner", "kept"


@contextmanager
def claimed(folder: Path, keep: Callable[[], bool] = lambda: False) -> Iterator[None]:
    """Hold a new folder, and remove it afterwards unless it is to be kept."""
    with ExitStack() as held:
        try:
            held.enter_context(_new_mark(folder)).write(os.fsencode(state_dir()))
            yield
        finally:
            if keep():
                with suppress(OSError):
                    (folder / _KEPT).touch()
            else:
                _remove(folder)


@contextmanager
def claimed_folder(prefix: str = "verilane-", parent: Path | str | None = None) -> Iterator[Path]:
    """A temporary folder, by its real path. `prefix` is `verilane-` or `verilane-probe-`."""
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).resolve()
    with claimed(folder):
        yield folder


def temp_dir() -> str:
    """As `tempfile.gettempdir`, whose own trial file has a name that `gc` could not know after a kill."""
    if tempfile.tempdir is None:
        named = next(filter(None, map(os.environ.get, ("TMPDIR", "TEMP", "TMP"))), "/tmp")
        with suppress(OSError), tempfile.TemporaryFile(buffering=0, dir=named) as trial:
            trial.write(b"room")
            tempfile.tempdir = os.path.abspath(named)
    return tempfile.gettempdir()


def is_kept(folder: Path) -> bool:
    return os.path.lexists(folder / _KEPT)


def is_abandoned(folder: Path) -> bool:
    """Whether it is a folder of this user's and this history's, which no process holds."""
    with ExitStack() as held:
        return _seize(folder, fcntl.LOCK_SH, held) is not None


def remove_abandoned(folder: Path) -> bool:
    """Remove it if it is still abandoned, which nobody can change meanwhile."""
    with ExitStack() as held:
        if (mark := _seize(folder, fcntl.LOCK_EX, held)) is None:
            return False
        if mark != "absent":
            _remove(folder)
        else:
            _remove_if_empty(folder)
        return True


def _new_mark(folder: Path) -> FileIO:
    """Until the mark is locked, `gc` may take the folder for one whose maker died."""
    while True:
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
        with suppress(FileNotFoundError), ExitStack() as undo:
            if not _is_our_folder(folder):
                raise OSError(errno.EPERM, "someone else has taken the work folder's name", str(folder))
            mark = undo.enter_context(FileIO(folder / _OWNER, "w"))
            fcntl.flock(mark, fcntl.LOCK_EX)
            if os.fstat(mark.fileno()).st_nlink:
                undo.pop_all()
                return mark


def _seize(folder: Path, lock: int, held: ExitStack) -> str | None:
    """Lock an abandoned folder's mark, and say whether it is `present` or `absent`."""
    with suppress(OSError, ValueError):
        if not (re.fullmatch(r"verilane-(probe-)?\w{8}", folder.name) and _is_our_folder(folder)):
            return None
        if not (names := os.listdir(folder)):
            return "absent"
        mark = held.enter_context(FileIO(os.open(folder / _OWNER, os.O_NOFOLLOW | os.O_NONBLOCK)))
        fcntl.flock(mark, lock | fcntl.LOCK_NB)
        history = mark.read(8192)
        ours = history == os.fsencode(state_dir()) or (history == b"" and names == [_OWNER])
        if ours and os.fstat(mark.fileno()).st_nlink:
            return "present"
    return None


def _is_our_folder(folder: Path) -> bool:
    found = folder.lstat()
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid()


def _remove(folder: Path) -> None:
    with suppress(FileNotFoundError):
        if not _is_our_folder(folder):
            return
        folder.chmod(0o700)
    for entry in entries(folder):
        if entry.name != _OWNER:
            remove_tree(Path(entry.path))
    remove_tree(folder / _OWNER)
    _remove_if_empty(folder)


def _remove_if_empty(folder: Path) -> None:
    try:
        folder.rmdir()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTEMPTY):
            raise
