"""What a run lends the native lane. The lane knows nothing else of the run, and nothing of the judge."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from verilane.contracts.approvals import Approver
from verilane.contracts.config import Settings, Step
from verilane.contracts.events import Emit
from verilane.contracts.mcp import McpServer
from verilane.contracts.messages import Model
from verilane.contracts.roles import Role
from verilane.contracts.verification import Execution
from verilane.host.clock import Clock
from verilane.host.residents import Residents
from verilane.host.sandbox import Sandbox
from verilane.policy.secrets import Secrets

if TYPE_CHECKING:
    from verilane.policy.addons.addon import Addon
    from verilane.policy.addons.hooks import Hooks

Change = Literal["created", "changed", "deleted"]


@dataclass(frozen=True)
class Staff:
    """What it takes to start subagents."""

    roles: Mapping[str, Role]
    """The user's own."""
    copy: Callable[[bytes], AbstractAsyncContextManager[Sandbox]]
    """A further copy: the base with that patch."""
    model: Callable[[str, Emit], AbstractAsyncContextManager[Model]]


@dataclass(frozen=True)
class Post:
    """What one subagent is there for."""

    instructions: str
    paths: Sequence[str]
    """Resolved files and folders. If there are any, it reads nothing else."""
    room: int
    """How many characters of its report the parent is sure to get."""


@dataclass(frozen=True)
class Desk:
    sandbox: Sandbox
    """`sandbox.tree` is the copy. Commands that ran in it are untrusted, and may have left links there."""
    settings: Settings
    directory: str
    """Where the user stood, relative to the root."""
    guides: Mapping[str, str]
    """Each AGENTS.md from the root down to `directory`, by path."""
    secrets: Secrets
    emit: Emit
    """Writes the event to the bundle before it returns."""
    run_check: Callable[[Step], Awaitable[Execution]]
    """Runs a declared check in the copy."""
    patch: Callable[[], bytes]
    """The copy's difference from the base, as the judge would get it. Blocking."""
    journal: Path
    """A folder in the bundle for this conversation alone. It outlives a crash; the copy does not."""
    last_event: Callable[[], int] = lambda: 0
    """The number of the run's latest event, which ties the journal to the log."""
    servers: Mapping[str, McpServer] = field(default_factory=dict)
    """The MCP servers that the user allows."""
    ask: Approver | None = None
    """Who decides what no rule does. Nobody, in a headless run."""
    conversing: bool = False
    """The user reads the answer, and may reply."""
    added: Sequence[str] = ()
    """More sections for the prompt, which every runtime gets."""
    personal: bool = True
    """Whether the user's own extensions apply. Not in an eval, which must not depend on who runs it."""
    skills: Mapping[Path, "Addon"] = field(default_factory=dict)
    """By the folder where commands can read each."""
    hooks: "Hooks | None" = None
    restore: Callable[[bytes], None] | None = None
    """Puts the files back to an earlier result of `patch`. Blocking."""
    staff: Staff | None = None
    post: Post | None = None
    """Set at a subagent's desk, which can only read."""
    clock: Clock = field(default_factory=Clock)
    """It stands while `ask` waits for a person."""
    residents: Residents | None = None
    """Where servers stay for the next turn in this copy. Its owner ends them."""
    moved: Mapping[str, Change] = field(default_factory=dict)
    """What became of the copy's files since they were last at work."""


@dataclass(frozen=True)
class Allowance:
    """What is left of the run's budget for one turn."""

    seconds: float
    cost_usd: float | None = None
