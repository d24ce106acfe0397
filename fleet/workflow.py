"""A job's life in Temporal: one activity, tried again when a worker and not the job was at fault.

Histories outlive releases, so this must go on replaying those in tests/fleet/histories. Guard any change
to its commands with `workflow.patched`. Payloads are plain JSON, and it imports nothing of Verilane's.
"""

import asyncio
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, TimeoutError

WORKFLOW = "verilane.job"
ACTIVITY = "verilane.carry_out"
"""It heartbeats its phase, and whether an agent has started."""
WORKFLOW_QUEUE = "verilane"

BUSY = "busy"
"""The worker had no room after all, and did not start."""
FAULT = "fault"
"""The worker could not finish, and another may. Details: a code, and whether an agent had started."""
REFUSED = "refused"
"""The job ends with no result. Details: a code, and an exit code."""

TRIES = 5
PAID_TRIES = 2


def queue_for(runtimes: Iterable[str]) -> str:
    """Only workers that have all of them poll it."""
    return f"verilane/{'+'.join(sorted(set(runtimes))) or 'gate'}"


@workflow.defn(name=WORKFLOW)
class JobWorkflow:
    @workflow.run
    async def run(self, ticket: dict[str, Any], silence: float, tries: int, paid: int) -> dict[str, Any]:
        """`silence`: the seconds without a heartbeat after which a worker counts as dead."""
        while True:
            activity = workflow.start_activity(
                ACTIVITY,
                ticket,
                task_queue=queue_for(ticket["runtimes"]),
                start_to_close_timeout=timedelta(days=7),  # The job's own limits end it long before.
                heartbeat_timeout=timedelta(seconds=silence),
                # The server's retries could not tell a paid try from one that never began.
                retry_policy=RetryPolicy(maximum_attempts=1),
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
            try:
                return dict(await asyncio.shield(activity))
            except asyncio.CancelledError:
                activity.cancel()
                try:
                    return dict(await activity)
                except ActivityError:
                    raise asyncio.CancelledError from None
            except ActivityError as error:
                cause = error.cause
            if not isinstance(cause, ApplicationError):
                beat = cause.last_heartbeat_details if isinstance(cause, TimeoutError) else ()
                why, spent = "its worker fell silent.", bool(beat and beat[1])
            elif cause.type == REFUSED:
                raise ApplicationError(cause.message, *cause.details, type=REFUSED)
            else:
                why, spent = cause.message, cause.type == FAULT and cause.details[1]
            if not (isinstance(cause, ApplicationError) and cause.type == BUSY):
                tries, paid = tries + 1, paid + spent
                if tries >= TRIES or paid >= PAID_TRIES:
                    message = f"No worker finished the job in {tries} tries. The last: {why}"
                    raise ApplicationError(message, "workers_failed", 6, type=REFUSED)
                await workflow.sleep(2 ** (tries - 1))
            if workflow.info().get_current_history_length() > 200:
                workflow.continue_as_new(args=[ticket, silence, tries, paid])
