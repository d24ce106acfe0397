"""Plant in Go's tests, fuzz targets and examples. Everything goes on lines that exist."""

import re
from dataclasses import replace

from tree_sitter import Node

from verilane.policy.syntax import text, walk
from verilane.verify.planting.plot import Plot, Spot
from verilane.verify.planting.values import Values, table
from verilane.verify.reporters.report import Case
from verilane.verify.source import Edit, Source, field, insert, parts

_TESTIFY = table(
    {
        "Equal EqualValues Exactly": "$a, $b",
        "NotEqual": "$a, $a",
        "True": "$lo > $hi",
        "False": "$lo < $hi",
        "Nil Empty Zero": "$a",
        "NotNil Error": "nil",
        "NotEmpty NotZero": '""',
        "EqualError ErrorContains": "nil, $s",
        "Len": "[]int{$lo}, $n",
        "Contains Regexp": "$s, $t",
        "NotContains": "$s, $s",
        "ElementsMatch": "[]int{$lo}, []int{$hi}",
        "Greater GreaterOrEqual": "$lo, $hi",
        "Less LessOrEqual": "$hi, $lo",
        "InDelta": "$lo, $hi, $n",
        "Panics": "func() {}",
    }
)
_OWN = table({"Errorf Fatalf": '$f("got %v, want %v", $a, $b)', "Error Fatal": "$f($a, $b)"})
# testify reports to whatever it is given, and `require` then ends the goroutine.
_PROBE = (
    "func() bool { $w := &$type{}; $done := make(chan bool); "
    "go func() { defer close($done); $f($w, $arguments) }(); <-$done; return $w.Failed() }()"
)
_OUTPUT = re.compile(r"//\s*(unordered )?output:", re.IGNORECASE)


def function_of(case: Case) -> Case:
    """A subtest goes on passing when its function fails."""
    name, slash, rest = case.title.partition("/")
    if not slash:
        return case
    return replace(case, id=case.id.rpartition(slash + rest)[0] or case.id, title=name, name=name)


def plant(case: Case, source: Source, plot: Plot) -> list[Spot]:
    name = (case.title or case.name).partition("/")[0]
    return plot.once((source, name), lambda: _plant(name, source, plot))


def _plant(name: str, source: Source, plot: Plot) -> list[Spot]:
    functions = plot.study(_functions, source)
    function = functions.get(name)
    body = field(function, "body")
    if not function or not body or function.has_error:
        return []
    if name.startswith("Example"):
        edits = _example(source, body, plot.values)
    else:
        edits = _test(source, function, body, functions, plot.values)
    return [Spot(source.path, function.start_byte, edits)] if edits else []


def _functions(source: Source) -> dict[str, Node]:
    declared = (node for node in parts(source.root) if node.type == "function_declaration")
    return {text(field(node, "name")): node for node in declared}


def _example(source: Source, body: Node, values: Values) -> list[Edit]:
    """The last line of the expected output gains a word."""
    comments = [node for node in walk(body) if node.type == "comment"]
    if not any(_OUTPUT.match(text(node)) for node in comments) or not text(comments[-1]).startswith("//"):
        return []
    return [insert(comments[-1].start_byte + len(source.raw(comments[-1]).rstrip()), f" {values.word()}")]


def _test(
    source: Source, function: Node, body: Node, functions: dict[str, Node], values: Values
) -> list[Edit]:
    parameters = parts(field(function, "parameters"))
    kind = field(parameters[0], "type") if len(parameters) == 1 else None
    if not kind or not re.fullmatch(r"\*(\w+\.)?[TF]", text(kind)):
        return []
    edits, t = [], text(field(parameters[0], "name"))
    if t in ("", "_"):
        t = values.word()
        edits.append(Edit(parameters[0].start_byte, kind.start_byte, f"{t} ".encode()))
    callees = _callees(function)
    callees |= {each for name in callees & functions.keys() for each in _callees(functions[name])}
    packages = _testify_packages(source) - {t}
    testify = sorted(
        c for c in callees if c.partition(".")[0] in packages and c.partition(".")[2] in _TESTIFY
    )
    values.rng.shuffle(testify)
    if testify:
        *others, last = testify
        failure = values.fill(f"$f($own, {_arguments(last)})", f=last, own=t)
        probe_type = text(kind)[1:-1] + "T"
        probes = [
            values.fill(_PROBE.replace("$arguments", _arguments(c)), f=c, type=probe_type, done=values.word())
            for c in others
        ]
        if probes:
            failure = f"if {' && '.join(probes)} {{ {failure} }}"
    else:
        method = values.rng.choice([name for name in _OWN if f"{t}.{name}" in callees] or ["Errorf"])
        failure = values.fill(_OWN[method], f=f"{t}.{method}")
    # Parallel subtests start once their function has returned, and clean-ups wait for them.
    late = any(callee.endswith(".Parallel") for callee in callees)
    deferred = f"{t}.Cleanup(func() {{ {failure} }})" if late else f"defer func() {{ {failure} }}()"
    return [*edits, insert(body.start_byte + 1, f" {deferred};")]


def _arguments(callee: str) -> str:
    return _TESTIFY[callee.partition(".")[2]]


def _callees(function: Node) -> set[str]:
    return {text(field(node, "function")) for node in walk(function) if node.type == "call_expression"}


def _testify_packages(source: Source) -> set[str]:
    found = set()
    for declaration in (node for node in parts(source.root) if node.type == "import_declaration"):
        for spec in (node for node in walk(declaration) if node.type == "import_spec"):
            if package := re.search(r'/testify/(assert|require)"', text(field(spec, "path"))):
                found.add(text(field(spec, "name")) or package[1])
    return found
