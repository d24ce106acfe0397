"""Running an adapter against a recording, with no process.

A recording is JSON lines. Each turn starts with `{"turn": ...}`, which holds its context. Then come, in
order: `args`, what was sent (`send`, `close`, `call` with its `reply`), what was `read`, each `retry`
found in a log, whether an approver `allowed` a request, and `exit`.
"""

import json
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from verilane.contracts.agent import Outcome
from verilane.contracts.approvals import Permission
from verilane.contracts.events import Event
from verilane.contracts.matrix import Runtime
from verilane.runtimes.adapter import Context, Json, Turn
from verilane.runtimes.conversation import hold_conversation
from verilane.runtimes.drift import DriftError
from verilane.runtimes.registry import find_adapter, with_events
from verilane.runtimes.transport import LineSource, LoggedRetry


@dataclass
class Replayed:
    outcome: Outcome = field(default_factory=Outcome)
    events: list[Event] = field(default_factory=list)
    sent: list[Json] = field(default_factory=list)
    """What the adapter sent this time, in the form that `sent_in` gives for the recording."""


def load_recording(path: Path) -> list[list[Json]]:
    """The entries of each turn."""
    turns: list[list[Json]] = []
    for line in path.read_bytes().splitlines():
        entry = json.loads(line)
        if "turn" in entry:
            turns.append([])
        turns[-1].append(entry)
    return turns


def sent_in(entries: Sequence[Json]) -> list[Json]:
    return [
        {key: entry[key]} for entry in entries for key in ("args", "send", "close", "call") if key in entry
    ]


async def replay(
    runtime: Runtime, entries: Sequence[Json], resume: Outcome | None = None, *, streams: bool = False
) -> Replayed:
    """Replay one turn. `resume` is the outcome of the turn before it."""
    head = entries[0]["turn"]
    answers = deque(entry["allowed"] for entry in entries if "allowed" in entry)

    async def as_recorded(permission: Permission) -> bool:
        return bool(answers and answers.popleft())

    asks = head.get("asks", False)
    runtime = runtime.asking() if asks else runtime
    turn = Turn(
        head["prompt"], head["model"], resume=resume, approve=as_recorded if asks else None, streams=streams
    )
    adapter = find_adapter(runtime.protocol)
    runtime = with_events(runtime, adapter)
    passed = {name: f"[{name}]" for name in head.get("passed", ())}
    context = Context(runtime, turn, head["directory"], confined=True, version=head["version"], passed=passed)
    launch = adapter.launch(context)
    result = Replayed(sent=[{"args": list(launch.args)}])
    result.outcome = await hold_conversation(
        adapter, context, _Playback(entries, result.sent), result.events.append, exits=launch.exits
    )
    return result


class _Playback:
    def __init__(self, entries: Sequence[Json], sent: list[Json]) -> None:
        self._lines = deque(entry for entry in entries if "read" in entry or "retry" in entry)
        self._calls = [entry for entry in entries if "call" in entry]
        self._exit: Json = next((entry for entry in entries if "exit" in entry), {"exit": None, "stderr": ""})
        self._sent = sent

    async def write(self, text: str) -> None:
        self._sent.append({"send": text})

    async def close_input(self) -> None:
        self._sent.append({"close": True})

    async def read(self) -> bytes | LoggedRetry | None:
        if not self._lines:
            return None
        entry = self._lines.popleft()
        if "retry" in entry:
            return LoggedRetry(entry["retry"])
        line = entry["read"]
        return (line if isinstance(line, str) else json.dumps(line)).encode()

    async def call(self, request: Json, perform: Callable[[], Awaitable[Any]]) -> Any:
        self._sent.append({"call": request})
        for entry in self._calls:
            if entry["call"] == request:
                self._calls.remove(entry)
                return entry["reply"]
        raise DriftError(f"has no recorded answer to {json.dumps(request)[:200]}")

    async def follow(self, source: LineSource) -> None:
        """A recording holds one sequence of lines, whatever they came from."""

    async def wait(self) -> tuple[int | None, str]:
        return self._exit["exit"], self._exit["stderr"]

    def redact(self, text: str) -> str:
        return text
