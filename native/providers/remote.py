"""One model behind HTTP: a wire writes the request and reads the answer."""

import hashlib
import json
import re
from functools import cached_property
from typing import Any

from verilane.contracts.messages import Controls, Message, ModelTurn, Replay, ToolCall, ToolSpec
from verilane.contracts.verdicts import Failure
from verilane.native.providers import history
from verilane.native.providers.faults import CallError, passing, stated_window
from verilane.native.providers.pieces import mended, take_back
from verilane.native.providers.prices import listed_window, priced
from verilane.native.providers.transport import Connection
from verilane.native.providers.windows import served_window
from verilane.native.providers.wires import WIRES
from verilane.native.providers.wires.base import Answer, Json, Request

_STALE_REASONING = re.compile(r"signature|thinking|encrypted.content|reasoning", re.IGNORECASE)
_OUTPUT_LIMIT = re.compile(r"max_tokens: \d+ > (\d{1,9})")


class RemoteModel:
    def __init__(self, name: str, model: str, connection: Connection) -> None:
        self.name, self._model, self._connection = name, model, connection
        self._endpoint = connection.endpoint
        self._vendor, self._wire = self._endpoint.vendor, WIRES[self._endpoint.wire]
        self._max_output = self._vendor.max_output_tokens
        self._window: int | None = None
        self._asked_for_window = False
        self._refused_fields: set[str] = set()
        self._refused_replays: set[str] = set()

    @property
    def context_tokens(self) -> int | None:
        known = [size for size in (self._vendor.context_tokens, self._window) if size]
        return min(known) if known else self._listed_window

    @cached_property
    def _listed_window(self) -> int | None:
        return listed_window(self._endpoint, self._model)

    async def attempt(self, system: str, messages: list[Message], tools: list[ToolSpec]) -> ModelTurn:
        turn = await self.answer(system, messages, tools, Controls())
        if not self._asked_for_window:
            self._asked_for_window = True
            self._window = await served_window(self._connection, self._model) or self._window
        return turn

    async def answer(
        self, system: str, messages: list[Message], tools: list[ToolSpec], controls: Controls
    ) -> ModelTurn:
        """`controls` may hold nothing that the wire `lacks`."""
        while True:
            request, base = self._request(system, messages, tools, controls), self._connection.base
            body = {k: v for k, v in self._wire.body(request).items() if k not in self._refused_fields}
            try:
                return self._turn(await self._exchange(body), messages)
            except CallError as error:
                # Another call on this connection may have found the right path meanwhile.
                if base == self._connection.base and not self._adapt(error, request, body):
                    raise self._explained(error) from None
                take_back()

    def _request(
        self, system: str, messages: list[Message], tools: list[ToolSpec], controls: Controls
    ) -> Request:
        author = (self.name, self._endpoint.wire)
        entries = history.prepare(messages, lambda r: (r.model, r.wire) == author, with_tools=bool(tools))
        for entry in entries if self._refused_replays else ():
            if isinstance(entry, history.Answered) and _digest(entry.parts) in self._refused_replays:
                entry.parts = []
        return Request(
            model=self._model,
            system=system.strip() and system,
            entries=entries,
            tools=tools,
            endpoint=self._endpoint,
            max_output_tokens=min(filter(None, [self._max_output, controls.max_output_tokens]), default=None),
            cache_key=controls.cache_key or _digest([system, entries[0].text]),
            controls=controls,
        )

    async def _exchange(self, body: Json) -> Answer:
        reader = self._wire.reader()
        try:
            await self._connection.post(self._wire.path(self._connection.base, self._model), body, reader)
            return reader.answer()
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            wire = self._endpoint.wire
            raise passing(f"the answer does not follow the `{wire}` wire ({error!r})") from None

    def _adapt(self, error: CallError, request: Request, body: Json) -> bool:
        """Give up something optional that the server refused. Each is given up once, so this ends."""
        if error.failure is not Failure.PROVIDER_ERROR:
            return False
        if error.status == 404 and "model" not in error.message.lower():
            return self._connection.add_version()
        if error.status not in (400, 422):
            return False
        if (limit := _OUTPUT_LIMIT.search(error.message)) and 0 < int(limit[1]) < body.get("max_tokens", 0):
            self._max_output = int(limit[1])
            return True
        optional = self._wire.optional.items()
        if fields := {name for name, sign in optional if name in body and re.search(sign, error.body)}:
            self._refused_fields |= fields
            return True
        # Signatures lapse when the key or the earlier conversation changes, as it does in compaction.
        sent = {_digest(e.parts) for e in request.entries if isinstance(e, history.Answered) and e.parts}
        if sent and _STALE_REASONING.search(error.body):
            self._refused_replays |= sent
            return True
        return False

    def _explained(self, error: CallError) -> CallError:
        message = self._connection.scrub(error.message)[:600].rstrip(".")
        key, account = self._connection.key, self._endpoint.account
        if error.failure is Failure.CONTEXT_OVERFLOW:
            self._window = stated_window(error.body) or self._window
        elif error.failure is Failure.AUTH:
            sent = f"Check {key.origin}" if key else "No key was sent"
            message += f". {sent}; `verilane login {account}` tests and stores one"
        elif error.status == 404:
            message += (
                f". Check the model's name, and that {self._endpoint.url} speaks `{self._endpoint.wire}`"
            )
        error.message, error.args = message, (message,)
        return error

    def _turn(self, answer: Answer, messages: list[Message]) -> ModelTurn:
        # Some servers give no ids, or the same ones in every answer.
        taken = {call.id for message in messages for call in message.tool_calls}
        calls = []
        for call in answer.calls:
            usable = call.id and call.id not in taken
            call_id = call.id if usable else history.fresh_id(f"{_digest(sorted(taken))}{call}", taken)
            taken.add(call_id)
            arguments = mended(call.arguments) if call.arguments.strip() else "{}"
            calls.append(ToolCall(id=call_id, name=call.name, arguments=arguments))
        parts = json.loads(mended(json.dumps(answer.parts, ensure_ascii=False)))
        replay = Replay(model=self.name, wire=self._endpoint.wire, parts=parts)
        usage = priced(answer.usage, self._endpoint, self._model)
        return ModelTurn(
            message=Message(role="assistant", text=mended(answer.text), tool_calls=calls, replay=replay),
            model=self.name,
            thought=mended(answer.thought),
            stop_reason="tool_calls" if calls and answer.stop == "end" else answer.stop,
            usage=usage.model_copy(update={"billing": "api_key" if self._connection.key else "unknown"}),
        )


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
