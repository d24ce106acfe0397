"""Five attempts, then the fallback model, which then stays."""

import random
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from verilane.contracts.events import Emit, ModelAnswered, ModelFallback, ModelRetry
from verilane.contracts.messages import Message, ModelError, ModelTurn, ToolSpec
from verilane.contracts.verdicts import Failure
from verilane.native.providers.faults import CallError
from verilane.native.providers.pieces import take_back

ATTEMPTS = 5
LONGEST_WAIT = 30.0

Sleep = Callable[[float], Awaitable[None]]


class Source(Protocol):
    """One model, tried once."""

    @property
    def name(self) -> str: ...

    @property
    def context_tokens(self) -> int | None: ...

    async def attempt(self, system: str, messages: list[Message], tools: list[ToolSpec]) -> ModelTurn:
        """Raises CallError."""


class RetryingModel:
    def __init__(self, sources: Sequence[Source], emit: Emit, sleep: Sleep) -> None:
        self._source, *self._spare = sources
        self._emit, self._sleep = emit, sleep
        self._earlier = ""

    @property
    def name(self) -> str:
        return self._source.name

    @property
    def context_tokens(self) -> int | None:
        return self._source.context_tokens

    async def complete(self, system: str, messages: list[Message], tools: list[ToolSpec]) -> ModelTurn:
        attempt = 1
        while True:
            try:
                turn = await self._source.attempt(system, messages, tools)
            except CallError as error:
                take_back()
                if error.transient and attempt < ATTEMPTS:
                    await self._wait(error, attempt)
                    attempt += 1
                else:
                    self._fall_back(error, attempt)
                    attempt = 1
            else:
                self._emit(ModelAnswered(model=turn.model, usage=turn.usage))
                return turn

    async def _wait(self, error: CallError, attempt: int) -> None:
        if error.wait is None:
            seconds = 2 ** (attempt - 1) * random.uniform(0.5, 1)
        else:
            seconds = min(error.wait + random.uniform(0, 0.25), LONGEST_WAIT)
        seconds = round(seconds, 3)
        self._emit(ModelRetry(model=self.name, attempt=attempt, wait_seconds=seconds, reason=error.message))
        await self._sleep(seconds)

    def _fall_back(self, error: CallError, attempts: int) -> None:
        """Raises ModelError when no other model can help. An overflow is the loop's to mend."""
        tries = f" after {attempts} attempts" if attempts > 1 else ""
        account = f"{self.name} failed{tries}: {error.message.rstrip('.')}."
        if error.failure is Failure.CONTEXT_OVERFLOW or not self._spare:
            raise ModelError(error.failure, account + self._earlier, error.resets_at) from None
        self._emit(ModelFallback(model=self.name, fallback=self._spare[0].name, reason=error.message))
        self._source, self._earlier = self._spare.pop(0), f" It was the fallback: {account}"
