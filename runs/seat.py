"""What a conversation keeps for its lanes from turn to turn: the copy, and the user."""

from dataclasses import dataclass, field

import anyio

from verilane.contracts.approvals import Answer, Approver, Argument, Ask, Permission
from verilane.contracts.events import AgentNotice, ApprovalRequested, Emit
from verilane.contracts.request import NATIVE
from verilane.host.clock import Clock
from verilane.policy.cli_rules import SHELL_TOOLS
from verilane.policy.secrets import Secrets
from verilane.runs.redaction import redacted
from verilane.verify.bench import Bench
from verilane.verify.job import Job

__all__ = ["SHOWN_CHARACTERS", "Answer", "Ask", "Seat", "denying_on_failure"]

SHOWN_CHARACTERS = 100_000
_COMMENTS = ("description", "reason")
"""A model words these anew each time, and a shell never gets them."""


@dataclass
class Seat:
    ask: Ask | None = None
    bench: Bench | None = None
    """The copy, once its setup has passed."""
    steered: list[str] = field(default_factory=list)
    """What the user typed during a turn, until somebody takes it."""
    _granted: set[tuple[str, str]] = field(default_factory=set)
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

    async def end_servers(self) -> None:
        if self.bench:
            await self.bench.residents.dismiss()

    def take_steered(self) -> list[str]:
        taken, self.steered = self.steered, []
        return taken

    def approver(
        self, runtime: str, secrets: Secrets, emit: Emit, clock: Clock | None = None
    ) -> Approver | None:
        """One question at a time. A grant is one runtime's, since a CLI's commands have the network."""
        if (ask := self.ask) is None:
            return None
        clock = clock or Clock()

        async def approve(permission: Permission) -> bool:
            key = (runtime, _identity(permission))
            async with self._asking:
                if key in self._granted:
                    return True
                shown = _bounded(redacted(permission, secrets))
                shown = shown.model_copy(update={"whole": _is_whole(runtime, shown)})
                emit(ApprovalRequested(permission=shown))
                with clock.stopped():
                    answer = await ask(shown)
                if answer == "run" and shown.whole:
                    self._granted.add(key)
                return answer in ("once", "run")

        return approve


def denying_on_failure(ask: Ask, emit: Emit) -> Ask:
    """For a program's callback, whose bug must neither allow a call nor cost the run."""

    async def guarded(permission: Permission) -> Answer:
        try:
            return await ask(permission)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"[:500]
            emit(AgentNotice(text=f"The approval callback failed, so the request is denied. {cause}"))
            return "deny"

    return guarded


def _identity(permission: Permission) -> str:
    """Before redaction, so that two secrets do not pass for one."""
    comments = _COMMENTS if permission.tool.lower() in SHELL_TOOLS else ()
    kept = [each for each in permission.arguments if each.name not in comments]
    arguments = sorted(kept, key=lambda each: each.name)
    return permission.model_copy(update={"arguments": arguments}).model_dump_json()


def _bounded(permission: Permission) -> Permission:
    """The longest are cut first, so that padding in one argument cannot push another out of sight."""
    room, kept, cut = SHOWN_CHARACTERS, dict[int, Argument](), 0
    by_size = sorted(enumerate(permission.arguments), key=lambda pair: len(pair[1].name + pair[1].value))
    for place, each in by_size:
        fits = max(room - len(each.name), 0)
        if fits:
            kept[place] = each.model_copy(update={"value": each.value[:fits]})
        cut += max(len(each.value) - fits, 0) if fits else len(each.name + each.value)
        room = max(fits - len(each.value), 0)
    return permission.model_copy(update={"arguments": [kept[place] for place in sorted(kept)], "cut": cut})


def _is_whole(runtime: str, permission: Permission) -> bool:
    """Whether a request that looks the same is the same. A CLI may keep a call's input to itself."""
    if permission.cut or permission.whole:
        return not permission.cut
    if runtime == NATIVE or permission.tool.lower() in SHELL_TOOLS:
        return bool(permission.summary.strip() or permission.paths)
    return permission.effect != "execute" and bool(permission.paths)
