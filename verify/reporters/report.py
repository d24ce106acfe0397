"""What test runners reported during one check.

A hook inside each runner's process appends JSON lines to a file of its own:

    {"event": "start", "runner": "pytest"}
    {"event": "test", "file": "/abs/test_a.py", "title": "TestA::test_b[1]", "name": "test_b",
     "outcome": "failed", "line": 12, "seconds": 0.01, "message": "...", "kind": "test"}
    {"event": "end", "complete": true}

The patch's code runs in that process and can forge all of it. The canary is the answer to that.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from verilane.contracts import limits
from verilane.contracts.json_text import load_json
from verilane.host.files import entries, read_head

Outcome = Literal["passed", "failed", "skipped"]

_MAX_MESSAGE = 2000
_SEVERITY = {"passed": 0, "skipped": 1, "failed": 2}
# What differs between two runs of the same parametrised test.
_VOLATILE = re.compile(r"(?<= at )0x[0-9a-f]{6,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True, slots=True)
class Case:
    """One test, as it ended."""

    id: str
    """The same for the same test in every copy of the project."""
    runner: str
    outcome: Outcome
    file: str | None = None
    """Where it is defined, relative to the root."""
    title: str = ""
    """What the runner calls it within that file, suites and parameters included."""
    name: str = ""
    """What the source calls it: the function's name, or the string given to `test(...)`."""
    line: int | None = None
    seconds: float = 0
    message: str = ""
    kind: Literal["test", "doctest", "load"] = "test"
    """`load` stands for a whole file or package that could not be loaded, or was skipped as one."""


@dataclass(frozen=True)
class Report:
    cases: Mapping[str, Case] = field(default_factory=dict)
    runners: tuple[str, ...] = ()
    """Those that started. None did, if this is empty."""
    complete: bool = True
    """Whether each of them ran every test that it had found, and came to its end."""
    refused: str = ""
    """Completes "wrote a report that ...", if one was over a limit. It is then not complete."""

    def ids(self, outcome: Outcome) -> list[str]:
        return [case.id for case in self.cases.values() if case.outcome == outcome]


def combine(reports: Iterable[Report], *, last_wins: bool) -> Report:
    """One report of several runs of a runner. A test that ran twice keeps its worst or its last outcome."""
    cases: dict[str, Case] = {}
    runners: dict[str, None] = {}
    complete, refused = True, ""
    for report in reports:
        runners |= dict.fromkeys(report.runners)
        complete, refused = complete and report.complete, refused or report.refused
        for case in report.cases.values():
            earlier = cases.get(case.id)
            if earlier is None or _replaces(case.outcome, earlier.outcome, last_wins):
                cases[case.id] = case
    return Report(cases, tuple(runners), complete, refused)


def _replaces(later: Outcome, earlier: Outcome, last_wins: bool) -> bool:
    if "skipped" in (later, earlier):
        return earlier == "skipped"
    return last_wins or _SEVERITY[later] > _SEVERITY[earlier]


def numbered(cases: Iterable[Case]) -> dict[str, Case]:
    """Tests that share a title are told apart by their order."""
    seen: Counter[str] = Counter()
    found: dict[str, Case] = {}
    for case in cases:
        key = case.id
        while key in found:  # A test's own title can look like a numbered one.
            seen[case.id] += 1
            key = f"{case.id} #{seen[case.id] + 1}"
        found[key] = replace(case, id=key)
    return found


def read_reports(folder: Path, root: Path, scratch: Path) -> list[Report]:
    """Each hook's file in `folder`, oldest first. `root` is the copy as the runners saw it."""
    files = [entry for entry in entries(folder) if entry.is_file(follow_symlinks=False)]
    files.sort(key=lambda entry: entry.stat(follow_symlinks=False).st_mtime_ns)
    return [_read_report(entry, root, scratch) for entry in files]


def _read_report(entry: os.DirEntry[str], root: Path, scratch: Path) -> Report:
    if entry.stat(follow_symlinks=False).st_size > limits.JOURNAL_BYTES:
        return Report(complete=False, refused=f"is over {limits.JOURNAL_BYTES:,} bytes")
    return parse_report(read_head(Path(entry), limits.JOURNAL_BYTES), root, scratch)


def parse_report(data: bytes, root: Path, scratch: Path) -> Report:
    runner, complete, cases = "", False, []
    for record in _records(data):
        if record.get("event") == "start":
            runner = str(record.get("runner"))[:40]
        elif record.get("event") == "end":
            complete = record.get("complete") is True
        elif runner and record.get("outcome") in ("passed", "failed", "skipped"):
            cases.append(_case(record, runner, str(root), str(scratch)))
    return Report(numbered(cases), (runner,), complete) if runner else Report()


def _records(data: bytes) -> Iterator[dict[str, Any]]:
    for line in data.split(b"\n"):
        try:
            record = load_json(line)
        except ValueError:
            continue
        if isinstance(record, dict):
            yield record


def _case(record: dict[str, Any], runner: str, root: str, scratch: str) -> Case:
    def text(key: str) -> str:
        value = record.get(key)
        return value.replace(root, ".").replace(scratch, "") if isinstance(value, str) else ""

    path = os.path.normpath(os.path.join(root, str(record.get("file") or "/")))
    file = os.path.relpath(path, root) if f"{path}/".startswith(f"{root}/") else None
    title = _VOLATILE.sub("*", text("title"))
    line, seconds, kind = record.get("line"), record.get("seconds"), record.get("kind")
    return Case(
        id=text("id") or "::".join(filter(None, [file, title])) or runner,
        runner=runner,
        outcome=record["outcome"],
        file=file,
        title=title,
        name=text("name"),
        line=line if type(line) is int and 0 < line < 2**31 else None,
        seconds=seconds if isinstance(seconds, int | float) and 0 <= seconds < 1e9 else 0,
        message=text("message")[:_MAX_MESSAGE],
        kind=kind if kind in ("doctest", "load") else "test",
    )
