"""Compare two reports, test by test."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from verilane.verify.reporters.report import Case, Report


@dataclass(frozen=True)
class Comparison:
    fixed: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)
    still_failing: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    vanished: list[str] = field(default_factory=list)
    newly_skipped: list[str] = field(default_factory=list)

    @property
    def lost(self) -> list[str]:
        return [*self.vanished, *self.newly_skipped]


def compare(base: Report, now: Report) -> Comparison:
    found = Comparison()
    unloaded = Loads(_loads(base, "failed"))
    for case in now.cases.values():
        before = base.cases.get(case.id)
        was = before.outcome if before else None
        if case.outcome == "failed":
            (found.still_failing if was == "failed" else found.broken).append(case.id)
        elif case.outcome == "skipped" and was in ("passed", "failed"):
            found.newly_skipped.append(case.id)
        elif case.outcome == "passed" and (was == "failed" or (was is None and unloaded.cover(case))):
            found.fixed.append(case.id)
        if was is None and case.kind != "load" and not unloaded.cover(case):
            found.new.append(case.id)

    gone = [case for case in base.cases.values() if case.id not in now.cases and case.outcome != "skipped"]
    new = [now.cases[each] for each in found.new]
    relabelled = _relabelled(gone, new, _function) | _relabelled(gone, new, _inline_name)
    ran = {
        place for case in now.cases.values() if gone and case.outcome != "skipped" for place in _around(case)
    }
    skipped, old = Loads(_loads(now, "skipped")), set(found.still_failing)
    # An old failure of one suite or hook says nothing about the rest of its file.
    failing = Loads(load for load in _loads(now, "failed") if not (load.title and load.id in old))
    for case in gone:
        if case.kind == "load" and _place(case) in ran:
            continue
        if skipped.cover(case):
            found.newly_skipped.append(case.id)
        elif case.id not in relabelled and not failing.cover(case):
            found.vanished.append(case.id)
    return found


class Loads:
    """Cases that each stand for a whole file or package."""

    def __init__(self, loads: Iterable[Case]) -> None:
        self._places = {_place(load): load for load in reversed(list(loads))}

    def around(self, case: Case) -> Case | None:
        """The narrowest in which the test lies."""
        return next((self._places[place] for place in _around(case) if place in self._places), None)

    def cover(self, case: Case) -> bool:
        return bool(self._places) and self.around(case) is not None


def _place(load: Case) -> tuple[str, str]:
    return load.runner, "." if load.file is None else load.file


def _around(case: Case) -> Iterator[tuple[str, str]]:
    """The test's file, and each folder above it."""
    path = case.file or ""
    while path:
        yield case.runner, path
        path = path.rpartition("/")[0]
    yield case.runner, "."


def _loads(report: Report, outcome: str) -> list[Case]:
    return [case for case in report.cases.values() if case.kind == "load" and case.outcome == outcome]


def _relabelled(gone: Iterable[Case], new: Iterable[Case], key: Callable[[Case], object]) -> set[str]:
    """Tests that passed, and pass under another id with the same `key`."""
    passing = [case for case in gone if case.outcome == "passed" and case.name and key(case)]
    lost = Counter(map(key, passing))
    gained = Counter(key(case) for case in new if case.outcome == "passed")
    return {case.id for case in passing if gained[key(case)] >= lost[key(case)]}


def _function(case: Case) -> object:
    """The labels of a parametrised test change when they hold a time or a version."""
    return case.file, case.name


def _inline_name(case: Case) -> object:
    """A test inside a source file moves when its code does."""
    inline = case.kind == "doctest" or (case.file or "").endswith(".rs")
    return inline and (case.runner, case.kind, case.name.rpartition(".")[2])
