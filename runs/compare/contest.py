"""Run the candidates side by side, cross-examine them, and name the winner."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio

from verilane.contracts.comparison import Candidate, Comparison
from verilane.contracts.config import Options
from verilane.contracts.errors import VerilaneError
from verilane.contracts.events import AgentNotice, Event
from verilane.contracts.verdicts import Verdict
from verilane.runs.compare.home import HomeRing
from verilane.runs.compare.lineup import MAX_CANDIDATES, Entry, Terms, line_up
from verilane.runs.compare.ranking import Score, explain, in_the_field, rank
from verilane.runs.compare.record import new_comparison, save_comparison
from verilane.runs.compare.ring import Grounds, Minutes, Ring, Showing, Stage
from verilane.runs.plan import Caller, open_site, settle
from verilane.runs.redaction import redacted
from verilane.runs.rungs import with_models_resolved
from verilane.workspace.names import some


class Audience:
    """Hears how a comparison is going. Candidates are named by their labels."""

    def filed(self, comparison_id: str) -> None: ...

    def lined_up(self, labels: Sequence[str]) -> None: ...

    def heard(self, label: str, event: Event) -> None: ...

    def finished(self, candidate: Candidate) -> None: ...

    def examining(self, done: int, total: int) -> None: ...


async def compare(
    text: str,
    terms: Terms,
    options: Options,
    caller: Caller,
    audience: Audience | None = None,
    grounds: Grounds = HomeRing,
) -> Comparison:
    entries = await line_up(text, terms, options, caller.environ)
    with open_site(caller.directory) as site, ExitStack() as stack:
        base = site.store.snapshot()
        settings, notes = settle(site, base, options)
        settings, jobs = (
            with_models_resolved(settings, caller.environ),
            min(terms.jobs or MAX_CANDIDATES, len(entries)),
        )
        stage = Stage(site, base, settings, notes, entries, jobs, caller)
        return await _Contest(stage, grounds(stage, stack), terms, audience or Audience()).hold()


class _Contest:
    def __init__(self, stage: Stage, ring: Ring, terms: Terms, audience: Audience) -> None:
        self._ring, self._terms, self._audience, self._began = ring, terms, audience, time.monotonic()
        self._entries, self._jobs, self._caller = stage.entries, stage.jobs, stage.caller
        self._at_work: set[Entry] = set()
        self._showings: dict[Entry, Showing] = {}
        self._minutes = Minutes()
        self._notes: list[str] = []
        self._jobs_out: dict[Entry, str] = {}
        """On a fleet. The record names them, since they go on if this process is killed."""
        self._refusal: VerilaneError | None = None
        source = str(stage.site.source.root)
        self._record = new_comparison(self._entries[0].task.text, source, stage.base.commit)

    async def hold(self) -> Comparison:
        self._save("running")
        self._audience.filed(self._record.comparison_id)
        self._audience.lined_up([entry.label for entry in self._entries])
        state = "cancelled"
        try:
            with self._caller.stop or anyio.CancelScope():
                await self._race()
                self._notes += self._shared_blame()
                await self._cross_examine()
                state = "finished"
        finally:
            self._save(state)
        if self._refusal and not self._showings:
            raise self._refusal
        return self._record

    async def _race(self) -> None:
        waiting = iter(self._entries)

        async def work() -> None:
            for entry in waiting:
                await anyio.lowlevel.checkpoint()
                if await self._enter(entry) is Verdict.VERIFIED and self._terms.first:
                    group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            for _ in range(self._jobs):
                group.start_soon(work)

    async def _enter(self, entry: Entry) -> Verdict | None:
        if hazard := self._ring.hazard(entry):
            self._notes.append(f"{entry.label} was not started, because {hazard}.")
            return None

        def observe(event: Event) -> None:
            if isinstance(event, AgentNotice) and event.job:
                self._jobs_out[entry] = event.job
                with suppress(OSError):
                    self._save("running")
            self._audience.heard(entry.label, event)

        def ended(showing: Showing) -> None:
            self._jobs_out.pop(entry, None)
            self._showings[entry] = showing
            self._notes += showing.remarks
            self._audience.finished(showing.score.candidate)
            with suppress(OSError):
                self._save("running")

        self._at_work.add(entry)
        try:
            await self._ring.compete(entry, self._record.comparison_id, observe, ended)
        except VerilaneError as error:
            self._jobs_out.pop(entry, None)
            self._refusal = self._refusal or error
            self._notes.append(f"{entry.label} is not ranked. {error.message}")
        finally:
            self._at_work.discard(entry)
        return self._showings[entry].score.candidate.verdict if entry in self._showings else None

    @property
    def _scores(self) -> list[Score]:
        return [showing.score for showing in self._showings.values()]

    def _shared_blame(self) -> list[str]:
        rows = [score.candidate for score in self._scores]
        blamed = {
            reason: [row.label for row in rows if row.terminal_reason == reason]
            for reason in ("agent_settings_changed", "source_changed")
        }
        return [
            f"{some(labels)} all ended {reason}. They worked at once, so one may be to blame for all. "
            "--jobs 1 tells them apart."
            for reason, labels in blamed.items()
            if len(labels) > 1 and self._jobs > 1
        ]

    async def _cross_examine(self) -> None:
        showings = (self._showings.get(entry) for entry in self._entries)
        parties = [each for each in showings if each and each.examined]
        if self._terms.first and any(each.candidate.verdict is Verdict.VERIFIED for each in self._scores):
            self._notes.append("--first stopped at the first verified patch, so none was cross-examined.")
        elif len(parties) > 1 and not any(each.has_tests for each in parties):
            self._notes.append("No candidate brought a test that passes, so none was cross-examined.")
        elif len(parties) > 1:
            runs, logs = (
                [each.score.candidate.run_id for each in parties],
                Path(self._record.comparison_dir, "logs"),
            )
            await self._ring.examine(runs, logs, self._audience.examining, self._minutes)

    def _save(self, state: str) -> None:
        matrix = self._minutes.matrix
        ranked = rank(in_the_field(self._scores, matrix))
        criterion, why = explain(ranked, matrix)
        if self._minutes.spoilt:
            criterion = None
            why = "Your repository changed during cross-examination, and a test may have done it."
        elif state == "running":
            criterion, why = None, "The comparison has not finished."
        elif state == "cancelled" and criterion:
            why = f"The comparison was stopped before its end. So far: {why}"
        started = {*self._at_work, *self._showings}
        out = [
            f"`verilane fetch {job}` gets the run of {each.label}." for each, job in self._jobs_out.items()
        ]
        facts = {
            "state": state,
            "seconds": round(time.monotonic() - self._began, 3),
            "candidates": [score.candidate for score in ranked],
            "not_started": [entry.label for entry in self._entries if entry not in started],
            "matrix": matrix,
            "winner": ranked[0].candidate.run_id if criterion else None,
            "decided_by": criterion,
            "why": why,
            "notes": [*self._notes, *out, *self._minutes.notes],
        }
        self._record = redacted(
            Comparison.model_validate({**dict(self._record), **facts}), self._ring.secrets
        )
        save_comparison(self._record)
