"""Reading a folder's files as git would record them, without following a link."""

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from verilane.contracts.limits import COPY_CHANGED_BYTES
from verilane.workspace.conversion import POINTER_LIMIT, Conversion, lfs_pointer
from verilane.workspace.names import parents
from verilane.workspace.objects import EXECUTABLE, FILE, GITLINK, SYMLINK, Entry, Objects, object_id

MEMORY_LIMIT = COPY_CHANGED_BYTES
Rules = Callable[[Collection[str]], Mapping[str, Conversion]]
Stamp = tuple[int, int, int]
"""Size, mtime and ctime. No program can set a ctime back, so an equal stamp means equal content."""


def stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def mode_of(status: os.stat_result | None) -> str | None:
    """Git's mode for a file, or None for what git cannot hold: nothing, a folder, a FIFO, a socket."""
    if status and stat.S_ISREG(status.st_mode):
        return EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE
    return SYMLINK if status and stat.S_ISLNK(status.st_mode) else None


class Folder:
    """One look at a working folder. Make a new one after changing it."""

    def __init__(self, root: Path, *, disposable: bool = False) -> None:
        self.root = root
        self._disposable = disposable
        self._folders: dict[str, bool] = {}

    def status(self, path: str) -> os.stat_result | None:
        """None when nothing is there, or when the way to it leads through a link."""
        return self._lstat(path) if self.is_folder(path.rpartition("/")[0]) else None

    def is_folder(self, path: str) -> bool:
        if path not in self._folders:
            real = True
            for folder in ("", *parents(path), path):
                if folder not in self._folders:
                    status = self._lstat(folder) if real else None
                    self._folders[folder] = status is not None and stat.S_ISDIR(status.st_mode)
                real = self._folders[folder]
        return self._folders[path]

    def _lstat(self, path: str) -> os.stat_result | None:
        location = f"{self.root}/{path}" if path else self.root
        try:
            status = os.lstat(location)
        except (FileNotFoundError, NotADirectoryError):
            return None
        needed = {stat.S_IFDIR: stat.S_IRWXU, stat.S_IFREG: stat.S_IRUSR}.get(stat.S_IFMT(status.st_mode), 0)
        if self._disposable and ~status.st_mode & needed:
            os.chmod(location, stat.S_IMODE(status.st_mode) | needed)
            return os.lstat(location)
        return status

    def chunks(self, path: str, status: os.stat_result) -> Iterator[bytes]:
        location = f"{self.root}/{path}"
        if stat.S_ISLNK(status.st_mode):
            yield os.fsencode(os.readlink(location))
            return
        with open(os.open(location, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            left = status.st_size
            while left:
                if not (chunk := file.read(min(left, 1 << 20))):
                    raise OSError(errno.EAGAIN, "it changed while it was being read", location)
                left -= len(chunk)
                yield chunk

    def read(self, path: str, status: os.stat_result) -> bytes:
        return b"".join(self.chunks(path, status))

    def blob_id(self, path: str, status: os.stat_result, algorithm: str) -> str:
        """The id of the file's bytes as they are."""
        return object_id(algorithm, "blob", status.st_size, self.chunks(path, status))


def record(
    objects: Objects,
    folder: Folder,
    files: Mapping[str, os.stat_result],
    previous: Mapping[str, Entry],
    rules: Rules,
) -> dict[str, str]:
    """Store these files and return their blobs. One that is a checkout of its previous blob keeps it."""
    algorithm = objects.source.object_format
    old = {path: previous[path][1] for path in files if path in previous and previous[path][0] != GITLINK}
    blobs = {path: oid for path, oid in old.items() if folder.blob_id(path, files[path], algorithm) == oid}
    conversions = rules([path for path in files if path not in blobs and mode_of(files[path]) != SYMLINK])
    special = {path: rule for path, rule in conversions.items() if rule.rewrites or rule.driver == "lfs"}
    sizes = objects.sizes(old[path] for path in special if path in old)
    limits = {path: MEMORY_LIMIT if rule.rewrites else POINTER_LIMIT for path, rule in special.items()}
    before = objects.blobs([old[p] for p in special if 0 < sizes.get(old.get(p, ""), 0) <= limits[p]])
    for path, status in files.items():
        if path in blobs:
            continue
        rule, was = special.get(path, Conversion()), before.get(old.get(path, ""), b"")
        if rule.driver == "lfs" and _is_lfs_content(folder, path, status, was):
            blobs[path] = old[path]
        elif rule.rewrites and status.st_size <= MEMORY_LIMIT:
            data = folder.read(path, status)
            untouched = was and data == rule.to_file(was, old[path])
            blobs[path] = old[path] if untouched else objects.put("blob", rule.to_blob(data, was))
        else:
            blobs[path] = objects.put_stream("blob", status.st_size, folder.chunks(path, status))
    return blobs


def _is_lfs_content(folder: Folder, path: str, status: os.stat_result, blob: bytes) -> bool:
    pointer = lfs_pointer(blob)
    if not pointer or pointer[1] != status.st_size:
        return False
    digest = hashlib.sha256()
    for chunk in folder.chunks(path, status):
        digest.update(chunk)
    return digest.hexdigest() == pointer[0]


def create(location: Path, mode: str, data: bytes) -> None:
    """Make a file or a link where there is none."""
    if mode == SYMLINK:
        if not data or b"\0" in data:
            raise OSError(errno.EINVAL, "the patch gives this link an impossible target", location)
        os.symlink(data, location)
        return
    bits = 0o777 if mode == EXECUTABLE else 0o666
    with open(os.open(location, os.O_WRONLY | os.O_CREAT | os.O_EXCL, bits), "wb") as file:
        file.write(data)
