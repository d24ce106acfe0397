"""The public surface can only grow."""

import shutil
import subprocess
import sys
from typing import Annotated, Literal

import pytest
import typer
from pydantic import Field, create_model

from support import surface
from support.surface import SNAPSHOT, broken

_FIELDS = {"mode": (Literal["a", "b"], "a"), "size": (int | None, Field(None, le=9)), "name": (str, "")}


def _schema(**changes):
    fields = {name: field for name, field in (_FIELDS | changes).items() if field}
    return set(surface.schema_facts("json", "schema s", create_model("S", **fields).model_json_schema()))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"name": None}, "removed: json S.name"),
        ({"mode": (Literal["a"], "a")}, 'removed: json S.mode is "b"'),
        ({"size": (int, Field(1, le=9))}, "removed: json S.size is null"),
        ({"size": (int | None, Field(None, le=8))}, "narrowed: json S.size !maximum 8"),
        ({"name": (str, Field("", max_length=5))}, "narrowed: json S.name !maxLength 5"),
        ({"more": (str, ...)}, "narrowed: json S !needs more"),
        ({"more": (str, Field("", max_length=5)), "mode": (Literal["a", "b", "c"], "a")}, None),
        ({"size": (int | None, Field(None, le=10))}, None),
    ],
)
def test_a_schema_may_widen_and_not_narrow(changes, problem):
    problems = broken(_schema(), _schema(**changes))
    assert problem in problems if problem else not problems


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"id": (str, "")}, "optional: x Inner !needs id"),
        ({"id": (str | None, ...)}, "widened: x Inner.id is null"),
        ({"sizes": (list[int | str], [])}, "widened: x Inner.sizes[] is string"),
        ({"more": (str | None, None)}, None),
    ],
)
@pytest.mark.parametrize("place", ["schema", "route", "stream"])
def test_an_output_may_not_widen_though_an_input_may(place, changes, problem):
    def facts(output, **changes):
        inner = create_model("Inner", **{"id": (str, ...), "sizes": (list[int], [])} | changes)
        outer = create_model("Outer", inner=(inner, ...))
        if place == "schema":
            return set(surface.schema_facts("x", "x s", outer.model_json_schema(), output=output))
        schema = outer.model_json_schema(ref_template="#/components/schemas/{model}")
        definitions = schema.pop("$defs") | {"Outer": schema}
        part = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Outer"}}}}
        answers = {"200": part} if place == "route" else {}
        post = {"responses": answers} if output else {"requestBody": part, "responses": {}}
        document = {"paths": {"/": {"post": post}}, "components": {"schemas": definitions}}
        return set(surface.route_facts("x", document))

    assert broken(facts(True), facts(True, **changes)) == ([problem] if problem else [])
    assert broken(facts(False), facts(False, **changes)) == []


def test_a_function_may_not_return_more():
    assert broken(_function("", "int"), _function("", "int | None")) == ["widened: api f returns None"]


def _function(signature, returns="None"):
    scope = {}
    exec(f"def f({signature}) -> {returns}: ...", scope)
    return set(surface.function_facts("api f", scope["f"]))


@pytest.mark.parametrize(
    ("signature", "problem"),
    [
        ("a: str | bytes", "removed: api f(b) keyword"),
        ("a: str, b: int = 1", "removed: api f(a) takes bytes"),
        ("a: str | bytes, *, b: int = 1", "removed: api f(b) position 1"),
        ("a: str | bytes, b: int = 2", "removed: api f(b) default 1"),
        ("a: str | bytes, b: int = 1, *, c: int", "narrowed: api f !needs c"),
        ("a: str | bytes | None = None, b: int = 1, c: int = 0", None),
    ],
)
def test_a_signature_may_widen_and_not_narrow(signature, problem):
    problems = broken(_function("a: str | bytes, b: int = 1"), _function(signature))
    assert problem in problems if problem else not problems


def test_a_flag_may_not_lose_a_spelling():
    def flags(*names):
        app = typer.Typer(add_completion=False)

        @app.command()
        def command(check: Annotated[str, typer.Option(*names)] = "") -> None: ...

        return set(surface.flag_facts("cli x", typer.main.get_command(app)))

    assert broken(flags("--check", "-c"), flags("--check")) == ["removed: cli x -c takes text"]
    assert broken(flags("--check"), flags("--check", "-c")) == []


@pytest.mark.slow
def test_nothing_recorded_is_broken():
    assert broken(surface.recorded(), surface.present()) == []


@pytest.mark.slow
def test_a_removal_fails_the_check_and_generating_does_not_clear_it(tmp_path):
    root = SNAPSHOT.parents[1]
    for name in ("scripts", "docs", "tests/support"):
        shutil.copytree(root / name, tmp_path / name, ignore=shutil.ignore_patterns("images", "__pycache__"))
    removals = {
        "import verilane; verilane.__all__.remove('gate')": "api verilane.gate",
        "from verilane.cli.catalog import COMMANDS; del COMMANDS['memory']": "cli verilane memory add",
        "from verilane.contracts import verdicts; verdicts._EXIT_CODES['error'] = 9": "exit 6 verdict error",
        "from verilane.contracts import schemas; del schemas._TYPES['gc']": "schema gc is Collected",
        "from verilane.service.mcp import tools; del tools._KINDS['show']": "mcp tool show takes is Show",
        "from verilane.service.http import routes; routes.runs.routes.clear()": "serve POST /v1/runs",
    }
    source = "\n".join([*removals, "import runpy; runpy.run_path('scripts/generate', run_name='__main__')"])
    for flags in ([], ["--check"]):
        argv = [sys.executable, "-c", source, *flags]
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 1
        assert {f"removed: {fact}" for fact in removals.values()} <= set(done.stderr.splitlines()), (
            done.stderr
        )
    assert surface.recorded(tmp_path / "docs/surface.txt") == surface.recorded()
