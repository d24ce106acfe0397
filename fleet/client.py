"""Hand tickets to Temporal, and wait for their receipts."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import anyio
import anyio.lowlevel
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.common import WorkflowIDConflictPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, CancelledError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from verilane.contracts.errors import UsageError, VerilaneError, first_error
from verilane.contracts.events import AgentNotice
from verilane.contracts.fleet import Fleet, Receipt, Ticket
from verilane.fleet.connection import CALL, passing, refusal, shared_connection, unreachable
from verilane.fleet.orders import find_receipt
from verilane.fleet.store import AWAITED, SharedStore, StoreUnavailableError, open_store
from verilane.fleet.urls import protocol_of
from verilane.fleet.watching import Queues, holder
from verilane.fleet.workflow import REFUSED, WORKFLOW, WORKFLOW_QUEUE
from verilane.runs.plan import Caller

_Handle = WorkflowHandle[Any, Any]

_LOOKS_A_SECOND = 5
"""For all the jobs that this process waits for, over however many links."""
_waiting: set[object] = set()
_STOP_SECONDS = 15
"""How long a worker that was told to stop may be silent before the client gives up on its partial patch."""


@asynccontextmanager
async def open_fleet(fleet: Fleet) -> AsyncIterator["Link"]:
    if fleet.repo_url is not None:
        protocol_of(fleet.repo_url)
    store = await anyio.to_thread.run_sync(open_store, fleet.store)
    yield Link(fleet, store, await shared_connection(fleet))


class Link:
    gate_silence: float = 20
    """The seconds without a heartbeat after which a worker counts as dead."""
    agent_silence: float = 120
    """Longer, since a wrong guess is paid for."""
    outage: float = 120
    """How long Temporal is waited for, once it has the job."""
    wind_down: float = 45
    """How long a cancellation waits for a worker that is alive. A silent store can hold that one up."""

    def __init__(self, fleet: Fleet, store: SharedStore, client: Client) -> None:
        self.fleet, self.store, self._client = fleet, store, client
        self._queues = Queues(client)

    async def dispatch(self, ticket: Ticket, caller: Caller) -> Receipt:
        """The same ticket attaches to the same job. Only `caller.stop` cancels it: it outlives its client."""
        _waiting.add(token := object())
        try:
            with caller.stop or anyio.CancelScope():
                await anyio.lowlevel.checkpoint()
                return await self._watched(ticket, caller)
            return await self._cancel(ticket)
        except RPCError as error:
            raise refusal(self.fleet, error) from None
        finally:
            _waiting.remove(token)

    async def _watched(self, ticket: Ticket, caller: Caller) -> Receipt:
        await self._start(ticket)
        caller.observe(AgentNotice(text=f"The fleet has job {ticket.job_id}.", job=ticket.job_id))
        found: list[Receipt] = []

        async def finish(way: Callable[[Ticket, Caller], Awaitable[Receipt]]) -> None:
            found.append(await way(ticket, caller))
            group.cancel_scope.cancel()

        try:
            async with anyio.create_task_group() as group:
                group.start_soon(finish, self._outcome)
                group.start_soon(finish, self._narrate)
        except BaseExceptionGroup as errors:
            raise first_error(errors) from None
        return found[0]

    async def _start(self, ticket: Ticket) -> None:
        silence = self.agent_silence if ticket.runtimes else self.gate_silence
        # Shielded, or a cancellation could overtake it and find nothing to cancel.
        with anyio.CancelScope(shield=True), suppress(WorkflowAlreadyStartedError):
            await self._client.start_workflow(
                WORKFLOW,
                args=[ticket.model_dump(mode="json"), silence, 0, 0],
                id=_workflow_id(ticket),
                task_queue=WORKFLOW_QUEUE,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY,
                rpc_timeout=CALL,
            )

    async def _outcome(self, ticket: Ticket, caller: Caller) -> Receipt:
        away: float | None = None
        while True:
            try:
                if away is not None:
                    await self._start(ticket)  # A server may come back without its memory.
                    away = None
                return Receipt.model_validate(await self._handle(ticket).result())
            except WorkflowFailureError as error:
                return await self._stored(ticket) or await self._failed(ticket, error.cause)
            except RPCError as error:
                if not passing(error) and error.status != RPCStatusCode.NOT_FOUND:
                    raise
                with suppress(StoreUnavailableError):
                    if receipt := await self._stored(ticket):
                        return receipt
                if away is None:
                    away = time.monotonic()
                    caller.observe(AgentNotice(text="Temporal does not answer. Waiting for it to come back."))
                elif time.monotonic() - away > self.outage:
                    raise unreachable(self.fleet, error.message, not_lost(ticket)) from None
                await anyio.sleep(1)

    async def _failed(self, ticket: Ticket, cause: BaseException) -> Receipt:
        if isinstance(cause, CancelledError):
            return await self._withdraw(ticket)
        if isinstance(cause, ApplicationError) and cause.type == REFUSED:
            code, exit_code = cause.details[:2]
            raise (UsageError if exit_code == UsageError.exit_code else VerilaneError)(code, cause.message)
        raise VerilaneError(
            "job_ended", f"Job {ticket.job_id} was ended in Temporal, with no result: {cause}"
        )

    async def _narrate(self, ticket: Ticket, caller: Caller) -> Receipt:
        """It returns only if the store has a result that no worker is left to report."""
        said, warned = None, False
        while True:
            await anyio.sleep(max(1, len(_waiting) / _LOOKS_A_SECOND))
            with suppress(RPCError, StoreUnavailableError):
                if now := await holder(self._handle(ticket), self._client):
                    if said != (news := (now.turn, now.phase)):
                        said, warned = news, False
                        doing = f" ({now.phase})" if now.phase else ""
                        caller.observe(AgentNotice(text=f"Worker {now.worker} has it{doing}."))
                elif receipt := await self._stored(ticket):
                    return receipt
                elif not warned and not await self._queues.polled(ticket.runtimes):
                    warned, needs = True, " and ".join(ticket.runtimes) or "gates"
                    text = f"No worker is polling for {needs}: there is none, or all are busy. The job waits."
                    caller.observe(AgentNotice(text=text))

    async def _cancel(self, ticket: Ticket) -> Receipt:
        """A workflow moves only while some worker runs, so the client ends one that no worker holds."""
        handle, beat, heard = self._handle(ticket), None, time.monotonic()
        deadline = heard + self.wind_down
        try:
            await handle.cancel(rpc_timeout=CALL)
            while (now := await holder(handle, self._client)) and time.monotonic() - heard < _STOP_SECONDS:
                if now.phase == AWAITED or time.monotonic() > deadline:
                    state = now.phase if now.phase == AWAITED else "not done with it"
                    message = f"The job was told to stop, but worker {now.worker} is {state}."
                    raise VerilaneError("job_unfinished", f"{message} {not_lost(ticket)}")
                if now.beat != beat:
                    beat, heard = now.beat, time.monotonic()
                await anyio.sleep(max(0.2, len(_waiting) / _LOOKS_A_SECOND / 10))
            if receipt := await self._stored(ticket):
                return receipt
            await handle.terminate(reason="Cancelled while no worker held it.", rpc_timeout=CALL)
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND and not passing(error):
                raise
        return await self._withdraw(ticket)

    async def _stored(self, ticket: Ticket) -> Receipt | None:
        return await anyio.to_thread.run_sync(find_receipt, self.store, ticket.job_id, abandon_on_cancel=True)

    async def _withdraw(self, ticket: Ticket) -> Receipt:
        from verilane.fleet.withdrawal import withdraw

        return await withdraw(self.store, ticket)

    def _handle(self, ticket: Ticket) -> _Handle:
        return self._client.get_workflow_handle(_workflow_id(ticket))


def not_lost(ticket: Ticket) -> str:
    return f"The job is not lost: `verilane fetch {ticket.job_id}` gets its result later."


@contextmanager
def fetchable(ticket: Ticket) -> Iterator[None]:
    """For a job that was sent. If the store is away, the error says how to get its result."""
    try:
        yield
    except StoreUnavailableError as error:
        raise VerilaneError(error.code, f"{error.message} {not_lost(ticket)}") from None


def _workflow_id(ticket: Ticket) -> str:
    return f"verilane-{ticket.job_id}"
