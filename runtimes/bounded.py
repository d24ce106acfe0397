"""What a turn keeps of an agent's output. None of it grows without bound, however much the agent prints."""

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from verilane.contracts.events import AgentNotice, Emit, Event, ToolFinished, ToolStarted
from verilane.runtimes.drift import DriftError

TRANSCRIPT_BYTES = 20_000_000
TRANSCRIPT_EVENTS = 40_000
PENDING_BYTES = 32_000_000
_IDS = 50_000
_UNLOGGED = "verilane-unlogged"

_Value = TypeVar("_Value")


class Transcript:
    """Passes on what an agent says and does until the turn's share of the log is full."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._events = self._bytes = 0
        self._open: set[str] = set()
        self._full = False

    def add(self, event: Event) -> None:
        if not self._full:
            self._events += 1
            self._bytes += len(event.model_dump_json())
            if self._events > TRANSCRIPT_EVENTS or self._bytes > TRANSCRIPT_BYTES:
                self._give_up()
        if isinstance(event, ToolFinished) and event.call_id in self._open:
            self._open.remove(event.call_id)
            self._emit(event.model_copy(update={"output": ""}) if self._full else event)
        elif not self._full:
            if isinstance(event, ToolStarted):
                self._open.add(event.call_id)
            self._emit(event)

    def _give_up(self) -> None:
        """One call stands for all that follow, so that `resume` knows if the turn was stopped within one."""
        self._full = True
        text = "The event log is full for this turn. The agent goes on, and the rest is not logged."
        self._emit(AgentNotice(text=text))
        self._emit(ToolStarted(call_id=_UNLOGGED, tool="other", summary="calls that are not logged"))

    def close(self, *, calls_running: bool) -> None:
        if self._full and not calls_running:
            self._emit(ToolFinished(call_id=_UNLOGGED, ok=True))


class Ids:
    """A set that holds only digests, and forgets the oldest when there are very many."""

    def __init__(self) -> None:
        self._young: set[int] = set()
        self._old: set[int] = set()
        self._forgot = False

    def add(self, name: str) -> None:
        if len(self._young) >= _IDS:
            self._forgot |= bool(self._old)
            self._young, self._old = set(), self._young
        self._young.add(hash(name))

    def discard(self, name: str) -> None:
        self._young.discard(hash(name))
        self._old.discard(hash(name))

    def __contains__(self, name: str) -> bool:
        return hash(name) in self._young or hash(name) in self._old

    def __bool__(self) -> bool:
        return bool(self._young or self._old or self._forgot)


class Pending(Generic[_Value]):
    """The details of unfinished calls. A permission may depend on any of them, so none is forgotten."""

    def __init__(self) -> None:
        self._items: dict[str, tuple[_Value, int]] = {}
        self._bytes = 0

    def get(self, name: str, default: _Value) -> _Value:
        return self._items[name][0] if name in self._items else default

    def put(self, name: str, value: _Value) -> None:
        self.discard(name)
        self._items[name] = value, (size := sum(_sizes([name, value])))
        self._bytes += size
        if self._bytes > PENDING_BYTES and len(self._items) > 1:
            raise DriftError(f"left more than {PENDING_BYTES:,} bytes of tool calls unfinished")

    def discard(self, name: str) -> None:
        self._bytes -= self._items.pop(name, (None, 0))[1]


def _sizes(value: Any) -> Iterator[int]:
    """Roughly what each part of a JSON value takes in memory."""
    stack = [value]
    while stack:
        part = stack.pop()
        yield part.__sizeof__() + 32
        if isinstance(part, dict):
            stack += [*part, *part.values()]
        elif isinstance(part, list):
            stack += part
