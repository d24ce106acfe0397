"""Decide which of the offered tasks an eval runs, and record why it drops the others."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from verilane.contracts.errors import UsageError
from verilane.contracts.evaluation import Dropped, EvalTask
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
from verilane.runs.personal import MEASURED
from verilane.runs.plan import Caller
from verilane.runs.rungs import credentials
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

    async def cases(self) -> list[Case]:
        ledger, wanted = self.ledger, self.order.from_history
        gone = {each.task for each in ledger.record.dropped}
        ready: Iterable[Case | Dropped]
        ready = (self._prepare(spec) for spec in self.offer.specs if spec.task.id not in gone)
        # A mistake in a suite's last task is reported before its first one is paid for.
        ready = ready if wanted else list(ready)
        cases = []
        for case in ready:
            ledger.update(state="running")
            if dropped := case if isinstance(case, Dropped) else await self._admit(case):
                ledger.update(dropped=[*ledger.record.dropped, dropped])
                self.tell(f"Dropped {dropped.task}: {dropped.reason}")
            elif isinstance(case, Case):
                cases.append(case)
            if len(cases) == wanted:
                break
        self._conclude(cases)
        return cases

    def _prepare(self, spec: Spec) -> Case | Dropped:
        environ, name = self.caller.environ, spec.task.id
        # A mined task has the flags' settings in it already.
        rules = dict.fromkeys(("deny", "permit", "forbid")) if self.order.from_history else {}
        flags = self.order.options.model_copy(update=rules)
        try:
            case = prepare(spec, self.ledger.path / "tasks" / name, flags, self.offer.hide, environ)
        except UsageError as error:
            if self.order.from_history and error.code in ("no_checks", "bad_config", "objects_missing"):
                return Dropped(task=name, reason=error.code, message=error.message)
            raise UsageError(error.code, f"Task {name}: {error.message}") from None
        for entrant in (each for each in self.entrants if each.rungs):
            task = task_for(case, entrant.rungs)
            require_rules_to_hold(task, case.settings)
            credentials(task, case.settings, environ, roles=MEASURED.roles)
        return case

    async def _admit(self, case: Case) -> Dropped | None:
        record, task = self.ledger.record, case.task
        # Given patches were written elsewhere, so what is installed here cannot have helped them.
        dropped = None if self.order.predictions else leaked(case)
        if any(each.id == task.id for each in record.tasks):
            if dropped:
                raise UsageError(dropped.reason, f"Task {task.id}: {dropped.message}")
            return None
        # With old failures forgiven, only the hidden tests stand between an idle patch and `verified`.
        lenient = case.settings.allow_preexisting and case.settings.hidden_tests
        if not dropped and (self.order.validate or self.order.from_history or lenient):
            subject = task.prompt.partition("\n")[0][:60]
            self.tell(f"Validating {task.id}: {subject}")
            dropped = await validate(case, record.eval_id, self.caller)
        if not dropped:
            expected = task.expected_files or []
            entry = EvalTask(id=task.id, prompt=task.prompt, base_commit=case.commit, expected_files=expected)
            self.ledger.update(tasks=[*record.tasks, entry])
        return dropped

    def _conclude(self, cases: Sequence[Case]) -> None:
        ledger, wanted = self.ledger, self.order.from_history
        if wanted and cases:
            replace_file(ledger.path / SUITE_FILE, dump_suite(self.offer.name, [each.task for each in cases]))
        if wanted and len(cases) < wanted:
            ledger.note(f"The history gave {len(cases)} of the {wanted} tasks that were asked for.")
        if unused := {each.task for each in self.order.predictions} - {case.task.id for case in cases}:
            ledger.note(f"Predictions for tasks that are not in this eval were not judged: {some(unused)}.")
