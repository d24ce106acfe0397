"""One turn over any transport, from the first byte to its outcome."""

import contextlib
import re
from collections.abc import Collection
from datetime import UTC, datetime

import anyio

from verilane.contracts.agent import Outcome
from verilane.contracts.errors import VerilaneError
from verilane.contracts.events import Emit
from verilane.contracts.verdicts import Failure
from verilane.policy.instructions import reason_for_giving_up
from verilane.runtimes.adapter import Adapter, Context, Ending
from verilane.runtimes.channel import MESSAGE_CHARACTERS, Channel, StreamEndedError, TurnOverError, clip
from verilane.runtimes.drift import DriftError
from verilane.runtimes.failures import classify, explain, explain_drift
from verilane.runtimes.resets import reset_time
from verilane.runtimes.transport import Transport
from verilane.runtimes.usage import add, priced

UNREADABLE = "sent something that its adapter failed on"
_GRACE_SECONDS = 3
"""How long a CLI may take, after its last event, to save its session and exit."""
_TRACE = re.compile(r"^[ \t]*(at |\d+ \| |\^+$).*|\x1b\[[\d;]*m", re.MULTILINE)
_MISTAKE = re.compile(
    r"^.{0,200}?\b((model|session) \S+ not found|no (session|conversation) found|is not valid JSON"
    r"|(invalid|error (loading|in)) (config|settings)).{0,200}",
    re.IGNORECASE | re.MULTILINE,
)
"""What a user can get wrong at the start, which is no change in the protocol."""


async def hold_conversation(
    adapter: Adapter,
    context: Context,
    transport: Transport,
    emit: Emit,
    withheld: Collection[str] = (),
    *,
    exits: bool = True,
) -> Outcome:
    """The caller stops the process afterwards. `withheld` names keys to suggest after a refused login."""
    runtime = context.runtime
    channel = Channel(context, transport, emit)
    resets_at = None
    try:
        ending = await _reach_ending(adapter, context, channel, transport, exits=exits)
    except DriftError as drift:
        failure: Failure | None = Failure.PROTOCOL_DRIFT
        message = explain_drift(runtime, channel.version, drift)
    except (OSError, VerilaneError):
        raise
    except Exception as error:
        # No schema foresees everything, and an adapter may be another package's. The patch is worth keeping.
        failure = Failure.PROTOCOL_DRIFT
        cause = f"{UNREADABLE} ({type(error).__name__}: {str(error)[:200]})"
        message = explain_drift(runtime, channel.version, DriftError(cause))
    else:
        failure, message = ending.failure, ending.message or channel.last_message
        if failure is None and (reason := reason_for_giving_up(message)):
            failure, message = Failure.GAVE_UP, reason
        if failure is Failure.USAGE_LIMIT:
            resets_at = channel.resets_at or reset_time(message, datetime.now(UTC))
        if failure is not None:
            message = explain(runtime, failure, message, withheld)
    finally:
        channel.close()
    usage = priced(channel.usage).model_copy(update={"billing": channel.payer or "unknown"})
    return Outcome(
        failure=failure,
        message=clip(message, MESSAGE_CHARACTERS),
        conversation_id=channel.conversation_id or context.resumes,
        version=channel.version,
        model=channel.model,
        usage=usage,
        conversation_usage=add(context.earlier_usage, usage),
        resets_at=resets_at,
    )


async def _reach_ending(
    adapter: Adapter, context: Context, channel: Channel, transport: Transport, *, exits: bool
) -> Ending:
    ending = None
    try:
        with channel.scope:
            ending = await adapter.converse(context, channel)
    except TurnOverError as over:
        return over.ending
    except StreamEndedError:
        return await _cut_short(channel, transport)
    if ending is None:
        return Ending(Failure.TIMEOUT, channel.overdue)
    if ending.failure is None and not channel.has_started:
        raise DriftError("ended a turn that it never began")
    if not exits:
        return ending
    with anyio.move_on_after(_GRACE_SECONDS):
        await channel.close_input()
        with contextlib.suppress(StreamEndedError):
            while True:
                name, event = await channel.receive()
                if adapter.is_ending(name, event):
                    raise DriftError(f"sent `{name}` after its turn had ended")
        code, stderr = await transport.wait()
        if ending == Ending() and not channel.has_answered and (last_words := _last_words(stderr)):
            # A turn with no word and no tool call may hide a provider's error.
            if (failure := classify(last_words)) is not Failure.PROVIDER_ERROR:
                return Ending(failure, last_words)
            channel.notice(f"{context.runtime.name} gave no answer. Its stderr ends: {last_words}")
        if code and ending.failure is None:
            channel.notice(f"{context.runtime.name} finished its turn, then exited with code {code}.")
    return ending


def _last_words(stderr: str) -> str:
    """The end of stderr, less the frames and source lines of a stack trace."""
    return " ".join(_TRACE.sub("", stderr).split())[-600:]


async def _cut_short(channel: Channel, transport: Transport) -> Ending:
    """The stream closed with no ending. Before the handshake, stderr may hold an ordinary cause."""
    code, stderr = None, ""
    with anyio.move_on_after(_GRACE_SECONDS):
        code, stderr = await transport.wait()
    last_words = _last_words(stderr)
    if code in (126, 127) and not channel.has_started:
        return Ending(Failure.NOT_INSTALLED, last_words or f"exit code {code}")
    if code and not channel.has_answered and (mistake := _MISTAKE.search(_TRACE.sub("", stderr))):
        # The rest may quote a settings file, keys included.
        return Ending(Failure.PROVIDER_ERROR, mistake[0].strip())
    if code and (failure := classify(last_words)) is not Failure.PROVIDER_ERROR:
        return Ending(failure, last_words)
    how = "closed its stream" if code is None else f"exited with code {code}"
    raise DriftError(f"{how} before the event that ends a turn" + (f": {last_words}" if last_words else ""))
