"""An answer, while it is being written, for whoever made the call and wants to show it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

from verilane.contracts.events import AgentDelta, Emit


class Piece(NamedTuple):
    kind: Literal["text", "thought", "call", "restart"]
    text: str = ""
    """It may end in half of a surrogate pair. For a call, more of its arguments."""
    place: int = 0
    """Which of the answer's calls it is."""
    name: str = ""


Listener = Callable[[Piece], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Holds for this task's calls alone, so a summary or a subagent on the same model stays silent."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def pieces_to(emit: Emit | None) -> AbstractContextManager[None]:
    """The text alone, as events."""

    def tell(piece: Piece) -> None:
        if emit and piece.kind in ("text", "restart"):
            emit(AgentDelta.model_construct(text=piece.text, restart=piece.kind == "restart"))

    return listening(tell if emit else None)


def wrote(text: str) -> None:
    if text:
        _tell(Piece("text", text))


def thought(text: str) -> None:
    if text:
        _tell(Piece("thought", text))


def called(place: int, name: str, arguments: str) -> None:
    if arguments:  # Until they begin, the name may still grow.
        _tell(Piece("call", arguments, place, name))


def take_back() -> None:
    _tell(Piece("restart"))


def mended(text: str) -> str:
    """Join surrogate pairs that arrived in two events, and replace halves that stay alone."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _tell(piece: Piece) -> None:
    if listener := _listener.get():
        if not isinstance(piece.text, str):
            raise TypeError("a piece is not text")
        listener(piece)
