"""One turn of a served run at the engine, through the Python API."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import anyio

from verilane import aio
from verilane.api import work
from verilane.api.settings import GateSettings
from verilane.contracts.approvals import Ask
from verilane.contracts.comparing import CandidateEvent, ComparisonEvent, ComparisonStarted
from verilane.contracts.errors import UsageError
from verilane.contracts.events import AgentNotice, Event, RunStarted
from verilane.contracts.fleet import Fleet
from verilane.contracts.result import RunResult
from verilane.contracts.service import NewComparison, NewGate, NewRun, NewTurn, Order, QueueEntry
from verilane.runs.apart import Work, apart
from verilane.runs.cancel import Cancel
from verilane.runs.plan import Caller
from verilane.service.http.admission import patch_of, require_same_terms, terms_for
from verilane.service.http.offer import Offer
from verilane.service.http.outcomes import Outcome, folder_of
from verilane.service.http.turns import Live, take_turn
from verilane.service.web import Refusal


class Sitting:
    def __init__(
        self, entry: QueueEntry, save: Callable[[QueueEntry], None], stir: Callable[[], None]
    ) -> None:
        """`save` gets the entry when it has changed, and `stir` is called when a log has grown."""
        self.entry, self._save, self._stir = entry, save, stir
        self.cancel = Cancel()
        self.interrupted = False
        self.live = Live()

    def interrupt(self) -> None:
        """The server is stopping. A run that its client has cancelled stays cancelled."""
        self.interrupted = not self.cancel.cancelled
        self.cancel.cancel()

    async def hold(self, order: Order, offer: Offer, ask: Ask, jobs: int) -> Outcome | None:
        """None if a fleet goes on with it."""
        terms = terms_for(order, offer)
        if str(terms.repository.root) != self.entry.source:
            raise Refusal(404, "unknown_repository", f"`{order.repository}` now names another repository.")
        settings = terms.options.model_dump(exclude_defaults=True)
        if isinstance(order, NewGate):
            settings = {
                name: settings[name] for name in settings.keys() & GateSettings.__annotations__.keys()
            }
        place: dict[str, Any] = {
            "directory": terms.repository.directory,
            "environ": offer.environ,
            "on_event": self._hear,
        }
        common = {**place, "cancel": self.cancel}
        if isinstance(order, NewComparison):
            lineup: dict[str, Any] = {
                "runtimes": terms.runtimes,
                "samples": order.samples,
                "first": order.first,
            }
            most = None if offer.fleet else jobs
            return await aio.compare(order.task, jobs=most, fleet=offer.fleet, **lineup, **common, **settings)
        if offer.fleet:
            return await self._on_fleet(self._job(order, offer.fleet, settings), work.caller(**place))
        if self.entry.job:
            message = (
                f"A fleet has its job {self.entry.job}. Start the server with --temporal, and resume it."
            )
            raise UsageError("fleet_needed", message)
        if isinstance(order, NewGate):
            return await aio.gate(
                patch_of(order), commits=order.commits, base=order.base, **common, **settings
            )
        common["approve"] = ask if order.approvals else None
        if self.entry.current and (folder_of(self.entry) / "changes.patch").exists():
            try:
                await anyio.to_thread.run_sync(require_same_terms, folder_of(self.entry), terms)
                return await aio.resume(folder_of(self.entry), **common)
            except UsageError as error:
                advice = "To start it over, resume it with `afresh=true`."
                raise UsageError(error.code, f"{error.message} {advice}") from None
        if isinstance(order, NewTurn):
            return await take_turn(order, terms, offer, self.live, self._hear, common["approve"], self.cancel)
        return await aio.run(order.task, runtime=order.runtime, **common, **settings)

    def _job(self, order: NewRun | NewGate, fleet: Fleet, settings: Mapping[str, object]) -> Work[RunResult]:
        """A job whose id is known is fetched, since the repository may have changed since it was sent."""
        if self.entry.job:
            from verilane.fleet.fetching import fetch_job

            return partial(fetch_job, self.entry.job, fleet.store, fleet)
        # The key stands in for the id until that is recorded. A resume changes it, and a restart does not.
        fleet = fleet.model_copy(update={"key": f"{self.entry.id} {self.entry.queued_at.isoformat()}"})
        if isinstance(order, NewRun):
            return work.run(order.task, order.runtime, None, fleet, settings)
        return work.gate(patch_of(order), order.commits, False, False, order.base, (), fleet, settings)

    async def _on_fleet(self, job: Work[RunResult], caller: Caller) -> RunResult | None:
        """Any cancellation of an API call ends its job. A server that stops must only stop waiting."""

        async def leavable(caller: Caller) -> RunResult | None:
            end_job, result = anyio.CancelScope(), None

            async def heed() -> None:
                with caller.stop or anyio.CancelScope():
                    await anyio.sleep_forever()
                (waiting if self.interrupted else end_job).cancel()

            async with anyio.create_task_group() as group:
                waiting = anyio.CancelScope()
                group.start_soon(heed)
                with waiting:
                    result = await job(replace(caller, stop=end_job))
                group.cancel_scope.cancel()
            return result

        if result := await apart(leavable, caller, self.cancel):
            self._began(result.run_id, current=result.run_id, job=None)
        return result

    def _hear(self, event: Event | ComparisonEvent) -> None:
        if isinstance(event, ComparisonStarted):
            self._note(current=event.comparison_id)
        elif isinstance(event, CandidateEvent) and isinstance(event.event, RunStarted):
            self._began(event.event.run_id)
        elif isinstance(event, RunStarted):
            self._began(event.run_id, current=event.run_id, job=None)
        elif isinstance(event, AgentNotice) and event.job:
            self._note(job=event.job)
        if self.entry.kind == "run":
            self.live.hear(cast("Event", event))
        self._stir()

    def _began(self, bundle: str, **changes: object) -> None:
        self._note(bundles=list(dict.fromkeys([*self.entry.bundles, bundle])), **changes)

    def _note(self, **changes: object) -> None:
        self.entry = self.entry.model_copy(update=changes)
        self._save(self.entry)
