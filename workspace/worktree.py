"""What the user sees: the source's index and its working files that are not ignored."""

import functools
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from itertools import filterfalse
from operator import attrgetter, itemgetter

from verilane.workspace.conversion import source_conversions
from verilane.workspace.disk import Folder, Stamp, mode_of, record
from verilane.workspace.index import Index
from verilane.workspace.names import (
    folders_of,
    forbidden,
    is_cache_file,
    is_cache_folder,
    is_environment,
    parents,
)
from verilane.workspace.objects import EXECUTABLE, FILE, GITLINK, REGULAR, SYMLINK, Entry, Objects
from verilane.workspace.reports import own_reports
from verilane.workspace.source import Mark, Source, entries, ignored, is_checkout

mark_of: Callable[[os.stat_result], Mark] = attrgetter(
    "st_size", "st_mtime_ns", "st_ctime_ns", "st_mode", "st_ino"
)
_KINDS = (stat.S_IFREG, stat.S_IFLNK)
_MODES = {stat.S_IFREG: FILE, stat.S_IFREG | stat.S_IXUSR: EXECUTABLE, stat.S_IFLNK | stat.S_IXUSR: SYMLINK}


def stamp_in(mark: Mark) -> Stamp:
    return mark[:3]


class Worktree:
    def __init__(self, source: Source, *, stamps: bool = True) -> None:
        """Without the index's `stamps` it is made sooner, but `entries` reads every file."""
        self.source = source
        self.folder = Folder(source.root)
        self.index = Index(source, stamps=stamps, untracked=True)
        self.gitlinks = {
            path: oid
            for path, (oid, sparse) in self.index.gitlinks().items()
            if sparse or self.folder.is_folder(path)
        }
        tracked = self.index.paths()
        self.marks = self._look(tracked + self._untracked(tracked))
        """Of each file or link that is there."""

    def _look(self, paths: list[str]) -> dict[str, Mark]:
        """`Folder.status` for every file, twice in each run. So the usual case has no loop of Python's."""
        if unreal := set(filterfalse(self.folder.is_folder, {path.rpartition("/")[0] for path in paths})):
            paths = [path for path in paths if path.rpartition("/")[0] not in unreal]
        marks: dict[str, Mark] = {}
        root = os.open(self.source.root, os.O_RDONLY | os.O_DIRECTORY)
        lstat = functools.partial(os.lstat, dir_fd=root)
        # Both run through `paths` in step, so after a missing file they go on with the next.
        pairs = zip(paths, map(mark_of, map(lstat, paths)), strict=True)
        try:
            while True:
                with suppress(FileNotFoundError, NotADirectoryError):
                    marks.update(pairs)
                    break
        finally:
            os.close(root)
        odd = {mode for mode in set(map(itemgetter(3), marks.values())) if stat.S_IFMT(mode) not in _KINDS}
        return {path: mark for path, mark in marks.items() if mark[3] not in odd} if odd else marks

    def entries(self, objects: Objects) -> dict[str, Entry]:
        """Every file as git would add it, and the files that a sparse checkout leaves out."""
        staged = {path: rows[0] for path, rows in self.index.rows.items()}
        found, blobs, files = {}, {}, {}
        for path, mark in self.marks.items():
            row = staged.get(path)
            unchanged = row and row.stamp == stamp_in(mark)
            if row and unchanged and row.entry[0] == _MODES.get(mark[3] & 0o170100):
                found[path] = row.entry
            elif (status := self.folder.status(path)) and mode_of(status):
                files[path] = status
                if row and unchanged:
                    blobs[path] = row.entry[1]
        unsure = {path: status for path, status in files.items() if path not in blobs}
        previous = {path: staged[path].entry for path in files if path in staged}
        rules = functools.partial(source_conversions, self.source)
        for path, oid in (blobs | record(objects, self.folder, unsure, previous, rules)).items():
            before = previous[path][0] if path in previous else None
            found[path] = (recorded_mode(self.source, files[path], before), oid)
        if sparse := {path: row.entry for path, row in staged.items() if row.sparse}:
            folders = folders_of(found)
            for path, entry in sparse.items():
                if path not in folders and found.keys().isdisjoint(parents(path)):
                    found.setdefault(path, entry)
        return found | {path: (GITLINK, oid) for path, oid in self.gitlinks.items()}

    def _untracked(self, tracked: list[str]) -> list[str]:
        root, git = self.source.root, self.source.git
        tracked_folders = functools.cache(lambda: folders_of(tracked))

        @functools.cache
        def skipped(folder: str) -> bool:
            location = f"{root}/{folder}"
            tools = (is_environment, is_cache_folder, is_checkout)
            return any(test(location) for test in tools) and folder not in tracked_folders()

        listed = [path for path in self.index.untracked if not any(map(skipped, parents(path)))]
        # Git stops at a nested repository, and lists it with a trailing slash.
        pending, nested = [path[:-1] for path in listed if path.endswith("/")], []
        while pending:
            folder = pending.pop()
            for entry in entries(root / folder):
                path = f"{folder}/{entry.name}"
                if not entry.is_dir(follow_symlinks=False):
                    nested.append(path)
                elif entry.name != ".git" and not skipped(path):
                    pending.append(path)
        reports = own_reports(root, (*listed, *nested))
        return [
            path
            for path in (*listed, *set(nested) - ignored(git, nested))
            if not (path.endswith("/") or is_cache_file(path) or forbidden(path) or path in reports)
            and not is_environment(f"{root}/{path}")
        ]


def recorded_mode(source: Source, status: os.stat_result, previous: str | None) -> str:
    """A file's mode, allowing for file systems on which the user's git distrusts modes or has no links."""
    mode = mode_of(status) or FILE
    if mode == SYMLINK:
        return mode
    if previous == SYMLINK and not source.enabled("core.symlinks", default=True):
        return SYMLINK
    if not source.enabled("core.filemode", default=True):
        return previous if previous in REGULAR else FILE
    return mode
