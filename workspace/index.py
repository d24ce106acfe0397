"""The source's index as git lists it, parsed only as far as it is asked."""

import os
import re
from functools import cached_property
from typing import NamedTuple

from verilane.workspace.disk import Stamp
from verilane.workspace.git import split_paths
from verilane.workspace.objects import Entry
from verilane.workspace.source import Source

# `--debug` adds the stamp that git saw. Should its layout change, files are hashed instead.
_ROW = re.compile(
    r"(\S) (\d{6}) ([0-9a-f]+) (\d)\t([^\0]*)\0"
    r"(?:  ctime: (\d+):(\d+)\n  mtime: (\d+):(\d+)\n.*\n.*\n  size: (\d+)\t.*\n)?"
)
_UNTRACKED = re.compile(r"(?:\? [^\0]*+\0)*+")
_GITLINK = re.compile(r"\0(\S) 160000 ([0-9a-f]+) \d\t([^\0]*)")


class Staged(NamedTuple):
    entry: Entry
    stage: int
    sparse: bool
    stamp: Stamp | None
    """Set when a file with this stamp is sure to hold `entry`."""


class Index:
    def __init__(self, source: Source, *, stamps: bool = False, untracked: bool = False) -> None:
        self._source, self._stamps = source, stamps
        file = source.git_dir / "index"
        self._written = file.stat().st_mtime_ns if file.exists() else 0
        command = ["ls-files", "-z", "--stage", "-t"]
        command += ["--debug"] * stamps + ["--others", "--exclude-standard"] * untracked
        # Git refreshes objects' timestamps when it expands a sparse index. Before 2.35 it cannot be stopped.
        compact = source.git.attempt(*command, "--sparse") if source.sparse_index else None
        output = os.fsdecode(compact.stdout if compact and compact.exit_code == 0 else source.git(*command))
        end = found.end() if (found := _UNTRACKED.match(output)) else 0
        self.untracked = [row[2:] for row in output[:end].split("\0")[:-1]]
        self.text = output[end:]
        """Equal texts mean equal staged content."""

    @cached_property
    def rows(self) -> dict[str, list[Staged]]:
        rows: dict[str, list[Staged]] = {}
        for tag, mode, oid, stage, path, ctime, ctime_ns, mtime, mtime_ns, size in _ROW.findall(self.text):
            if mode == "040000":
                for line in split_paths(self._source.git("ls-tree", "-r", "-z", oid)):
                    about, _, name = line.partition("\t")
                    rows[path + name] = [Staged((about[:6], about.split()[2]), 0, True, None)]
                continue
            seen = None
            # A file changed in the very tick in which the index was written may have changed again.
            if ctime and (changed := int(ctime) * 10**9 + int(ctime_ns)) < self._written:
                seen = (int(size), int(mtime) * 10**9 + int(mtime_ns), changed)
            rows.setdefault(path, []).append(Staged((mode, oid), int(stage), tag == "S", seen))
        return rows

    def paths(self) -> list[str]:
        if self._needs_rows:
            return list(self.rows)
        start = self.text.find("\t") + 1  # What comes before a path has one width.
        return [row[start:] for row in self.text.split("\0")[:-1]]

    def gitlinks(self) -> dict[str, tuple[str, bool]]:
        """Each submodule's commit, and whether a sparse checkout leaves it out."""
        if self._needs_rows:
            firsts = ((path, rows[0]) for path, rows in self.rows.items() if rows[0].entry[0] == "160000")
            return {path: (row.entry[1], row.sparse) for path, row in firsts}
        found = _GITLINK.findall(f"\0{self.text}") if " 160000 " in self.text else []
        return {path: (oid, tag == "S") for tag, oid, path in reversed(found)}

    @property
    def _needs_rows(self) -> bool:
        return self._stamps or (self._source.sparse_index and " 040000 " in self.text)
