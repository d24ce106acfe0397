"""Which definition a Python name stands for, through imports and base classes."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from verilane.policy.syntax import text
from verilane.verify.planting.plot import Plot
from verilane.verify.source import Source, field, parts, within

DEFINITIONS = ("function_definition", "class_definition")
_MAX_DEPTH = 12


class Definition(NamedTuple):
    source: Source
    node: Node

    @property
    def name(self) -> str:
        return text(field(self.node, "name"))

    @property
    def whole(self) -> Node:
        parent = self.node.parent
        return parent if parent and parent.type == "decorated_definition" else self.node

    @property
    def decorators(self) -> list[Node]:
        return [parts(each)[0] for each in self.whole.named_children if each.type == "decorator"]


def is_scope(node: Node) -> bool:
    return node.type in (*DEFINITIONS, "lambda")


class Module:
    def __init__(self, source: Source) -> None:
        self._bound: dict[Node, dict[str, list[Node]]] = {}
        self.imports: dict[str, str] = {}
        """Local name -> dotted origin, from anywhere in the file."""
        # A walk through a long file of tests would cost more than parsing it.
        for word in re.finditer(rb"import\b", source.data):
            node = source.root.named_descendant_for_byte_range(*word.span())
            if node and node.type in ("import_statement", "import_from_statement"):
                self.imports |= _imported(node)

    def bound(self, scope: Node) -> dict[str, list[Node]]:
        """The definitions of, and the assignments to, each name of a module or a class."""
        if scope not in self._bound:
            found = self._bound[scope] = {}
            for node in within(scope, is_scope):
                if node.type in DEFINITIONS:
                    found.setdefault(text(field(node, "name")), []).append(node)
                elif node.type == "assignment" and field(node, "right"):
                    found.setdefault(text(field(node, "left")), []).append(node)
        return self._bound[scope]


def _imported(statement: Node) -> dict[str, str]:
    module = text(field(statement, "module_name"))
    prefix = module if module.endswith(".") or not module else f"{module}."
    found = {}
    for name in statement.children_by_field_name("name"):
        if alias := field(name, "alias"):
            found[text(alias)] = prefix + text(field(name, "name"))
        else:
            head = text(name).partition(".")[0]
            found[head] = prefix + head
    return found


class Names:
    """Each lookup returns all that the name may be: several, where it is bound more than once."""

    def __init__(self, plot: Plot) -> None:
        self._plot = plot

    def module(self, source: Source) -> Module:
        return self._plot.study(Module, source)

    def find(self, source: Source, dotted: str, depth: int = 0) -> list[Definition]:
        head, *rest = dotted.split(".")
        module = self.module(source)
        found = [Definition(source, node) for node in module.bound(source.root).get(head, [])]
        if found:
            for name in rest:
                found = [member for owner in found for member in self.member(owner, name, depth)]
            return found
        if head in module.imports and depth < _MAX_DEPTH:
            for other, inside in self._modules(source, ".".join([module.imports[head], *rest])):
                return self.find(other, inside, depth + 1)
        return []

    def member(self, owner: Definition, name: str, depth: int = 0) -> list[Definition]:
        for each in self.lineage(owner, depth):
            if isinstance(each, Definition):
                # What is assigned to `Class.name` afterwards counts as well.
                module = self.module(each.source)
                found = module.bound(each.node).get(name, [])
                found = found + module.bound(each.source.root).get(f"{each.name}.{name}", [])
                if found:
                    return [Definition(each.source, node) for node in found]
        return []

    def lineage(self, owner: Definition, depth: int = 0) -> list[Definition | str]:
        """The class and its bases in lookup order. One that is defined out of sight is just its name."""
        if owner.node.type != "class_definition" or depth > _MAX_DEPTH:
            return [text(owner.node)[:80]]
        line: list[Definition | str] = [owner]
        for base in parts(field(owner.node, "superclasses")):
            if base.type != "keyword_argument":
                name = text(base).partition("[")[0]
                found = [each for each in self.find(owner.source, name, depth + 1) if each != owner]
                line += self.lineage(found[0], depth + 1) if len(found) == 1 else [name]
        # A base that two classes share comes after both.
        return list(dict.fromkeys(reversed(line)))[::-1]

    def _modules(self, source: Source, dotted: str) -> Iterator[tuple[Source, str]]:
        """Files that `dotted` may lead into, each with the rest of the name."""
        names = dotted.lstrip(".").split(".")
        dots = len(dotted) - len(dotted.lstrip("."))
        steps = source.path.split("/")[:-1]
        folders = ["/".join(steps[:length]) for length in range(len(steps), -1, -1)]
        for folder in folders[dots - 1 : dots] if dots else [*folders, "src"]:
            for length in range(len(names) - 1, -1 if dots else 0, -1):
                stem = posixpath.join(folder, *names[:length])
                for path in (posixpath.join(stem, "__init__.py"), f"{stem}.py"):
                    if other := self._plot.source(path):
                        yield other, ".".join(names[length:])
