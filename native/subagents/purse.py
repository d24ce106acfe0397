"""Subagents spend from the parent's budget, one model call at a time."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple

import anyio

from verilane.contracts.messages import Message, Model, ModelError, ModelTurn, ToolSpec
from verilane.contracts.verdicts import Failure
from verilane.native import compaction, guards
from verilane.native.conversation import Charged, Ending
from verilane.native.extensions.base import Scene


class _Price(NamedTuple):
    tokens: int
    cost_usd: float


class Purse:
    """Calls run side by side only while the budget can bear all of them. Near its end they go one by one."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._under_way: list[_Price] = []
        self._dearest: dict[str, _Price] = {}
        """The most that one call to each model has taken."""
        self._settled = anyio.Event()

    def empty(self, *, step: bool = True) -> Ending | None:
        scene = self._scene
        tally, settings = scene.journal.conversation.tally, scene.desk.settings
        if step and tally.steps + 1 >= settings.max_steps:
            return Ending(Failure.STEP_LIMIT, "The run has only the step left that reads the reports.")
        return guards.spent(tally, settings, scene.allowance)

    async def pay_for(
        self, model: Model, system: str, messages: list[Message], tools: list[ToolSpec]
    ) -> ModelTurn:
        overhead, step = compaction.overhead(system, tools), bool(tools)
        async with self._reserved(model.name, overhead + compaction.size(messages), step):
            answer = await model.complete(system, messages, tools)
            tokens = compaction.tokens_used(answer, messages, overhead)
            self._scene.journal.add(Charged(usage=answer.usage, tokens=tokens, step=step))
            most = self._dearest.get(model.name, _Price(0, 0))
            cost = answer.usage.cost_usd or 0
            self._dearest[model.name] = _Price(max(most.tokens, tokens), max(most.cost_usd, cost))
            return answer

    @asynccontextmanager
    async def _reserved(self, model: str, tokens: int, step: bool) -> AsyncIterator[None]:
        while self._under_way and not self._bears_more():
            await self._settled.wait()
        if ending := self.empty(step=step):
            raise ModelError(ending.failure or Failure.STEP_LIMIT, ending.message)
        # Twice the most so far, since conversations grow. Of a model not yet heard, any cost is possible.
        most = self._dearest.get(model, _Price(0, math.inf))
        self._under_way.append(price := _Price(2 * max(most.tokens, tokens), 2 * most.cost_usd))
        try:
            yield
        finally:
            self._under_way.remove(price)
            self._settled.set()
            self._settled = anyio.Event()

    def _bears_more(self) -> bool:
        scene, calls = self._scene, self._under_way
        tally, settings, money = (
            scene.journal.conversation.tally,
            scene.desk.settings,
            scene.allowance.cost_usd,
        )
        return (
            tally.steps + len(calls) + 1 < settings.max_steps
            and tally.tokens + sum(each.tokens for each in calls) < settings.max_tokens
            and (money is None or tally.cost_usd + sum(each.cost_usd for each in calls) < money)
        )


@dataclass(frozen=True)
class Metered:
    model: Model
    purse: Purse

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def context_tokens(self) -> int | None:
        return self.model.context_tokens

    async def complete(self, system: str, messages: list[Message], tools: list[ToolSpec]) -> ModelTurn:
        return await self.purse.pay_for(self.model, system, messages, tools)
