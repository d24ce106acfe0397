"""What a client can learn about a job while it waits."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowHandle

from verilane.fleet.connection import CALL
from verilane.fleet.workflow import queue_for

_POLL_LASTS = timedelta(seconds=90)
"""A poll is renewed every minute, but the server lists its worker for five."""
_FRESH_SECONDS = 5


@dataclass(frozen=True)
class Holder:
    worker: str
    turn: str
    """It differs for each try."""
    phase: str | None
    beat: int


async def holder(handle: WorkflowHandle[object, object], client: Client) -> Holder | None:
    """The worker that has the job, if one has."""
    for activity in (await handle.describe(rpc_timeout=CALL)).raw_description.pending_activities:
        if activity.HasField("last_started_time"):
            details = await client.data_converter.decode(activity.heartbeat_details.payloads)
            phase, beat = details[0] if details else None, activity.last_heartbeat_time.ToMilliseconds()
            return Holder(activity.last_worker_identity, activity.activity_id, phase, beat)
    return None


class Queues:
    """One look at a queue serves every job that waits on it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._seen: dict[str, tuple[float, bool]] = {}

    async def polled(self, runtimes: Sequence[str]) -> bool:
        queue = queue_for(runtimes)
        when, polled = self._seen.get(queue, (None, False))
        if when is None or time.monotonic() - when > _FRESH_SECONDS:
            asked = DescribeTaskQueueRequest(
                namespace=self._client.namespace,
                task_queue=TaskQueue(name=queue),
                task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
            )
            answer = await self._client.workflow_service.describe_task_queue(asked, timeout=CALL)
            since = datetime.now(UTC) - _POLL_LASTS
            polled = any(each.last_access_time.ToDatetime(UTC) > since for each in answer.pollers)
            self._seen[queue] = time.monotonic(), polled
        return polled
