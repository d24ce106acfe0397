"""The engine's own thread and event loop. Git and the audit block, and the screen must not."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeVar

import anyio

from verilane.display.failures import explained

_Result = TypeVar("_Result")
_Job = tuple[Callable[[], Awaitable[Any]], Future[Any]]


class Engine:
    """No method waits for the engine's loop, except `close`. Every failure arrives as a VerilaneError."""

    def __init__(self) -> None:
        self.held = AsyncExitStack()
        """For jobs `in_order`, which all run in one task, as a context that spans them needs."""
        self._loop = asyncio.new_event_loop()
        self._jobs: asyncio.Queue[_Job | None] = asyncio.Queue()
        self._beside: set[asyncio.Task[None]] = set()
        self._scopes: set[anyio.CancelScope] = set()
        self._closing = False
        self._ended: Future[None] = Future()
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def in_order(self, work: Callable[[], Awaitable[_Result]]) -> Awaitable[_Result]:
        future: Future[_Result] = Future()
        self.tell(self._jobs.put_nowait, (work, future))
        return asyncio.wrap_future(future)

    def beside(self, work: Callable[[], Awaitable[_Result]]) -> Awaitable[_Result]:
        """Work that need not wait for the turn. It is cancelled when the engine closes."""
        future: Future[_Result] = Future()

        # Where sniffio is installed, anyio works only inside a task, and not in a loop's callback.
        async def scoped() -> None:
            if self._closing:
                future.cancel()
                return
            with anyio.CancelScope() as scope:
                self._scopes.add(scope)
                try:
                    await _settle(work, future)
                finally:
                    self._scopes.remove(scope)

        def start() -> None:
            self._beside.add(task := self._loop.create_task(scoped()))
            task.add_done_callback(self._beside.remove)

        self.tell(start)
        return asyncio.wrap_future(future)

    def read(self, work: Callable[[], _Result]) -> Awaitable[_Result]:
        async def job() -> _Result:
            return work()

        return self.beside(job)

    def tell(self, function: Callable[..., object], *args: object) -> None:
        with suppress(RuntimeError):  # It has closed.
            self._loop.call_soon_threadsafe(function, *args)

    def close(self) -> None:
        """Returns when every job has ended, and with it every process."""
        self.tell(self._jobs.put_nowait, None)
        self._thread.join()
        self._ended.result()

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve())
        except BaseException as error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)

    async def _serve(self) -> None:
        async with self.held:
            while job := await self._jobs.get():
                await _settle(*job)
            self._closing = True
            for scope in self._scopes:
                scope.cancel()
            await asyncio.gather(*self._beside)


async def _settle(work: Callable[[], Awaitable[_Result]], future: Future[_Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(await work())
        except Exception as error:
            future.set_exception(explained(error))
