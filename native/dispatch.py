"""Carry out a model's calls: read each, decide on it, run it, and record it before anything else happens."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile

import anyio

from verilane.contracts.approvals import Permission
from verilane.contracts.errors import VerilaneError
from verilane.contracts.events import ApprovalDecided, ToolFinished, ToolStarted
from verilane.contracts.messages import ToolCall, ToolSpec
from verilane.native.conversation import LOST, Finished, Launched
from verilane.native.desk import Desk
from verilane.native.extensions.base import Extension
from verilane.native.journal import Journal
from verilane.native.masking import mask
from verilane.native.tools import TOOLS, read_call
from verilane.native.tools.base import Result, Tool, clip
from verilane.native.tools.commands import RunCommand
from verilane.native.tools.errors import OutOfBoundsError, ToolError
from verilane.native.tools.kit import Kit
from verilane.policy.permissions import Decision

_PARALLEL = 8
_MIN_OUTPUT, _MAX_OUTPUT = 2000, 30_000
_EVENT_OUTPUT = 4000
_NOT_IN_PATCH = "Note: the patch did not change. Ignored and generated files are left out of it."
_WAS_CUT_OFF = "Your answer was cut off at the output limit. Send less at a time."


class Dispatcher:
    def __init__(
        self, desk: Desk, journal: Journal, context_tokens: int | None, extensions: Sequence[Extension] = ()
    ) -> None:
        self._extensions = extensions
        self._desk, self._journal, self._conversation = desk, journal, journal.conversation
        # In characters, so that one result takes about a sixth of a small context.
        limit = min(max((context_tokens or 2 * _MAX_OUTPUT) // 2, _MIN_OUTPUT), _MAX_OUTPUT)
        self._kit = Kit(desk, limit, lambda path: journal.conversation.seen.get(path))
        self.offers_commands = self._kit.permissions.could_execute(asking=desk.ask is not None)

    @property
    def specs(self) -> list[ToolSpec]:
        return [_spec(tool) for tool in self._offered]

    @property
    def _tools(self) -> dict[str, type[Tool]]:
        added = {tool.name: tool for extension in self._extensions for tool in extension.tools()}
        return TOOLS | added | TOOLS

    @property
    def _offered(self) -> list[type[Tool]]:
        return [tool for tool in self._tools.values() if tool is not RunCommand or self.offers_commands]

    async def run_pending(self) -> None:
        """Reads that stand next to each other run together. Results keep the order of the calls."""
        while (pending := self._conversation.pending) and self._conversation.tally.gave_up is None:
            calls = list(takewhile(self._only_reads, pending[:_PARALLEL])) or pending[:1]
            admitted = [await self._admit(call) for call in calls]
            for call, step, result in zip(calls, admitted, await self._run_all(admitted), strict=True):
                await self._finish(call, step, result)

    async def _admit(self, call: ToolCall) -> Tool | Result:
        """The tool, if it may run. Otherwise what to tell the model."""
        desk = self._desk
        try:
            tool = read_call(call, [each.name for each in self._offered], self._tools)
        except ToolError as error:
            desk.emit(
                ToolStarted(call_id=call.id, tool=self._shown(call.name), summary=self._shown(call.arguments))
            )
            if call.name not in self._tools:
                self._announce(
                    Permission(tool=self._shown(call.name)), Decision(False, "there is no such tool")
                )
            answer = self._conversation.answer
            cut_off = answer and answer.stop_reason == "length"
            return Result(f"{error} {_WAS_CUT_OFF}" if cut_off else str(error), ok=False)
        summary = self._shown(tool.summary())
        desk.emit(ToolStarted(call_id=call.id, tool=call.name, summary=summary))
        if tool.effect is None:
            return tool
        try:
            decision = tool.judge(self._kit)
        except OutOfBoundsError as error:
            decision = Decision(False, str(error))
        except (ToolError, OSError) as error:
            return _failure(error)
        # Whoever is asked must see all of the command.
        whole, paths = desk.secrets.redact(tool.summary()), [self._shown(path) for path in tool.paths()]
        permission = Permission(tool=call.name, effect=tool.effect, summary=whole, paths=paths)
        if (decision.allowed or decision.open) and (reason := await self._refusal(tool, permission)):
            decision = Decision(False, reason)
        if decision.open and desk.ask:
            allowed = await desk.ask(permission)
            decision = Decision(allowed, f"the user {'allowed' if allowed else 'refused'} it")
        self._announce(permission, decision)
        if not decision.allowed:
            return Result(f"Denied: {decision.reason}. {tool.instead}".strip(), ok=False)
        if tool.effect == "execute":
            self._journal.add(Launched(tool=call.name, summary=summary))
        return tool

    async def _refusal(self, tool: Tool, permission: Permission) -> str | None:
        for extension in self._extensions:
            if reason := await extension.refusal(tool, permission):
                return reason
        return None

    def _only_reads(self, call: ToolCall) -> bool:
        return (tool := self._tools.get(call.name)) is not None and tool.effect == "read"

    async def _run_all(self, steps: list[Tool | Result]) -> list[Result]:
        results: dict[int, Result] = {}

        async def run(index: int, step: Tool | Result) -> None:
            try:
                results[index] = step if isinstance(step, Result) else await step.run(self._kit)
            except (ToolError, OSError, VerilaneError) as error:
                results[index] = _failure(error)

        if len(steps) == 1:
            await run(0, steps[0])
        else:
            async with anyio.create_task_group() as group:
                for index, step in enumerate(steps):
                    group.start_soon(run, index, step)
        return [results[index] for index in range(len(steps))]

    async def _finish(self, call: ToolCall, step: Tool | Result, result: Result) -> None:
        lines, patch = [result.text], None
        if isinstance(step, Tool):
            if step.effect in ("modify", "execute"):
                self._kit.listing.forget()
                patch = await self._journal.keep(self._desk.patch)
            if result.edited and patch == self._conversation.patch != LOST:
                lines.append(_NOT_IN_PATCH)
            if step.model_extra:
                lines.append(
                    f"Note: {call.name} has no argument {', '.join(step.model_extra)}. It was ignored."
                )
        output = clip(mask("\n".join(lines), self._desk.secrets)[0], self._kit.limit)
        self._journal.add(
            Finished(ok=result.ok, output=output, seen=result.seen, gave_up=result.gave_up, patch=patch)
        )
        self._desk.emit(ToolFinished(call_id=call.id, ok=result.ok, output=clip(output, _EVENT_OUTPUT)))
        if isinstance(step, Tool):
            for extension in self._extensions:
                await extension.finished(step, result)

    def _announce(self, permission: Permission, decision: Decision) -> None:
        reason = self._shown(decision.reason)
        self._desk.emit(ApprovalDecided(permission=permission, allowed=decision.allowed, reason=reason))

    def _shown(self, text: str) -> str:
        return clip(self._desk.secrets.redact(text), 500)


@lru_cache(maxsize=1024)
def _spec(tool: type[Tool]) -> ToolSpec:
    return tool.spec()


def _failure(error: Exception) -> Result:
    said = (
        f"The file system refused: {error.strerror or error}." if isinstance(error, OSError) else str(error)
    )
    return Result(said, ok=False)
