"""One run within an eval: an agent's go at a task, or the judging of a given patch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from verilane.contracts.events import CommandStarted, Event
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.request import Request, Rung, Task
from verilane.contracts.result import RunResult
from verilane.runs.evals.cases import Case
from verilane.runs.judge import judge
from verilane.runs.ladder import Ladder
from verilane.runs.personal import MEASURED
from verilane.runs.plan import Caller, Site, new_request, open_site
from verilane.runs.run import Run
from verilane.runs.rungs import credentials
from verilane.verify.job import Job
from verilane.workspace.intake import take_patch
from verilane.workspace.store import Base

Begun = Callable[[str], None]
"""Is told the run's id before anything runs."""

_UNSEEN = ("hidden_tests_failed", "expected_file_missing")
"""A second chance after these would itself tell the agent that something it cannot see has failed."""


class _Run(Run):
    def report(self, findings: Iterable[Finding]) -> None:
        """An eval takes hours and its bases are commits, so the user's own edits say nothing of a patch."""
        edited = {"code": "source_edited", "severity": Severity.NOTE}
        message = "You changed your repository meanwhile. This run's base is a commit, so its verdict stands."
        super().report(
            each.model_copy(update={**edited, "message": message}) if each.code == "source_moved" else each
            for each in findings
        )


def task_for(case: Case, rungs: Sequence[Rung]) -> Task:
    return Task(text=case.task.prompt, **dict(rungs[0]), fallbacks=list(rungs[1:]))


async def run_agent(case: Case, rungs: Sequence[Rung], group: str, caller: Caller, begun: Begun) -> RunResult:
    task = task_for(case, rungs)
    with open_site(case.repository) as site:
        base = site.store.at(case.commit)
        run = _new_run(site, base, case, new_request(site, base, case.settings, task), group, caller)
        begun(run.bundle.run_id)
        return await run.conduct(
            lambda job: Ladder(run, _guarded(job, case), task, final=_UNSEEN).climb(), case.notes
        )


async def run_patch(
    case: Case, patch: bytes, group: str, caller: Caller, begun: Begun = lambda run_id: None
) -> RunResult:
    with open_site(case.repository) as site:
        base = site.store.at(case.commit)
        candidate = take_patch(site.store, base, patch)
        run = _new_run(site, base, case, new_request(site, base, case.settings), group, caller)
        begun(run.bundle.run_id)

        async def work(job: Job) -> None:
            run.take(candidate)
            await judge(run, _guarded(job, case))

        return await run.conduct(work, case.notes)


def _new_run(site: Site, base: Base, case: Case, request: Request, group: str, caller: Caller) -> _Run:
    def observe(event: Event) -> None:
        if isinstance(event, CommandStarted):
            caller.observe(event)

    keys = (
        credentials(request.task, case.settings, caller.environ, roles=MEASURED.roles) if request.task else {}
    )
    own = replace(caller, observe=observe, stop=None)
    trial = request.model_copy(update={"group": group, "expected_files": case.task.expected_files or []})
    return _Run(site, base, trial, own, credentials=keys)


def _guarded(job: Job, case: Case) -> Job:
    """Hidden tests are the evidence, where a task has them."""
    project = replace(job.project, hide=[*job.project.hide, *case.hide])
    return replace(job, project=project, needs_evidence=not case.settings.hidden_tests)
