"""A worker's jobs: each runs on a thread of its own, while this loop heartbeats for it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.events import AgentNotice, AttemptStarted, Event, PhaseStarted
from verilane.contracts.fleet import Receipt, Ticket
from verilane.display.failures import explained
from verilane.fleet.room import Room
from verilane.fleet.store import AWAITED
from verilane.fleet.workflow import BUSY, FAULT, REFUSED
from verilane.runs.apart import apart
from verilane.runs.cancel import Cancel, on_cancel
from verilane.runs.plan import Caller

CarryOut = Callable[[Ticket, Caller], Awaitable[Receipt]]

_MESSAGE_CHARS = 600
_OWN_FAULTS = {
    "temp_unwritable",
    "state_unwritable",
    "bad_config",
    "unknown_runtime",
    "job_too_new",
    "result_lost",
}
"""Usage errors that are this machine's. Any other is the job's, and any other kind of error the machine's."""
_BAD_JOBS = {"store_damaged"}


class _Job:
    def __init__(self, ticket: Ticket, say: Callable[[str], None]) -> None:
        self.ticket, self._say = ticket, say
        self.stop = Cancel()
        """Its client's wish: it ends `cancelled`."""
        self.leave = Cancel()
        """This worker's: it gets no result here."""
        self.phase: str | None = None
        self.paid = False

    def observe(self, event: Event) -> None:
        if isinstance(event, PhaseStarted):
            self.phase = event.phase
        elif isinstance(event, AgentNotice) and event.job and self.phase != AWAITED:
            self.phase = AWAITED
            self._say(f"Job {event.job} is {AWAITED}. {event.text}")
        self.paid |= isinstance(event, AttemptStarted)


class Shift:
    def __init__(
        self, name: str, room: Room, carry_out: CarryOut, heartbeat: float, say: Callable[[str], None]
    ) -> None:
        self._name, self._room, self._carry_out = name, room, carry_out
        self._heartbeat, self._say = heartbeat, say
        self._jobs: set[_Job] = set()
        self.faulted = asyncio.Event()

    def hand_back(self) -> None:
        for job in self._jobs:
            job.leave.cancel()

    async def take(self, raw: dict[str, Any]) -> dict[str, Any]:
        job = _Job(Ticket.model_validate(raw), self._say)
        name = job.ticket.job_id
        if not self._room.fits(job.ticket.runtimes):
            raise ApplicationError("No room.", type=BUSY, category=ApplicationErrorCategory.BENIGN)
        with self._room.seat(job.ticket.runtimes):
            self._jobs.add(job)
            self._say(f"Took job {name}.")
            try:
                receipt = await self._attend(job)
            except Exception as error:
                failure = self._failure(job, explained(error))
                fate = "is refused" if failure.type == REFUSED else "goes back"
                self._say(f"Job {name} {fate}. {failure.message}")
                raise failure from None
            finally:
                self._jobs.remove(job)
        if receipt is None:
            self._say(f"Handed job {name} back.")
            raise ApplicationError(f"{self._name} handed it back.", "handed_back", job.paid, type=FAULT)
        self._say(f"Finished job {name} as run {receipt.run_id}.")
        return receipt.model_dump(mode="json")

    async def _attend(self, job: _Job) -> Receipt | None:
        async def work(caller: Caller) -> Receipt | None:
            loop, scope = asyncio.get_running_loop(), anyio.CancelScope()

            def leave() -> None:
                with suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(scope.cancel)

            with scope, on_cancel(job.leave, leave):
                return await self._carry_out(job.ticket, caller)
            return None

        task = asyncio.create_task(apart(work, Caller(observe=job.observe), job.stop))
        while not task.done():
            try:
                await asyncio.wait([task], timeout=self._heartbeat)
            except asyncio.CancelledError:
                # Otherwise Temporal has given the job to another, or has forgotten it.
                why = activity.cancellation_details()
                asked = why and why.cancel_requested and not (why.not_found or why.timed_out)
                (job.stop if asked else job.leave).cancel()
            if not task.done():
                activity.heartbeat(job.phase, job.paid)
        return task.result()

    def _failure(self, job: _Job, error: VerilaneError) -> ApplicationError:
        where = "" if f"Worker {self._name} " in error.message else f"On worker {self._name}: "
        message = f"{where}{error.message}"[:_MESSAGE_CHARS]
        if error.code in _BAD_JOBS or (isinstance(error, UsageError) and error.code not in _OWN_FAULTS):
            return ApplicationError(message, error.code, error.exit_code, type=REFUSED)
        self._room.pause()  # A broken worker fails fastest, and would use up every job's tries.
        self.faulted.set()
        return ApplicationError(message, error.code, job.paid, type=FAULT)
