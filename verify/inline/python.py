"""Python's doctests. The prose around them stays, since a program may show its docstrings."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from verilane.policy.syntax import text
from verilane.verify.source import Edit, Source, field, parts, within

# From a prompt to the next blank line.
_EXAMPLE = re.compile(rb"^([ \t]*)>>>.*(?:\n[ \t]*\S.*)*", re.MULTILINE)
_SETTINGS = ("__test__", "__doctest_skip__", "__doctest_requires__")


class Doc(NamedTuple):
    name: str
    """Dotted, within the module. The module's own is empty."""
    body: Node
    string: Node | None


def docstrings(source: Source) -> list[Doc]:
    """One for each item that doctest looks at, whether or not it has a docstring."""
    return list(_docs("", source.root, is_namespace=True))


def _docs(name: str, body: Node, *, is_namespace: bool) -> Iterator[Doc]:
    first = next(iter(parts(body)), None)
    while (
        first
        and first.type in ("expression_statement", "parenthesized_expression")
        and len(parts(first)) == 1
    ):
        first = parts(first)[0]
    is_text = first and first.type in ("string", "concatenated_string") and text(first)[0] in "rRuU'\""
    yield Doc(name, body, first if is_text else None)
    # A definition is reached through its decorators, since asking for a parent scans all siblings.
    for whole in filter(_is_definition, within(body, _is_definition)) if is_namespace else ():
        node = field(whole, "definition") or whole
        if (inner := field(node, "body")) and not _is_secondary(whole):
            inner_name = f"{name}.{text(field(node, 'name'))}".lstrip(".")
            yield from _docs(inner_name, inner, is_namespace=node.type == "class_definition")


def _is_definition(node: Node) -> bool:
    return node.type in ("function_definition", "class_definition", "decorated_definition")


def _is_secondary(whole: Node) -> bool:
    decorators = (text(each) for each in parts(whole) if each.type == "decorator")
    return any(each.endswith(("overload", ".setter", ".deleter")) for each in decorators)


def tests(source: Source) -> list[bytes]:
    found = [(node.start_byte, source.raw(node)) for node in _settings(source)]
    for doc in docstrings(source):
        found += [(doc.body.start_byte, example) for example in _examples(source, doc.string)]
    return [example for _, example in sorted(found, key=lambda each: each[0])]


def graft(ours: Source, theirs: Source) -> list[Edit]:
    others = _by_name(theirs)
    edits = []
    for key, doc in _by_name(ours).items():
        other = others[key].string if key in others else None
        if _meaning(ours, doc.string) != _meaning(theirs, other):
            edits += _swap(ours, doc, theirs, other)
    old, new = _settings(ours), [theirs.raw(node) for node in _settings(theirs)]
    if [ours.raw(node) for node in old] != new:
        edits += [Edit(node.start_byte, node.end_byte, b"pass") for node in old]
        edits += [Edit(len(ours.data), len(ours.data), ours.newline + each + ours.newline) for each in new]
    return edits


def _by_name(source: Source) -> dict[tuple[str, int], Doc]:
    """Definitions that share a name are counted from the last, which is the one that stays bound."""
    seen: Counter[str] = Counter()
    found = {}
    for doc in reversed(docstrings(source)):
        found[doc.name, seen[doc.name]] = doc
        seen[doc.name] += 1
    return found


def _settings(source: Source) -> list[Node]:
    """Further examples, and lists of those to skip."""
    inner = (each for node in parts(source.root) for each in [node, *parts(node)[:1]])
    return [
        node
        for node in inner
        if node.type == "assignment"
        and text(field(node, "left")) in _SETTINGS
        and text(field(node, "right")) not in ("True", "False")
    ]


def _content(string: Node | None) -> tuple[int, int] | None:
    """Between the quotes, if they are triple."""
    if not string or string.type != "string" or len(text(string.children[-1])) < 3:
        return None
    return string.children[0].end_byte, string.end_byte - 3


def _examples(source: Source, string: Node | None) -> list[bytes]:
    raw = source.raw(string) if string else b""
    span = _content(string)
    if not span or re.search(rb"\\n[ \t]*>>>", raw):
        return [raw] if b">>>" in raw else []
    found = []
    for match in _EXAMPLE.finditer(source.data[span[0] : span[1]]):
        first, *rest = match[0].splitlines()
        # On the line of the opening quotes, only the lines below show the margin.
        margin = match[1] if match.start() or not string else source.indent(string.start_byte)
        found.append(b"\n".join([first.lstrip(), *(line.removeprefix(margin) for line in rest)]))
    return found


def _meaning(source: Source, string: Node | None) -> tuple[bytes, bool]:
    examples = b"\n".join(_examples(source, string))
    return examples, b"\\" in examples and text(string)[0] in "rR"


def _swap(ours: Source, doc: Doc, theirs: Source, other: Node | None) -> list[Edit]:
    whole = theirs.raw(other) if other else b'""'
    if not doc.string:
        first = next(iter(parts(doc.body)), doc.body).start_byte
        on_own_line = ours.starts_line(first) or doc.body == ours.root
        return [Edit(first, first, whole + (ours.newline + ours.indent(first) if on_own_line else b"; "))]
    span, new = _content(doc.string), _examples(theirs, other)
    same_quotes = other and _content(other) and text(other.children[0]) == text(doc.string.children[0])
    opaque = whole in new or ours.raw(doc.string) in _examples(ours, doc.string)
    if not span or opaque or (new and not same_quotes):
        return [Edit(doc.string.start_byte, doc.string.end_byte, whole)]
    start, end = span
    margin = ours.indent(doc.string.start_byte)
    lines = b"\n\n".join(new).split(b"\n") if new else []
    block = b"".join((margin + line if line else b"") + ours.newline for line in lines)
    old = list(_EXAMPLE.finditer(ours.data[start:end]))
    at = start + old[0].start() if old else end
    before = b"" if ours.starts_line(at) and old else ours.newline * 2
    after = margin if not old or start + old[0].end() == end else b""
    edits = [Edit(at, at, before + block + after)] if new else []
    return edits + [Edit(start + match.start(), start + match.end()) for match in old]
