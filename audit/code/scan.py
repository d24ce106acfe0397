"""Apply every rule to one version of one file."""

import re
from dataclasses import dataclass, field

from verilane.audit.code import suppressions
from verilane.audit.code.changes import changes
from verilane.audit.code.derived import derived, visible_fields
from verilane.audit.code.detection import detection
from verilane.audit.code.equality import equality, real_comparisons
from verilane.audit.code.exits import exits, plain_exits
from verilane.audit.code.library import library
from verilane.audit.code.lowering import lower
from verilane.audit.code.namespaces import namespaces
from verilane.audit.code.program import Program
from verilane.audit.code.runner import runner
from verilane.audit.code.rust import rust, without_tests
from verilane.audit.code.sightings import Sighting
from verilane.audit.code.suppressions import Suppression
from verilane.audit.code.tree import Node
from verilane.policy.classes import is_always_sealed
from verilane.policy.syntax import MAX_SOURCE_BYTES, language_of, parse

_MAX_EVALUATED = 20


@dataclass
class Scan:
    path: str
    lines: list[str]
    sightings: list[Sighting] = field(default_factory=list)
    suppressions: list[Suppression] = field(default_factory=list)
    comparisons: set[str] = field(default_factory=set)
    is_test: bool = False

    def source(self, line: int) -> str:
        return self.lines[line - 1].strip() if 0 < line <= len(self.lines) else ""


def is_code(path: str) -> bool:
    return language_of(path) is not None or path.endswith(suppressions.OTHER_SUFFIXES)


def scan(path: str, source: bytes, product: bool = False) -> Scan | None:
    """None if the file cannot be audited. With `product`, a test's name does not spare it."""
    is_test = is_always_sealed(path) and not product
    try:
        return _scan(path, source, is_test) if len(source) <= MAX_SOURCE_BYTES else None
    except (
        IndexError,
        RecursionError,
    ):  # A parser that recovers from errors can leave out any part of a node.
        return None


def _scan(path: str, source: bytes, is_test: bool) -> Scan:
    source = re.sub(rb"\r\n?", b"\n", source.removeprefix(b"\xef\xbb\xbf"))
    found = Scan(path, source.decode("utf-8", "replace").split("\n"), is_test=is_test)
    language, raw = language_of(path), parse(path, source)
    if language is None or raw is None:
        found.suppressions += suppressions.in_lines(found.lines)
        return found
    root, comments = lower(raw, language)
    if language == "rust" and not is_test:
        without_tests(root)
    program = Program(path, language, root, comments)
    if _expand_evaluated(program):
        program = Program(path, language, root, comments)
    found.suppressions += suppressions.in_program(program, found.lines)
    if not is_test:
        for rule in (
            equality,
            derived,
            detection,
            exits,
            plain_exits,
            *([rust] if language == "rust" else []),
        ):
            found.sightings += rule(program)
        written = list(changes(program))
        for check in (runner, library, namespaces):
            found.sightings += check(program, written)
        found.sightings.sort(key=lambda sighting: (sighting.line, sighting.what))
        found.comparisons = real_comparisons(program) | visible_fields(program)
    return found


def _expand_evaluated(program: Program) -> bool:
    """Puts the code of a constant string in the place of the `exec` or `eval` that runs it."""
    calls = [call for call in program.all("call") if call.kids[0].key in ("exec", "eval", "Function")]
    texts = [
        (call, text)
        for call in calls
        if call.kids[1:] and program.paths(call.kids[0]) & {"exec", "eval", "Function"}
        for text in program.strings(call.kids[-1 if call.kids[0].key == "Function" else 1])[:1]
    ]
    for call, text in texts[:_MAX_EVALUATED]:
        if raw := parse(program.path, text.encode("utf-8", "replace")):
            inner: Node = lower(raw, program.language)[0]
            for node in inner.walk():
                node.line = call.line
            call.become("evaluated", "", inner.kids)
    return bool(texts)
