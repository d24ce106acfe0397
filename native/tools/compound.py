"""What the tools that make other calls have in common."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator

from verilane.contracts.json_text import load_json
from verilane.contracts.messages import ToolCall, ToolSpec
from verilane.native.tools import read_call
from verilane.native.tools.base import Tool
from verilane.native.tools.errors import ToolError

Json = dict[str, Any]
TEXT: Json = {"type": "string"}


def decoded(value: object) -> object:
    """Models often write a list or an object as a string of JSON."""
    if isinstance(value, str):
        with suppress(ValueError):
            return load_json(value, strict=False)
    return value


Entries = Annotated[list[Json], BeforeValidator(decoded)]


def list_of(properties: Json, *required: str) -> Json:
    """Spelled out in place: references, unions and objects without properties are not taken everywhere."""
    needed = {"required": list(required)} if required else {}
    return {"type": "array", "items": {"type": "object", "properties": properties, **needed}}


class Compound(Tool):
    compound = True
    arguments: ClassVar[Json]
    """The schema of each. The first is required."""

    @classmethod
    def spec(cls) -> ToolSpec:
        parameters = {"type": "object", "properties": cls.arguments, "required": [next(iter(cls.arguments))]}
        description = " ".join((cls.__doc__ or "").split())
        return ToolSpec(name=cls.name, description=description, parameters=parameters)

    @classmethod
    def usage(cls) -> str:
        return f"`{next(iter(cls.arguments))}` is a list of objects, as the schema of {cls.name} shows."


def read_entry(entry: Json, tools: Mapping[str, type[Tool]], place: str) -> Tool:
    """A call whose arguments stand beside `tool`, or in `args`."""
    beside = {key: value for key, value in entry.items() if key not in ("tool", "args")}
    name, arguments = entry.get("tool"), decoded(entry.get("args") or {})
    if not isinstance(name, str) or name not in tools:
        raise ToolError(f"Nothing was done. {place}: `tool` must be one of {', '.join(tools)}.")
    if not isinstance(arguments, dict):
        raise ToolError(f"Nothing was done. {place}: `args` must be an object.")
    try:
        return read_call(ToolCall(id="", name=name, arguments=json.dumps(beside | arguments)), (), tools)
    except ToolError as error:
        raise ToolError(f"Nothing was done. {place}: {error}") from None
