"""The public surface as facts, one to a line. docs/surface.txt records them, and can only grow.

A fact is a promise, which breaks when it goes, or a limit (`SUBJECT !needs x`, `SUBJECT !maximum 9`),
which breaks a promise when it comes to a subject that was there before, or tightens.
What Verilane writes (`SUBJECT is output`) must not widen either, since readers count on its shape.
"""

import enum
import inspect
import json
import re
from itertools import product
from pathlib import Path
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from pydantic import BaseModel

import verilane
from verilane.api.bundles import RunName
from verilane.contracts import errors
from verilane.contracts.schemas import json_schemas
from verilane.contracts.verdicts import Failure, Verdict, exit_code

SNAPSHOT = Path(__file__).parents[2] / "docs/surface.txt"

_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_WORDS = {bool: "nothing", str: "text", Path: "text", int: "integer", float: "number"}
_SPECIAL = ("__iter__", "__next__", "__aiter__", "__anext__")
_TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")
_INPUTS = ("Fleet", "suite", "plugin", "client-frame", "project-config", "user-config")
"""Only users write these. Anything else that is exported, or has a schema, is output."""


def recorded(path=SNAPSHOT):
    return set(path.read_text().splitlines())


def to_record(before, now):
    """Every earlier promise stays, so that a broken one goes on failing."""
    return "".join(f"{fact}\n" for fact in sorted(before if broken(before, now) else now))


def present():
    return {*api_facts(), *command_facts(), *exit_facts(), *json_facts(), *server_facts()}


def broken(before, now):
    """What would fail a user who relies on `before`."""
    gone = [f"removed: {fact}" for fact in before - now if " !" not in fact]
    limits = (fact for fact in now - before if " !" in fact and fact.partition(" !")[0] in before)
    narrowed = [f"narrowed: {fact}" for fact in limits if not _loosens(fact, before)]
    return sorted([*gone, *narrowed, *_widened(before, now)])


def _widened(before, now):
    def is_output(subject):
        return subject in before and f"{re.split(r'[.[]', subject)[0]} is output" in before

    for fact in before - now:
        if " !needs " in fact and is_output(fact.partition(" !")[0]):
            yield f"optional: {fact}"
    for fact in now - before:
        subject, _, kind = fact.rpartition(" is ")
        returns = fact.startswith("api ") and " returns " in fact and fact.partition(" returns ")[0] in before
        if returns or (kind in _TYPES and is_output(subject)):
            yield f"widened: {fact}"


def _loosens(fact, before):
    lead, _, value = fact.rpartition(" ")
    if (kind := lead.rpartition("!")[2]) not in _UPPER + _LOWER:
        return False
    earlier = [float(each.rpartition(" ")[2]) for each in before if each.startswith(f"{lead} ")]
    return any(float(value) > each if kind in _UPPER else float(value) < each for each in earlier)


def api_facts():
    for module in (verilane, verilane.aio):
        for name in module.__all__:
            subject, value = f"api {module.__name__}.{name}", getattr(module, name)
            yield subject
            if inspect.isclass(value):
                yield from _class_facts(subject, value)
            elif inspect.isfunction(value):
                yield from function_facts(subject, value)


def _class_facts(subject, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("verilane")]
    yield from (f"{subject} is {base.__name__}" for base in ours[1:] if base.__name__ in verilane.__all__)
    if is_typeddict(kind):
        for name, hint in get_type_hints(kind).items():
            yield from (f"{subject}.{name} takes {each}" for each in _variants(hint))
    elif issubclass(kind, enum.Enum):
        yield from (f"{subject}.{member.name} = {member.value}" for member in kind)
    elif issubclass(kind, BaseModel):
        yield from (f"{subject}.{name}" for name in kind.model_fields)
        name = kind.__name__
        yield from schema_facts("json", f"json {name}", kind.model_json_schema(), output=name not in _INPUTS)
    elif issubclass(kind, Exception):
        yield from (f"{subject}.{name}" for name in vars(kind("code", "message")))
    for name, member in (pair for base in ours for pair in vars(base).items()):
        function = member.fget if isinstance(member, property) else member
        if inspect.isfunction(function) and (name in _SPECIAL or not name.startswith("_")):
            if function is not member:
                yield f"{subject}.{name} property"
            yield from function_facts(f"{subject}.{name}", function)


def function_facts(subject, function):
    hints = get_type_hints(function, localns={**_exported(), "RunName": RunName}, include_extras=True)
    yield subject
    yield f"{subject} is {'awaited' if inspect.iscoroutinefunction(function) else 'called'}"
    yield from (f"{subject} returns {each}" for each in _variants(hints["return"]))
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters):
        own = f"{subject}({each.name})"
        if each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            rest = f"{subject}({'**' if each.kind is each.VAR_KEYWORD else '*'})"
            yield from (f"{rest} takes {kind}" for kind in _variants(hints[each.name]))
            continue
        yield from (f"{own} takes {kind}" for kind in _variants(hints[each.name]))
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{own} position {place}"
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{own} keyword"
        yield (
            f"{subject} !needs {each.name}"
            if each.default is each.empty
            else f"{own} default {each.default!r}"
        )


def _exported():
    return {name: getattr(verilane, name) for name in verilane.__all__}


def _variants(hint):
    """Each plain type that a hint allows, spelled alike on every Python."""
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(hint, list):
        return [f"[{', '.join(each)}]" for each in product(*map(_variants, hint))]
    if origin is Annotated:
        return [name for name, value in _exported().items() if value == hint] or _variants(arguments[0])
    if origin in (Union, UnionType):
        return [each for argument in arguments for each in _variants(argument)]
    if origin is Literal:
        return list(map(repr, arguments))
    if origin:
        return [f"{_name(origin)}{each}" for each in _variants(list(arguments))]
    return [_name(hint)]


def _name(kind):
    return (
        {type(None): "None", None: "None", ...: "..."}.get(kind)
        or getattr(kind, "__name__", None)
        or kind._name
    )


def command_facts():
    import typer

    from verilane.cli.main import app

    root = typer.main.get_command(app)
    for name in list(root.commands):
        root.resolve_command(typer.Context(root), [name])
    return flag_facts("cli verilane", root)


def flag_facts(subject, command):
    yield subject
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        names = (
            [f"ARG{arguments.index(each) + 1}"] if each in arguments else [*each.opts, *each.secondary_opts]
        )
        for name in names:
            values = _values(command.callback.__annotations__[each.name])
            yield from (f"{subject} {name} takes {what}" for what in values)
            if each.multiple or each.nargs == -1:
                yield f"{subject} {name} repeats"
        if each.required:
            yield f"{subject} !needs {names[0]}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from flag_facts(f"{subject} {name}", inner)


def _values(hint):
    if arguments := get_args(hint):
        inner = arguments[:1] if get_origin(hint) is Annotated else arguments
        return [value for each in inner if each is not type(None) for value in _values(each)]
    if isinstance(hint, enum.EnumType):
        return [json.dumps(member.value) for member in hint]
    return [_WORDS.get(hint) or json.dumps(hint)]


def exit_facts():
    yield from (f"exit {exit_code(verdict, verdict)} verdict {verdict}" for verdict in Verdict)
    yield f"exit {exit_code(Verdict.ERROR, 'sandbox_unavailable')} reason sandbox_unavailable"
    yield from (f"exit {exit_code(Verdict.ERROR, failure)} reason {failure}" for failure in Failure)
    yield from (
        f"exit {kind.exit_code} {kind.__name__}" for kind in (errors.VerilaneError, errors.UsageError)
    )


def json_facts():
    for name, schema in json_schemas().items():
        yield from schema_facts("json", f"schema {name}", schema, output=name not in _INPUTS)


def schema_facts(space, subject, schema, *, output=False):
    """Named definitions are filed under `space`, once however often they are used."""
    for name, definition in schema.get("$defs", {}).items():
        yield from _shape(space, f"{space} {name}", definition)
    if "properties" in schema and "title" in schema:
        if subject != (own := f"{space} {schema['title']}"):
            yield f"{subject} is {schema['title']}"
        subject = own
    yield from _shape(space, subject, schema)
    if output:
        yield f"{subject} is output"
        yield from (f"{space} {name} is output" for name in schema.get("$defs", {}))


def _reached(schema, definitions):
    """The names of the definitions that it uses, at any depth."""
    found, waiting = set(), [schema]
    while waiting:
        fresh = set(re.findall(r'"\$ref": "#/components/schemas/([^"]+)"', json.dumps(waiting.pop()))) - found
        found |= fresh
        waiting += [definitions[name] for name in fresh]
    return found


def _shape(space, subject, schema):
    yield subject
    if not isinstance(schema, dict):
        return
    for branch in (each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())):
        yield from _shape(space, subject, branch)
    if "$ref" in schema:
        yield f"{subject} is {schema['$ref'].rpartition('/')[2]}"
    if values := schema.get("enum", [schema["const"]] if "const" in schema else ()):
        yield from (f"{subject} is {json.dumps(each)}" for each in values)
    elif kinds := schema.get("type"):
        yield from (f"{subject} is {each}" for each in ([kinds] if isinstance(kinds, str) else kinds))
    for key in (*_UPPER, *_LOWER, "pattern"):
        if key in schema:
            yield f"{subject} !{key} {json.dumps(schema[key])}"
    if schema.get("additionalProperties") is False:
        yield f"{subject} !closed"
    for name, inner in schema.get("properties", {}).items():
        yield from _shape(space, f"{subject}.{name}", inner)
    for name in schema.get("required", ()):
        yield f"{subject} !needs {name}"
    members = [
        schema.get("items"),
        schema.get("additionalProperties"),
        *schema.get("patternProperties", {}).values(),
    ]
    for inner in (each for each in members if isinstance(each, dict)):
        yield from _shape(space, f"{subject}[]", inner)


def server_facts():
    from fastapi.routing import iter_route_contexts

    from verilane.service.gateway.openapi import document
    from verilane.service.http.app import new_app
    from verilane.service.mcp import shapes, tools

    app = new_app()
    yield from route_facts("serve", app.openapi())
    for route in iter_route_contexts(app.routes):  # OpenAPI leaves out WebSockets, and itself.
        yield from (f"serve {method} {route.path_format}" for method in route.methods or ["WEBSOCKET"])
    yield from route_facts("gateway", document())
    for name, kind in tools._KINDS.items():  # What a client is shown depends on the user's runtimes.
        for part, model in (("takes", kind.takes), ("returns", shapes.Report)):
            schema = model.model_json_schema()
            yield from schema_facts("mcp", f"mcp tool {name} {part}", schema, output=part == "returns")


def route_facts(space, document):
    definitions = document.get("components", {}).get("schemas", {})
    for name, definition in definitions.items():
        yield from _shape(space, f"{space} {name}", definition)
    # No route refers to the events of a stream.
    unused = definitions.keys() - _reached(document["paths"], definitions)
    streamed = unused | _reached([definitions[name] for name in unused], definitions)
    yield from (f"{space} {name} is output" for name in streamed)
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            yield (subject := f"{space} {method.upper()} {path}")
            for each in operation.get("parameters", ()):
                name = f"{each['in']}:{each['name'].lower() if each['in'] == 'header' else each['name']}"
                yield from _shape(space, f"{subject} {name}", each.get("schema", {}))
                if each.get("required"):
                    yield f"{subject} !needs {name}"
            yield from (f"{space} {name} is output" for name in _reached(operation["responses"], definitions))
            body = operation.get("requestBody", {})
            if body.get("required"):
                yield f"{subject} !needs body"
            for part, what in {"body": body, **operation["responses"]}.items():
                if what:
                    yield f"{subject} {part}"
                for media, content in what.get("content", {}).items():
                    yield from schema_facts(space, f"{subject} {part} {media}", content.get("schema", {}))
