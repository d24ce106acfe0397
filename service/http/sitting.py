"""One turn of a served run at the engine, through the Python API."""

from collections.abc import Callable
from typing import Any

from verilane import aio
from verilane.api.settings import GateSettings
from verilane.contracts.approvals import Ask
from verilane.contracts.comparing import CandidateEvent, ComparisonEvent, ComparisonStarted
from verilane.contracts.errors import UsageError
from verilane.contracts.events import Event, RunStarted
from verilane.contracts.service import NewComparison, NewGate, Order, QueueEntry
from verilane.runs.cancel import Cancel
from verilane.service.http.admission import patch_of, terms_for
from verilane.service.http.offer import Offer
from verilane.service.http.outcomes import Outcome, folder_of
from verilane.service.web import Refusal


class Sitting:
    def __init__(
        self, entry: QueueEntry, save: Callable[[QueueEntry], None], stir: Callable[[], None]
    ) -> None:
        """`save` gets the entry when it has changed, and `stir` is called when a log has grown."""
        self.entry, self._save, self._stir = entry, save, stir
        self.cancel = Cancel()
        self.interrupted = False

    def interrupt(self) -> None:
        """The server is stopping. A run that its client has cancelled stays cancelled."""
        self.interrupted = not self.cancel.cancelled
        self.cancel.cancel()

    async def hold(self, order: Order, offer: Offer, ask: Ask, jobs: int) -> Outcome:
        terms = terms_for(order, offer)
        if str(terms.repository.root) != self.entry.source:
            raise Refusal(404, "unknown_repository", f"`{order.repository}` now names another repository.")
        settings = terms.options.model_dump(exclude_defaults=True)
        common: dict[str, Any] = {
            "directory": terms.repository.directory,
            "environ": offer.environ,
            "on_event": self._hear,
            "cancel": self.cancel,
        }
        if isinstance(order, NewGate):
            own = {name: value for name, value in settings.items() if name in GateSettings.__annotations__}
            patch = patch_of(order)
            return await aio.gate(patch, commits=order.commits, base=order.base, **common, **own)
        if isinstance(order, NewComparison):
            lineup: dict[str, Any] = {"runtimes": terms.runtimes, "samples": order.samples, "jobs": jobs}
            return await aio.compare(order.task, first=order.first, **lineup, **common, **settings)
        common["approve"] = ask if order.approvals else None
        if self.entry.current and (folder_of(self.entry) / "changes.patch").exists():
            try:
                return await aio.resume(folder_of(self.entry), **common)
            except UsageError as error:
                advice = "To start it over, resume it with `afresh=true`."
                raise UsageError(error.code, f"{error.message} {advice}") from None
        return await aio.run(order.task, runtime=terms.runtimes[0], **common, **settings)

    def _hear(self, event: Event | ComparisonEvent) -> None:
        if isinstance(event, ComparisonStarted):
            self._note(current=event.comparison_id)
        elif isinstance(event, CandidateEvent) and isinstance(event.event, RunStarted):
            self._note(bundles=[*self.entry.bundles, event.event.run_id])
        elif isinstance(event, RunStarted):
            self._note(bundles=[*self.entry.bundles, event.run_id], current=event.run_id)
        self._stir()

    def _note(self, **changes: object) -> None:
        self.entry = self.entry.model_copy(update=changes)
        self._save(self.entry)
