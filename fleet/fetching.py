"""Get the result of a job whose sender went away."""

from verilane.contracts.errors import UsageError
from verilane.contracts.fleet import Fleet, Ticket
from verilane.contracts.result import RunResult
from verilane.fleet.homecoming import bring_home
from verilane.fleet.orders import find_receipt, load_order, runtimes_for
from verilane.fleet.store import open_store
from verilane.runs.plan import Caller


async def fetch_job(job_id: str, url: str, fleet: Fleet | None, caller: Caller) -> RunResult:
    """A finished job needs only the store. It blocks in places."""
    store = open_store(url)
    if not (len(job_id) == 32 and job_id.isascii() and job_id.isalnum() and store.read(f"jobs/{job_id}")):
        raise UsageError("unknown_job", f"{store.url} has no job `{job_id}`. Give the whole id.")
    ticket = Ticket(job_id=job_id, runtimes=runtimes_for(load_order(store, job_id).request))
    if find_receipt(store, job_id) is None:
        if fleet is None:
            raise UsageError("job_unfinished", f"Job {job_id} has no result yet. To wait, add --temporal.")
        from verilane.fleet.client import open_fleet

        async with open_fleet(fleet) as link:
            await link.dispatch(ticket, caller)
    return bring_home(store, ticket)
