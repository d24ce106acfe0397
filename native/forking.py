"""Read a journal as the states that it went through, and start a new one from any of them."""

from dataclasses import dataclass
from pathlib import Path

from verilane.native.conversation import Conversation, Forked
from verilane.native.journal import Journal


@dataclass(frozen=True)
class State:
    seq: int | None
    """The run's event from which it holds."""
    entries: int
    turn: int | None
    ended: bool
    command_due: bool
    """The model has asked for a command or an MCP tool, and has no result yet. Going on would run it."""
    patch: str | None


class Past:
    def __init__(self, folder: Path) -> None:
        self._journal, conversation = Journal(folder), Conversation()
        self._states: list[State] = []
        for count, entry in enumerate(self._journal.entries, 1):
            conversation.apply(entry)
            ended = conversation.turn in conversation.outcomes
            due = any(
                call.name == "run_command" or call.name.startswith("mcp__") for call in conversation.pending
            )
            self._states.append(State(entry.seq, count, conversation.turn, ended, due, conversation.patch))

    def at(self, seq: int, turn: int, *, ended: bool) -> State | None:
        """The latest state of this turn as of that event."""
        for state in reversed(self._states):
            if state.seq is not None and state.seq <= seq and (state.turn, state.ended) == (turn, ended):
                return state
        return None

    def patch(self, state: State) -> bytes | None:
        return self._journal.find(state.patch) if state.patch else None

    def branch(self, state: State, patch: bytes, folder: Path) -> None:
        """`patch` is the files in that state."""
        entries = self._journal.entries[: state.entries]
        Journal(folder).start_with([*entries, Forked()], patch)
