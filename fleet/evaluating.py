"""An eval whose runs are made on workers. Its tasks, its ledger and its scores stay at home."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio

from verilane.contracts.config import Options
from verilane.contracts.errors import VerilaneError
from verilane.contracts.evaluation import Evaluation
from verilane.contracts.events import AgentNotice, Event
from verilane.contracts.fleet import Fleet, Ticket
from verilane.contracts.parts import SearchPart, TrialPart
from verilane.contracts.request import Task
from verilane.contracts.result import RunResult
from verilane.contracts.verdicts import Verdict
from verilane.fleet.client import Link, open_fleet
from verilane.fleet.errands import fetch_answer, narrowed, see_through, trouble
from verilane.fleet.homecoming import bring_home
from verilane.fleet.orders import find_receipt, load_order
from verilane.fleet.sending import require_portable, send
from verilane.fleet.store import AWAITED
from verilane.runs.bundle import replace_file
from verilane.runs.choice import choosing_for_workers
from verilane.runs.evals.cases import Case
from verilane.runs.evals.evaluate import evaluate
from verilane.runs.evals.order import Order
from verilane.runs.evals.schedule import Tell
from verilane.runs.evals.trials import Begun, trial_request
from verilane.runs.evals.venue import Booking, TrialVenue, VenueError
from verilane.runs.plan import Caller, open_site

_SENDERS = 4
_RESULT_MAY_COME = (
    "temporal_unreachable",
    "temporal_refused",
    "store_unreachable",
    "no_result",
    "workers_failed",
)
_OUR_OWN = ("disk_full", "state_unwritable", "temp_unwritable")
_T = TypeVar("_T")


async def evaluate_on(
    fleet: Fleet, order: Order, caller: Caller, tell: Tell = lambda line: None
) -> Evaluation:
    async with open_fleet(fleet) as link:
        with choosing_for_workers():
            return await evaluate(order, caller, tell, _Workers(link, caller, tell))


class _Workers(TrialVenue):
    """Each job's ticket is on disk before the job starts, so an eval that goes on attaches to it."""

    here = False

    def __init__(self, link: Link, caller: Caller, tell: Tell) -> None:
        self._link, self._store, self._caller, self._tell = link, link.store, caller, tell
        self._senders = anyio.CapacityLimiter(_SENDERS)
        self._said: set[str] = set()
        self.identity = [link.store.url]

    async def lacks_sandbox(self, flags: Options) -> bool:
        return False

    def vet(self, case: Case, tasks: Sequence[Task], environ: Mapping[str, str]) -> None:
        require_portable(case.settings)

    async def leak(self, case: Case, tasks: Sequence[Task], evaluation: Evaluation) -> str | None:
        """One worker of each runtime is asked."""
        for task in tasks if case.solution else ():
            booking = Booking(evaluation, [case.task.id, "search", *task.rungs], case, task)
            fetch = partial(self._aside, fetch_answer, self._store)
            if found := (await self._outcome(booking, fetch, search=True)).installed:
                return found
        return None

    async def run(self, booking: Booking, caller: Caller, begun: Begun = lambda run_id: None) -> RunResult:
        async def collect(ticket: Ticket) -> RunResult:
            result = await self._aside(bring_home, self._store, ticket)
            if result.terminal_reason == "cache_changed":  # The worker's own, and rebuilt by its next run.
                raise trouble(result, result.worker)
            begun(result.run_id)
            if result.verdict is Verdict.CANCELLED:
                raise trouble(result, result.worker)
            return result

        return await self._outcome(booking, collect)

    def forget(self, booking: Booking) -> None:
        _stub(booking).unlink(missing_ok=True)

    async def _outcome(
        self, booking: Booking, collect: Callable[[Ticket], Awaitable[_T]], *, search: bool = False
    ) -> _T:
        earlier = _ticket_of(booking)
        try:
            if earlier:
                if await self._aside(find_receipt, self._store, earlier.job_id):
                    return await collect(earlier)
                # Or a URL that no worker can fetch would hold the eval up for ever.
                order = await self._aside(load_order, self._store, earlier.job_id)
                earlier = earlier if order.histories[0].url == self._url(booking.case) else None
            ticket = earlier or await self._aside(self._send, booking, search)
            caller = replace(self._caller, observe=self._heard)
            return await see_through(
                self._link, ticket, caller, partial(collect, ticket), unwanted=self._stopped
            )
        except VerilaneError as error:
            if error.code == "unreadable_patch":
                raise
            if error.code not in (*_RESULT_MAY_COME, *_OUR_OWN):
                self.forget(booking)
            if earlier and error.code in ("cancelled", "unknown_job"):
                return await self._outcome(booking, collect, search=search)
            raise VenueError(error.code, error.message) from None

    def _send(self, booking: Booking, search: bool) -> Ticket:
        case, work, store = booking.case, booking.work, self._store
        task, patch = (work, None) if isinstance(work, Task) else (None, work)
        solution = store.put(case.solution) if task and case.solution else None
        part = (
            SearchPart(solution=solution)
            if search and solution
            else TrialPart(hide=list(map(str, case.hide)), solution=solution)
        )
        with open_site(case.repository) as site:
            base = site.store.at(case.commit)
            request = narrowed(trial_request(site, base, case, task, booking.evaluation.eval_id))
            url = self._url(case)
            ticket = send(store, site, base, request, patch=patch, notes=case.notes, repo_url=url, part=part)
        _stub(booking).parent.mkdir(mode=0o700, exist_ok=True)
        replace_file(_stub(booking), ticket.model_dump_json().encode())
        return ticket

    def _url(self, case: Case) -> str | None:
        """A task that is made of files has a repository that no URL leads to."""
        return self._link.fleet.repo_url if case.task.base else None

    async def _aside(self, work: Callable[..., _T], *args: object) -> _T:
        return await anyio.to_thread.run_sync(work, *args, limiter=self._senders)

    def _stopped(self) -> bool:
        """A failure of this process is no reason to throw away what workers are being paid for."""
        return bool(self._caller.stop and self._caller.stop.cancel_called)

    def _heard(self, event: Event) -> None:
        """Why jobs wait is said once. Where each of them is, is not said."""
        text = event.text if isinstance(event, AgentNotice) else ""
        if (text.startswith(("No worker", "Temporal")) or AWAITED in text) and text not in self._said:
            self._said.add(text)
            self._tell(text)


def _stub(booking: Booking) -> Path:
    name = hashlib.sha256(ascii(list(booking.key)).encode()).hexdigest()[:32]
    return Path(booking.evaluation.eval_dir, "tickets", f"{name}.json")


def _ticket_of(booking: Booking) -> Ticket | None:
    with suppress(FileNotFoundError, ValueError):
        return Ticket.model_validate_json(_stub(booking).read_bytes())
    return None
