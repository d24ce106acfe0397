"""The JSON text frames of a conversation over a WebSocket."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool

from verilane.contracts.base import Record, Strict, Text
from verilane.contracts.events import Event
from verilane.contracts.service import Problem, RunStatus, RunWishes

_Name = Annotated[str, Field(min_length=1, max_length=1000)]


class Open(Strict):
    """Begin a conversation. Without `runtime`, it is the first on offer."""

    type: Literal["open"]
    repository: _Name
    runtime: _Name | None = None
    approvals: StrictBool = False
    settings: RunWishes = RunWishes()


class Rejoin(Strict):
    """Go on from a turn, or from any served run that had an agent. Its events after `seq` `after` follow."""

    type: Literal["rejoin"]
    run: _Name
    after: Annotated[int, Field(strict=True, ge=0)] = 0


class Say(Strict):
    """Start a turn. `key` is an Idempotency-Key."""

    type: Literal["send"]
    text: Annotated[str, Field(min_length=1, max_length=1_000_000)]
    key: Annotated[str, Field(pattern=r"^[!-~]{1,255}$")] | None = None


class Steer(Strict):
    type: Literal["steer"]
    text: Annotated[str, Field(min_length=1, max_length=100_000)]


class CancelTurn(Strict):
    type: Literal["cancel"]


class Switch(Strict):
    type: Literal["switch"]
    runtime: _Name


ClientFrame = Annotated[Open | Rejoin | Say | Steer | CancelTurn | Switch, Field(discriminator="type")]


class Ready(Record):
    """The answer to `open`, `rejoin` and `switch`."""

    type: Literal["ready"] = "ready"
    repository: Text
    runtime: Text


class TurnQueued(Record):
    type: Literal["turn.queued"] = "turn.queued"
    run: str


class TurnEvent(Record):
    type: Literal["turn.event"] = "turn.event"
    run: str
    event: Event


class TurnEnded(Record):
    type: Literal["turn.ended"] = "turn.ended"
    run: str
    status: RunStatus
    unheard: list[Text] = []
    """What was steered and did not reach the agent."""


class Refused(Record):
    """The frame changed nothing, and the socket stays open."""

    type: Literal["error"] = "error"
    error: Problem


ServerFrame = Annotated[Ready | TurnQueued | TurnEvent | TurnEnded | Refused, Field(discriminator="type")]
