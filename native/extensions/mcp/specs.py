"""A server's names and schemas, in the form that every provider takes. One bad tool fails a whole request."""

import hashlib
import re
from collections.abc import Collection
from typing import Any

from verilane.contracts.mcp import TOOL_PREFIX

Json = dict[str, Any]

_LONGEST_NAME = 64
_MAX_DEPTH, _MAX_NODES, _MAX_TEXT = 8, 400, 1000
_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
_AS_WORDS = ("format", "pattern", "default")
"""Providers differ on which values of these they accept."""


def tool_name(server: str, tool: str, reserved: Collection[str] = ()) -> str:
    """It depends on no other tool, so a rule keeps its meaning when the list changes."""
    return _valid(f"{TOOL_PREFIX}{server}__{tool}", force=tool in reserved)


def _valid(name: str, *, force: bool = False) -> str:
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and 0 < len(name) <= _LONGEST_NAME and not force:
        return name
    digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:8]
    return f"{plain[: _LONGEST_NAME - 9]}_{digest}"


def parameters(schema: Json) -> tuple[Json, dict[str, str]]:
    """One plain object without references, and the server's own name for each of its properties."""
    plain = _Simplifier(schema).simplify(schema, 0)
    properties = dict(plain.get("properties", {}))
    for choice in plain.get("anyOf", ()):  # No provider takes a choice at the top.
        properties = choice.get("properties", {}) | properties
    names = {_valid(name): name for name in properties}
    return {
        "type": "object",
        "properties": {shown: properties[name] for shown, name in names.items()},
        "required": [shown for shown, name in names.items() if name in plain.get("required", ())],
    }, names


class _Simplifier:
    """What it leaves out only makes a schema looser. The server checks the arguments itself."""

    def __init__(self, root: Json) -> None:
        self._root, self._nodes = root, 0

    def simplify(self, given: object, depth: int) -> Json:
        schema = self._flat(given, 0)
        plain = _scalars(schema)
        if depth < _MAX_DEPTH and self._nodes < _MAX_NODES:
            plain |= self._children(schema, depth + 1)
        if plain.get("type") == "array":
            plain.setdefault("items", {})
        return plain

    def _children(self, schema: Json, depth: int) -> Json:
        plain: Json = {}
        if properties := _of(schema, "properties", dict):
            plain["type"] = "object"
            plain["properties"] = {name: self.simplify(each, depth) for name, each in properties.items()}
            if required := [name for name in properties if name in _of(schema, "required", list)]:
                plain["required"] = required
        choices = _of(schema, "anyOf", list) or _of(schema, "oneOf", list)
        if choices and (depth == 1 or not properties):
            plain["anyOf"] = [self.simplify(each, depth) for each in choices[:_MAX_NODES]]
        for key in ("items", "additionalProperties"):
            if inner := _of(schema, key, dict):
                plain[key] = self.simplify(inner, depth)
        return plain

    def _flat(self, schema: object, hops: int) -> Json:
        """With its reference and its `allOf` merged in."""
        self._nodes += 1
        if not isinstance(schema, dict):
            return {}
        merged: Json = {}
        parts = [self._target(schema["$ref"])] if "$ref" in schema else []
        parts += _of(schema, "allOf", list)
        followed = hops < _MAX_DEPTH and self._nodes < _MAX_NODES
        for part in (*(self._flat(each, hops + 1) for each in parts if followed), schema):
            merged |= part | {
                "properties": _of(merged, "properties", dict) | _of(part, "properties", dict),
                "required": _of(merged, "required", list) + _of(part, "required", list),
            }
        return merged

    def _target(self, reference: object) -> object:
        """Only within the schema: nothing is fetched."""
        if not isinstance(reference, str) or reference.partition("/")[0] != "#":
            return None
        found: object = self._root
        for step in reference.split("/")[1:]:
            found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
        return found


def _scalars(schema: Json) -> Json:
    plain: Json = {}
    kinds = [each for each in _of(schema, "type", list) or [schema.get("type")] if each in _TYPES]
    if len(some := [each for each in kinds if each != "null"] or kinds) == 1:
        plain["type"] = some[0]
    elif some:
        plain["anyOf"] = [{"type": each} | ({"items": {}} if each == "array" else {}) for each in some]
    notes = [f"{key}: {schema[key]}" for key in _AS_WORDS if schema.get(key) is not None]
    values = [schema["const"]] if "const" in schema else _of(schema, "enum", list)
    if values and all(isinstance(each, str) for each in values):
        plain |= {"type": "string", "enum": values}
    elif values:
        notes.append(f"one of: {', '.join(map(str, values))}")
    if words := " ".join([_of(schema, "description", str), *(f"({note})" for note in notes)]).strip():
        plain["description"] = words[:_MAX_TEXT]
    return plain | {key: schema[key] for key in _BOUNDS if type(schema.get(key)) is int and schema[key] >= 0}


def _of(schema: Json, key: str, kind: type) -> Any:
    return schema[key] if isinstance(schema.get(key), kind) else kind()
