"""A parsed file, and edits to its bytes that leave all the others alone."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tree_sitter import Node

from verilane.policy.syntax import parse

_ASCII = bytes(range(128)) + b"_" * 128


class Edit(NamedTuple):
    start: int
    end: int
    new: bytes = b""


def insert(at: int, new: str) -> Edit:
    return Edit(at, at, new.encode())


@dataclass(frozen=True, eq=False)
class Source:
    path: str
    data: bytes
    root: Node

    @classmethod
    def of(cls, path: str, data: bytes | None) -> "Source | None":
        if data is None:
            return None
        try:
            readable = data.decode().encode()
        except UnicodeDecodeError:
            readable = data.translate(_ASCII)  # Of the same length, so positions hold for `data`.
        root = parse(path, readable)
        return cls(path, data, root) if root else None

    @property
    def newline(self) -> bytes:
        return newline_of(self.data)

    def raw(self, node: Node) -> bytes:
        return self.data[node.start_byte : node.end_byte]

    def line(self, at: int) -> int:
        return bisect_left(self._newlines, at) + 1

    @cached_property
    def _newlines(self) -> list[int]:
        return [match.start() for match in re.finditer(b"\n", self.data)]

    def line_start(self, at: int) -> int:
        return self.data.rfind(b"\n", 0, at) + 1

    def line_end(self, at: int) -> int:
        """Just past the line's newline."""
        return self.data.find(b"\n", at) + 1 or len(self.data)

    def indent(self, at: int) -> bytes:
        line = self.data[self.line_start(at) : self.line_end(at)]
        return line[: len(line) - len(line.lstrip(b" \t"))]

    def starts_line(self, at: int) -> bool:
        return not self.data[self.line_start(at) : at].strip()

    def edited(self, edits: Iterable[Edit]) -> bytes:
        return splice(self.data, edits)


def splice(data: bytes, edits: Iterable[Edit]) -> bytes:
    """Insertions at one place keep their order. An edit inside text that another replaces is dropped."""
    pieces, done = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end > edit.start, -edit.end)):
        if edit.start >= done:
            pieces += [data[done : edit.start], edit.new]
            done = edit.end
    return b"".join([*pieces, data[done:]])


def newline_of(data: bytes) -> bytes:
    return b"\r\n" if data.endswith(b"\r", 0, end if (end := data.find(b"\n")) >= 0 else None) else b"\n"


def field(node: Node | None, name: str) -> Node | None:
    return node.child_by_field_name(name) if node else None


def parts(node: Node | None) -> list[Node]:
    """Named children, without comments."""
    return [child for child in node.named_children if not child.type.endswith("comment")] if node else []


def ancestors(node: Node) -> Iterator[Node]:
    current = node.parent
    while current:
        yield current
        current = current.parent


def within(node: Node, stop: Callable[[Node], bool]) -> Iterator[Node]:
    """Named descendants in source order. Those at which `stop` is true are yielded but not entered."""
    pending = node.named_children[::-1]
    while pending:
        yield (current := pending.pop())
        if not stop(current):
            pending += reversed(current.named_children)
