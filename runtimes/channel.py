"""An adapter's view of the CLI: checked events come in, and Verilane's events go out."""

import contextlib
import json
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

import anyio

from verilane.contracts.agent import Usage
from verilane.contracts.approvals import Permission
from verilane.contracts.events import (
    AgentDelta,
    AgentMessage,
    AgentNotice,
    AgentStarted,
    AgentThought,
    ApprovalDecided,
    Emit,
    ToolFinished,
    ToolStarted,
)
from verilane.contracts.matrix import Payer
from verilane.contracts.verdicts import Failure
from verilane.policy.approvals import headless
from verilane.runtimes.adapter import Context, Ending, Json
from verilane.runtimes.bounded import Ids, Transcript
from verilane.runtimes.drift import DriftError, EventChecker, parse_line
from verilane.runtimes.failures import classify, quota_is_spent
from verilane.runtimes.transport import LineSource, LoggedRetry, Transport

MESSAGE_CHARACTERS = 64_000
_SEARCHED_CHARACTERS = 2_000_000
_MAX_NOTICES = 200
# The first refusals may come from a token that the CLI is about to refresh.
_MAX_REFUSALS = {Failure.AUTH: 3, Failure.USAGE_LIMIT: 5}
_MAX_REFUSED_SECONDS = 8
# A longer delay than this comes from the provider, and so tells when its limit lifts.
_LONGEST_BACKOFF = 60
_ASSUMED_BACKOFF = 5


class StreamEndedError(Exception):
    """The stream closed while the adapter was waiting for more."""


class TurnOverError(Exception):
    """The turn's ending is known, though the CLI has not said so."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[...]\n{text[-limit // 2 :]}"


class Channel:
    """Adapters set `usage` (this turn's) and `payer`, and leave the exceptions raised here alone."""

    def __init__(self, context: Context, transport: Transport, emit: Emit) -> None:
        self.usage = Usage()
        self.payer: Payer | None = None
        self.resets_at: datetime | None = None
        self.conversation_id: str | None = None
        self.model = context.turn.model
        self.version = context.version
        self.last_message = ""
        self.has_answered = False
        self.has_started = False
        self.scope = anyio.CancelScope()
        """Cancelled at the nearest deadline; `overdue` says which."""
        self.overdue = ""
        self._context = context
        self._transport = transport
        self._emit = emit
        self._transcript = Transcript(emit)
        self._checker = EventChecker(context.runtime.events, context.turn.harmless_events)
        self._began = anyio.current_time()
        self._notices = 0
        self._running = Ids()
        self._input_closed = False
        self._refusals: list[float] = []
        self._set_deadline()

    # The CLI's side.

    async def send(self, message: Json | str) -> None:
        """Write a JSON line, or text as it is, to stdin."""
        await self._transport.write(message if isinstance(message, str) else json.dumps(message) + "\n")

    async def close_input(self) -> None:
        if not self._input_closed:
            self._input_closed = True
            await self._transport.close_input()

    async def receive(self) -> tuple[str, Json]:
        """The next declared event and its name in the matrix. It has passed its schema."""
        while True:
            name, event = await self.receive_any()
            if name:
                return name, event

    async def receive_any(self) -> tuple[str, Json]:
        """As `receive`, but a skipped event comes too, unchecked and with an empty name."""
        while isinstance(event := parse_line(await self.receive_line()), str):
            if not self.has_started and any(text in event for text in self._context.runtime.login.waits_with):
                raise TurnOverError(Ending(Failure.AUTH, "it stopped to ask for one"))
            self.notice(event)
        return self._checker.admit(event) or "", event

    async def receive_line(self) -> bytes:
        """The next line, unchecked: for the address that a server prints."""
        while isinstance(line := await self._transport.read(), LoggedRetry):
            self.retrying(line.text, delay=_ASSUMED_BACKOFF)
        if line is None:
            raise StreamEndedError
        return line

    async def call(self, request: Json, perform: Callable[[], Awaitable[Any]]) -> Any:
        """A side request. A replay compares `request` and skips `perform`, so name no port or key in it."""
        return await self._transport.call(request, perform)

    async def follow(self, source: LineSource) -> None:
        """Take events from `source`, one JSON text at a time, in place of stdout."""
        await self._transport.follow(source)

    def check(self, name: str, value: object) -> None:
        """Hold a reply to the schema declared under `name`."""
        self._checker.check(name, value)

    # Verilane's side.

    def started(self, conversation_id: str, model: str | None = None) -> None:
        """The handshake is done."""
        expected = self.conversation_id or self._context.resumes
        if expected not in (None, conversation_id):
            raise DriftError(f"began conversation {conversation_id[:80]} where it should continue {expected}")
        if not self.has_started:
            self.has_started, self.conversation_id, self.model = True, conversation_id, model or self.model
            self._set_deadline()
            self._emit(AgentStarted(conversation_id=conversation_id, model=self.model))

    def said(self, text: str) -> None:
        self.progressed()
        if text and not text.isspace():
            text = self._transport.redact(text)
            self.last_message = clip(text, _SEARCHED_CHARACTERS)
            self._transcript.add(AgentMessage(text=clip(text, MESSAGE_CHARACTERS)))

    def writing(self, piece: object) -> None:
        """A piece of the message that `said` will give whole. No schema need vouch for it."""
        if self._context.turn.streams and isinstance(piece, str) and piece:
            self._emit(AgentDelta.model_construct(text=piece))  # It may end in half of a surrogate pair.

    def writes_anew(self) -> None:
        """A message begins. Pieces that no whole message followed came from a call that failed."""
        if self._context.turn.streams:
            self._emit(AgentDelta(text="", restart=True))

    def thought(self, text: str) -> None:
        self.progressed()
        if text and not text.isspace():
            self._transcript.add(AgentThought(text=clip(self._transport.redact(text), 16_000)))

    def tool_started(self, call_id: str, tool: str, summary: str) -> None:
        self._running.add(call_id)
        self.progressed()
        self._transcript.add(ToolStarted(call_id=call_id, tool=tool, summary=clip(summary, 2000)))

    def tool_finished(self, call_id: str, *, ok: bool, output: str = "") -> None:
        self._running.discard(call_id)
        self.progressed()
        self._transcript.add(ToolFinished(call_id=call_id, ok=ok, output=clip(output, 4000)))

    async def permit(self, permission: Permission) -> bool:
        """Put the CLI's request to the turn's approver. Only the total deadline runs, if any."""
        context = self._context
        approve = context.turn.approve or headless(
            context.root, confined=context.confined, cwd=context.turn.cwd
        )
        if permission.cwd and (folder := PurePosixPath(permission.cwd)).is_relative_to(context.root):
            # The copy may be mounted at the path of the user's own files, which it must not pass for.
            permission = permission.model_copy(update={"cwd": str(folder.relative_to(context.root))})
        self._set_deadline(idle=False)
        clock, waited = context.turn.clock, context.turn.clock.waited
        with clock.governing(self.scope):
            allowed = await approve(permission)
        self._began += clock.waited - waited
        self._set_deadline()
        brief: Json = {
            "summary": clip(permission.summary, 2000),
            "cwd": None,
            "arguments": [],
            "whole": False,
        }
        shown = permission.model_copy(update=brief)
        self._transcript.add(ApprovalDecided(permission=shown, allowed=allowed))
        return allowed

    def close(self) -> None:
        """The turn is over, in whatever way."""
        self._transcript.close(calls_running=bool(self._running))

    def progressed(self) -> None:
        """The model did something. Only this restarts the idle deadline: heartbeats and retries do not."""
        self.has_answered = True
        self._refusals.clear()
        self._set_deadline()

    def notice(self, text: str) -> None:
        self._notices += 1
        if self._notices <= _MAX_NOTICES:
            self._emit(AgentNotice(text=clip(text, 2000)))

    def retrying(self, text: str, *, status: int | None = None, delay: float = 0) -> None:
        """The CLI will ask its provider again in `delay` seconds. Ends the turn when that is hopeless."""
        self.notice(text)
        self.writes_anew()
        failure = classify(text, status)
        spent = failure is Failure.USAGE_LIMIT and (
            quota_is_spent(text) or delay > self._context.turn.idle_timeout
        )
        throttled = failure is Failure.USAGE_LIMIT and not spent
        # A rate limit in mid-task usually lifts, and waiting is cheaper than losing the work.
        if failure not in _MAX_REFUSALS or (throttled and self.has_answered):
            return
        self._refusals.append(delay)
        # With no delay, a CLI may be turning to another account or model.
        hopeless = (spent and delay > 0) or len(self._refusals) >= _MAX_REFUSALS[failure]
        if hopeless or sum(self._refusals) > _MAX_REFUSED_SECONDS:
            if delay > _LONGEST_BACKOFF and self.resets_at is None:
                self.limit_resets(round(time.time() + delay))
            raise TurnOverError(Ending(failure, text))

    def limit_resets(self, epoch_seconds: float) -> None:
        with contextlib.suppress(OverflowError, ValueError, OSError):
            self.resets_at = datetime.fromtimestamp(epoch_seconds, UTC)

    def _set_deadline(self, *, idle: bool = True) -> None:
        turn, handshake = self._context.turn, self._context.runtime.handshake_seconds
        message = f"did not finish in {turn.timeout:g} s. Allow more with --timeout"
        deadlines = [(self._began + turn.timeout, message)]
        if idle and not self._running:  # A long build is silent, and is no stall.
            message = f"made no progress for {turn.idle_timeout:g} s. Check that it can reach its provider"
            deadlines.append((anyio.current_time() + turn.idle_timeout, message))
        if not self.has_started:
            message = f"did not start in {handshake:g} s. Check that it runs by itself"
            deadlines.append((self._began + handshake, message))
        self.scope.deadline, self.overdue = min(deadlines)
