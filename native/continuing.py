"""Carry a conversation from one run's journal to the next, and let the user speak during a turn."""

from collections.abc import Callable
from pathlib import Path

from verilane.contracts.agent import Outcome
from verilane.contracts.events import Emit, UserMessage
from verilane.native.conversation import Continued, Ended
from verilane.native.extensions.base import Extension
from verilane.native.journal import Journal


def recollect(folder: Path) -> Continued | None:
    """What the model knew when this journal ended, however it ended."""
    conversation = Journal(folder).conversation
    conversation.apply(Ended(outcome=Outcome()))
    if not conversation.messages:
        return None
    return Continued(
        messages=conversation.messages,
        task=conversation.prompts[0],
        summary=conversation.summary,
        measured=conversation.measured,
        seen=conversation.seen,
    )


def continue_in(folder: Path, memory: Continued, patch: bytes) -> None:
    Journal(folder).start_with([memory], patch)


class Steering(Extension):
    def __init__(self, take: Callable[[], list[str]], emit: Emit) -> None:
        self._take, self._emit = take, emit

    async def news(self) -> str:
        texts = self._take()
        for text in texts:
            self._emit(UserMessage(text=text))
        return "\n\n".join(f"The user adds: {text}" for text in texts)
