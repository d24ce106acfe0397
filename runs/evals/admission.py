"""Decide which of the offered tasks an eval runs, and record why it drops the others."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import anyio

from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.evaluation import Dropped, EvalTask
from verilane.contracts.request import Task
from verilane.runs.bundle import replace_file
from verilane.runs.choice import require_rules_to_hold
from verilane.runs.evals.cases import Case, prepare
from verilane.runs.evals.entrants import Entrant
from verilane.runs.evals.ledger import Ledger
from verilane.runs.evals.order import Offer, Order
from verilane.runs.evals.schedule import Tell
from verilane.runs.evals.suite import dump_suite
from verilane.runs.evals.tasks import Spec
from verilane.runs.evals.trials import task_for
from verilane.runs.evals.validation import leaked, validate
from verilane.runs.evals.venue import TrialVenue
from verilane.runs.plan import Caller
from verilane.workspace.names import some

SUITE_FILE = "suite.yaml"
"""In the folder of an eval from history: the tasks that it found."""


@dataclass(frozen=True)
class Admission:
    order: Order
    offer: Offer
    entrants: Sequence[Entrant]
    ledger: Ledger
    caller: Caller
    tell: Tell
    venue: TrialVenue

    async def cases(self) -> list[Case]:
        ledger, wanted = self.ledger, self.order.from_history
        gone = {each.task for each in ledger.record.dropped}
        ready: Iterable[Case | Dropped]
        ready = (self._prepare(spec) for spec in self.offer.specs if spec.task.id not in gone)
        # A mistake in a suite's last task is reported before its first one is paid for.
        ready = ready if wanted else list(ready)
        cases: list[Case] = []
        waiting, width = iter(ready), 1 if self.venue.here else self.order.jobs
        # No more at once than are still wanted, so that the same are tried as one by one.
        while batch := list(islice(waiting, min(width, wanted - len(cases)) if wanted else width)):
            ledger.update(state="running")
            for case, outcome in zip(batch, await self._examine_all(batch), strict=True):
                if isinstance(outcome, VerilaneError):
                    raise outcome
                if outcome:
                    ledger.update(dropped=[*ledger.record.dropped, outcome])
                    self.tell(f"Dropped {outcome.task}: {outcome.reason}")
                elif isinstance(case, Case):
                    self._enrol(case)
                    cases.append(case)
        self._conclude(cases)
        return cases

    def _prepare(self, spec: Spec) -> Case | Dropped:
        environ, name, here = self.caller.environ, spec.task.id, self.venue.here
        # A mined task has the flags' settings in it already.
        rules = dict.fromkeys(("deny", "permit", "forbid")) if self.order.from_history else {}
        flags = self.order.options.model_copy(update=rules)
        try:
            case = prepare(
                spec, self.ledger.path / "tasks" / name, flags, self.offer.hide, environ, here=here
            )
        except UsageError as error:
            if self.order.from_history and error.code in ("no_checks", "bad_config", "objects_missing"):
                return Dropped(task=name, reason=error.code, message=error.message)
            raise UsageError(error.code, f"Task {name}: {error.message}") from None
        for task in self._tasks(case):
            require_rules_to_hold(task, case.settings)
        self.venue.vet(case, self._tasks(case), environ)
        return case

    async def _examine_all(self, batch: Sequence[Case | Dropped]) -> list[Dropped | VerilaneError | None]:
        """One task's error waits for the others, whose runs would else be cancelled."""
        outcomes: list[Dropped | VerilaneError | None] = [None] * len(batch)

        async def examine(index: int, case: Case | Dropped) -> None:
            try:
                outcomes[index] = case if isinstance(case, Dropped) else await self._examine(case)
            except VerilaneError as error:
                outcomes[index] = error

        async with anyio.create_task_group() as group:
            for index, case in enumerate(batch):
                group.start_soon(examine, index, case)
        return outcomes

    async def _examine(self, case: Case) -> Dropped | None:
        record, task = self.ledger.record, case.task
        # Given patches were written elsewhere, so what is installed here cannot have helped them.
        path = None if self.order.predictions else await self.venue.leak(case, self._tasks(case), record)
        dropped = leaked(task.id, path) if path else None
        if self._enrolled(case):
            if dropped:
                raise UsageError(dropped.reason, f"Task {task.id}: {dropped.message}")
            return None
        # With old failures forgiven, only the hidden tests stand between an idle patch and `verified`.
        lenient = case.settings.allow_preexisting and case.settings.hidden_tests
        if not dropped and (self.order.validate or self.order.from_history or lenient):
            subject = task.prompt.partition("\n")[0][:60]
            self.tell(f"Validating {task.id}: {subject}")
            dropped = await validate(case, record, self.venue, self.caller)
        return dropped

    def _tasks(self, case: Case) -> list[Task]:
        return [task_for(case, each.rungs) for each in self.entrants if each.rungs]

    def _enrolled(self, case: Case) -> bool:
        return any(each.id == case.task.id for each in self.ledger.record.tasks)

    def _enrol(self, case: Case) -> None:
        if not self._enrolled(case):
            task, expected = case.task, case.task.expected_files or []
            entry = EvalTask(id=task.id, prompt=task.prompt, base_commit=case.commit, expected_files=expected)
            self.ledger.update(tasks=[*self.ledger.record.tasks, entry])

    def _conclude(self, cases: Sequence[Case]) -> None:
        ledger, wanted = self.ledger, self.order.from_history
        if wanted and cases:
            replace_file(ledger.path / SUITE_FILE, dump_suite(self.offer.name, [each.task for each in cases]))
        if wanted and len(cases) < wanted:
            ledger.note(f"The history gave {len(cases)} of the {wanted} tasks that were asked for.")
        if unused := {each.task for each in self.order.predictions} - {case.task.id for case in cases}:
            ledger.note(f"Predictions for tasks that are not in this eval were not judged: {some(unused)}.")
