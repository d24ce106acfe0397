"""A worker: prove what it has, poll the queues that it can serve, and leave in good order."""

import asyncio
import logging
import os
import signal
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

import anyio
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import (
    FixedSizeSlotSupplier,
    PollerBehaviorSimpleMaximum,
    UnsandboxedWorkflowRunner,
    Worker,
    WorkerTuner,
)

from verilane import __version__
from verilane.contracts.errors import VerilaneError
from verilane.contracts.fleet import Fleet
from verilane.display.failures import explained
from verilane.fleet.connection import connect
from verilane.fleet.execution import carry_out
from verilane.fleet.house import HouseRules
from verilane.fleet.offers import Offer, needs_met, offers
from verilane.fleet.outbox import deliver_kept
from verilane.fleet.room import Door, Room
from verilane.fleet.shift import Shift
from verilane.fleet.store import SharedStore, open_store
from verilane.fleet.workflow import ACTIVITY, WORKFLOW_QUEUE, JobWorkflow, queue_for
from verilane.host.backends import select_backend
from verilane.host.claims import claimed_folder
from verilane.host.places import state_dir
from verilane.policy.settings import check_variables, passed_variables

Say = Callable[[str], None]

_REST_SECONDS = 3
_OUTBOX_SECONDS = 60


@dataclass(frozen=True)
class Terms:
    """What a worker takes. What a job may then do is `HouseRules`."""

    jobs: int
    offered: Sequence[str] = ()
    shared: Sequence[str] = ()
    heartbeat: float = 2


async def work(fleet: Fleet, terms: Terms, house: HouseRules, say: Say) -> None:
    """Until a signal: the first drains, and the second hands jobs back."""
    logging.getLogger("temporalio").setLevel(logging.ERROR)  # Each failure is said once, by us.
    store = await anyio.to_thread.run_sync(open_store, fleet.store)
    client = await connect(fleet, house.name)
    sandbox, offered = await _prove(store, terms, house)
    house = replace(house, runtimes=[offer.name for offer in offered])
    room = Room(terms.jobs, {offer.name: offer.cap for offer in offered})
    shift = Shift(
        house.name, room, lambda job, caller: carry_out(store, job, house, caller), terms.heartbeat, say
    )
    needs = needs_met([offer.name for offer in offered])
    takers, clerk = [_taker(client, shift, room, each) for each in needs], _clerk(client)

    say(f"Worker {house.name}: Temporal {fleet.address} ({fleet.namespace}), store {store.url}")
    say(f"Sandbox: {sandbox}")
    say(f"Jobs at once: {terms.jobs}, all of which may be gates")
    for offer in offered:
        say(f"Offers {offer.name}, {offer.cap} at once ({offer.detail})")
    if len(needs[-1]) < len(offered):
        say(f"A job may need up to {len(needs[-1])} of these.")

    leaving = anyio.Event()

    async def heed() -> None:
        async for _ in signals:
            if leaving.is_set():
                say("Handing jobs back.")
                shift.hand_back()
            else:
                room.close()
                say(f"Draining. Jobs in hand: {room.jobs}. A second signal hands them back.")
                leaving.set()

    async def poll(worker: Worker) -> None:
        try:
            await worker.run()
        except Exception as error:
            failures.append(error)
            room.close()
            leaving.set()

    failures: list[Exception] = []
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with anyio.create_task_group() as group:
            polls = [asyncio.create_task(poll(each)) for each in (*takers, clerk)]
            group.start_soon(heed)
            group.start_soon(_recover, shift, room, partial(_prove, store, terms, house), say)
            group.start_soon(_send_kept, store)
            say("Waiting for jobs.")
            await leaving.wait()
            held = room.jobs
            await asyncio.gather(*(taker.shutdown() for taker in takers))
            # The last job's workflow moves on now, and a task that meets a closing poll is lost for 10 s.
            await anyio.sleep(1 if held else 0)
            await clerk.shutdown()
            await asyncio.gather(*polls)
            group.cancel_scope.cancel()
    if failures:
        cause = str(failures[0].__cause__ or failures[0]).partition("\n")[0]
        raise VerilaneError("temporal_refused", f"Polling Temporal at {fleet.address} failed: {cause}")
    say("Stopped.")


async def _prove(store: SharedStore, terms: Terms, house: HouseRules) -> tuple[str, list[Offer]]:
    check_variables(house.check_env, os.environ)
    for entry in house.pass_env:
        passed_variables([entry], entry.rpartition(":")[0], os.environ)
    await anyio.to_thread.run_sync(_try_disks, store)
    backend = await select_backend(house.sandbox)
    return backend.report.backend, await offers(terms.offered, terms.jobs, terms.shared, house, os.environ)


def _try_disks(store: SharedStore) -> None:
    store.check()
    state_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    with claimed_folder() as temp:
        for folder in (temp, state_dir()):
            with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
                file.write(bytes(1 << 20))


async def _recover(shift: Shift, room: Room, prove: Callable[[], Awaitable[object]], say: Say) -> None:
    """After a fault, take nothing until all that was proven at the start holds again."""
    while True:
        await shift.faulted.wait()
        rest, said = _REST_SECONDS, None
        while True:
            await anyio.sleep(rest)
            try:
                await prove()
                break
            except Exception as error:
                if said != (problem := explained(error).message):
                    say(f"Taking no jobs until this is mended: {problem}")
                rest, said = min(2 * rest, 60), problem
        if said:
            say("Taking jobs again.")
        shift.faulted.clear()
        room.resume()


async def _send_kept(store: SharedStore) -> None:
    while True:
        with suppress(VerilaneError, OSError):
            await anyio.to_thread.run_sync(deliver_kept, store)
        await anyio.sleep(_OUTBOX_SECONDS)


def _taker(client: Client, shift: Shift, room: Room, runtimes: Sequence[str]) -> Worker:
    door, unused = Door(room, runtimes), FixedSizeSlotSupplier(1)

    @activity.defn(name=ACTIVITY)
    async def take(ticket: dict[str, Any]) -> dict[str, Any]:
        door.passed()
        return await shift.take(ticket)

    return Worker(
        client,
        task_queue=queue_for(runtimes),
        activities=[take],
        build_id=__version__,
        tuner=WorkerTuner.create_composite(
            activity_supplier=door,
            workflow_supplier=FixedSizeSlotSupplier(2),
            local_activity_supplier=unused,
            nexus_supplier=unused,
        ),
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        # A cancellation arrives in the answer to a heartbeat, and the SDK would hold them for 16 s or more.
        max_heartbeat_throttle_interval=timedelta(milliseconds=100),
        graceful_shutdown_timeout=timedelta(days=7),
    )


def _clerk(client: Client) -> Worker:
    """Moves any job's workflow on. Replaying a dozen events is cheap, and nothing sticks to a dead worker."""
    return Worker(
        client,
        task_queue=WORKFLOW_QUEUE,
        workflows=[JobWorkflow],
        build_id=__version__,
        workflow_runner=UnsandboxedWorkflowRunner(),  # The tests replay it in the SDK's sandbox.
        max_cached_workflows=0,
        max_concurrent_workflow_tasks=4,
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
    )
