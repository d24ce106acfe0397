"""Run the trials that an eval still lacks."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import anyio

from verilane.contracts.errors import VerilaneError
from verilane.contracts.evaluation import Slot, Trial
from verilane.contracts.request import Task
from verilane.contracts.result import RunResult
from verilane.contracts.verdicts import Verdict
from verilane.runs.evals.cases import Case
from verilane.runs.evals.entrants import Entrant
from verilane.runs.evals.ledger import Ledger, key_of
from verilane.runs.evals.scoring import OUTAGES, trial_of
from verilane.runs.evals.trials import task_for
from verilane.runs.evals.venue import Booking, TrialVenue, VenueError
from verilane.runs.plan import Caller

Tell = Callable[[str], None]
"""Takes a line of progress."""

NO_SANDBOX = "With no sandbox nothing is verified, and agents can read the hidden tests."

_PAUSE_AFTER = 3
_PUT_OFF = "Trials wait, and none is scored for this:"


class Schedule:
    def __init__(
        self,
        ledger: Ledger,
        cases: Sequence[Case],
        entrants: Sequence[Entrant],
        caller: Caller,
        tell: Tell,
        venue: TrialVenue,
    ) -> None:
        self._ledger, self._caller, self._tell, self._venue = ledger, caller, tell, venue
        self._troubles: list[str] = []
        asked = ledger.record.trials_per_task
        counts = [(case, each, each.trials(case.task.id, asked)) for case in cases for each in entrants]
        # Round by round, so that an eval cut short has tried every task and runtime about equally.
        self._slots = [
            (Slot(task=case.task.id, runtime=entrant.name, number=number), case, entrant)
            for number in range(1, max((count for *_, count in counts), default=0) + 1)
            for case, entrant, count in counts
            if number <= count
        ]
        self._outages: Counter[str] = Counter()
        """Each runtime's latest run of them."""
        ledger.planned = Counter(slot.runtime for slot, *_ in self._slots)
        ledger.update(notes=[each for each in ledger.record.notes if not each.startswith(_PUT_OFF)])

    async def run(self, jobs: int) -> bool:
        """Whether every trial has now been run."""
        done = set(map(key_of, self._ledger.record.trials))
        pending = iter([each for each in self._slots if key_of(each[0]) not in done])
        async with anyio.create_task_group() as group:
            for _ in range(min(jobs, len(self._slots))):
                group.start_soon(self._work, pending)
        for trouble in list(dict.fromkeys(self._troubles))[:_PAUSE_AFTER]:
            self._ledger.note(trouble)
        return len(self._ledger.record.trials) == len(self._slots)

    async def _work(self, pending: Iterator[tuple[Slot, Case, Entrant]]) -> None:
        ledger = self._ledger
        for slot, case, entrant in pending:
            await anyio.lowlevel.checkpoint()
            if self._outages[slot.runtime] >= _PAUSE_AFTER:
                continue
            try:
                trial = await self._trial(slot, case, entrant)
            except VenueError as error:
                self._outages[slot.runtime] += 1
                self._troubles.append(f"{_PUT_OFF} {error.message}")
                self._tell(f"{slot.task} #{slot.number}, {slot.runtime}: not run. {error.message}")
                continue
            if trial is None:
                continue
            ledger.finish(trial)
            in_a_row = self._outages[slot.runtime] + 1 if trial.terminal_reason in OUTAGES else 0
            self._outages[slot.runtime] = in_a_row
            reason = "" if trial.terminal_reason == trial.verdict else f" ({trial.terminal_reason})"
            self._tell(
                f"[{len(ledger.record.trials)}/{len(self._slots)}] {slot.task} #{slot.number}, "
                f"{slot.runtime}: {trial.verdict}{reason}, {trial.seconds:.1f} s"
            )

    async def _trial(self, slot: Slot, case: Case, entrant: Entrant) -> Trial | None:
        """None if it is to wait, with the rest of a paused runtime's."""
        work: Task | bytes
        if entrant.rungs:
            work = task_for(case, entrant.rungs)
        elif patches := entrant.patches.get(slot.task):
            work = patches[slot.number - 1]
        else:
            return Trial(**dict(slot), verdict=Verdict.NO_CHANGES, terminal_reason="no_prediction")
        booking = Booking(self._ledger.record, key_of(slot), case, work)
        try:
            result = await self._venue.run(booking, self._caller, partial(self._ledger.begin, slot))
        except VerilaneError as error:
            if isinstance(error, VenueError) or error.code in (
                "disk_full",
                "state_unwritable",
                "temp_unwritable",
            ):
                raise
            unreadable = error.code == "unreadable_patch"
            verdict = Verdict.REJECTED if unreadable else Verdict.ERROR
            facts = {"terminal_reason": error.code, "message": error.message, "counted": unreadable}
            return Trial.model_validate({**dict(slot), **facts, "verdict": verdict})
        paused = self._outages[slot.runtime] >= _PAUSE_AFTER
        if paused and result.terminal_reason in OUTAGES and not self._venue.here:
            # It was queued before the pause. An outage must not use up every trial that is in flight.
            self._ledger.withdraw(result.run_id)
            self._venue.forget(booking)
            return None
        self._doubt(case, result)
        return trial_of(slot, result)

    def _doubt(self, case: Case, result: RunResult) -> None:
        if result.checks and result.sandbox.backend == "none":
            self._ledger.note(NO_SANDBOX)
        easy = result.checks and all(check.passed_on_base for check in result.checks)
        if easy and not case.settings.hidden_tests:
            self._ledger.note(
                f"Task {case.task.id} has no hidden tests and its checks pass on its base, "
                "so a patch can be verified without solving it."
            )
