"""Cloudflare Workers AI's `/run`. Older models answer in its own form, newer ones as OpenAI Chat does."""

import json
from collections.abc import Iterator
from urllib.parse import quote

from verilane.contracts.messages import Controls, JsonFormat, ToolSpec
from verilane.native.providers.history import Answered
from verilane.native.providers.wires.base import Json, Reader, Request, Wire, described_schema, present
from verilane.native.providers.wires.chat import ChatReader, chat_messages, chat_tools, sampling

_MAX_OUTPUT = 4096
"""The default is 256, which no edit fits in."""


class WorkersAi(Wire):
    without = ("stop", "parallel_calls", "effort", "verbosity")

    def lacks(self, controls: Controls, tools: list[ToolSpec]) -> Iterator[tuple[str, str]]:
        yield from super().lacks(controls, tools)
        if controls.tool_choice == "required":
            yield "tool_choice", "that forces a call"
        for tool in tools:
            if tool.strict:
                yield "tools", f"with `strict`, as `{tool.name}` has"
            if not _can_be_typed(tool.parameters):
                yield "tools", f"with a parameter that has no plain type, as `{tool.name}` has"

    def listing(self, base: str) -> str:
        return "/models/search?per_page=1"

    def path(self, base: str, model: str) -> str:
        return f"/run/{quote(model, safe='@/').replace('..', '%2E%2E')}"

    def body(self, request: Request) -> Json:
        names = {call.id: call.name for e in request.entries if isinstance(e, Answered) for call in e.calls}
        messages = [
            message
            | {"content": message["content"] or ""}
            | present(name=names.get(message.get("tool_call_id", "")))
            for message in chat_messages(request)
        ]
        limit = request.max_output_tokens or _MAX_OUTPUT
        controls = request.controls
        tools = [] if controls.tool_choice == "none" else chat_tools(request)
        for schema in (tool["function"]["parameters"] for tool in tools):
            schema["properties"] = {name: _typed(each) for name, each in schema.get("properties", {}).items()}
        return present(
            messages=messages,
            tools=tools,
            stream=not controls.format,  # JSON mode does not stream.
            max_tokens=limit,
            response_format=controls.format and _format(controls.format),
            **sampling(controls),
        )

    def reader(self) -> Reader:
        return _Reader()


def _format(wanted: JsonFormat) -> Json:
    schema = described_schema(wanted)
    return {"type": "json_object"} if schema is None else {"type": "json_schema", "json_schema": schema}


def _can_be_typed(parameters: Json) -> bool:
    try:
        typed = [_typed(each) for each in parameters.get("properties", {}).values()]
    except (AttributeError, LookupError, TypeError, StopIteration):
        return False
    return not any("$ref" in each for each in typed)


def _typed(schema: Json) -> Json:
    """The API requires one type and a description of every parameter, and knows no other keyword."""
    choices = schema.get("anyOf") or [schema]
    first: Json = next((choice for choice in choices if choice.get("type") != "null"), {})
    merged = {"description": "", **first, **{name: v for name, v in schema.items() if name != "anyOf"}}
    if "items" in merged:  # It may drop them on the way to the model.
        items = json.dumps(merged["items"], separators=(",", ":"))
        merged["description"] = f"{merged['description']} Each item: {items}".strip()
    kind = merged.get("type", "string")
    return merged | {"type": kind if isinstance(kind, str) else next(k for k in kind if k != "null")}


class _Reader(ChatReader):
    def whole(self, document: Json) -> None:
        result = document.get("result", document)
        if not result.keys() & {"response", "tool_calls", "choices"}:
            raise KeyError("response")
        self._read(result, whole=True)
        self.finished = True

    def event(self, event: Json) -> None:
        self._read(event, whole=False)

    def _read(self, event: Json, *, whole: bool) -> None:
        if event.get("choices"):
            super().event(event)
            return
        # Text that is valid JSON, such as one digit, arrives parsed.
        text = event.get("response")
        content = text if isinstance(text, str | None) else json.dumps(text)
        self.read_message({"content": content, "tool_calls": event.get("tool_calls")}, whole=whole)
        self.read_usage(event.get("usage"))
        self.read_ending(event.get("finish_reason"))
