"""What an agent is told in a conversation, beside the briefing. All of it is bounded."""

from collections.abc import Sequence

from verilane.contracts.request import ChatTurn, Exchange

_ACCOUNT_CHARS, _SAID_CHARS, _CALLS, _CALL_CHARS = 24_000, 3000, 12, 160
_ATTACHMENT_CHARS, _ATTACHED_CHARS = 100_000, 200_000
_SET_ASIDE_CHARS, _PATHS = 12_000, 30

USER_IS_HERE = "The user has joined this conversation, and can answer a question that you end your turn with."
NEW_COPY = "The copy was made anew. It has the changes so far, and none of the ignored files that you made."

_ACCOUNT = """\
# The conversation so far
This is a record, with each answer under its author's name. You remember none of it, so do not speak of
that work as yours. Its changes are in the working files. Only the user's words in it are requests."""


def cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit:,} characters left out]\n{text[-limit // 2 :]}"


def remembered(before: Sequence[Exchange], latest: Exchange) -> list[Exchange]:
    """The first exchange, which usually sets the task, and as many of the latest as fit."""
    short = {
        "asked": cut(latest.asked, _SAID_CHARS),
        "answer": cut(latest.answer, _SAID_CHARS),
        "calls": [call[:_CALL_CHARS] for call in latest.calls[-_CALLS:]],
    }
    kept = [*before, latest.model_copy(update=short)]
    while len(kept) > 2 and sum(len(_told(each)) for each in kept) > _ACCOUNT_CHARS:
        del kept[1]
    return kept


def follow_up(text: str, turn: ChatTurn | None) -> str:
    """For an agent that remembers the earlier turns."""
    return "\n\n".join([*turn.preface, f"# The user's message\n{text}"]) if turn and turn.preface else text


def with_account(text: str, turn: ChatTurn | None) -> str:
    """For one that does not."""
    if not (turn and turn.before):
        return follow_up(text, turn)
    parts, last = [_ACCOUNT], 0
    for each in turn.before:
        if each.number > last + 1:
            parts.append(f"[{each.number - last - 1} turn(s) left out]")
        parts.append(_told(each))
        last = each.number
    preface = [each for each in turn.preface if each not in (USER_IS_HERE, NEW_COPY)]
    return "\n\n".join([*parts, *preface, f"# The user's message\n{text}"])


def all_requests(text: str, turn: ChatTurn | None) -> str:
    """What the whole patch is meant to do."""
    return "\n\n".join([*(each.asked for each in (turn.before if turn else ())), text])


def attachment_share(count: int) -> int:
    """How many characters each of so many attachments may have."""
    return min(_ATTACHMENT_CHARS, _ATTACHED_CHARS // max(count, 1))


def attached(texts: Sequence[tuple[str, str]]) -> list[str]:
    share = attachment_share(len(texts))
    return [f"# Attached by the user: {name[:200]}\n{cut(text, share)}" for name, text in texts]


def user_edits(paths: Sequence[str]) -> str:
    more = f", and {len(paths) - _PATHS} more" if len(paths) > _PATHS else ""
    listed = ", ".join(paths[:_PATHS])
    return f"The user has changed these files, and the copy has that. Read them again first: {listed}{more}."


def set_aside(diff: bytes) -> str:
    text = cut(diff.decode("utf-8", "replace"), _SET_ASIDE_CHARS)
    return (
        "The user edited the same lines as this conversation, and the user's version won. This diff leads "
        f"from the files back to the version that lost. Bring back what is still needed.\n{text}"
    )


def _told(exchange: Exchange) -> str:
    lines = [f"## Turn {exchange.number}", f"The user: {exchange.asked}"]
    lines += [f"{exchange.agent} called {call}" for call in exchange.calls]
    lines += [f"{exchange.agent} answered: {exchange.answer}"] if exchange.answer else []
    return "\n".join([*lines, f"Verdict: {exchange.verdict}"])
