"""Where an eval's runs are made. By default, on this machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from verilane.contracts.config import Options
from verilane.contracts.errors import VerilaneError
from verilane.contracts.evaluation import Evaluation
from verilane.contracts.events import CommandStarted, Event
from verilane.contracts.request import Task
from verilane.contracts.result import RunResult
from verilane.host.backends import select_backend
from verilane.policy.settings import load_user_config
from verilane.runs.evals.cases import Case
from verilane.runs.evals.trials import Begun, conduct_trial, trial_request
from verilane.runs.personal import MEASURED
from verilane.runs.plan import Caller, open_site
from verilane.runs.rungs import credentials
from verilane.workspace.intake import take_patch


class VenueError(VerilaneError):
    """The place failed, which says nothing of a runtime or a task. The run is still to be made."""


@dataclass(frozen=True)
class Booking:
    """One run that an eval wants."""

    evaluation: Evaluation
    key: Sequence[object]
    """Tells it from the eval's other runs, and is the same when the eval goes on."""
    case: Case
    work: Task | bytes
    """For an agent, or a patch to judge."""


class TrialVenue:
    here = True
    """Whether this machine's variables, keys and installed files are the ones that the runs get."""
    identity: Sequence[object] = ()
    """An eval goes on only where it began."""

    async def lacks_sandbox(self, flags: Options) -> bool:
        backend = await select_backend(flags.sandbox or load_user_config().sandbox or "auto")
        return backend.report.backend == "none"

    def vet(self, case: Case, tasks: Sequence[Task], environ: Mapping[str, str]) -> None:
        """Refuse what would fail in every run."""
        for task in tasks:
            credentials(task, case.settings, environ, roles=MEASURED.roles)

    async def leak(self, case: Case, tasks: Sequence[Task], evaluation: Evaluation) -> str | None:
        """An installed file in which the agent of one of `tasks` could read the solution."""
        return str(case.leak) if case.leak else None

    async def run(self, booking: Booking, caller: Caller, begun: Begun = lambda run_id: None) -> RunResult:
        def observe(event: Event) -> None:
            if isinstance(event, CommandStarted):
                caller.observe(event)

        case, work = booking.case, booking.work
        with open_site(case.repository) as site:
            base = site.store.at(case.commit)
            given = take_patch(site.store, base, work) if isinstance(work, bytes) else None
            task = work if isinstance(work, Task) else None
            request = trial_request(site, base, case, task, booking.evaluation.eval_id)
            own = replace(caller, observe=observe, stop=None)
            return await conduct_trial(
                site, base, request, own, given=given, hide=case.hide, notes=case.notes, begun=begun
            )

    def forget(self, booking: Booking) -> None:
        """Its result will not be used, so asking for it again makes a new run."""
