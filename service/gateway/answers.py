"""From a model's turn to a Chat completion: whole, or in chunks while it is being written."""

import secrets
import time
from collections.abc import Callable
from typing import Any

from verilane.contracts.agent import Usage
from verilane.contracts.messages import ModelTurn
from verilane.native.providers.pieces import Piece, mended
from verilane.service.gateway import shapes
from verilane.service.gateway.replays import new_call_id
from verilane.service.web import Refusal

_FINISH: dict[str, shapes.FinishReason] = {
    "end": "stop",
    "tool_calls": "tool_calls",
    "length": "length",
    "refusal": "content_filter",
}


def heading(model: str) -> dict[str, Any]:
    return {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model}


def completion(head: dict[str, Any], turn: ModelTurn, ids: list[str]) -> shapes.ChatCompletion:
    calls = [
        shapes.AnswerToolCall(
            id=call_id,
            type="function",
            function=shapes.FunctionCall(name=call.name, arguments=call.arguments),
        )
        for call_id, call in zip(ids, turn.message.tool_calls, strict=True)
    ]
    more: dict[str, Any] = {"reasoning_content": turn.thought, "tool_calls": calls}
    message = shapes.AnswerMessage(
        role="assistant",
        content=turn.message.text or (None if calls else ""),
        refusal=None,
        **{name: value for name, value in more.items() if value},
    )
    choice = shapes.Choice(index=0, message=message, finish_reason=_FINISH[turn.stop_reason], logprobs=None)
    return shapes.ChatCompletion(**head, object="chat.completion", choices=[choice], usage=tokens(turn.usage))


def tokens(usage: Usage) -> shapes.TokenUsage | None:
    """None where the provider counted nothing, which is not a count of zero."""
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    cached = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    known = {name: count for name, count in cached.items() if count is not None}
    prompt = usage.input_tokens + sum(known.values())
    return shapes.TokenUsage(
        prompt_tokens=prompt,
        completion_tokens=usage.output_tokens,
        total_tokens=prompt + usage.output_tokens,
        prompt_tokens_details=shapes.PromptTokensDetails(**known),
    )


class _Text:
    """What the client has of one growing string."""

    def __init__(self) -> None:
        self.sent: list[str] = []
        self._half = ""

    def add(self, piece: str) -> str:
        """What can be sent: the first half of a surrogate pair waits for the second."""
        text = self._half + piece
        self._half = text[-1:] if "\ud800" <= text[-1:] <= "\udbff" else ""
        if text := mended(text.removesuffix(self._half)):
            self.sent.append(text)
        return text

    def rest(self, whole: str) -> str:
        """What the client lacks. Some providers stream nothing, and some trim what they streamed."""
        sent, self._half = "".join(self.sent), ""
        if whole.startswith(sent):
            return whole[len(sent) :]
        if whole.lstrip().startswith(sent.strip()):
            return whole.lstrip()[len(sent.strip()) :]
        raise _changed()


def _changed() -> Refusal:
    return Refusal(502, "provider_error", "The provider took back a part of the answer that was sent.")


class Chunks:
    """Passes pieces on as they come. At the end, the client has exactly the turn, or an error."""

    def __init__(self, head: dict[str, Any], with_usage: bool, write: Callable[[bytes], None]) -> None:
        self._head, self._with_usage, self._write = head, with_usage, write
        self._text, self._thought = _Text(), _Text()
        self._calls: list[tuple[str, _Text]] = []
        self._held: set[int] = set()
        self._began = False
        self.ids: list[str] = []

    def take(self, piece: Piece) -> None:
        if piece.kind == "restart":
            if self._began:
                raise _changed()
            self._text, self._thought, self._held = _Text(), _Text(), set()
        elif piece.kind == "text":
            self._say("content", self._text.add(piece.text))
        elif piece.kind == "thought":
            self._say("reasoning_content", self._thought.add(piece.text))
        elif piece.place > len(self._calls) or piece.place in self._held or not piece.name:
            self._held.add(piece.place)  # Clients expect indexes in order, each beginning with its name.
        else:
            self._call(piece.place, mended(piece.name), piece.text)

    def finish(self, turn: ModelTurn) -> None:
        calls = turn.message.tool_calls
        if [name for name, _ in self._calls] != [call.name for call in calls[: len(self._calls)]]:
            raise _changed()
        self._say("reasoning_content", "" if self._thought.sent else turn.thought)
        self._say("content", self._text.rest(turn.message.text))
        for place, call in enumerate(calls):
            begun = place < len(self._calls)
            self._call(
                place, call.name, self._calls[place][1].rest(call.arguments) if begun else call.arguments
            )
        self._delta(shapes.Delta(), _FINISH[turn.stop_reason])
        if self._with_usage:
            self._chunk([], tokens(turn.usage))
        self._write(b"[DONE]")

    def _say(self, field: str, text: str) -> None:
        if text:
            self._delta(shapes.Delta.model_validate({field: text}))

    def _call(self, place: int, name: str, arguments: str) -> None:
        if place == len(self._calls):
            self._calls.append((name, _Text()))
            self.ids.append(new_call_id())
            function = shapes.FunctionDelta(name=name, arguments="")
            call = shapes.ToolCallDelta(index=place, id=self.ids[-1], type="function", function=function)
            self._delta(shapes.Delta(tool_calls=[call]))
        if text := self._calls[place][1].add(arguments):
            call = shapes.ToolCallDelta(index=place, function=shapes.FunctionDelta(arguments=text))
            self._delta(shapes.Delta(tool_calls=[call]))

    def _delta(self, delta: shapes.Delta, finish: shapes.FinishReason | None = None) -> None:
        if not self._began:
            self._began = True
            self._delta(shapes.Delta(role="assistant", content=None if delta.tool_calls else ""))
        self._chunk([shapes.ChunkChoice(index=0, delta=delta, finish_reason=finish)])

    def _chunk(self, choices: list[shapes.ChunkChoice], usage: shapes.TokenUsage | None = None) -> None:
        fields = self._head | ({"usage": usage} if self._with_usage else {})
        self._write(
            shapes.ChatCompletionChunk(**fields, object="chat.completion.chunk", choices=choices).encoded()
        )
