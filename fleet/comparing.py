"""A comparison whose candidates and cross-examination are jobs. Its record and ranking stay at home."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio

from verilane.contracts.comparison import Comparison, PatchSize
from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.events import AgentNotice, Emit, Event
from verilane.contracts.fleet import Fleet, Ticket
from verilane.contracts.parts import CandidatePart, HearingPart, Part, Rival, Witness
from verilane.contracts.request import Request
from verilane.contracts.result import RunResult
from verilane.contracts.verdicts import Verdict
from verilane.fleet import testimony
from verilane.fleet.client import Link, fetchable, open_fleet
from verilane.fleet.errands import fetch_answer, narrowed, see_through
from verilane.fleet.homecoming import bring_home
from verilane.fleet.sending import require_portable, send
from verilane.policy.secrets import Secrets
from verilane.runs.compare.contest import Audience, compare
from verilane.runs.compare.entrant import row_of
from verilane.runs.compare.lineup import Entry, Terms
from verilane.runs.compare.matrix import UNHEARD
from verilane.runs.compare.ranking import Score
from verilane.runs.compare.ring import Minutes, Progress, Showing, Stage
from verilane.runs.history import open_run
from verilane.runs.plan import Caller, new_request
from verilane.workspace.git import explained

_OUTAGES = ("store_unreachable", "temporal_unreachable")
_T = TypeVar("_T")


async def compare_on(
    fleet: Fleet, text: str, terms: Terms, options: Options, caller: Caller, audience: Audience | None = None
) -> Comparison:
    if fleet.key is not None:
        raise UsageError(
            "bad_usage", "A fleet's `key` names one job, and a comparison is many. Leave it out."
        )
    async with open_fleet(fleet) as link:
        return await compare(
            text, terms, options, caller, audience, lambda stage, stack: _FarRing(link, stage)
        )


class _FarRing:
    def __init__(self, link: Link, stage: Stage) -> None:
        require_portable(stage.settings)
        self._link, self._store, self._stage = link, link.store, stage
        self.secrets = Secrets([])
        self._results: dict[str, RunResult] = {}
        self._asking: set[str] = set()
        self._sender = anyio.CapacityLimiter(1)
        """So that candidates reach their queues in their order."""
        self._outage_began: float | None = None

    def hazard(self, entry: Entry) -> str | None:
        return None

    async def compete(
        self, entry: Entry, group: str, observe: Emit, ended: Callable[[Showing], None]
    ) -> None:
        stage = self._stage
        rivals = [
            Rival(label=each.label, runtimes=[rung.runtime for rung in each.task.rungs])
            for each in stage.entries
            if each is not entry
        ]
        part = CandidatePart(label=entry.label, rivals=rivals, at_once=stage.jobs > 1)
        ticket = await self._patiently(partial(self._send, stage.request(entry, group), part), observe)
        announced = False

        async def collect() -> None:
            events: list[Event] = []
            home = partial(bring_home, self._store, ticket, observe=events.append)
            result = await anyio.to_thread.run_sync(home)
            for event in events:
                observe(event)
            self._results[result.run_id] = result
            ended(self._showing(entry, result))

        def waiting(event: Event) -> None:
            nonlocal announced
            if isinstance(event, AgentNotice) and not (event.job and announced):
                announced = True
                observe(event)

        caller = replace(stage.caller, observe=waiting)
        with fetchable(ticket):
            await self._patiently(partial(see_through, self._link, ticket, caller, collect), observe)

    async def _patiently(self, step: Callable[[], Awaitable[_T]], observe: Emit = lambda event: None) -> _T:
        """A comparison cannot go on later, so it waits out a short outage. One wait serves all its steps."""
        told = False
        while True:
            try:
                done = await step()
            except VerilaneError as error:
                if error.code not in _OUTAGES:
                    raise
                self._outage_began = self._outage_began or time.monotonic()
                if time.monotonic() - self._outage_began >= self._link.outage:
                    raise
                if not told:
                    observe(AgentNotice(text=f"{error.message} Waiting for it to come back."))
                told = True
            else:
                self._outage_began = None
                return done
            await anyio.sleep(1)

    def _showing(self, entry: Entry, result: RunResult) -> Showing:
        said = testimony.Testimony(PatchSize(files=len(result.changed_files)))
        try:
            said = testimony.read_testimony(Path(result.run_dir, testimony.FILE).read_bytes())
        except (VerilaneError, OSError):
            if result.changed_files:  # One that no worker took has neither.
                remark = f"The test results of {entry.label} cannot be read, so it is not cross-examined."
                said = replace(said, remarks=[remark])
        if said.has_tests:
            self._asking.add(result.run_id)
        score = Score(
            row_of(entry, result, said.size), self._stage.entries.index(entry), said.inert, said.findings
        )
        return Showing(score, said.remarks, said.proof is not None, said.has_tests)

    async def examine(self, runs: Sequence[str], logs: Path, progress: Progress, minutes: Minutes) -> None:
        stage = self._stage
        patches = {self._results[run].patch_sha256 for run in runs}
        cells = len({self._results[run].patch_sha256 for run in self._asking}) * (len(patches) - 1)
        if cells:
            progress(0, cells)

        async def summon() -> Ticket:
            witnesses = [await anyio.to_thread.run_sync(self._witness, self._results[run]) for run in runs]
            request = new_request(stage.site, stage.base, stage.settings)
            return await self._send(request, HearingPart(witnesses=witnesses, jobs=stage.jobs))

        try:
            ticket = await self._patiently(summon)
            fetch = partial(anyio.to_thread.run_sync, fetch_answer, self._store, ticket, logs)
            quiet = replace(stage.caller, observe=lambda event: None)
            answer = await self._patiently(partial(see_through, self._link, ticket, quiet, fetch))
        except VerilaneError as error:
            minutes.notes.append(f"{UNHEARD} {error.message}")
            return
        minutes.matrix, minutes.notes = answer.matrix, answer.notes
        if cells:
            progress(cells, cells)

    @explained
    def _witness(self, result: RunResult) -> Witness:
        folder = Path(result.run_dir)
        return Witness(
            run_id=result.run_id,
            verified=result.verdict is Verdict.VERIFIED,
            patch=self._store.put(open_run(folder).patch()),
            testimony=self._store.put_file(folder / testimony.FILE),
        )

    async def _send(self, request: Request, part: Part) -> Ticket:
        stage = self._stage
        more = partial(send, notes=stage.notes, repo_url=self._link.fleet.repo_url, part=part)
        work = partial(
            more, self._store, stage.site, stage.base, narrowed(request), patch=None if request.task else b""
        )
        return await anyio.to_thread.run_sync(work, limiter=self._sender)
