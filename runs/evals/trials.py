"""One run within an eval: an agent's go at a task, or the judging of a given patch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from verilane.contracts.findings import Finding, Severity
from verilane.contracts.request import Request, Rung, Task
from verilane.contracts.result import RunResult
from verilane.runs.evals.cases import Case
from verilane.runs.judge import judge
from verilane.runs.ladder import Ladder
from verilane.runs.personal import MEASURED
from verilane.runs.plan import Caller, Site, new_request
from verilane.runs.run import Run
from verilane.runs.rungs import credentials
from verilane.verify.job import Job
from verilane.workspace.store import Base, Candidate

Begun = Callable[[str], None]
"""Is told the run's id as soon as it has a bundle on this machine."""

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


def trial_request(site: Site, base: Base, case: Case, task: Task | None, group: str) -> Request:
    own = {"group": group, "expected_files": case.task.expected_files or []}
    return new_request(site, base, case.settings, task).model_copy(update=own)


async def conduct_trial(
    site: Site,
    base: Base,
    request: Request,
    caller: Caller,
    *,
    given: Candidate | None,
    hide: Sequence[Path],
    notes: Sequence[Finding],
    begun: Begun = lambda run_id: None,
    guard: Callable[[Job], Job] = lambda job: job,
) -> RunResult:
    """Judge the `given` patch, or else what the request's agent makes."""
    task, settings = request.task, request.settings
    keys = credentials(task, settings, caller.environ, roles=MEASURED.roles) if task else {}
    run = _Run(site, base, request, caller, credentials=keys)
    begun(run.bundle.run_id)

    async def work(job: Job) -> None:
        project = replace(job.project, hide=[*job.project.hide, *hide])
        # Hidden tests are the evidence, where a task has them.
        job = guard(replace(job, project=project, needs_evidence=not settings.hidden_tests))
        if task:
            await Ladder(run, job, task, final=_UNSEEN).climb()
        else:
            run.take(given or run.untouched)
            await judge(run, job)

    return await run.conduct(work, notes)
