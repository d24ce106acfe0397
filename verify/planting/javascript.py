"""Plant in tests of node:test, jest and vitest, and in plain scripts. No line of a test moves."""

import posixpath
import re
from collections.abc import Iterator
from functools import partial

from tree_sitter import Node

from verilane.policy.syntax import language_of, text, walk
from verilane.verify.planting.javascript_assertions import Kind, chain, failure, kinds_in
from verilane.verify.planting.javascript_names import FUNCTIONS, Names
from verilane.verify.planting.javascript_tests import Call, Tests
from verilane.verify.planting.plot import SUPPORT, Plot, Spot
from verilane.verify.planting.values import Values
from verilane.verify.reporters.report import Case
from verilane.verify.source import Edit, Source, ancestors, field, insert, parts, within

_MAX_HELPERS = 30
_SUFFIXES = (".js", ".ts", ".mjs", ".cjs", ".jsx", ".tsx", "/index.js", "/index.ts")
_OWN_ASSERTION = re.compile(r"(assert|expect)\w*($|\.)")
_CALLBACK = (
    "$done = (($old$any)$any => (Object$cast).assign(($error$optional) => { "
    "try { $failure } catch ($w) { return $old($w); } return $old($error); }, $old))($done);"
)


def plant(case: Case, source: Source, plot: Plot) -> list[Spot]:
    tests = plot.study(Tests, source)
    spots = []
    for call in tests.find(case):
        function, body = call.function, field(call.function, "body")
        if not function or not body or function.has_error or "generator" in function.type:
            return []
        spots += plot.once(
            (source, function), partial(_spot, source, call, function, body, case.runner, plot)
        )
    return spots


def _spot(source: Source, call: Call, function: Node, body: Node, runner: str, plot: Plot) -> list[Spot]:
    edits = _edits(source, function, body, _callback(call, function, runner), plot)
    return [Spot(source.path, function.start_byte, [*edits, *_uncounted(function)])]


def _is_typed(source: Source) -> bool:
    return source.path.endswith(("ts", "tsx"))


def _is_function(node: Node) -> bool:
    return node.type in FUNCTIONS


def _callback(call: Call, function: Node, runner: str) -> str:
    """The parameter through which the test says that it is over, if it has one."""
    single = field(function, "parameter")
    names = [text(field(each, "pattern") or each) for each in parts(field(function, "parameters"))]
    names = [text(single)] if single else [name for name in names if name != "this"]
    if not names or not names[-1].isidentifier() or "vitest" in runner:
        return ""
    if "each" in call.words:
        return names[-1] if names[-1] == "done" and re.search(r"\bdone\(", text(function)) else ""
    return names[-1] if len(names) == (2 if "node" in runner else 1) else ""


def _edits(source: Source, function: Node, body: Node, done: str, plot: Plot) -> list[Edit]:
    values = plot.values
    is_async = function.children[0].type == "async"
    is_block = body.type == "statement_block"
    if done:
        typed = _is_typed(source)
        types = {"any": ": any" * typed, "optional": "?: any" * typed, "cast": " as any" * typed}
        line = failure(_kinds(source, function, body, plot, False), values)
        line = values.fill(
            _CALLBACK, done=done, old=values.word(), error=values.word(), failure=line, **types
        )
        if is_block:
            return [insert(body.start_byte + 1, f" {line}")]
        return [insert(body.start_byte, f"{{ {line} return "), insert(body.end_byte, "; }")]
    if is_block and not any(node.type == "return_statement" for node in within(body, _is_function)):
        # It stands before the brace, so a comment that ends the last line cannot swallow it.
        ended = not parts(body) or text(parts(body)[-1]).endswith(";")
        line = failure(_kinds(source, function, body, plot, is_async), values)
        return [insert(body.end_byte - 1, f"{'' if ended else ';'} {line} ")]
    line = failure(_kinds(source, function, function, plot, is_async), values)
    edits, returns = [], ""
    if annotation := field(function, "return_type"):
        returns = " ".join(text(annotation).split())
        edits.append(Edit(annotation.start_byte, annotation.end_byte))
    if is_async:
        opening, closing = f"{{ await (async (){returns} => ", f")(); {line} }}"
    else:
        opening, closing = f"{{ return Promise.resolve(((){returns} => ", f")()).then(() => {{ {line} }}); }}"
    return [*edits, insert(body.start_byte, opening), insert(body.end_byte, closing)]


def _kinds(source: Source, function: Node, place: Node, plot: Plot, can_await: bool) -> list[Kind]:
    """Those of the test and of the helpers that it names, as far as they can be named in `place`."""
    names = plot.study(Tests, source).names
    kinds: list[Kind | None] = []
    queue = [(source, function)]
    for file, code in queue:
        theirs = plot.study(Tests, file).names
        if file is source:
            kinds += [kind for _, kind in _visible(code, place, names, can_await)]
        else:
            kinds += [_carried(kind, theirs, source, names) for _, kind in kinds_in(code, theirs, can_await)]
        helpers = dict.fromkeys(_helpers(file, code, plot))
        queue += [each for each in helpers if each not in queue][: _MAX_HELPERS - len(queue)]
    return [kind for kind in kinds if kind]


def _helpers(source: Source, code: Node, plot: Plot) -> Iterator[tuple[Source, Node]]:
    names = plot.study(Tests, source).names
    for words in filter(None, map(chain, walk(code))):
        yield from ((source, each) for each in names.functions.get(".".join(words), []))
        module, _, name = names.origin(words).rpartition(".")
        stem = posixpath.normpath(posixpath.join(posixpath.dirname(source.path), module))
        if module.startswith(".") and not stem.startswith("..") and SUPPORT.search(stem):
            paths = (stem, *(stem.removesuffix(".js") + suffix for suffix in _SUFFIXES))
            if other := next(filter(None, map(plot.source, filter(language_of, paths))), None):
                yield from ((other, each) for each in plot.study(Tests, other).names.functions.get(name, []))


def _carried(kind: Kind, theirs: Names, source: Source, names: Names) -> Kind | None:
    """A kind of another file's, in words that hold in this one."""
    words = kind[0].split(".")
    if builtin := re.fullmatch(r"(?:node:)?(assert(?:/strict)?)((?:\.\w+)*)", theirs.origin(words)):
        if words[0] not in theirs.imports:
            return None
        return f'(process{" as any" * _is_typed(source)}).getBuiltinModule("{builtin[1]}"){builtin[2]}', kind[
            1
        ]
    is_same = words[0] == "expect" and theirs.imports.get("expect") == names.imports.get("expect")
    return kind if is_same and ".fn()" not in kind[1] else None


def _visible(code: Node, place: Node, names: Names, can_await: bool) -> list[tuple[Node, Kind]]:
    return [
        (call, kind)
        for call, kind in kinds_in(code, names, can_await)
        if names.scope_of(root := kind[0].partition(".")[0], call) == names.scope_of(root, place)
    ]


def _uncounted(function: Node) -> list[Edit]:
    """A test that counts its assertions would fail by ours, armed or not. Its names must stay in use."""
    edits = []
    for node in within(function, _is_function):
        arguments = field(node, "arguments")
        counts = re.fullmatch(r"expect\.assertions|(t|ctx|context)\.plan", text(field(node, "function")))
        if counts and arguments and len(parts(arguments)) == 1:
            edits += [
                insert(node.start_byte, "void ["),
                Edit(arguments.start_byte, arguments.start_byte + 1, b", "),
                Edit(arguments.end_byte - 1, arguments.end_byte, b"]"),
            ]
    return edits


def plant_script(source: Source, values: Values) -> list[Edit]:
    """The failure comes at the end, and wherever the script itself exits. An exit elsewhere escapes it."""
    names = Names(source)
    calls = [node for node in walk(source.root) if node.type == "call_expression"]
    found = _visible(source.root, source.root, names, False)
    # The project's own assertions may only count failures, so they get a plain `throw`.
    own = [call for call in calls if _OWN_ASSERTION.match(text(field(call, "function")))]
    own += [call for call, _ in found]
    found = [each for each in found if names.imports.get(each[1][0].partition(".")[0], ".")[0] != "."]
    has_runner = any(re.match(r"(node:test|tape?|uvu|ava)\b", origin) for origin in names.imports.values())
    if not own or has_runner or b"ncaughtException" in source.data:
        return []
    name, code, typed = values.word(), values.word(), _is_typed(source)
    edits = []
    for node in calls:
        callee, arguments = chain(field(node, "function")), field(node, "arguments")
        origin = names.origin(callee) if callee else ""
        if arguments and origin.removeprefix("node:") == "process.exit":
            edits += [insert(arguments.start_byte, f"({name}"), insert(arguments.end_byte, ")")]
    line = failure([kind for _, kind in found], values)
    # Assertions inside functions may run long after the last line has.
    late = any(_is_function(each) for call in own for each in ancestors(call))
    if late or edits:
        line = f"function {name}({code}{'?: any' * typed}) {{ {line} return {code}; }} "
        line += f'process.once("beforeExit", {name});' if late else f"{name}();"
    newline = source.newline.decode()
    return [*edits, insert(len(source.data), f"{newline};{line}{newline}")]
