"""Have a settled run carried out by a fleet: send it, wait, and bring its bundle home."""

from collections.abc import Sequence
from functools import partial

import anyio

from verilane.contracts.errors import UsageError
from verilane.contracts.events import Event
from verilane.contracts.findings import Finding
from verilane.contracts.fleet import Fleet
from verilane.contracts.result import RunResult
from verilane.fleet.client import fetchable, open_fleet
from verilane.fleet.homecoming import bring_home
from verilane.fleet.sending import send
from verilane.runs.plan import Caller, Settled, Site
from verilane.workspace.invariant import differences, fingerprint
from verilane.workspace.store import note


async def run_on(fleet: Fleet, job: Settled, caller: Caller) -> RunResult:
    """With `fleet` given, this is a `Venue`."""
    if caller.ask and job.request.task:
        message = "An agent on a worker cannot ask for approval. Use `permit` and `forbid` rules."
        raise UsageError("bad_usage", message)
    what = partial(send, patch=job.candidate, notes=job.notes, approval=job.approval)
    events: list[Event] = []
    async with open_fleet(fleet) as link:
        ticket = await anyio.to_thread.run_sync(
            lambda: what(link.store, job.site, job.base, job.request, repo_url=fleet.repo_url, key=fleet.key)
        )
        job.site.store.close()  # Hundreds may wait at once, and need no git process for that.
        with fetchable(ticket):
            receipt = await link.dispatch(ticket, caller)
            notes = await anyio.to_thread.run_sync(edits_since, job.site)
            result = await anyio.to_thread.run_sync(
                partial(bring_home, link.store, ticket, receipt, observe=events.append, notes=notes)
            )
    for event in events:
        caller.observe(event)
    return result


def edits_since(site: Site) -> Sequence[Finding]:
    """A job never sees the sender's repository, so a change there is the sender's, and decides nothing."""
    message = "You changed your repository meanwhile. The verdict is about what was sent."
    changed = differences(site.before, fingerprint(site.source))
    return [note("source_edited", message, each.path) for each in changed[:1]]
