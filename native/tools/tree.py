"""The copy's files, reached from our own unconfined process.

Commands may have left links, pipes and anything else there. A path is resolved by hand, and then opened one
folder at a time without following a link, so that not even a change in between can lead outside.
"""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from verilane.native.tools.errors import OutOfBoundsError, ToolError
from verilane.workspace.names import forbidden, parents

MAX_FILE_BYTES = 8_000_000
_MAX_PATH, _MAX_LINKS = 1024, 40
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass(frozen=True)
class Content:
    data: bytes
    mode: int | None = None
    """None keeps the file's own."""
    link: bool = False


@dataclass(frozen=True)
class Former:
    """What was at a path before one change."""

    path: str
    content: Content | None
    folders: dict[str, int]
    """The mode of each folder above it that was there, from the top."""


class Tree:
    def __init__(self, root: Path, alias: Path, environments: Sequence[str] = ()) -> None:
        """`alias` is where commands see `root`."""
        self._root, self._names, self._environments = root, (str(root), str(alias)), set(environments)
        self._dated: dict[str, int] = {}
        """When each file that was replaced or deleted had last changed, in whole seconds."""
        self._changes: list[Former] | None = None

    def relative(self, path: str) -> str:
        """Tracebacks name the copy's files by absolute paths, and models repeat them."""
        for name in self._names:
            if f"{path}/".startswith(f"{name}/"):
                return path[len(name) :].lstrip("/") or "."
        return path

    def resolve(self, path: str, *, follow: bool = True) -> str:
        """Where `path` leads, from the root and through no link. Without `follow`, its end may be one."""
        if len(path) > _MAX_PATH or any(char < " " for char in path):
            raise ToolError("That is not a usable path: it is too long, or holds a control character.")
        outside = OutOfBoundsError(
            f"{path} is outside the workspace. Give a path from the repository's root, such as src/main.py"
        )
        if (start := self.relative(path)).startswith(("/", "~/")) or start == "~":
            raise outside
        done: list[str] = []
        ahead, links = _steps(start), 0
        while ahead:
            if (name := ahead.pop()) == "..":
                if not done:
                    raise outside
                done.pop()
                continue
            here = "/".join([*done, name])
            if why := forbidden(here):
                raise OutOfBoundsError(f"{path} {why}, which tools never touch")
            if here in self._environments:
                raise OutOfBoundsError(
                    f"{here} holds installed dependencies, which are outside the workspace"
                )
            target = self._target(here) if ahead or follow else None
            if target is None:
                done.append(name)
                continue
            if (links := links + 1) > _MAX_LINKS:
                raise ToolError(f"{path} is a loop of links.")
            if target.startswith("/"):
                done, target = [], self.relative(target)
                if target.startswith("/"):
                    raise outside
            ahead += _steps(target)
        return "/".join(done) or "."

    def status(self, path: str) -> os.stat_result | None:
        with suppress(FileNotFoundError, NotADirectoryError), self._beside(path) as (folder, name):
            return os.stat(name, dir_fd=folder, follow_symlinks=False)
        return None

    def read(self, path: str, *, partly: bool = False) -> Content:
        """A regular file. With `partly`, the start of one that is too large."""
        if (status := self.status(path)) is None:
            raise ToolError(f"{path} does not exist. Find the right path with list_files.")
        _require_file(path, status)
        if status.st_size > MAX_FILE_BYTES and not partly:
            raise ToolError(f"{path} is too large for this tool: over {MAX_FILE_BYTES // 10**6} MB.")
        with self._beside(path) as (folder, name):
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        with open(descriptor, "rb") as file:
            _require_file(path, status := os.fstat(descriptor))
            return Content(file.read(min(status.st_size, MAX_FILE_BYTES)), status.st_mode & 0o777)

    def change(self, files: Mapping[str, Content | None]) -> None:
        """Write these files and delete those that are None: all of them, or none."""
        before = {path: self._backup(path) for path in files} if len(files) > 1 else {}
        done = []
        try:
            for path in sorted(files, key=lambda path: files[path] is not None):
                self._record(path)
                self._put(path, files[path])
                done.append(path)
        except (OSError, ToolError):
            for path in reversed(done):
                self._put(path, before[path])
            raise

    @contextmanager
    def recording(self) -> Iterator[list[Former]]:
        """Collects what `undo` needs."""
        self._changes = []
        try:
            yield self._changes
        finally:
            self._changes = None

    def undo(self, changes: list[Former]) -> None:
        """Takes each change off the list once it is undone, so a failure can be mended and this repeated."""
        while changes:
            former = changes[-1]
            way = [*parents(former.path), former.path]
            if status := self.status(former.path):
                self._dated[former.path] = max(int(status.st_mtime), self._dated.get(former.path, 0))
            # A folder that the change made goes with all that has been put there since.
            self._remove(way[len(former.folders)])
            for path, mode in former.folders.items():
                with self._beside(f"{path}/.", create=True) as (folder, _):
                    if stat.S_IMODE(os.fstat(folder).st_mode) != mode:
                        os.fchmod(folder, mode)
            if former.content:
                self._put(former.path, former.content)
            changes.pop()

    def _record(self, path: str) -> None:
        if self._changes is None:
            return
        above = {each: status for each in parents(path) if (status := self.status(each))}
        if not all(stat.S_ISDIR(status.st_mode) for status in above.values()):
            raise _blocked(path)
        modes = {each: stat.S_IMODE(status.st_mode) for each, status in above.items()}
        self._changes.append(Former(path, self._backup(path), modes))

    def _remove(self, path: str) -> None:
        if status := self.status(path):
            with self._beside(path) as (folder, name):
                if stat.S_ISDIR(status.st_mode):
                    shutil.rmtree(name, dir_fd=folder)
                else:
                    os.unlink(name, dir_fd=folder)

    def _backup(self, path: str) -> Content | None:
        if (target := self._target(path)) is not None:
            return Content(os.fsencode(target), link=True)
        return self.read(path) if self.status(path) else None

    def _put(self, path: str, content: Content | None) -> None:
        if status := self.status(path):
            self._dated[path] = int(status.st_mtime)
        if content is None:
            with self._beside(path) as (folder, name):
                os.unlink(name, dir_fd=folder)
            self._prune(path)
            return
        if status:
            _require_file(path, status)
        mode = status.st_mode & 0o777 if status and content.mode is None else content.mode
        try:
            with self._beside(path, create=True) as (folder, name):
                if content.link:
                    os.symlink(content.data, name, dir_fd=folder)
                else:
                    _replace(folder, name, content.data, mode, self._dated.get(path, 0))
        except NotADirectoryError:
            raise _blocked(path) from None

    def _prune(self, path: str) -> None:
        """As git does, so that the copy is what its patch would rebuild."""
        with suppress(OSError):
            for above in reversed(list(parents(path))):
                with self._beside(above) as (folder, name):
                    os.rmdir(name, dir_fd=folder)

    def _target(self, path: str) -> str | None:
        if not ((status := self.status(path)) and stat.S_ISLNK(status.st_mode)):
            return None
        with self._beside(path) as (folder, name):
            return os.readlink(name, dir_fd=folder)

    @contextmanager
    def _beside(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        """The open folder that holds `path`, and its name there."""
        *above, name = path.split("/")
        folder = os.open(self._root, _FOLDER)
        try:
            for step in above:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(step, dir_fd=folder)
                folder, outer = os.open(step, _FOLDER, dir_fd=folder), folder
                os.close(outer)
            yield folder, name
        finally:
            os.close(folder)


def _steps(path: str) -> list[str]:
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]


def _blocked(path: str) -> ToolError:
    return ToolError(f"{path} cannot be made: a part of that path is a file.")


def _require_file(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{path} is a folder. Name a file; list_files shows what it holds.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is not a regular file.")


def _replace(folder: int, name: str, data: bytes, mode: int | None, after: int) -> None:
    """Never in place: a crash leaves the old content, and a hard link's other name is not written to."""
    draft = f".verilane-{secrets.token_hex(8)}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as file:
            file.write(data)
            file.flush()
            # Python reuses its bytecode for a source of the same size and second, and would run old code.
            if os.fstat(file.fileno()).st_mtime < after + 1:
                os.utime(file.fileno(), (after + 1, after + 1))
            if mode is not None:
                os.fchmod(file.fileno(), mode)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
