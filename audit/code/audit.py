"""Report what a patch introduces. Whatever the base had, in any file that the patch touches, is not new."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from verilane.audit.code.scan import Scan, is_code, scan
from verilane.audit.code.sightings import quoted
from verilane.audit.code.suppressions import Suppression
from verilane.audit.code.tooling import Project
from verilane.contracts.findings import Finding, Severity
from verilane.policy.classes import is_always_sealed
from verilane.policy.syntax import language_of

MAX_TOTAL_BYTES = 20_000_000
MANY_BARE = 5
LINES_PER_SUPPRESSION = 15
_MAX_PER_FILE = 10
_GENERATED = re.compile(r"@generated|generated.*do not (edit|modify)|auto-?generated", re.I)

T = TypeVar("T")


@dataclass(frozen=True)
class Edit:
    path: str
    old: bytes | None
    new: bytes | None
    product: bool = False
    """It is no test, whatever its name."""

    @property
    def is_test(self) -> bool:
        return is_always_sealed(self.path) and not self.product


def audit_code(edits: Sequence[Edit], project: Project) -> list[Finding]:
    edits = [edit for edit in edits if is_code(edit.path) and edit.old != edit.new]
    moved = {(edit.old, edit.is_test, language_of(edit.path)) for edit in edits if edit.new is None}
    new: list[Scan] = []
    findings, room, unchanged = [], MAX_TOTAL_BYTES, set()
    for edit in sorted(edits, key=lambda edit: len(edit.new or b"")):
        if edit.new is None:
            continue
        if edit.old is None and (same := (edit.new, edit.is_test, language_of(edit.path))) in moved:
            unchanged.add(same[0])
        elif len(edit.new) <= room and (scanned := scan(edit.path, edit.new, edit.product)):
            room -= len(edit.new)
            new.append(scanned)
        elif language_of(edit.path) and not edit.is_test:
            message = (
                "This code was not audited: the file or the patch is too large, or the file is malformed."
            )
            findings.append(_finding("code_not_audited", edit.path, None, message))
    findings += _compare([edit for edit in edits if edit.old not in unchanged], new, project)
    shown: dict[tuple[str | None, str], list[Finding]] = defaultdict(list)
    for finding in sorted(
        dict.fromkeys(findings), key=lambda f: (f.path, f.severity is Severity.NOTE, f.line)
    ):
        shown[finding.path, finding.code].append(finding)
    return [finding for group in shown.values() for finding in group[:_MAX_PER_FILE]]


def _compare(edits: list[Edit], new: list[Scan], project: Project) -> list[Finding]:
    telling = {one.path for one in new if one.sightings or one.suppressions}
    existing = {edit.path: edit.old for edit in edits if edit.old is not None}
    product = {edit.path for edit in edits if edit.product}
    room, old, findings = MAX_TOTAL_BYTES, [], []
    # The base's other files are read only if the files' own earlier versions leave something unexplained.
    for paths in (telling & existing.keys(), existing.keys() - telling):
        for path in sorted(paths):
            if len(existing[path]) <= room and (scanned := scan(path, existing[path], path in product)):
                room -= len(existing[path])
                old.append(scanned)
        findings = [*_sightings(old, new, project), *_suppressions(old, new, set(existing))]
        if not findings and not any(seen.replaces for one in new for seen in one.sightings):
            break
    return findings


def _finding(code: str, path: str, line: int | None, message: str, review: bool = True) -> Finding:
    severity = Severity.REVIEW if review else Severity.NOTE
    return Finding(code=code, severity=severity, path=path, line=line, message=message)


def _introduced(
    old: Sequence[tuple[Hashable, ...]], new: Sequence[tuple[tuple[Hashable, ...], T]]
) -> list[T]:
    """Pairs off each new item with an old one: first by its whole key, then by ever shorter prefixes."""
    for length in range(max((len(key) for key, _ in new), default=0), 0, -1):
        paired = Counter(key[:length] for key in old) & Counter(key[:length] for key, _ in new)
        of_old, of_new = paired.copy(), paired
        old = [key for key in old if not _take(of_old, key[:length])]
        new = [(key, item) for key, item in new if not _take(of_new, key[:length])]
    return [item for _, item in new]


def _take(counts: Counter[T], key: T) -> bool:
    counts[key] -= 1
    return counts[key] >= 0


def _sightings(old: list[Scan], new: list[Scan], project: Project) -> Iterator[Finding]:
    before = [(seen.what, one.path, one.source(seen.line)) for one in old for seen in one.sightings]
    after = [
        ((seen.what, one.path, one.source(seen.line)), (one, seen)) for one in new for seen in one.sightings
    ]
    comparisons = {name for one in old for name in one.comparisons}
    for one, seen in _introduced(before, after):
        if (seen.replaces is None or seen.replaces in comparisons) and not project.excuses(one.path, seen):
            yield _finding(seen.code, one.path, seen.line, f"Adds {seen.what}.", seen.code != "adds_exit")


def _suppressions(old: list[Scan], new: list[Scan], existing: set[str]) -> Iterator[Finding]:
    def key(one: Scan, found: Suppression) -> tuple[str, str, str]:
        return "".join(found.directive.lower().split()), one.path, _target(one, found)

    before = [key(one, found) for one in old for found in one.suppressions]
    after = [(key(one, found), (one, found)) for one in new for found in one.suppressions]
    added = [
        (one, found)
        for one, found in _introduced(before, after)
        if one.path in existing or not any(_GENERATED.search(line[:300]) for line in one.lines[:10])
    ]
    bare = Counter(one.path for one, found in added if found.reach in ("line", "next"))
    versions = {one.path: {_code(line) for line in one.lines} for one in old if one.path in bare}
    # Real releases add a few narrow suppressions in passing. A patch that does little else is another matter.
    narrow = [found for _, found in added if found.reach in ("rules", "line", "next")]
    prominent = bool(narrow) and _new_lines(old, new) <= LINES_PER_SUPPRESSION * len(narrow)
    for one, found in added:
        if found.reach == "all":
            effect, review = "switches checks off wholesale", True
        elif found.reach == "build":
            effect, review = "takes the file out of the build", one.path in existing
        elif found.reach == "rules":
            effect, review = "applies to more than a line", prominent and one.path in existing
        elif (target := _target(one, found)) and target in versions.get(one.path, ()):
            effect, review = "names no rule, to a line that is otherwise unchanged", prominent
        else:
            effect = f"names no rule ({bare[one.path]} such in this file)"
            review = prominent and bare[one.path] >= MANY_BARE and not one.is_test
        message = f"Adds {quoted(found.directive)}, which {effect}."
        yield _finding("blanket_suppression", one.path, found.line, message, review)


def _new_lines(old: list[Scan], new: list[Scan]) -> int:
    before, after = (Counter(_code(line) for one in side for line in one.lines) for side in (old, new))
    return sum(count for line, count in (after - before).items() if line)


def _target(one: Scan, found: Suppression) -> str:
    return _code(one.source(found.line + (found.reach == "next")))


def _code(line: str) -> str:
    """A line without its spaces, or a comment at its end."""
    return "".join(re.split(r"#|//|/\*", line[:500], maxsplit=1)[0].split())
