"""Signed reasoning that a provider wants back with tool results. Chat has no field for it, so it waits here.

It is found again by the ids that the gateway gave to the answer's calls. They are random, so only the client
that got them can name it. The client's text and arguments always win: an edited answer gets no reasoning.
"""

import hashlib
import json
import secrets
import string
from collections import OrderedDict

from verilane.contracts.messages import Message

MOST_BYTES = 64 * 2**20
_OVERHEAD = 300
"""Of one entry, so that their number is bounded too."""


def new_call_id() -> str:
    """Nine letters and digits, which every API takes as they are once the entry is gone."""
    return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))


class Replays:
    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._kept: OrderedDict[bytes, bytes] = OrderedDict()
        self._room = self._most = most_bytes

    def keep(self, model: str, original: Message, ids: list[str]) -> None:
        """`original` has the provider's ids, and `ids` are those that the client got instead."""
        if not ids:
            return
        calls = [call.model_copy(update={"arguments": ""}) for call in original.tool_calls]
        data = original.model_copy(update={"text": "", "tool_calls": calls}).model_dump_json().encode()
        if len(data) + _OVERHEAD > self._most // 8:  # One answer may not push out all the others.
            return
        self._kept[_key(model, original, ids)] = data
        self._room -= len(data) + _OVERHEAD
        while self._room < 0:
            self._room += len(self._kept.popitem(last=False)[1]) + _OVERHEAD

    def restored(self, model: str, messages: list[Message]) -> list[Message]:
        """With the reasoning and the ids that the provider gave, where they are still known."""
        found, theirs = [], {}
        for message in messages:
            if message.role == "assistant":
                ids = [call.id for call in message.tool_calls]
                message = self._original(_key(model, message, ids), message) if ids else message
                theirs = dict(zip(ids, (call.id for call in message.tool_calls), strict=True))
            elif message.call_id in theirs:
                message = message.model_copy(update={"call_id": theirs[message.call_id]})
            found.append(message)
        return found

    def _original(self, key: bytes, given: Message) -> Message:
        if key not in self._kept:
            return given
        self._kept.move_to_end(key)
        kept = Message.model_validate_json(self._kept[key])
        pairs = zip(given.tool_calls, kept.tool_calls, strict=True)
        calls = [call.model_copy(update={"id": original.id}) for call, original in pairs]
        return given.model_copy(update={"tool_calls": calls, "replay": kept.replay})


def _key(model: str, message: Message, ids: list[str]) -> bytes:
    """Clients trim and rejoin text, so white space does not count."""
    known = [model, ids, [call.name for call in message.tool_calls], "".join(message.text.split())]
    return hashlib.sha256(json.dumps(known).encode()).digest()
