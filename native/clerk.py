"""Decide on a call and say so in the events: the model's own calls, and those that another call makes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import anyio

from verilane.contracts.approvals import Permission
from verilane.contracts.errors import VerilaneError
from verilane.contracts.events import ApprovalDecided, ToolFinished, ToolStarted
from verilane.native.desk import Desk
from verilane.native.extensions.base import Extension
from verilane.native.journal import Journal
from verilane.native.masking import mask
from verilane.native.tools import TOOLS
from verilane.native.tools.base import Result, Tool, clip
from verilane.native.tools.commands import RunCommand
from verilane.native.tools.errors import OutOfBoundsError, ToolError
from verilane.native.tools.kit import Kit
from verilane.policy.permissions import Decision, strictest
from verilane.policy.secrets import why_unshowable

_EVENT_OUTPUT = 4000


class Clerk:
    def __init__(self, desk: Desk, journal: Journal, limit: int, extensions: Sequence[Extension]) -> None:
        self._desk, self._conversation, self.extensions = desk, journal.conversation, extensions
        self.kit = Kit(desk, limit, lambda path: journal.conversation.seen.get(path))
        self.kit.clerk = self
        self.offers_commands = self.kit.permissions.could_execute(asking=desk.ask is not None)
        self._numbers = count(1)

    @property
    def tools(self) -> dict[str, type[Tool]]:
        added = {tool.name: tool for extension in self.extensions for tool in extension.tools()}
        known = TOOLS | added | TOOLS
        if self._desk.post:
            return {name: tool for name, tool in known.items() if tool.effect in ("read", None)}
        return known

    @property
    def offered(self) -> list[type[Tool]]:
        return [tool for tool in self.tools.values() if tool is not RunCommand or self.offers_commands]

    @property
    def call_id(self) -> str:
        """Of the call that is making others. Such a call runs alone, so it is the first without a result."""
        return self._conversation.pending[0].id

    async def objection(self, tool: Tool) -> Result | None:
        """What to tell the model, if the call may not run. Its parts stand or fall with it."""
        try:
            whole = [*tool.parts(self.kit), tool]
            decision = strictest(each.judge(self.kit) for each in whole)
        except OutOfBoundsError as error:
            whole, decision = [], Decision(False, str(error))
        except (ToolError, OSError) as error:
            return _failure(error)
        if (decision.allowed or decision.open) and (reason := await self._refusal(whole)):
            decision = Decision(False, reason)
        permission = self._permission(tool)
        if decision.open and self._desk.ask and (reason := why_unshowable(tool.in_full())):
            decision = Decision(False, reason)
        if decision.open and self._desk.ask:
            allowed = await self._desk.ask(permission)
            decision = Decision(allowed, f"the user {'allowed' if allowed else 'refused'} it")
        self.announce(permission, decision)
        if decision.allowed:
            return None
        return Result(f"Denied: {decision.reason}. {tool.instead}".strip(), ok=False)

    async def attempt(self, tool: Tool, kit: Kit) -> Result:
        try:
            return await tool.run(kit)
        except (ToolError, OSError, VerilaneError) as error:
            return _failure(error)

    async def inner(self, tool: Tool, kit: Kit, *, approved: bool = False) -> Result:
        """Make a call on behalf of another. `approved`: it was decided on as a part of that one."""
        call_id = f"{self.call_id}.{next(self._numbers)}"
        summary = self.shown(tool.summary())
        self._desk.emit(ToolStarted(call_id=call_id, tool=tool.name, summary=summary, part_of=self.call_id))
        try:
            refused = self._second_look(tool) if approved else await self.objection(tool)
            result = refused or await self.attempt(tool, kit)
        except anyio.get_cancelled_exc_class():
            self.report(call_id, False, "Stopped.")
            raise
        result = replace(result, text=self.output(tool, result, kit.limit))
        self.report(call_id, result.ok, result.text)
        if not (approved or refused):
            await self.finished(tool, result)
        return result

    async def finished(self, tool: Tool, result: Result) -> None:
        for extension in self.extensions:
            await extension.finished(tool, result)

    def output(self, tool: Tool | None, result: Result, limit: int) -> str:
        """A result as the model gets it."""
        text = result.text
        if tool and tool.model_extra:
            text += f"\nNote: {tool.name} has no argument {', '.join(tool.model_extra)}. It was ignored."
        return clip(mask(text, self._desk.secrets)[0], limit)

    def report(self, call_id: str, ok: bool, output: str) -> None:
        self._desk.emit(ToolFinished(call_id=call_id, ok=ok, output=clip(output, _EVENT_OUTPUT)))

    def announce(self, permission: Permission, decision: Decision) -> None:
        reason = self.shown(decision.reason)
        self._desk.emit(ApprovalDecided(permission=permission, allowed=decision.allowed, reason=reason))

    def shown(self, text: str) -> str:
        return clip(self._desk.secrets.redact(text), 500)

    def _permission(self, tool: Tool) -> Permission:
        """Whoever is asked must see all of the command."""
        whole, paths = self._desk.secrets.redact(tool.in_full()), [self.shown(path) for path in tool.paths()]
        return Permission(tool=tool.name, effect=tool.effect or "execute", summary=whole, paths=paths)

    async def _refusal(self, tools: Sequence[Tool]) -> str | None:
        for tool in tools:
            permission = self._permission(tool)
            for extension in self.extensions:
                if reason := await extension.refusal(tool, permission):
                    return reason
        return None

    def _second_look(self, tool: Tool) -> Result | None:
        """An earlier part may have removed a link, so that a path leads elsewhere than when it was judged."""
        try:
            decision = tool.judge(self.kit)
        except (ToolError, OSError) as error:
            return _failure(error)
        return None if decision.allowed or decision.open else Result(f"Denied: {decision.reason}.", ok=False)


def _failure(error: Exception) -> Result:
    said = (
        f"The file system refused: {error.strerror or error}." if isinstance(error, OSError) else str(error)
    )
    return Result(said, ok=False)
