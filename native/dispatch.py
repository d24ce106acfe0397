"""Carry out a model's calls: read each, decide on it, run it, and record it before anything else happens."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile

import anyio

from verilane.contracts.approvals import Permission
from verilane.contracts.events import ToolStarted
from verilane.contracts.messages import ToolCall, ToolSpec
from verilane.native.clerk import Clerk
from verilane.native.conversation import LOST, Finished, Launched
from verilane.native.desk import Desk
from verilane.native.extensions.base import Extension
from verilane.native.journal import Journal
from verilane.native.tools import read_call
from verilane.native.tools.base import Result, Tool
from verilane.native.tools.errors import ToolError
from verilane.policy.permissions import Decision

_PARALLEL = 8
_MIN_OUTPUT, _MAX_OUTPUT = 2000, 30_000
_NOT_IN_PATCH = "Note: the patch did not change. Ignored and generated files are left out of it."
_WAS_CUT_OFF = "Your answer was cut off at the output limit. Send less at a time."


class Dispatcher:
    def __init__(
        self, desk: Desk, journal: Journal, context_tokens: int | None, extensions: Sequence[Extension] = ()
    ) -> None:
        self._desk, self._journal, self._conversation = desk, journal, journal.conversation
        # In characters, so that one result takes about a sixth of a small context.
        limit = min(max((context_tokens or 2 * _MAX_OUTPUT) // 2, _MIN_OUTPUT), _MAX_OUTPUT)
        self._clerk = Clerk(desk, journal, limit, extensions)
        self._kit, self.offers_commands = self._clerk.kit, self._clerk.offers_commands

    @property
    def specs(self) -> list[ToolSpec]:
        return [_spec(tool) for tool in self._clerk.offered]

    async def run_pending(self) -> None:
        """Reads that stand next to each other run together. Results keep the order of the calls."""
        while (pending := self._conversation.pending) and self._conversation.tally.gave_up is None:
            calls = list(takewhile(self._only_reads, pending[:_PARALLEL])) or pending[:1]
            admitted = [await self._admit(call) for call in calls]
            for call, step, result in zip(calls, admitted, await self._run_all(admitted), strict=True):
                await self._finish(call, step, result)

    async def _admit(self, call: ToolCall) -> Tool | Result:
        """The tool, if it may run. Otherwise what to tell the model."""
        clerk, emit, shown = self._clerk, self._desk.emit, self._clerk.shown
        try:
            tool = read_call(call, [each.name for each in clerk.offered], clerk.tools)
        except ToolError as error:
            emit(ToolStarted(call_id=call.id, tool=shown(call.name), summary=shown(call.arguments)))
            if call.name not in clerk.tools:
                clerk.announce(Permission(tool=shown(call.name)), Decision(False, "there is no such tool"))
            answer = self._conversation.answer
            cut_off = answer and answer.stop_reason == "length"
            return Result(f"{error} {_WAS_CUT_OFF}" if cut_off else str(error), ok=False)
        summary = shown(tool.summary())
        emit(ToolStarted(call_id=call.id, tool=call.name, summary=summary))
        if tool.effect and (objection := await clerk.objection(tool)):
            return objection
        if tool.effect == "execute":
            self._journal.add(Launched(tool=call.name, summary=summary))
        return tool

    def _only_reads(self, call: ToolCall) -> bool:
        tool = self._clerk.tools.get(call.name)
        return tool is not None and tool.effect == "read" and not tool.compound

    async def _run_all(self, steps: list[Tool | Result]) -> list[Result]:
        results: dict[int, Result] = {}

        async def run(index: int, step: Tool | Result) -> None:
            results[index] = step if isinstance(step, Result) else await self._clerk.attempt(step, self._kit)

        if len(steps) == 1:
            await run(0, steps[0])
        else:
            async with anyio.create_task_group() as group:
                for index, step in enumerate(steps):
                    group.start_soon(run, index, step)
        return [results[index] for index in range(len(steps))]

    async def _finish(self, call: ToolCall, step: Tool | Result, result: Result) -> None:
        tool, text, patch = step if isinstance(step, Tool) else None, result.text, None
        if tool and tool.effect in ("modify", "execute"):
            self._kit.listing.forget()
            patch = await self._journal.keep(self._desk.patch)
        if result.edited and patch == self._conversation.patch != LOST:
            text += f"\n{_NOT_IN_PATCH}"
        output = self._clerk.output(tool, replace(result, text=text), self._kit.limit)
        self._journal.add(
            Finished(ok=result.ok, output=output, seen=result.seen, gave_up=result.gave_up, patch=patch)
        )
        self._clerk.report(call.id, result.ok, output)
        if tool:
            for each in (*result.parts, (tool, result)):
                await self._clerk.finished(*each)


@lru_cache(maxsize=1024)
def _spec(tool: type[Tool]) -> ToolSpec:
    return tool.spec()
