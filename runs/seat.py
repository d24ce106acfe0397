"""What a conversation keeps for its lanes from turn to turn: the copy, and the user."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

import anyio

from verilane.contracts.approvals import Approver, Permission
from verilane.contracts.events import ApprovalRequested, Emit
from verilane.contracts.request import NATIVE
from verilane.policy.cli_rules import SHELL_TOOLS
from verilane.policy.secrets import Secrets
from verilane.runs.redaction import redacted
from verilane.verify.bench import Bench
from verilane.verify.job import Job

Answer = Literal["once", "run", "deny"]
"""`run` allows the same request, from the same runtime, until the conversation is closed."""
Ask = Callable[[Permission], Awaitable[Answer]]


@dataclass
class Seat:
    ask: Ask | None = None
    bench: Bench | None = None
    """The copy, once its setup has passed."""
    steered: list[str] = field(default_factory=list)
    """What the user typed during a turn, until somebody takes it."""
    _granted: set[tuple[str, ...]] = field(default_factory=set)
    _asking: anyio.Lock = field(default_factory=anyio.Lock)

    async def copy_for(self, job: Job) -> Bench | None:
        """The copy, set to work for this turn, unless the user has gained or lost an environment."""
        if self.bench and self.bench.job.project != job.project:
            await self.drop_copy()
        if self.bench:
            self.bench.job = job
        return self.bench

    async def drop_copy(self) -> None:
        bench, self.bench = self.bench, None
        if bench:
            await bench.remove()

    def take_steered(self) -> list[str]:
        taken, self.steered = self.steered, []
        return taken

    def approver(self, runtime: str, secrets: Secrets, emit: Emit) -> Approver | None:
        """One question at a time. A grant is one runtime's, since a CLI's commands have the network."""
        if (ask := self.ask) is None:
            return None

        async def approve(permission: Permission) -> bool:
            key = (runtime, permission.tool, permission.effect, permission.summary, *permission.paths)
            async with self._asking:
                if key in self._granted:
                    return True
                shown = redacted(permission, secrets)
                emit(ApprovalRequested(permission=shown))
                answer = await ask(shown)
                if answer == "run" and _is_whole(runtime, permission):
                    self._granted.add(key)
                return answer in ("once", "run")

        return approve


def _is_whole(runtime: str, permission: Permission) -> bool:
    """Whether a request that looks the same is the same. Of its other tools, a CLI shows only a part."""
    if runtime == NATIVE or permission.tool.lower() in SHELL_TOOLS:
        return bool(permission.summary.strip() or permission.paths)
    return permission.effect != "execute" and bool(permission.paths)
