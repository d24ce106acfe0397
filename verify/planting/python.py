"""Plant in tests of pytest and unittest, and in plain Python scripts."""

import re
from collections.abc import Iterable, Iterator

from tree_sitter import Node

from verilane.policy.syntax import text, walk
from verilane.verify.planting.plot import SUPPORT, Plot, Spot
from verilane.verify.planting.python_assertions import PLAIN, Kind, failure, kinds_in
from verilane.verify.planting.python_names import Definition, Module, Names, is_scope
from verilane.verify.planting.values import Values
from verilane.verify.reporters.report import Case
from verilane.verify.source import Edit, Source, field, insert, parts, within

_EXPECTS_FAILURE = re.compile(r"fail|raise|throw|suppress|swallow|expect|broken|todo|wip\b", re.IGNORECASE)
_PASSES_THROUGH = re.compile(r"\b(patch|skip\w*|mark)\b")
_GENERATES_TESTS = re.compile(r"\b(expand|data|idata|file_data|parameters|named_parameters)\b")
_HARMLESS_BASES = re.compile(r"(\w+\.)*(\w*TestCase|object|ABC|Generic|Protocol)")
_EXITS = ("sys.exit", "os._exit", "exit", "quit", "SystemExit")
_MAX_HELPERS = 30


def plant(case: Case, source: Source, plot: Plot) -> list[Spot]:
    key = source, case.runner, case.title.partition("[")[0], case.name, case.line
    return plot.once(key, lambda: _plant(case, source, plot))


def _plant(case: Case, source: Source, plot: Plot) -> list[Spot]:
    names = Names(plot)
    *classes, _ = case.title.partition("[")[0].split("::")
    owners = names.find(source, ".".join(classes)) if classes else []
    if classes and len(owners) != 1:
        return []
    owner = owners[0] if owners else None
    tests = _definitions(case, source, owner, names)
    if not tests or not all(_reports_failure(test, owner, names) for test in tests):
        return []
    spots = []
    for test in tests:
        kinds = _kinds(test, owner, names) or [_fallback(case, test)]
        spots.append(Spot(test.source.path, test.node.start_byte, _edits(test, kinds, plot.values)))
    return spots


def _definitions(case: Case, source: Source, owner: Definition | None, names: Names) -> list[Definition]:
    def find(name: str) -> list[Definition]:
        return names.member(owner, name) if owner else names.find(source, name)

    found = find(case.name)
    if not found:
        # parameterized and ddt name their tests after the function, with a number and the arguments.
        stems = (case.name[: match.start()] for match in re.finditer(r"_\d+(?=_|$)", case.name))
        found = [each for stem in stems for each in find(stem)]
        return [each for each in found if any(_GENERATES_TESTS.search(_callee(d)) for d in each.decorators)]
    at_line = [each for each in found if case.line in _header_lines(each)]
    if owner and not at_line:
        # A base that we cannot see may come first, with a method of the same name.
        for base in names.lineage(owner):
            if isinstance(base, str) and not _HARMLESS_BASES.fullmatch(base):
                return []
            if isinstance(base, Definition) and case.name in names.module(base.source).bound(base.node):
                break
    return found if any(each.node.type == "assignment" for each in found) else at_line or found


def _header_lines(test: Definition) -> range:
    return range(test.source.line(test.whole.start_byte), test.source.line(test.node.start_byte) + 1)


def _callee(decorator: Node) -> str:
    return text(decorator).partition("(")[0]


def _reports_failure(test: Definition, owner: Definition | None, names: Names) -> bool:
    """Whether the body runs, and what it raises reaches the runner."""
    if test.node.type != "function_definition" or test.node.has_error:
        return False
    for each in filter(None, [test, owner]):
        for decorator in each.decorators:
            if _EXPECTS_FAILURE.search(_callee(decorator)):
                return False
            if any(_may_swallow(found.node) for found in names.find(each.source, _callee(decorator))):
                return False
    if not all(_PASSES_THROUGH.search(_callee(each)) for each in test.decorators):
        return True
    if any(node.type == "yield" for node in within(test.node, is_scope)):
        return False
    # A plain TestCase calls a coroutine function, never awaits it, and reports a pass.
    bases = {base for base in (names.lineage(owner) if owner else []) if isinstance(base, str)} - {"object"}
    never_awaited = bool(bases) and bases <= {"TestCase", "unittest.TestCase"}
    return not (never_awaited and test.node.children[0].type == "async")


def _may_swallow(decorator: Node) -> bool:
    """It may catch a failure, leave it in another thread or process, or not run the test at all."""
    if re.search(r"\b(Thread|Process|fork)\(|\breturn( None| lambda.*None)?\s*$", text(decorator), re.M):
        return True
    for node in walk(decorator):
        if node.type == "except_clause":
            caught = [text(part) for part in parts(node) if part.type != "block"]
            if not caught or re.search(r"Exception\b|AssertionError|^[a-z_]", caught[0]):
                return True
        elif node.type == "with_item" and re.search(r"raises|suppress", text(node), re.IGNORECASE):
            return True
    return False


def _first_parameter(function: Node) -> str:
    first = re.match(r"\w*", next(map(text, parts(field(function, "parameters"))), ""))
    return first[0] if first else ""


def _kinds(test: Definition, owner: Definition | None, names: Names) -> list[Kind]:
    """Those of the test and of the helpers that it calls."""
    test_self = _first_parameter(test.node) if owner else ""
    imports = names.module(test.source).imports
    kinds: list[Kind] = []
    queue = [(test, test_self)]
    for function, own in queue:
        kinds += kinds_in(function.node, names.module(function.source).imports, own, imports, test_self)
        for helper in _helpers(function, own, owner, names):
            if helper not in queue and len(queue) < _MAX_HELPERS:
                queue.append(helper)
    # `self.fail` is unittest's only in a class that has such a base.
    if owner and names.member(owner, "fail"):
        kinds = [kind for kind in kinds if kind[0] != f"{test_self}.fail"]
    return kinds


def _helpers(
    function: Definition, own: str, owner: Definition | None, names: Names
) -> Iterator[tuple[Definition, str]]:
    """What it calls among the tests' code, each with its name for the test's instance."""
    for call in (node for node in walk(function.node) if node.type == "call"):
        callee = text(field(call, "function"))
        receiver, _, method = callee.rpartition(".")
        if owner and own and receiver == own:
            yield from ((each, _first_parameter(each.node)) for each in names.member(owner, method))
        elif callee.replace(".", "_").isidentifier():
            gets_self = own and [text(each) for each in parts(field(call, "arguments"))[:1]] == [own]
            for each in names.find(function.source, callee):
                if each.source is function.source or SUPPORT.search(each.source.path):
                    yield each, _first_parameter(each.node) if gets_self else ""


def _fallback(case: Case, test: Definition) -> Kind:
    own = _first_parameter(test.node)
    return (f"{own}.assertEqual", "$f($a, $b)") if case.runner == "unittest" and own else PLAIN


def _edits(test: Definition, kinds: list[Kind], values: Values) -> list[Edit]:
    source, statements = test.source, parts(field(test.node, "body"))
    start, end = statements[0].start_byte, source.line_end(statements[-1].end_byte - 1)
    outer = source.indent(test.node.start_byte).decode()
    step = "\t" if b"\t" in source.indent(start) else "    "
    edits = []
    if source.starts_line(start):
        indent = source.indent(start).decode()
        opening = ""
    else:
        indent = outer + step
        opening = source.newline.decode() + indent
    lines = failure(kinds, values, step)
    if any(node.type == "return_statement" for node in within(test.node, is_scope)):
        opening += f"try:{source.newline.decode()}{indent}{step}"
        edits += _indented(source, test.node, start, end, indent, step)
        lines = ["finally:", *(step + line for line in lines)]
    added = _block(source, end, (indent + line for line in lines))
    # Blank lines that follow make room, so that later tests stay where they were if they can.
    blank = re.compile(rb"([ \t]*\r?\n){0,%d}" % (len(lines) + opening.count("\n"))).match(source.data, end)
    return [insert(start, opening), *edits, Edit(end, blank.end() if blank else end, added)]


def _indented(source: Source, function: Node, start: int, end: int, indent: str, step: str) -> list[Edit]:
    """Move all lines but the first one step to the right, except within strings."""
    strings = [node for node in walk(function) if node.type == "string"]
    starts = (match.end() for match in re.compile(rb"\n").finditer(source.data, start, end - 1))
    return [
        insert(at + len(indent), step)
        for at in starts
        if source.data.startswith(indent.encode(), at)
        and not any(string.start_byte < at < string.end_byte for string in strings)
    ]


def _block(source: Source, at: int, lines: Iterable[str]) -> bytes:
    opening = b"" if source.data[:at].endswith(b"\n") else source.newline
    return opening + b"".join(line.encode() + source.newline for line in lines)


def plant_script(source: Source, values: Values) -> list[Edit]:
    """The failure comes at the end, and wherever the script itself exits. An exit elsewhere escapes it."""
    imports = Module(source).imports
    kinds = list(kinds_in(source.root, imports, "", imports, ""))
    exits = []
    for node in walk(source.root):
        callee = text(field(node, "function")) if node.type == "call" else ""
        head, dot, rest = callee.partition(".")
        origin = imports.get(head, head) + dot + rest
        if origin in _EXITS or (node.type == "raise_statement" and text(node) == "raise SystemExit"):
            exits.append(node)
        elif re.fullmatch(r"(unittest|absl\S*|nose2?)\.main|typer\.run|absl\.app\.run|os\.exec\w+", origin):
            return []
        elif node.type == "decorator" and re.search(r"\.(command|group)\b", text(node)):
            return []  # A command-line framework ends the process by itself.
    if not kinds:
        return []
    end, lines = len(source.data), failure(kinds, values, "    ")
    if not exits:
        return [Edit(end, end, _block(source, end, ["", *lines]))]
    name, code = values.word(), values.word()
    lines = [f"def {name}({code}=0):", *(f"    {line}" for line in [*lines, f"return {code}"]), ""]
    first = next(node for node in parts(source.root) if not _must_lead(node))
    edits = [insert(first.start_byte, source.newline.decode().join(lines))]
    for node in exits:
        if arguments := field(node, "arguments"):
            edits += [insert(arguments.start_byte, f"({name}"), insert(arguments.end_byte, ")")]
        else:
            edits.append(insert(node.end_byte, f"({name}())"))
    return [*edits, Edit(end, end, _block(source, end, ["", f"{name}()"]))]


def _must_lead(statement: Node) -> bool:
    is_string = statement.type == "expression_statement" and parts(statement)[0].type == "string"
    return is_string or statement.type in ("future_import_statement", "string")
