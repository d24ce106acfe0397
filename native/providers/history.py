"""Make any conversation one that every API accepts, whichever models took part in it.

The result starts and ends with the user's side, answers each call exactly once and at once, and holds
no empty message, broken arguments, unusable id or other model's reasoning. The start of a conversation
always comes out the same, which prompt caches depend on.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from verilane.contracts.json_text import load_json
from verilane.contracts.messages import Message, Replay, ToolCall


@dataclass
class Call:
    id: str
    name: str
    args: dict[str, Any]
    result: str = "This call was not carried out."
    is_error: bool = True

    @property
    def arguments(self) -> str:
        return json.dumps(self.args, ensure_ascii=False)


@dataclass
class Said:
    """By the user."""

    text: str


@dataclass
class Answered:
    """By a model. Each call carries its result."""

    text: str
    calls: list[Call] = field(default_factory=list)
    parts: list[dict[str, Any]] = field(default_factory=list)
    """The wire's own record of this answer, when the same model is asked again."""


Entry = Said | Answered


def prepare(messages: list[Message], is_own: Callable[[Replay], bool], *, with_tools: bool) -> list[Entry]:
    entries = _paired(messages, is_own)
    merged: list[Entry] = []
    for entry in entries if with_tools else _as_text(entries):
        last = merged[-1] if merged else None
        if not (entry.text.strip() or (isinstance(entry, Answered) and entry.calls)):
            continue
        if isinstance(entry, Said) and isinstance(last, Said):
            last.text += f"\n\n{entry.text}"
            continue
        if isinstance(entry, Answered) and _users_turn(last):
            merged.append(Said("Continue."))
        merged.append(entry)
    return [*merged, Said("Continue.")] if _users_turn(merged[-1] if merged else None) else merged


def fresh_id(seed: str, taken: set[str]) -> str:
    """Nine letters and digits, the one form that every API takes."""
    while (seed := hashlib.sha256(seed.encode(errors="replace")).hexdigest()[:9]) in taken:
        pass
    return seed


def _users_turn(last: Entry | None) -> bool:
    return last is None or (isinstance(last, Answered) and not last.calls)


def _paired(messages: list[Message], is_own: Callable[[Replay], bool]) -> list[Entry]:
    entries: list[Entry] = []
    taken: set[str] = set()
    waiting: list[tuple[str, Call]] = []
    for message in messages:
        if message.role == "assistant":
            own = is_own(message.replay) if message.replay else None
            waiting = [(call.id, _call(call, own, taken)) for call in message.tool_calls]
            parts = message.replay.parts if own and message.replay else []
            entries.append(Answered(message.text, [call for _, call in waiting], parts))
        elif message.role == "user":
            entries.append(Said(message.text))
        elif found := next((pair for pair in waiting if pair[0] == message.call_id), None):
            waiting.remove(found)
            found[1].result = message.text if message.text.strip() else "(no output)"
            found[1].is_error = message.is_error
        else:
            entries.append(Said(f"The result of an earlier tool call:\n{message.text}"))
    return entries


def _call(call: ToolCall, own: bool | None, taken: set[str]) -> Call:
    """`own` is None when the author is unknown."""
    keep = own or (own is None and re.fullmatch(r"[\w-]{1,40}", call.id, re.ASCII))
    call_id = call.id if keep and call.id not in taken else fresh_id(call.id, taken)
    taken.add(call_id)
    name = re.sub(r"^(?![A-Za-z_])|[^\w-]", "_", call.name, flags=re.ASCII)[:64]
    return Call(call_id, name, _object(call.arguments))


def _object(arguments: str) -> dict[str, Any]:
    """Servers parse the history's arguments too. Broken ones stay visible, so the model sees its mistake."""
    try:
        value = load_json(arguments.strip() or "{}")
        json.dumps(value, allow_nan=False)
    except ValueError:
        value = None
    return value if isinstance(value, dict) else {"invalid_json": arguments[:2000]}


def _as_text(entries: list[Entry]) -> Iterator[Entry]:
    """Some APIs refuse tool calls in a request that offers no tools."""
    for entry in entries:
        if isinstance(entry, Said):
            yield entry
            continue
        lines = [entry.text, *(f"[called {call.name} with {call.arguments}]" for call in entry.calls)]
        yield Answered("\n".join(filter(None, lines)))
        for call in entry.calls:
            yield Said(f"[result of {call.name}]\n{call.result}")
