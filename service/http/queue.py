"""The served runs: who waits, who works, and what a restart makes of each. It lives on one loop."""

import hashlib
import secrets
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

import anyio
from anyio.abc import TaskGroup

from verilane.contracts.errors import VerilaneError
from verilane.contracts.service import ACTIVE, RESUMABLE, Order, Problem, QueueEntry, State
from verilane.service.http.admission import admit, terms_for
from verilane.service.http.approvals import Approvals
from verilane.service.http.ledger import Ledger
from verilane.service.http.offer import Offer
from verilane.service.http.outcomes import has_finished, is_final, problem_of
from verilane.service.http.sitting import Sitting
from verilane.service.web import Refusal

_RETRY = {"Retry-After": "5"}
_GUESTS = Problem(
    code="guest_run",
    message="It may be somebody else's, so a --personal server did not start it unasked. Resume it.",
)


class Queue:
    def __init__(
        self,
        ledger: Ledger,
        offer: Offer,
        approvals: Approvals,
        *,
        jobs: int,
        max_queue: int,
        log: Callable[[str], None],
    ) -> None:
        self._ledger, self._offer, self._approvals, self._log = ledger, offer, approvals, log
        self._jobs, self._max_queue = jobs, max_queue
        self._entries: dict[str, QueueEntry] = {}
        self._keys: dict[str, str] = {}
        self._admitting: dict[str, anyio.Event] = {}
        """By key, those that are being checked. Each has a place in the queue."""
        self._threads = anyio.CapacityLimiter(4)
        self._news: dict[str, anyio.Event] = {}
        self._arrivals = anyio.Semaphore(0)
        self.waiting: deque[str] = deque()
        self.running: dict[str, Sitting] = {}
        self.stopping = False
        self._workers: TaskGroup | None = None
        self._recover()

    def get(self, name: str) -> QueueEntry:
        if not self._is_there(name):
            raise Refusal(404, "unknown_run", f"This server has no run `{name[:100]}`.")
        return self._entries[name]

    def order(self, name: str) -> Order:
        return self._ledger.order(name)

    def newest_first(self) -> list[QueueEntry]:
        return [self._entries[name] for name in self._ledger.ids() if name in self._entries]

    def news(self, name: str) -> anyio.Event:
        """Set when the run next changes, or one of its logs grows."""
        return self._news.setdefault(name, anyio.Event())

    async def create(self, order: Order, key: str | None) -> tuple[QueueEntry, bool]:
        """The run, and whether it is a new one."""
        digest, mark = _sha256(order.model_dump_json(exclude_defaults=True)), key and _sha256(key)
        while mark in self._admitting:
            await self._admitting[mark].wait()
        if mark in self._keys and self._is_there(self._keys[mark]):
            earlier = self._entries[self._keys[mark]]
            if earlier.order_sha256 != digest:
                message = f"This Idempotency-Key made run {earlier.id}, from another body. Use a new key."
                raise Refusal(409, "idempotency_conflict", message)
            return earlier, False
        self._require_room()
        place = mark or secrets.token_hex()
        self._admitting[place] = anyio.Event()
        try:
            order, now = await admit(order, self._offer, self._threads), datetime.now(UTC)
            entry = QueueEntry(
                id=f"{now:%Y%m%d%H%M%S%f}-{secrets.token_hex(4)}",
                kind=order.kind,
                repository=order.repository,
                source=str(self._offer.repository(order.repository).root),
                created_at=now,
                queued_at=now,
                key_sha256=mark,
                order_sha256=digest,
                personal=not self._offer.options.guest,
            )
            self._ledger.add(entry, order)
            self._remember(entry)
            self._line_up(entry.id)
        finally:
            self._admitting.pop(place).set()
        return entry, True

    def cancel(self, name: str) -> QueueEntry:
        entry = self.get(name)
        if name in self.running:
            self.running[name].cancel.cancel()
        elif entry.state == "finished":
            raise Refusal(409, "run_finished", f"Run {name} has finished. There is nothing to cancel.")
        elif name in self.waiting and entry.job and self._offer.fleet and self._workers and not self.stopping:
            self.waiting.remove(name)  # A worker may be at it, so this cannot wait for its turn.
            self._workers.start_soon(self._carry_out, name, self._seat(name))
            self.running[name].cancel.cancel()
        elif entry.state == "queued":
            self._store(entry.model_copy(update={"state": "cancelled"}))
            if name in self.waiting:  # Not one that a stopping server has left to its fleet.
                self.waiting.remove(name)
        return self._entries[name]

    def resume(self, name: str, *, afresh: bool) -> QueueEntry:
        entry = self.get(name)
        if entry.state not in RESUMABLE:
            raise Refusal(409, "not_resumable", f"Run {name} is {entry.state}. There is nothing to resume.")
        terms_for(self._ledger.order(name), self._offer)
        if has_finished(entry):  # By `verilane resume`.
            self._store(entry.model_copy(update={"state": "finished", "error": None}))
            return self._entries[name]
        self._require_room()
        goes_on = entry.kind == "run" and not (afresh or self._offer.fleet)
        changes = {
            "state": "queued",
            "queued_at": datetime.now(UTC),
            "current": entry.current if goes_on else None,
            "job": None if afresh else entry.job,
            "error": None,
        }
        self._store(entry.model_copy(update=changes))
        self._line_up(name)
        return self._entries[name]

    async def work(self) -> None:
        """Until `stop`, and until the runs that it interrupts have closed their bundles."""
        async with anyio.create_task_group() as workers:
            self._workers = workers
            for _ in range(self._jobs):
                workers.start_soon(self._worker)

    def stop(self) -> None:
        if self.stopping:
            return
        self.stopping = True
        for sitting in self.running.values():
            sitting.interrupt()
        for _ in range(self._jobs):
            self._arrivals.release()
        for name in list(self._news):
            self._stir(name)

    async def _worker(self) -> None:
        while not self.stopping:
            if self.waiting:
                name = self.waiting.popleft()
                await self._carry_out(name, self._seat(name))
            else:
                await self._arrivals.acquire()

    def _seat(self, name: str) -> Sitting:
        personal = not self._offer.options.guest
        entry = self._entries[name].model_copy(update={"state": "running", "personal": personal})
        self.running[name] = Sitting(entry, self._keep, partial(self._stir, name))
        return self.running[name]

    async def _carry_out(self, name: str, sitting: Sitting) -> None:
        state: State = "aborted"
        problem = None
        try:
            self._store(sitting.entry)
            ask = partial(self._approvals.ask, name)
            outcome = await sitting.hold(self._ledger.order(name), self._offer, ask, self._jobs)
            stopped: State = "interrupted" if sitting.interrupted else "cancelled"
            state = "queued" if outcome is None else "finished" if is_final(outcome) else stopped
        except Exception as error:
            problem = problem_of(error)
        del self.running[name]
        self._keep(sitting.entry.model_copy(update={"state": state, "error": problem}))
        self._log(f"{name} {state}{f': {problem.message}' if problem else ''}")

    def _recover(self) -> None:
        withheld = 0
        for name in self._ledger.ids():
            try:
                if self._offer.shows(entry := self._ledger.entry(name)):
                    self._remember(entry)
                else:
                    withheld += 1
            except (VerilaneError, OSError) as error:
                self._log(f"Run {name} is left out ({problem_of(error).code}).")
        if withheld:
            self._log(
                f"Runs that are kept and not served, being personal or of another repository: {withheld}."
            )
        for entry in sorted(self._entries.values(), key=lambda each: each.queued_at):
            if entry.state == "running":
                state = "finished" if has_finished(entry) else "interrupted" if entry.current else "queued"
                self._keep(entry.model_copy(update={"state": state}))
            if (entry := self._entries[entry.id]).state != "queued":
                continue
            if entry.personal or self._offer.options.guest:
                self._line_up(entry.id)
            else:
                self._keep(entry.model_copy(update={"state": "aborted", "error": _GUESTS}))

    def _require_room(self) -> None:
        if len(self.waiting) + len(self.running) + len(self._admitting) >= self._jobs + self._max_queue:
            message = f"The queue is full: it holds {self._max_queue} runs. Try again shortly."
            raise Refusal(429, "queue_full", message, _RETRY)

    def _is_there(self, name: str) -> bool:
        entry = self._entries.get(name)
        if entry and entry.state not in ACTIVE and not self._ledger.has(name):
            del self._entries[name]
            self._news.pop(name, None)
        return name in self._entries

    def _line_up(self, name: str) -> None:
        self.waiting.append(name)
        self._arrivals.release()

    def _remember(self, entry: QueueEntry) -> None:
        self._entries[entry.id] = entry
        if entry.key_sha256:
            self._keys[entry.key_sha256] = entry.id
        self._stir(entry.id)

    def _store(self, entry: QueueEntry) -> None:
        self._ledger.save(entry)
        self._remember(entry)

    def _keep(self, entry: QueueEntry) -> None:
        """For what has happened already. If the disk is full, the next start reads it from the bundle."""
        try:
            self._ledger.save(entry)
        except OSError as error:
            self._log(f"Run {entry.id} could not be recorded. {problem_of(error).message}")
        self._remember(entry)

    def _stir(self, name: str) -> None:
        if news := self._news.pop(name, None):
            news.set()


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
