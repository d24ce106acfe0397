"""The files of one skill or hook, read once. What is shown, digested and run is this one copy."""

import hashlib
import os
import posixpath
import stat
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from verilane.contracts.errors import UsageError
from verilane.host.files import remove_tree
from verilane.workspace.objects import GITLINK
from verilane.workspace.store import Store

MAX_FILES = 500
MAX_BYTES = 10_000_000
MAX_TOTAL_BYTES = 100_000_000
"""Of everything that is read from one place."""
_MAX_LINKS = 16
_MAX_DEPTH = 16
_LITTER = {".git", "__pycache__", ".DS_Store"}


def broken(problem: str) -> UsageError:
    return UsageError("bad_addon", problem)


class File(NamedTuple):
    data: bytes
    executable: bool


@dataclass(frozen=True)
class Content:
    files: Mapping[str, File]

    @cached_property
    def digest(self) -> str:
        whole = hashlib.sha256()
        for path, file in sorted(self.files.items()):
            whole.update(os.fsencode(path) + b"\0%d" % file.executable + hashlib.sha256(file.data).digest())
        return whole.hexdigest()

    def write(self, folder: Path) -> None:
        """In place of whatever is there."""
        remove_tree(folder)
        folder.mkdir(parents=True)
        for path, file in self.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            # Where case is ignored, two names may be one file, and that is not the content that was shown.
            with open(folder / path, "xb") as out:
                out.write(file.data)
            (folder / path).chmod(0o755 if file.executable else 0o644)


class Node(NamedTuple):
    kind: Literal["folder", "file", "link", "other"]
    size: int = 0
    executable: bool = False


class Place(ABC):
    """Folders to read from. Paths start at its root, and no link leads out of it."""

    def __init__(self) -> None:
        self._room = MAX_TOTAL_BYTES

    @abstractmethod
    def node(self, path: str) -> Node | None: ...

    @abstractmethod
    def names(self, folder: str) -> list[str]: ...

    @abstractmethod
    def data(self, path: str) -> bytes:
        """A file's bytes, or a link's target."""

    def resolve(self, path: str) -> str:
        here, ahead, links = "", path.split("/"), 0
        while ahead:
            part = ahead.pop(0)
            if part in ("", "."):
                continue
            if part == ".." and not here:
                raise broken(f"{path} is a link that leads outside")
            step = posixpath.dirname(here) if part == ".." else posixpath.join(here, part)
            if (node := self.node(step)) and node.kind == "other":
                raise broken(f"{step} is a submodule or a special file")
            if not (node and node.kind == "link"):
                here = step
                continue
            if (links := links + 1) > _MAX_LINKS or node.size > 4096:
                raise broken(f"{path} is a link that never ends")
            if (target := os.fsdecode(self.data(step))).startswith("/"):
                raise broken(f"{path} is a link that leads outside")
            ahead[:0] = target.split("/")
        return here

    def read(self, folder: str) -> Content:
        """A link is read as a copy of what it leads to. Sizes are checked before anything is read."""
        found: list[tuple[str, str, Node]] = []
        for count, (name, path, node) in enumerate(self._walk(folder, ""), 1):
            if node.kind == "file":
                found.append((name, path, node))
            if len(found) > MAX_FILES or count > 4 * MAX_FILES:
                raise broken(f"it has more than {MAX_FILES} files")
        if (size := sum(node.size for _, _, node in found)) > MAX_BYTES:
            raise broken(f"it is over {MAX_BYTES:,} bytes")
        if size > self._room:
            raise broken(f"with those before it, it is over {MAX_TOTAL_BYTES:,} bytes")
        self._room -= size
        return Content({name: File(self.data(path), node.executable) for name, path, node in found})

    def _walk(self, folder: str, prefix: str) -> Iterator[tuple[str, str, Node]]:
        if prefix.count("/") > _MAX_DEPTH:
            raise broken(f"{prefix.partition('/')[0]} is nested too deeply, or is a link to itself")
        for name in self.names(folder):
            if name in _LITTER:
                continue
            if name in ("", ".", ".."):  # A tree that git would not check out can hold these.
                raise broken(f"`{prefix}{name}` is not a file's name")
            path = self.resolve(posixpath.join(folder, name))
            if (node := self.node(path)) is None:
                raise broken(f"{prefix}{name} is a link to nothing")
            if node.kind == "other":
                raise broken(f"{prefix}{name} is a submodule or a special file")
            yield prefix + name, path, node
            if node.kind == "folder":
                yield from self._walk(path, f"{prefix}{name}/")


class Disk(Place):
    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root = root

    def node(self, path: str) -> Node | None:
        try:
            found = os.lstat(self._root / path) if path else os.stat(self._root)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISREG(found.st_mode):
            return Node("file", found.st_size, bool(found.st_mode & stat.S_IXUSR))
        if stat.S_ISLNK(found.st_mode):
            return Node("link", found.st_size)
        return Node("folder" if stat.S_ISDIR(found.st_mode) else "other")

    def names(self, folder: str) -> list[str]:
        return sorted(os.listdir(self._root / folder))

    def data(self, path: str) -> bytes:
        if (self._root / path).is_symlink():
            return os.fsencode(os.readlink(self._root / path))
        with open(self._root / path, "rb") as file:
            return file.read(MAX_BYTES)


class OwnDisk(Disk):
    """The user's own folder, where a link into their dotfiles is meant."""

    def resolve(self, path: str) -> str:
        return os.path.realpath(self._root / path)


class GitTree(Place):
    def __init__(self, store: Store, tree: str) -> None:
        super().__init__()
        self._store, self._files = store, store.files(tree)

    @cached_property
    def _sorted(self) -> list[str]:
        return sorted(self._files)

    def node(self, path: str) -> Node | None:
        if path not in self._files:
            return Node("folder") if not path or path in self._files.folders else None
        mode, oid = self._files[path]
        if mode == GITLINK:
            return Node("other")
        size = self._store.sizes([oid]).get(oid, 0)
        return Node("link", size) if mode == "120000" else Node("file", size, mode == "100755")

    def names(self, folder: str) -> list[str]:
        paths, prefix = self._sorted, f"{folder}/" if folder else ""
        if folder:  # "0" is the character after "/".
            paths = paths[bisect_left(paths, prefix) : bisect_left(paths, f"{folder}0")]
        return sorted({path[len(prefix) :].partition("/")[0] for path in paths})

    def data(self, path: str) -> bytes:
        oid = self._files[path][1]
        return self._store.blobs([oid])[oid]
