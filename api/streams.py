"""A call's events as something to iterate over."""

import inspect
import queue
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from typing import Any, Generic, ParamSpec, TypeVar, overload

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream

from verilane.api.work import drop_awaitable
from verilane.contracts.comparing import ComparisonEvent
from verilane.contracts.comparison import Comparison
from verilane.contracts.errors import UsageError
from verilane.contracts.events import Event
from verilane.contracts.result import RunResult
from verilane.runs.cancel import Cancel, on_cancel

_Args = ParamSpec("_Args")
_Event = TypeVar("_Event")
_Result = TypeVar("_Result")


class Stream(Generic[_Event, _Result]):
    """A call under way. Get one from `stream`."""

    def __init__(self, events: "queue.Queue[_Event | None]", outcome: Future[_Result], stop: Cancel) -> None:
        self._events, self._outcome, self._stop = events, outcome, stop
        self._over = False

    def __iter__(self) -> Iterator[_Event]:
        return self

    def __next__(self) -> _Event:
        # Ctrl-C can take the mark of the end away with it, so the outcome is asked as well.
        over = self._over or (self._outcome.done() and self._events.empty())
        if not over and (event := self._events.get()) is not None:
            return event
        self._over = True
        self._outcome.result()
        raise StopIteration

    def cancel(self) -> None:
        """The events go on to the end of the run, which is `cancelled`."""
        self._stop.cancel()

    def result(self) -> _Result:
        """Waits for the end, passing over the events that were not read."""
        for _ in self:
            pass
        return self._outcome.result()


class AsyncStream(Generic[_Event, _Result]):
    """A call under way. Get one from `aio.stream`."""

    def __init__(
        self, events: MemoryObjectReceiveStream[_Event], outcome: Future[_Result], stop: Cancel
    ) -> None:
        self._events, self._outcome, self._stop = events, outcome, stop
        self._over = False

    def __aiter__(self) -> AsyncIterator[_Event]:
        return self

    async def __anext__(self) -> _Event:
        try:
            return await self._events.receive()
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            self._over = True
        self._outcome.result()
        raise StopAsyncIteration

    def cancel(self) -> None:
        """The events go on to the end of the run, which is `cancelled`."""
        self._stop.cancel()

    async def result(self) -> _Result:
        """Waits for the end, passing over the events that were not read."""
        async for _ in self:
            pass
        return self._outcome.result()


@overload
def stream(
    call: Callable[_Args, RunResult], /, *args: _Args.args, **kwargs: _Args.kwargs
) -> AbstractContextManager[Stream[Event, RunResult]]: ...
@overload
def stream(
    call: Callable[_Args, Comparison], /, *args: _Args.args, **kwargs: _Args.kwargs
) -> AbstractContextManager[Stream[ComparisonEvent, Comparison]]: ...
def stream(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> AbstractContextManager[Any]:
    """Start `run`, `gate`, `compare` or `resume`. Leaving the block cancels what is still going."""
    _check(call, kwargs, awaited=False)
    return _on_a_thread(call, args, kwargs)


@overload
def async_stream(
    call: Callable[_Args, Awaitable[RunResult]], /, *args: _Args.args, **kwargs: _Args.kwargs
) -> AbstractAsyncContextManager[AsyncStream[Event, RunResult]]: ...
@overload
def async_stream(
    call: Callable[_Args, Awaitable[Comparison]], /, *args: _Args.args, **kwargs: _Args.kwargs
) -> AbstractAsyncContextManager[AsyncStream[ComparisonEvent, Comparison]]: ...
def async_stream(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> AbstractAsyncContextManager[Any]:
    """Start `run`, `gate`, `compare` or `resume`. Leaving the block cancels what is still going."""
    _check(call, kwargs, awaited=True)
    return _in_a_task(call, args, kwargs)


def _check(call: Callable[..., Any], kwargs: dict[str, Any], *, awaited: bool) -> None:
    if not callable(call) or inspect.iscoroutinefunction(call) != awaited:
        raise _wrong_call("verilane.aio" if awaited else "verilane")
    if not isinstance(kwargs.get("cancel"), Cancel | None):
        raise UsageError("bad_usage", "Bad `cancel`: it takes a `verilane.Cancel`.")
    if kwargs.get("on_event") is not None:
        raise UsageError("bad_usage", "A stream hands out the events itself. Leave out `on_event`.")


def _wrong_call(home: str) -> UsageError:
    return UsageError("bad_usage", f"`{home}.stream` takes a call of `{home}`, such as `{home}.gate`.")


@contextmanager
def _on_a_thread(call: Callable[..., Any], args: Any, kwargs: Any) -> Iterator[Stream[Any, Any]]:
    # What else waits is in the call's own backlog.
    events, outcome, stop, left = queue.Queue[Any](1), Future[Any](), Cancel(), threading.Event()

    def put(event: object) -> None:
        if not left.is_set():
            events.put(event)

    def work() -> None:
        try:
            if drop_awaitable(result := call(*args, **{**kwargs, "on_event": put, "cancel": stop})):
                raise _wrong_call("verilane")
            outcome.set_result(result)
        except BaseException as error:
            outcome.set_exception(error)
        put(None)

    reader, thread = Stream(events, outcome, stop), threading.Thread(target=work, name="verilane-stream")
    with on_cancel(kwargs.get("cancel"), stop.cancel):
        thread.start()
        try:
            yield reader
        finally:
            seen, reader._over = reader._over, True
            stop.cancel()
            left.set()
            with suppress(queue.Empty):
                events.get_nowait()
            thread.join()
    if not seen:
        outcome.result()


@asynccontextmanager
async def _in_a_task(
    call: Callable[..., Any], args: Any, kwargs: Any
) -> AsyncIterator[AsyncStream[Any, Any]]:
    send, receive = anyio.create_memory_object_stream[Any]()
    outcome, stop = Future[Any](), Cancel()

    async def work() -> None:
        with send:
            try:
                outcome.set_result(await call(*args, **{**kwargs, "on_event": send.send, "cancel": stop}))
            except Exception as error:
                outcome.set_exception(error)
            finally:
                outcome.cancel()  # If the task was cancelled, nobody may wait for a result.

    reader = AsyncStream(receive, outcome, stop)
    with receive, on_cancel(kwargs.get("cancel"), stop.cancel):
        raised: BaseException | None = None
        async with anyio.create_task_group() as group:
            group.start_soon(work)
            try:
                yield reader
                if not reader._over:
                    stop.cancel()
                    await reader.result()
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:  # The group would wrap it.
                raised = error
                group.cancel_scope.cancel()
        if raised:
            raise raised
