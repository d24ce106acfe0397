"""What an adapter is: it builds a command and translates events.

Spawning, deadlines, drift and classification are done for it. It reaches the CLI only through its
channel, which is why a recording can take the place of the process.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Protocol

from verilane.contracts.agent import Outcome, Usage
from verilane.contracts.approvals import Approver
from verilane.contracts.matrix import Runtime
from verilane.contracts.verdicts import Failure
from verilane.host.clock import Clock

if TYPE_CHECKING:
    from verilane.runtimes.channel import Channel

Json = dict[str, Any]

PORT = "<verilane:port>"
"""In an argument, stands for a free port on loopback."""
FILES = "<verilane:files>"
"""In an argument or a variable, stands for the read-only folder that holds `Launch.files`."""


@dataclass(frozen=True)
class Turn:
    prompt: str
    model: str | None = None
    timeout: float = 1800
    idle_timeout: float = 600
    cwd: str = "."
    """Relative to the root of the copy."""
    pass_env: Sequence[str] = ()
    """Names of the variables whose values go to the CLI."""
    resume: Outcome | None = None
    """Makes this a follow-up to that turn."""
    harmless_events: Sequence[str] = ()
    """Globs of undeclared event types to skip instead of calling them drift."""
    approve: Approver | None = None
    """Decides each request for permission, and makes the CLI ask before it edits or runs a command.

    With None, the CLI asks as little as it can, and the headless policy answers.
    """
    hide: Sequence[str] = ()
    """Paths to keep from the CLI in every folder of the copy, beside its `repository_settings`."""
    show: Sequence[str] = ()
    """Those of `hide` that stay at the root."""
    streams: bool = False
    """Whether the caller wants `agent.delta`."""
    clock: Clock = field(default_factory=Clock)
    """While `approve` stops it, `timeout` does not run."""


@dataclass(frozen=True)
class Context:
    runtime: Runtime
    turn: Turn
    directory: str
    """The working directory, as the CLI sees it."""
    confined: bool
    """True inside a Verilane sandbox, where the CLI's own must be off."""
    version: str | None = None
    passed: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The values of `turn.pass_env`. The CLI has them in its environment already."""

    @property
    def prompt(self) -> str:
        """The prompt to send. CLIs take one that starts with `/` or `!` for a command of their own."""
        text = self.turn.prompt.encode("utf-8", "replace").decode()
        return f"The task:\n{text}" if text.lstrip().startswith(("/", "!")) else text

    @property
    def root(self) -> str:
        """The root of the copy, as the CLI sees it."""
        return str(PurePath(*PurePath(self.directory).parts[: -len(PurePath(self.turn.cwd).parts) or None]))

    @property
    def asks(self) -> bool:
        """Whether the caller wants to be asked before each edit and command."""
        return self.turn.approve is not None

    @property
    def resumes(self) -> str | None:
        """The conversation that this turn continues."""
        return self.turn.resume.conversation_id if self.turn.resume else None

    @property
    def earlier_usage(self) -> Usage:
        """What that conversation had used, for runtimes that report running totals."""
        return self.turn.resume.conversation_usage if self.turn.resume and self.resumes else Usage()


@dataclass(frozen=True)
class Launch:
    args: Sequence[str]
    """What follows the executable. Never the prompt."""
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """Contents by name."""
    exits: bool = True
    """False for a server, which is stopped as soon as its turn ends."""


@dataclass(frozen=True)
class Ending:
    failure: Failure | None = None
    message: str | None = None
    """The cause of a failure. After a success, None stands for the agent's last message."""


class Adapter(Protocol):
    """One instance serves one turn, and is made with no arguments.

    An adapter from another package declares its event schemas in an attribute `events`, an `Events`.
    """

    def launch(self, context: Context) -> Launch: ...

    async def converse(self, context: Context, channel: "Channel") -> Ending:
        """Send the prompt, translate events, and return at the one that ends the turn."""

    def is_ending(self, name: str, event: Json) -> bool:
        """Whether an event that came after `converse` returned is a second ending, which is drift."""
