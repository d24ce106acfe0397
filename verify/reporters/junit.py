"""Results from the JUnit XML files that the config names, for runners that we have no hook for."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from verilane.contracts import limits
from verilane.host.files import entries, read_head
from verilane.host.sandbox import Sandbox
from verilane.verify.reporters.junit_xml import Sources, parse_junit
from verilane.verify.reporters.report import Case, Report, combine


class Watch:
    """Only a file that the check itself wrote counts. A committed or stale one proves nothing."""

    def __init__(self, sandbox: Sandbox, globs: Sequence[str]) -> None:
        self._sandbox, self._globs = sandbox, globs
        self._before: dict[Path, tuple[int, int]] = {}
        self._began_ns = 0
        self._inherited: set[bytes] | None = None

    def begin(self) -> None:
        if not self._globs:
            return
        self._before = {path: (seen.st_ino, seen.st_mtime_ns) for path, seen in self._files().items()}
        if self._inherited is None:
            self._inherited = {_digest(read_head(path, limits.XML_FILE_BYTES)) for path in self._before}
        # By the file system's clock, which may lag behind ours.
        (stamp := self._sandbox.scratch / "began").touch()
        self._began_ns = stamp.stat().st_mtime_ns

    def collect(self, hooked: Sequence[Report]) -> list[Report]:
        """What the files say about tests that no hook has reported."""
        sources = Sources(self._sandbox.tree, self._sandbox.root, self._sandbox.scratch)
        known = _Known([case for report in hooked for case in report.cases.values()])
        reports, budget = [], limits.XML_TOTAL_BYTES
        for path, seen in self._files().items():
            old = min(seen.st_mtime_ns, seen.st_ctime_ns) < self._began_ns
            if old or self._before.get(path) == (seen.st_ino, seen.st_mtime_ns):
                continue
            if seen.st_size > min(budget, limits.XML_FILE_BYTES):
                over = (
                    f"is over {limits.XML_FILE_BYTES:,} bytes, or {limits.XML_TOTAL_BYTES:,} with the others"
                )
                reports.append(Report(runners=("junit",), complete=False, refused=over))
                continue
            budget -= seen.st_size
            data = read_head(path, limits.XML_FILE_BYTES)
            # Touching or copying a report that came with the tree does not make it the check's own.
            if not data or _digest(data) not in (self._inherited or ()):
                reports.append(known.rest_of(parse_junit(data, sources)))
        # As one: the order of files says nothing, so a test that is in several keeps its worst outcome.
        whole = combine(reports, last_wins=False)
        return [whole] if whole.runners else []

    def _files(self) -> dict[Path, os.stat_result]:
        found: dict[Path, os.stat_result] = {}
        for glob in self._globs:
            parts = [part for part in glob.split("/") if part not in ("", ".")]
            found |= {
                Path(each): each.stat(follow_symlinks=False) for each in _match(self._sandbox.tree, parts)
            }
        return dict(sorted(found.items()))


def _match(root: Path, parts: list[str]) -> Iterator[os.DirEntry[str]]:
    """No link is followed, and `..` matches nothing. A folder stands for the XML files below it."""
    pending = [(root, parts)]
    while pending:
        folder, parts = pending.pop()
        part, *rest = parts or ["**"]
        if part == "**":
            pending.append((folder, rest or ["*.xml"]))
        for entry in entries(folder):
            is_folder = entry.is_dir(follow_symlinks=False)
            if part == "**":
                if is_folder and entry.name not in (".git", "node_modules"):
                    pending.append((Path(entry), [part, *rest]))
            elif entry.name == part or fnmatchcase(entry.name, part):
                if is_folder and (rest or entry.name == part):
                    pending.append((Path(entry), rest))
                elif not rest and entry.is_file(follow_symlinks=False):
                    yield entry


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


class _Known:
    """The tests that hooks have reported. Each writer of JUnit XML spells their names in its own way."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._broken = any(case.kind == "load" for case in cases)
        self._by_name: dict[str, list[Case]] = {}
        for case in cases:
            for name in {
                _letters(case.title),
                _letters(re.split("::| > ", case.title)[-1]),
                _letters(case.name),
            }:
                self._by_name.setdefault(name, []).append(case)
        self._by_name.pop("", None)

    def rest_of(self, report: Report) -> Report:
        twins = {key for key, case in report.cases.items() if self._has(case)}
        # In another runner's file, a few tests may have the same names by chance.
        if len(twins) * 2 < len(report.cases) or not twins:
            return report
        rest = {key: case for key, case in report.cases.items() if key not in twins}
        return replace(report, cases=rest) if rest or report.refused else Report()

    def _has(self, case: Case) -> bool:
        if case.kind == "load":
            return self._broken
        return any(
            (not case.file or not twin.file or case.file == twin.file)
            and (case.outcome != "failed" or twin.outcome == "failed")
            for twin in self._by_name.get(_letters(case.title), ())
        )


def _letters(text: str) -> str:
    return re.sub(r"\W+", "", text)
