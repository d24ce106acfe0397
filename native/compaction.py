"""Make room in a model's context. A call is never parted from its results, and the task is never cut."""

import json
from collections.abc import Sequence
from contextlib import suppress

from verilane.contracts.messages import Message, Model, ModelError, ModelTurn, ToolSpec
from verilane.native import prompt
from verilane.native.conversation import Compacted, Conversation
from verilane.native.tools.base import clip

_FULL = 0.85
_KEPT = 0.3
"""The share of the free context that the latest steps may go on taking."""
_BYTES_PER_TOKEN = 3
"""Low for prose, and about right for code."""
_SHORTEST, _LONGEST_SUMMARY = 400, 6000


def overhead(system: str, tools: Sequence[ToolSpec]) -> int:
    return _tokens(system + json.dumps([tool.model_dump() for tool in tools]))


def tokens_used(answer: ModelTurn, sent: Sequence[Message], overhead: int) -> int:
    usage = answer.usage
    read = sum(filter(None, (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens)))
    return (read or overhead + size(sent)) + (usage.output_tokens or size([answer.message]))


def is_due(conversation: Conversation, window: int | None, overhead: int) -> bool:
    tokens, counted = conversation.measured
    taken = (tokens or overhead) + size(conversation.messages[counted:])
    return window is not None and taken >= _FULL * window


async def compact(
    conversation: Conversation, model: Model, overhead: int, *, overflowed: bool
) -> Compacted | None:
    """None when there is nothing to take out."""
    history = conversation.messages[1:]
    free = (model.context_tokens or 0) - overhead - _tokens(conversation.prompts[int(conversation.continued)])
    # The provider's count, or its refusal, outranks our estimate: at least half goes.
    room = min(size(history) // 2, int(free * _KEPT)) if free > 0 else size(history) // 2
    kept = _latest(history, room) or _shortened(history, room)
    if overflowed and kept == history:
        kept = []
    dropped = history[: len(history) - len(kept)]
    if kept == history:
        return None

    longest = min(max(room * _BYTES_PER_TOKEN // 2, _SHORTEST * 3), _LONGEST_SUMMARY)
    summary, spending = "", {}
    # After a refusal the real size of the context is unknown, and a summary could be refused as well.
    if dropped and not overflowed:
        request = [Message(role="user", text=_record(conversation, dropped, free * _BYTES_PER_TOKEN // 2))]
        with suppress(ModelError):
            answer = await model.complete(prompt.SUMMARISE, request, [])
            spending = {"usage": answer.usage, "tokens": tokens_used(answer, request, 0)}
            if answer.stop_reason == "end" and not answer.message.tool_calls:
                summary = clip(answer.message.text.strip(), longest)
    notes = summary or clip("\n".join([conversation.summary, *_deeds(dropped)]).strip(), longest)

    task, *feedback = conversation.prompts
    if conversation.continued and feedback:
        task = prompt.with_latest(clip(task, _LONGEST_SUMMARY), feedback.pop(0))
    gone = [text for text in feedback[-1:] if all(message.text != text for message in kept)]
    head = Message(role="user", text=prompt.after_compaction([task, *gone], notes))
    entry = Compacted(messages=[head, *kept], summary=notes, dropped=len(dropped), summarised=bool(summary))
    return entry.model_copy(update=spending)


def _tokens(text: str) -> int:
    return len(text.encode("utf-8", "replace")) // _BYTES_PER_TOKEN


def size(messages: Sequence[Message]) -> int:
    return sum(
        4 + _tokens(message.text + "".join(call.name + call.arguments for call in message.tool_calls))
        for message in messages
    )


def _latest(history: list[Message], room: int) -> list[Message]:
    """As many whole steps from the end as fit."""
    start = len(history)
    for index in reversed(range(len(history))):
        room -= size([history[index]])
        if room < 0:
            break
        if history[index].role == "assistant":
            start = index
    return history[start:]


def _shortened(history: list[Message], room: int) -> list[Message]:
    """The last step, whose results the model has yet to see, cut down. Nothing if its calls are too long."""
    starts = [index for index, message in enumerate(history) if message.role == "assistant"]
    step = history[starts[-1] :] if starts else []
    results = sum(message.role == "tool" for message in step)
    left = room - size([message for message in step if message.role != "tool"])
    share = (left // max(results, 1) - 4) * _BYTES_PER_TOKEN
    if left < -_SHORTEST:
        return []
    return [
        each.model_copy(update={"text": clip(each.text, max(share, _SHORTEST))})
        if each.role == "tool"
        else each
        for each in step
    ]


def _record(conversation: Conversation, dropped: Sequence[Message], limit: int) -> str:
    lines = [
        f"task: {clip(conversation.prompts[0], 2000)}",
        f"earlier notes: {conversation.summary or 'none'}",
    ]
    for message in dropped:
        lines.append(f"{message.role}: {clip(message.text, 2000)}")
        lines += [f"call: {call.name} {clip(call.arguments, 1000)}" for call in message.tool_calls]
    return clip("\n".join(lines), max(limit, _LONGEST_SUMMARY))


def _deeds(dropped: Sequence[Message]) -> list[str]:
    """What was done, for when the model gives no summary."""
    calls = [call for message in dropped for call in message.tool_calls]
    results = [message for message in dropped if message.role == "tool"]
    return [
        f"- {call.name} {call.arguments[:120]}: "
        + (f"failed: {result.text[:80]!r}" if result.is_error else "ok")
        for call, result in zip(calls, results, strict=True)
    ]
