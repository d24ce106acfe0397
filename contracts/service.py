"""What `verilane serve` takes, answers and stores."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field, StrictBool

from verilane.contracts.approvals import Answer, Permission
from verilane.contracts.base import SCHEMA_VERSION, Record, Strict, Text
from verilane.contracts.comparison import Comparison
from verilane.contracts.result import RunResult
from verilane.contracts.verdicts import Verdict

Kind = Literal["run", "gate", "compare"]
State = Literal["queued", "running", "finished", "cancelled", "interrupted", "aborted"]
ACTIVE: tuple[State, ...] = ("queued", "running")
RESUMABLE: tuple[State, ...] = ("cancelled", "interrupted", "aborted")


def _whole(value: object) -> object:
    """JSON has one kind of number, so 5.0 is an integer."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


_WHOLE = BeforeValidator(_whole)
_Name = Annotated[str, Field(min_length=1, max_length=1000)]
_Lines = Annotated[list[Annotated[str, Field(min_length=1, max_length=10_000)]], Field(max_length=100)]
_Long = Annotated[str, Field(min_length=1)]
_Task = Annotated[str, Field(min_length=1, max_length=1_000_000)]
_Amount = Annotated[float, Field(strict=True, gt=0, le=10**9, allow_inf_nan=False)]
_Count = Annotated[int, Field(strict=True, gt=0, le=10**12), _WHOLE]


class GateWishes(Strict):
    """The settings that a request may carry. `checks` and `timeout` need a --personal server."""

    checks: _Lines | None = None
    deny: _Lines | None = None
    timeout: _Amount | None = None


class RunWishes(GateWishes):
    """Those of a gate, and what agents may do and spend."""

    forbid: _Lines | None = None
    repair: Annotated[int, Field(strict=True, ge=0, le=20), _WHOLE] | None = None
    max_seconds: _Amount | None = None
    max_cost: _Amount | None = None
    max_steps: _Count | None = None
    max_tokens: _Count | None = None


class NewRun(Strict):
    """Hand a task to an agent. Without `runtime`, it is the first on offer."""

    kind: Literal["run"]
    repository: _Name
    task: _Task
    runtime: _Name | None = None
    approvals: Annotated[StrictBool, Field(description="Put what no rule decides to a person.")] = False
    settings: RunWishes = RunWishes()


class NewTurn(NewRun):
    """A turn of a conversation, as it is stored. No request holds one."""

    follows: str | None
    """The bundle of the turn before."""


class NewGate(Strict):
    """Judge one of `patch`, `patch_base64` and `commits`, which is BASE..HEAD."""

    kind: Literal["gate"]
    repository: _Name
    patch: _Long | None = None
    patch_base64: _Long | None = None
    commits: _Name | None = None
    base: _Name | None = None
    settings: GateWishes = GateWishes()


class NewComparison(Strict):
    """Give one task to several agents, and name the winner."""

    kind: Literal["compare"]
    repository: _Name
    task: _Task
    runtimes: Annotated[list[_Name], Field(min_length=1, max_length=64)]
    samples: Annotated[int, Field(strict=True, ge=1, le=64), _WHOLE] = 1
    first: StrictBool = False
    settings: RunWishes = RunWishes()


Order = Annotated[NewRun | NewGate | NewComparison, Field(discriminator="kind")]


class Problem(Record):
    code: str
    message: Text


class ErrorAnswer(Record):
    error: Problem


class ServedRun(Record):
    """The id is the server's own, since a queued run has no bundle yet."""

    schema_version: int = SCHEMA_VERSION
    id: str
    kind: Kind
    repository: Text
    state: State
    created_at: datetime
    bundles: Annotated[list[str], Field(description="The ids of the runs in the history, as they began.")]
    verdict: Annotated[Verdict | None, Field(description="Of a comparison: its winner's or its best.")] = None
    exit_code: Annotated[int | None, Field(description="What the command line would exit with.")] = None
    error: Annotated[Problem | None, Field(description="Why there is no verdict.")] = None


class RunStatus(ServedRun):
    approvals: Annotated[list[str], Field(description="The ids of those that it waits for.")] = []
    result: RunResult | None = None
    comparison: Comparison | None = None


class RunPage(Record):
    runs: Annotated[list[ServedRun], Field(description="Newest first.")]
    more: Annotated[bool, Field(description="If so, ask again with the last id as `before`.")]


class Artifact(Record):
    name: Text
    bytes: int


class ArtifactList(Record):
    artifacts: list[Artifact]


class PendingApproval(Record):
    id: str
    run: str
    permission: Permission
    expires_at: Annotated[datetime, Field(description="When it is denied, if nobody has answered.")]


class ApprovalList(Record):
    approvals: list[PendingApproval]


class ApprovalAnswer(Strict):
    """`run` allows the same request for the rest of the run."""

    model_config = ConfigDict(defer_build=False)  # FastAPI warns of a body whose model is deferred.

    answer: Answer


class ServerInfo(Record):
    version: str
    repositories: list[Text]
    runtimes: list[Text]
    queued: int
    running: int


class QueueEntry(Record):
    """`entry.json`: where a served run stands. Its verdict is only ever read from its bundle."""

    schema_version: int = SCHEMA_VERSION
    id: str
    kind: Kind
    repository: Text
    source: Text
    created_at: datetime
    queued_at: datetime
    key_sha256: str | None = None
    """Of the Idempotency-Key."""
    order_sha256: str
    state: State = "queued"
    personal: bool = False
    """A --personal server has taken it or worked on it, so no other shows it."""
    bundles: list[str] = []
    current: str | None = None
    """The bundle or comparison that has, or will have, the verdict."""
    job: str | None = None
    """The fleet's job, until its bundle is here."""
    error: Problem | None = None
