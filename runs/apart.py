"""Run the engine on a thread and a loop of its own, since git and the audit block.

Events and questions come back to the caller's thread, in order, and cancellation goes the other way.
However a call ends, it does not return before the engine has, and with it every process.
"""

import asyncio
import inspect
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Generic, TypeVar

import anyio
import anyio.lowlevel

from verilane.contracts.approvals import Answer, Ask, Permission
from verilane.contracts.errors import first_error
from verilane.contracts.events import Event
from verilane.host.surveys import forget_surveys
from verilane.runs.backlog import Backlog
from verilane.runs.cancel import Cancel, on_cancel
from verilane.runs.plan import Caller

_Result = TypeVar("_Result")
Work = Callable[[Caller], Awaitable[_Result]]

_SIGNAL_SECONDS = 0.25
"""A signal that the system hands to another thread does not wake this one, where its handler runs."""


async def apart(work: Work[_Result], caller: Caller, cancel: Cancel | None = None) -> _Result:
    """`caller.observe`, which may be async, and `caller.ask` are called on this loop.

    After `caller.stop` or `cancel`, the work's own result is returned. If the task is cancelled,
    or `observe` raises, the work is stopped in the same way, and then the exception goes on.
    """
    engine = _Engine(work, caller)

    async def heed(stop: anyio.CancelScope) -> None:
        with stop:
            await anyio.sleep_forever()
        engine.stop.cancel()

    with closing(engine), on_cancel(cancel, engine.stop.cancel):
        if caller.stop and caller.stop.cancel_called:
            engine.stop.cancel()
        await anyio.lowlevel.checkpoint()
        engine.start()
        try:
            async with anyio.create_task_group() as group:
                if caller.stop:
                    group.start_soon(heed, caller.stop)
                await _relay(engine, caller)
                group.cancel_scope.cancel()
        except BaseExceptionGroup as errors:
            error = first_error(errors)
            raise error from error.__cause__
        finally:
            await _outlast(engine)
    return engine.outcome.result()


def apart_blocking(
    work: Work[_Result],
    caller: Caller,
    cancel: Cancel | None = None,
    answer: Callable[[Permission], Answer] | None = None,
) -> _Result:
    """The same for a caller with no loop. `answer` stands for `caller.ask`.

    Ctrl-C lands in this thread, where it cannot tear a bundle. A second one stops the waiting.
    """
    engine = _Engine(work, caller, asks=answer is not None)
    with closing(engine), on_cancel(cancel, engine.stop.cancel):
        try:
            engine.start()
            while True:
                over = engine.outcome.done()
                for item in engine.waiting():
                    if not isinstance(item, _Question):
                        caller.observe(item)
                    elif answer:
                        try:
                            item.settle(answer(item.permission))
                        except Exception as error:
                            item.settle(error)
                if over:
                    break
                with suppress(TimeoutError):
                    engine.bell.recv(4096)
        finally:
            engine.stop.cancel()
            engine.join()
    return engine.outcome.result()


@dataclass
class _Question:
    permission: Permission
    answer: Future[Answer] = field(default_factory=Future)
    """Cancelled once the engine has stopped waiting for it."""

    def settle(self, answer: Answer | Exception) -> None:
        with suppress(InvalidStateError):
            if isinstance(answer, Exception):
                self.answer.set_exception(answer)
            else:
                self.answer.set_result(answer)


class _Engine(Generic[_Result]):
    def __init__(self, work: Work[_Result], caller: Caller, *, asks: bool = False) -> None:
        self.stop = Cancel()
        self.outcome: Future[_Result] = Future()
        self.bell, self._rope = socket.socketpair()
        """Readable when there is news. Any loop can wait for it, and so can a thread."""
        self.bell.settimeout(_SIGNAL_SECONDS)
        self._rope.setblocking(False)
        self._backlog = Backlog[Event | int]()
        self._questions: dict[int, _Question] = {}
        self._numbers = count()
        self._work = work
        self._caller = replace(caller, observe=self._post, ask=self._ask if asks or caller.ask else None)
        self._thread = threading.Thread(target=self._run, name="verilane")

    def start(self) -> None:
        self._thread.start()

    def waiting(self) -> Iterator[Event | _Question]:
        while (item := self._backlog.take()) is not None:
            if not isinstance(item, int):
                yield item
            elif question := self._questions.get(item):
                yield question

    def join(self) -> None:
        if self._thread.ident:
            self.outcome.exception()
            self._thread.join()

    def close(self) -> None:
        self._backlog.close()
        self.bell.close()
        if not self._thread.ident:
            self._rope.close()

    def _post(self, item: Event | int) -> None:
        self._backlog.put(item)
        self._ring()

    def _ring(self) -> None:
        with suppress(OSError):  # It is ringing already, or nobody listens.
            self._rope.send(b"!")

    async def _ask(self, permission: Permission) -> Answer:
        number = next(self._numbers)
        question = self._questions[number] = _Question(permission)
        try:
            self._post(number)
            return await asyncio.wrap_future(question.answer)
        finally:
            del self._questions[number]
            question.answer.cancel()
            self._ring()

    def _run(self) -> None:
        try:
            self.outcome.set_result(anyio.run(self._main))
        except BaseException as error:
            self.outcome.set_exception(first_error(error))
        finally:
            self._ring()
            self._rope.close()

    async def _main(self) -> _Result:
        loop, scope = asyncio.get_running_loop(), anyio.CancelScope()

        def stop() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(scope.cancel)

        forget_surveys()
        with on_cancel(self.stop, stop):
            if self.stop.cancelled:
                scope.cancel()
            return await self._work(replace(self._caller, stop=scope))


async def _relay(engine: _Engine[_Result], caller: Caller) -> None:
    observe: Callable[[Event], object] = caller.observe
    asked: list[tuple[_Question, anyio.CancelScope]] = []

    async def put(ask: Ask, question: _Question, scope: anyio.CancelScope) -> None:
        with scope:
            try:
                question.settle(await ask(question.permission))
            except Exception as error:
                question.settle(error)

    async with anyio.create_task_group() as group:
        while True:
            over = engine.outcome.done()
            for item in engine.waiting():
                if not isinstance(item, _Question):
                    heard = observe(item)
                    await (heard if inspect.isawaitable(heard) else anyio.lowlevel.checkpoint())
                elif caller.ask:
                    asked.append((item, anyio.CancelScope()))
                    group.start_soon(put, caller.ask, *asked[-1])
            for pair in [pair for pair in asked if pair[0].answer.done()]:
                pair[1].cancel()
                asked.remove(pair)
            if over:
                break
            await anyio.wait_readable(engine.bell)
            engine.bell.recv(4096)
        group.cancel_scope.cancel()


async def _outlast(engine: _Engine[_Result]) -> None:
    engine.stop.cancel()
    cancelled: BaseException | None = None
    while not engine.outcome.done():
        try:
            with anyio.CancelScope(shield=True):
                await anyio.wait_readable(engine.bell)
                engine.bell.recv(4096)
        except asyncio.CancelledError as error:  # No shield stops `Task.cancel`.
            cancelled = error
    engine.join()
    if cancelled:
        raise cancelled
