"""OpenAI Responses, without state on the server: reasoning travels with the conversation, encrypted."""

import json
from collections.abc import Iterator

from verilane.contracts.messages import Controls, JsonFormat
from verilane.native.providers.faults import classify, passing
from verilane.native.providers.history import Answered, Call, Said
from verilane.native.providers.pieces import called, thought, wrote
from verilane.native.providers.wires.base import (
    NO_STREAMS,
    Answer,
    Json,
    RawCall,
    Reader,
    Request,
    Wire,
    as_arguments,
    inclusive_usage,
    named_schema,
    present,
)

_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class Responses(Wire):
    optional = {
        "stream": NO_STREAMS,
        "include": r"[Ee]ncrypted content is not supported|['\"`]include['\"`]",
        "prompt_cache_key": "prompt_cache_key",
    }
    without = ("frequency_penalty", "presence_penalty", "seed", "stop")

    def path(self, base: str, model: str) -> str:
        return "/responses"

    def body(self, request: Request) -> Json:
        effort, controls = request.effort, request.controls
        return present(
            model=request.model,
            instructions=request.system,
            input=list(_items(request)),
            # Strict mode, the default here, would make every optional parameter required.
            tools=[{"type": "function", "strict": False, **tool.model_dump()} for tool in request.tools],
            stream=True,
            store=False,
            include=["reasoning.encrypted_content"],
            reasoning=effort and {"effort": effort},
            max_output_tokens=request.max_output_tokens,
            prompt_cache_key=request.cache_key,
            temperature=controls.temperature,
            top_p=controls.top_p,
            tool_choice=_choice(controls),
            parallel_tool_calls=None if controls.parallel_calls else False,
            text=present(format=controls.format and _format(controls.format), verbosity=controls.verbosity),
            user=controls.user,
        )

    def reader(self) -> Reader:
        return _Reader()


def _choice(controls: Controls) -> Json | str | None:
    if controls.tool:
        return {"type": "function", "name": controls.tool}
    return None if controls.tool_choice == "auto" else controls.tool_choice


def _format(wanted: JsonFormat) -> Json:
    if wanted.json_schema is None:
        return {"type": "json_object"}
    return {"type": "json_schema", **named_schema(wanted)}


def _items(request: Request) -> Iterator[Json]:
    for entry in request.entries:
        if isinstance(entry, Said):
            yield {"role": "user", "content": entry.text}
            continue
        yield from _answer(entry)
        for call in entry.calls:
            yield {"type": "function_call_output", "call_id": call.id, "output": call.result}


def _answer(entry: Answered) -> list[Json]:
    if entry.parts and sum(part["type"] == "function_call" for part in entry.parts) == len(entry.calls):
        calls = iter(entry.calls)
        return [
            part | _call(next(calls)) if part["type"] == "function_call" else part for part in entry.parts
        ]
    said = [{"role": "assistant", "content": entry.text}] if entry.text.strip() else []
    return [*said, *map(_call, entry.calls)]


def _call(call: Call) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


class _Reader(Reader):
    def __init__(self) -> None:
        self._items: list[Json] = []
        self._deltas: list[str] = []
        self._response: Json = {}
        self._writing: object = None
        self._calls: dict[object, tuple[int, str]] = {}

    def event(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind == "response.output_text.delta":
            if self._deltas and event.get("output_index") != self._writing:
                wrote("\n\n")  # As `collect` joins messages.
            self._writing = event.get("output_index")
            self._deltas.append(event["delta"])
            wrote(event["delta"])
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            thought(event.get("delta") or "")
        elif kind == "response.output_item.added" and event["item"].get("type") == "function_call":
            self._calls[event.get("output_index")] = len(self._calls), str(event["item"].get("name") or "")
        elif kind == "response.function_call_arguments.delta" and event.get("output_index") in self._calls:
            called(*self._calls[event.get("output_index")], event.get("delta") or "")
        elif kind in _ENDINGS:
            self._end(event["response"], failed=kind == "response.failed")

    def whole(self, document: Json) -> None:
        self._items = document["output"]
        self._end(document, failed=False)

    def _end(self, response: Json, *, failed: bool) -> None:
        if response.get("error"):
            raise classify(None, json.dumps(response["error"]))
        if failed or response.get("status") in ("failed", "cancelled", "in_progress", "queued"):
            raise passing(f"the response ended as `{response.get('status', 'failed')}`")
        self._response, self.finished, self.closed = response, True, True

    def collect(self) -> Answer:
        items, answer = self._response.get("output") or self._items, Answer()
        texts, thoughts = [], []
        for item in items:
            content = item.get("content") or []
            if item["type"] == "message":
                texts.append("".join(part.get("text") or part.get("refusal") or "" for part in content))
                if any(part.get("type") == "refusal" for part in content):
                    answer.stop = "refusal"
            elif item["type"] == "reasoning":
                thoughts += [part["text"] for part in item.get("summary") or content]
            elif item["type"] == "function_call":
                call_id, arguments = str(item.get("call_id") or ""), as_arguments(item.get("arguments"))
                answer.calls.append(RawCall(call_id, str(item["name"]), arguments))
        answer.text = "\n\n".join(filter(None, texts)) or "".join(self._deltas)
        answer.thought, answer.parts = "\n\n".join(thoughts), _replay(items)
        if self._response.get("status") == "incomplete":
            reason = (self._response.get("incomplete_details") or {}).get("reason")
            answer.stop = "refusal" if reason == "content_filter" else "length"
        usage = self._response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        answer.usage = inclusive_usage(
            usage.get("input_tokens"),
            details.get("cached_tokens"),
            details.get("cache_write_tokens"),
            usage.get("output_tokens"),
        )
        return answer


def _replay(items: list[Json]) -> list[Json]:
    """A reasoning item and the item after it are refused without each other, so all go back or none."""
    kept = []
    for item in items:
        if item["type"] == "function_call":
            kept.append(present(type="function_call", id=item.get("id")))
        elif item["type"] == "message":
            content = [
                {"type": "output_text", "text": part["text"], "annotations": []} if "text" in part else part
                for part in item.get("content") or []
            ]
            known = present(id=item.get("id"), phase=item.get("phase"))
            kept.append(
                {"type": "message", "role": "assistant", "status": "completed", "content": content} | known
            )
        elif item["type"] == "reasoning":
            known = present(**{name: item.get(name) for name in ("id", "content", "encrypted_content")})
            if not known.keys() - {"id"}:
                return []
            kept.append({"type": "reasoning", "summary": item.get("summary") or []} | known)
    while kept and kept[-1]["type"] == "reasoning":
        kept.pop()
    return kept
