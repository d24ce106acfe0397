"""The text of an answer, while it is being written, for whoever made the call and wants to show it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from verilane.contracts.events import AgentDelta, Emit

_listener: ContextVar[Emit | None] = ContextVar("listener", default=None)


@contextmanager
def pieces_to(emit: Emit | None) -> Iterator[None]:
    """Holds for this task's calls alone, so a summary or a subagent on the same model stays silent."""
    token = _listener.set(emit)
    try:
        yield
    finally:
        _listener.reset(token)


def wrote(text: str) -> None:
    if text and (emit := _listener.get()):
        emit(AgentDelta.model_construct(text=text))  # It may end in half of a surrogate pair.


def take_back() -> None:
    if emit := _listener.get():
        emit(AgentDelta(text="", restart=True))
