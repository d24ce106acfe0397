"""What every route works with."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends
from starlette.requests import HTTPConnection

from verilane.service.http.approvals import Approvals
from verilane.service.http.offer import Offer
from verilane.service.http.queue import Queue
from verilane.service.http.streams import Readers


@dataclass(frozen=True)
class Service:
    offer: Offer
    queue: Queue
    approvals: Approvals
    readers: Readers
    keep_alive: float


async def _service(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]
