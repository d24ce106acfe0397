"""OpenAI Chat Completions, as OpenAI and the many compatible servers speak it."""

import json
from collections.abc import Iterator
from typing import Any

from verilane.contracts.agent import Usage
from verilane.contracts.messages import Controls, JsonFormat
from verilane.native.providers.faults import classify, passing
from verilane.native.providers.history import Answered, Said
from verilane.native.providers.pieces import called, thought, wrote
from verilane.native.providers.wires.base import (
    NO_STREAMS,
    Answer,
    Json,
    RawCall,
    Reader,
    Request,
    Stop,
    Wire,
    as_arguments,
    inclusive_usage,
    named_schema,
    present,
)

_STOPS: dict[str, Stop] = {"length": "length", "model_length": "length", "content_filter": "refusal"}
_REASONING = ("reasoning_content", "reasoning")


class Chat(Wire):
    optional = {
        "stream": NO_STREAMS,
        "stream_options": f"{NO_STREAMS}|stream_options|include_usage",
        "prompt_cache_key": "prompt_cache_key",
    }

    def path(self, base: str, model: str) -> str:
        return "/chat/completions"

    def body(self, request: Request) -> Json:
        vendor, messages = request.endpoint.vendor, list(chat_messages(request))
        if vendor.name == "openrouter" and request.model.startswith("anthropic/"):
            for message in (messages[0], messages[-1]):
                _mark_for_caching(message)
        openai = request.endpoint.url.startswith("https://api.openai.com/")
        controls = request.controls
        return present(
            model=request.model,
            messages=messages,
            tools=chat_tools(request),
            stream=True,
            stream_options={"include_usage": True},
            reasoning_effort=request.effort,
            prompt_cache_key=request.cache_key if openai else controls.cache_key,
            **sampling(controls),
            stop=controls.stop,
            tool_choice=_choice(controls),
            parallel_tool_calls=None if controls.parallel_calls else False,
            response_format=controls.format and _format(controls.format),
            verbosity=controls.verbosity,
            user=controls.user,
            **{"max_completion_tokens" if openai else "max_tokens": request.max_output_tokens},
        )

    def reader(self) -> Reader:
        return ChatReader()


def sampling(controls: Controls) -> Json:
    return controls.model_dump(
        include={"temperature", "top_p", "frequency_penalty", "presence_penalty", "seed"}
    )


def _choice(controls: Controls) -> Json | str | None:
    if controls.tool:
        return {"type": "function", "function": {"name": controls.tool}}
    return None if controls.tool_choice == "auto" else controls.tool_choice


def _format(wanted: JsonFormat) -> Json:
    if wanted.json_schema is None:
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": named_schema(wanted)}


def chat_tools(request: Request) -> list[Json]:
    return [{"type": "function", "function": tool.model_dump()} for tool in request.tools]


def chat_messages(request: Request) -> Iterator[Json]:
    if request.system:
        yield {"role": "system", "content": request.system}
    for entry in request.entries:
        if isinstance(entry, Said):
            yield {"role": "user", "content": entry.text}
            continue
        yield _assistant(entry)
        for call in entry.calls:
            yield {"role": "tool", "tool_call_id": call.id, "content": call.result}


def _assistant(entry: Answered) -> Json:
    kept = entry.parts[0] if entry.parts else {}
    extras = kept.get("calls", {})
    calls = [
        {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
        | extras.get(str(index), {})
        for index, call in enumerate(entry.calls)
    ]
    message = {"role": "assistant", "content": entry.text if entry.text.strip() else None}
    return {**message, **present(tool_calls=calls), **kept.get("message", {})}


def _mark_for_caching(message: Json) -> None:
    if isinstance(text := message["content"], str):
        message["content"] = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]


class ChatReader(Reader):
    def __init__(self) -> None:
        self._text: list[str] = []
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[Json] = []
        self._calls: list[RawCall] = []
        self._open: dict[object, int] = {}
        self._extras: Json = {}
        self._stop: Stop = "end"
        self._usage = Usage()
        self._began = False

    def done(self) -> None:
        self.finished = self._began

    def whole(self, document: Json) -> None:
        if not document["choices"]:
            raise passing("the answer holds no choice")
        self.event(document)
        self.finished = True

    def event(self, event: Json) -> None:
        self.read_usage(event.get("usage"))
        for choice in (event.get("choices") or [])[:1]:
            if choice.get("error"):
                raise classify(None, json.dumps(choice["error"]))
            delta = choice.get("delta")
            self.read_message(delta or choice.get("message") or {}, whole=not delta)
            self.read_ending(choice.get("finish_reason"))

    def read_ending(self, reason: str | None) -> None:
        if reason in ("error", "network_error", "insufficient_system_resource", "abort"):
            raise passing(f"the model stopped with `{reason}`")
        if reason:
            self.finished, self._stop = True, _STOPS.get(reason, self._stop)

    def read_usage(self, usage: Json | None) -> None:
        if not usage:
            return
        details = usage.get("prompt_tokens_details") or {}
        self._usage = inclusive_usage(
            usage.get("prompt_tokens"),
            details.get("cached_tokens", usage.get("prompt_cache_hit_tokens")),
            details.get("cache_write_tokens"),
            usage.get("completion_tokens"),
        )
        # OpenRouter's own figure. With the user's own upstream key it is only OpenRouter's fee.
        if (
            isinstance(cost := usage.get("cost"), int | float)
            and 0 <= cost < 1e6
            and not usage.get("is_byok")
        ):
            self._usage = self._usage.model_copy(update={"cost_usd": float(cost)})

    def read_message(self, message: Json, *, whole: bool) -> None:
        self._began = True
        thought(next((text for name in _REASONING if isinstance(text := message.get(name), str)), ""))
        self._read_content(message.get("content") or "")
        if refusal := message.get("refusal"):
            self._read_content(refusal)
            self._stop = "refusal"
        for name in _REASONING:
            if isinstance(message.get(name), str):
                self._reasoning.setdefault(name, []).append(message[name])
        for detail in message.get("reasoning_details") or []:
            self._read_detail(detail)
        for piece in message.get("tool_calls") or []:
            self._read_call(piece, whole)

    def _read_content(self, content: Any) -> None:
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        self._text.append(content)
        wrote(content)

    def _read_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed block in fragments, and wants it back in one piece."""
        last = self._details[-1] if self._details else {}
        name = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if name and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            last.update(present(**detail), **{name: (last.get(name) or "") + (detail.get(name) or "")})
        else:
            self._details.append(dict(detail))

    def _read_call(self, piece: Json, whole: bool) -> None:
        function = piece.get("function") or piece
        call_id, name = str(piece.get("id") or ""), str(function.get("name") or "")
        arguments, index = as_arguments(function.get("arguments")), piece.get("index")
        if not (call_id or name or arguments):
            return
        place = self._open.get(index, len(self._calls) - 1 if index is None and self._calls else None)
        if place is None or whole or _starts_another(self._calls[place], call_id, name, arguments):
            place = len(self._calls)
            self._calls.append(RawCall())
        self._open[index], call = place, self._calls[place]
        call.id, call.arguments = call.id or call_id, call.arguments + arguments
        call.name += "" if name == call.name else name
        called(place, call.name, arguments)
        if extra := piece.get("extra_content"):  # Gemini's signature.
            self._extras[str(place)] = {"extra_content": extra}

    def collect(self) -> Answer:
        reasoning = {name: "".join(pieces) for name, pieces in self._reasoning.items()}
        message = {"reasoning_details": self._details} if self._details else reasoning
        kept = present(message=message, calls=self._extras)
        return Answer(
            text="".join(self._text),
            thought=next(filter(None, reasoning.values()), ""),
            calls=self._calls,
            parts=[kept] if kept else [],
            stop=self._stop,
            usage=self._usage,
        )


def _starts_another(call: RawCall, call_id: str, name: str, arguments: str) -> bool:
    """Some servers number every call 0, or not at all. Others repeat the name, or vary the id, within one."""
    if not (name and call.name):
        return False
    if call_id and call.id and call_id != call.id:
        return True
    if not (arguments.lstrip().startswith("{") or name != call.name):
        return False
    try:
        json.loads(call.arguments)
    except (ValueError, RecursionError):
        return False
    return True
