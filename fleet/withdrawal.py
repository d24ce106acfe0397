"""The result of a job that is cancelled while no worker holds it."""

import os
from pathlib import Path

from verilane.contracts.config import Settings
from verilane.contracts.errors import VerilaneError
from verilane.contracts.fleet import Receipt, Ticket
from verilane.contracts.orders import Order
from verilane.fleet.execution import carry_out
from verilane.fleet.house import HouseRules
from verilane.fleet.orders import find_receipt, load_order
from verilane.fleet.store import SharedStore
from verilane.runs.apart import apart
from verilane.runs.cancel import Cancel
from verilane.runs.plan import Caller
from verilane.runs.shelves import sent_dir


class _Sender(HouseRules):
    def admit(self, order: Order) -> Settings:
        """Nothing will run."""
        return order.request.settings


async def withdraw(store: SharedStore, ticket: Ticket) -> Receipt:
    """A run here that is stopped before it starts. If a worker was quicker, its result stands."""

    async def work(caller: Caller) -> Receipt:
        request = load_order(store, ticket.job_id).request
        settings = request.settings
        workers_own = {entry.rpartition(":")[2]: "" for entry in (*settings.check_env, *settings.pass_env)}
        stopped = Caller(environ={**workers_own, **os.environ}, stop=caller.stop)
        return await carry_out(store, ticket, _Sender(name="none"), stopped, source=Path(request.source))

    # The job's paths and settings are used unchecked, which only its own sender may do.
    if not (sent_dir() / ticket.job_id).exists():
        if receipt := find_receipt(store, ticket.job_id):
            return receipt
        raise VerilaneError("job_ended", f"Job {ticket.job_id} was cancelled before any worker finished it.")
    cancel = Cancel()
    cancel.cancel()
    return await apart(work, Caller(), cancel)
