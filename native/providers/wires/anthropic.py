"""Anthropic Messages."""

from collections.abc import Iterator

from verilane.contracts.agent import Usage
from verilane.contracts.messages import Controls, ToolSpec
from verilane.native.providers.history import Answered, Call, Said
from verilane.native.providers.pieces import called, thought, wrote
from verilane.native.providers.wires.base import (
    Answer,
    Json,
    RawCall,
    Reader,
    Request,
    Stop,
    Wire,
    as_arguments,
    by_role,
    count,
    described_schema,
    present,
)

_MAX_OUTPUT = 32_000
"""The API wants a figure. A model with a lower limit names it, and is asked again."""
_CACHE = {"cache_control": {"type": "ephemeral"}}
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}
_DELTAS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class Anthropic(Wire):
    without = ("frequency_penalty", "presence_penalty", "seed", "verbosity")

    def lacks(self, controls: Controls, tools: list[ToolSpec]) -> Iterator[tuple[str, str]]:
        yield from super().lacks(controls, tools)
        if (controls.temperature or 0) > 1:
            yield "temperature", "above 1"
        if controls.effort == "minimal":
            yield "effort", "`minimal`"
        if controls.format and controls.format.json_schema is None:
            yield "format", "without a schema"

    def headers(self, key: str | None) -> dict[str, str]:
        return present(**{"x-api-key": key, "anthropic-version": "2023-06-01"})

    def listing(self, base: str) -> str:
        return "/v1/models"

    def path(self, base: str, model: str) -> str:
        return "/v1/messages"

    def body(self, request: Request) -> Json:
        messages, effort = by_role(_turns(request), "content"), request.effort
        controls = request.controls
        schema = described_schema(controls.format) if controls.format else None
        # The last mark writes the cache. The one before it is where the previous request wrote, which
        # the API would not look back to across many parallel calls.
        for message in [each for each in messages if each["role"] == "user"][-2:]:
            message["content"][-1] |= _CACHE
        return present(
            model=request.model,
            max_tokens=request.max_output_tokens or _MAX_OUTPUT,
            system=request.system and [{"type": "text", "text": request.system, **_CACHE}],
            messages=messages,
            tools=[
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                | present(strict=tool.strict or None)
                for tool in request.tools
            ],
            stream=True,
            thinking=effort and {"type": "disabled" if effort == "none" else "adaptive"},
            output_config=present(
                effort=None if effort == "none" else effort,
                format=None if schema is None else {"type": "json_schema", "schema": schema},
            ),
            # 1 is the default of each, and some models refuse a request that names both, or either.
            temperature=None if controls.temperature == 1 else controls.temperature,
            top_p=None if controls.top_p == 1 else controls.top_p,
            stop_sequences=controls.stop,
            tool_choice=_choice(controls),
            metadata=present(user_id=controls.user),
        )

    def reader(self) -> Reader:
        return _Reader()


def _choice(controls: Controls) -> Json | None:
    kind = "tool" if controls.tool else "any" if controls.tool_choice == "required" else controls.tool_choice
    single = not controls.parallel_calls and kind != "none"
    choice = present(type=kind, name=controls.tool, disable_parallel_tool_use=single or None)
    return None if choice == {"type": "auto"} else choice


def _turns(request: Request) -> Iterator[tuple[str, list[Json]]]:
    for entry in request.entries:
        if isinstance(entry, Said):
            yield "user", [{"type": "text", "text": entry.text}]
        else:
            yield "assistant", _answer(entry)
            yield "user", [_result(call) for call in entry.calls]


def _answer(entry: Answered) -> list[Json]:
    uses = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.args} for call in entry.calls
    ]
    if entry.parts and sum(part["type"] == "tool_use" for part in entry.parts) == len(uses):
        return [uses.pop(0) if part["type"] == "tool_use" else part for part in entry.parts]
    return [*([{"type": "text", "text": entry.text}] if entry.text.strip() else []), *uses]


def _result(call: Call) -> Json:
    return {"type": "tool_result", "tool_use_id": call.id, "content": call.result, "is_error": call.is_error}


class _Reader(Reader):
    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[int, dict[str, list[str]]] = {}
        self._usage: Json = {}
        self._reason = ""

    def whole(self, document: Json) -> None:
        self._blocks = dict(enumerate(document["content"]))
        self._usage, self._reason = document.get("usage") or {}, document.get("stop_reason") or ""
        self.finished = True

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._usage = dict(event["message"].get("usage") or {})
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                self._pieces[event["index"]] = {}
                wrote(event["content_block"].get("text") or "")
            case "content_block_delta" if name := _DELTAS.get(event["delta"]["type"]):
                self._pieces[event["index"]].setdefault(name, []).append(event["delta"][name])
                self._tell(event["index"], name, event["delta"][name])
            case "message_delta":
                self._usage |= present(**event.get("usage") or {})
                self._reason = event["delta"].get("stop_reason") or self._reason
                self.finished = bool(self._reason)
            case "message_stop":
                self.finished = self.closed = True

    def _tell(self, index: int, name: str, piece: str) -> None:
        if name == "text":
            wrote(piece)
        elif name == "thinking":
            thought(piece)
        elif name == "partial_json" and self._blocks[index]["type"] == "tool_use":
            uses = [each for each, block in self._blocks.items() if block["type"] == "tool_use"]
            called(uses.index(index), str(self._blocks[index]["name"]), piece)

    def collect(self) -> Answer:
        usage = Usage(
            input_tokens=count(self._usage.get("input_tokens")),
            cache_read_tokens=count(self._usage.get("cache_read_input_tokens")),
            cache_write_tokens=count(self._usage.get("cache_creation_input_tokens")),
            output_tokens=count(self._usage.get("output_tokens")),
        )
        answer = Answer(stop=_STOPS.get(self._reason, "end"), usage=usage)
        for index, block in self._blocks.items():
            for name, pieces in self._pieces.get(index, {}).items():
                block[name] = (block.get(name) or "") + "".join(pieces)
            match block["type"]:
                case "text":
                    answer.text += block["text"]
                    answer.parts += [{"type": "text", "text": block["text"]}] if block["text"].strip() else []
                case "thinking":
                    answer.thought += block.get("thinking") or ""
                    answer.parts += [block] if block.get("signature") else []
                case "redacted_thinking":
                    answer.parts.append(block)
                case "tool_use":
                    arguments = block.get("partial_json") or as_arguments(block.get("input"))
                    answer.calls.append(RawCall(str(block.get("id") or ""), str(block["name"]), arguments))
                    answer.parts.append({"type": "tool_use"})
        while answer.parts and answer.parts[-1]["type"].endswith("thinking"):
            answer.parts.pop()  # A message may not end in one.
        return answer
