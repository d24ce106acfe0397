"""How many jobs a worker takes: in all, and of each runtime.

A worker has a long poll open on each of its queues, and none can be taken back. If each held a seat, an
idle queue would starve a busy one. So a poll is only started while there is room, and holds its seat for
a moment, in which a queue with a backlog answers. A job that arrives later and finds none goes back.
"""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

_MOMENT_SECONDS = 0.25
_ALL = ""


class Room:
    def __init__(self, jobs: int, caps: Mapping[str, int]) -> None:
        self._caps = {**caps, _ALL: jobs}
        self._taken, self._promised = Counter[str](), Counter[str]()
        self._promises: list[tuple[Counter[str], asyncio.TimerHandle]] = []
        self._waiting: list[tuple[Counter[str], asyncio.Future[None]]] = []
        self._paused = self._closed = False

    @property
    def jobs(self) -> int:
        return self._taken[_ALL]

    def fits(self, runtimes: Collection[str]) -> bool:
        return self._fits(_seats(runtimes), self._taken)

    @contextmanager
    def seat(self, runtimes: Collection[str]) -> Iterator[None]:
        seats = _seats(runtimes)
        self._taken += seats
        self._redeem(seats)
        try:
            yield
        finally:
            self._taken -= seats
            self._admit()

    async def turn(self, runtimes: Collection[str]) -> None:
        """Wait until a queue may be polled. Queues take turns."""
        granted = asyncio.get_running_loop().create_future()
        self._waiting.append((_seats(runtimes), granted))
        self._admit()
        await granted

    def close(self) -> None:
        self._closed = True

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self._admit()

    def _fits(self, seats: Counter[str], used: Counter[str]) -> bool:
        shut = self._paused or self._closed
        return not shut and all(used[name] < self._caps.get(name, 0) for name in seats)

    def _admit(self) -> None:
        for seats, granted in self._waiting:
            if not granted.done() and self._fits(seats, self._taken + self._promised):
                self._promised += seats
                timer = asyncio.get_running_loop().call_later(_MOMENT_SECONDS, self._redeem, seats)
                self._promises.append((seats, timer))
                granted.set_result(None)
        self._waiting = [each for each in self._waiting if not each[1].done()]

    def _redeem(self, seats: Counter[str]) -> None:
        if promise := next((each for each in self._promises if each[0] == seats), None):
            self._promises.remove(promise)
            promise[1].cancel()
            self._promised -= seats
            self._admit()


class Door(CustomSlotSupplier):
    """One queue's way into the room.

    The SDK asks for the next permit while a poll is still open. That one is held back until the poll has
    ended and its job has a seat, or the same seat would be offered twice.
    """

    def __init__(self, room: Room, runtimes: Collection[str]) -> None:
        self._room, self._runtimes, self._loop = room, runtimes, asyncio.get_running_loop()
        self._permit: SlotPermit | None = None
        self._free = asyncio.Lock()

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        await self._free.acquire()
        try:
            await self._room.turn(self._runtimes)
        except BaseException:
            self._free.release()
            raise
        self._permit = SlotPermit()
        return self._permit

    def passed(self) -> None:
        """A job has come in, and takes its seat or goes back before the loop's next turn."""
        self._loop.call_soon(self._spend, self._permit)

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        return None

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        with suppress(RuntimeError):  # It is called on the SDK's threads, perhaps after the loop has closed.
            self._loop.call_soon_threadsafe(self._spend, ctx.permit)

    def _spend(self, permit: SlotPermit | None) -> None:
        if permit is not None and permit is self._permit:
            self._permit = None
            self._free.release()


def _seats(runtimes: Collection[str]) -> Counter[str]:
    return Counter({_ALL, *runtimes})
