"""The trees in which one side's tests meet the other side's code."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from verilane.verify.inline import graft, inline_tests, is_opaque
from verilane.verify.job import Job
from verilane.verify.reporters.report import Report
from verilane.verify.sealing.commands import Reach, reach_of
from verilane.verify.sealing.harness import Harness, Role
from verilane.verify.sealing.keys import has_sealed_keys, seal_manifest
from verilane.workspace.listing import Either
from verilane.workspace.objects import GITLINK, REGULAR
from verilane.workspace.store import Candidate

_File = tuple[str, bytes]
"""A mode and its content."""
_Edits = dict[str, _File | None]
_FROM_FIRST_TEST = re.compile(rb"(#\[(cfg\(.{0,20}test|test)|```|>>>|import\.meta\.vitest).*", re.S)


@dataclass(frozen=True)
class Seal:
    patched: str
    sealed: str
    """The new code under the base's tests and harness. Equal to `patched` if the patch left those alone."""
    linted: str
    """Under the base's harness alone. A linter judges the new tests, not the old ones."""
    reversed: str
    """The old code under the patch's tests."""
    restored: Sequence[str]
    """The files in which `sealed` differs from `patched`."""
    unsealed: Sequence[str]
    """Source files whose inline tests may have changed, and could not be put back."""
    reaches: Sequence[Reach]
    """One for each check."""
    linters: Collection[int]
    """The checks that do nothing but lint."""
    harness: Harness

    def tree_for(self, check: int) -> str:
        return self.linted if check in self.linters else self.sealed


def seal(job: Job, candidate: Candidate, reports: Sequence[Sequence[Report]]) -> Seal:
    """`reports` are each check's, from both sides. They show where tests really live."""
    cases = [case for pair in reports for report in pair for case in report.cases.values()]
    testing = {check for check, pair in enumerate(reports) if any(report.runners for report in pair)}
    store, base = job.store, job.base.tree
    known = Either(store.files(base), store.files(candidate.tree))
    reaches = [reach_of(step, known, lambda path: store.read(base, path)) for step in job.settings.checks]
    harness = Harness(store, base, candidate.tree, reaches, cases)
    may_doctest = any("doctest" in reach.programs or reach.executed for reach in reaches)
    sorter = _Sorter(
        starts={"", *(posixpath.normpath(step.cwd) for step in job.settings.checks)},
        moved_to=_moved_to(candidate, store.files(candidate.tree)),
        with_tests={case.file for case in cases},
        unreported_doctests=may_doctest and len(testing) < len(reaches),
    )
    changes = [change for change in candidate.changes if GITLINK not in (change.old_mode, change.new_mode)]
    blobs = store.blobs([blob for change in changes for blob in (change.old_blob, change.new_blob) if blob])
    sides = {
        each.path: (_side(each.old_mode, each.old_blob, blobs), _side(each.new_mode, each.new_blob, blobs))
        for each in changes
    }
    roles = {path: harness.role(path) for path in sides}
    origins = _origins({path: pair for path, pair in sides.items() if not roles[path]})
    for path, (old, new) in sides.items():
        sorter.add(path, roles[path], old, new, origins.get(path))

    def edited(tree: str, edits: _Edits) -> str:
        return store.edit(tree, edits) if edits else tree

    return Seal(
        patched=candidate.tree,
        sealed=edited(candidate.tree, sorter.rigging | sorter.old_tests),
        linted=edited(candidate.tree, sorter.rigging),
        reversed=edited(base, sorter.new_tests),
        restored=sorted(sorter.rigging | sorter.old_tests),
        unsealed=sorter.unsealed,
        reaches=reaches,
        linters={check for check, reach in enumerate(reaches) if reach.lints_only} - testing,
        harness=harness,
    )


@dataclass
class _Sorter:
    """Splits each changed file into the part that is code and the part that judges it."""

    starts: Collection[str]
    moved_to: Collection[str]
    with_tests: Collection[str | None]
    unreported_doctests: bool
    rigging: _Edits = field(default_factory=dict)
    old_tests: _Edits = field(default_factory=dict)
    new_tests: _Edits = field(default_factory=dict)
    unsealed: list[str] = field(default_factory=list)

    def add(
        self, path: str, role: Role | None, old: _File | None, new: _File | None, origin: bytes | None
    ) -> None:
        if role == "test":
            self.old_tests[path], self.new_tests[path] = old, new
        elif role == "harness" or (has_sealed_keys(path) and new and new[0] not in REGULAR):
            self.rigging[path] = old
        elif has_sealed_keys(path):
            self._add_manifest(path, old and old[1], new and new[1])
        elif new and new[0] in REGULAR:
            self._add_source(path, old, new, origin)

    def _add_manifest(self, path: str, old: bytes | None, new: bytes | None) -> None:
        runs_checks = posixpath.dirname(path) in self.starts
        content = seal_manifest(path, new, old, runs_checks=runs_checks, moved_to=self.moved_to)
        if content != new:
            self.rigging[path] = None if content is None else ("100644", content)

    def _add_source(self, path: str, old: _File | None, new: _File, origin: bytes | None) -> None:
        code = graft(path, new[1], old[1] if old else origin)
        if code != new[1]:
            self.old_tests[path] = (new[0], code)
        if old is None:
            return
        if code != new[1]:
            self.new_tests[path] = (old[0], graft(path, old[1], new[1]))
        if path in self.with_tests:
            doubtful = code == new[1] and _may_hide_edits(path, old[1], new[1])
        else:
            doubtful = self.unreported_doctests and _loses_examples(path, old[1], code)
        if doubtful:
            self.unsealed.append(path)


def _origins(sides: Mapping[str, tuple[_File | None, _File | None]]) -> dict[str, bytes]:
    """For a new source file, the base's file whose inline tests have moved there, word for word."""
    added = {path: inline_tests(path, new[1]) for path, (old, new) in sides.items() if new and not old}
    if not any(added.values()):
        return {}
    left: dict[bytes, bytes] = {}
    for path, (old, new) in sides.items():
        # Python's are put back function by function, so part of a file can move too.
        if old and (not new or path.endswith(".py")):
            kept = inline_tests(path, new[1]) if new else []
            left |= {test: old[1] for test in inline_tests(path, old[1]) if test not in kept}
    return {path: left[test] for path, tests in added.items() for test in tests if test in left}


def _moved_to(candidate: Candidate, files: Collection[str]) -> set[str]:
    """Top-level folders that Python code has moved into, leaving no original for it to stand in for."""
    gone = {change.path for change in candidate.changes if change.new_mode is None}
    added = [each.path.partition("/") for each in candidate.changes if each.old_mode is None]
    modules = [(folder, rest) for folder, _, rest in added if rest.endswith(".py")]
    shadowing = {
        folder for folder, rest in modules if rest in files or (folder != "src" and f"src/{rest}" in files)
    }
    return {folder for folder, rest in modules if rest in gone} - shadowing


def _loses_examples(path: str, old: bytes, grafted: bytes) -> bool:
    """A doctest whose function was renamed has no place to go back to, and `doctest` would not miss it."""
    return path.endswith(".py") and len(inline_tests(path, grafted)) < len(inline_tests(path, old))


def _may_hide_edits(path: str, old: bytes, new: bytes) -> bool:
    if not is_opaque(path, old):
        return is_opaque(path, new)
    # Syntax that our parser lacks must not hold up every patch to the file. Tests usually come last.
    old_tail, new_tail = (
        match[0] if (match := _FROM_FIRST_TEST.search(side)) else b"" for side in (old, new)
    )
    return old_tail != new_tail


def _side(mode: str | None, blob: str | None, blobs: Mapping[str, bytes]) -> _File | None:
    return (mode, blobs[blob]) if mode and blob else None
