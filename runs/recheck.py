"""Confirm that a bundle holds together, and judge its patch again as a new run."""

from pathlib import Path

from verilane.contracts.config import Options
from verilane.contracts.evaluation import Evaluation
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.history import Recheck, Rechecked
from verilane.host.places import state_dir
from verilane.runs.history import StoredRun, is_own, load_record
from verilane.runs.inheritance import inherited
from verilane.runs.integrity import confirm_files, confirm_trees
from verilane.runs.judge import judge
from verilane.runs.plan import Caller, new_request, open_site
from verilane.runs.run import Run
from verilane.runs.shelves import GROUP_FILES, ids_on
from verilane.verify.job import Job

_FOREIGN_BASE = Finding(
    code="base_not_yours",
    severity=Severity.REVIEW,
    message="The bundle's base has uncommitted work that you do not have, and a base is not audited. "
    "Read base.patch in the bundle.",
)


async def recheck_run(stored: StoredRun, flags: Options, caller: Caller) -> Rechecked:
    confirmed, own = confirm_files(stored), is_own(stored.path)
    home = Path(stored.request.source, stored.request.directory)
    # Someone else's bundle does not get to choose among the user's repositories.
    places = [place for place in (home, Path(stored.request.source)) if own and place.is_dir()]
    with open_site((*places, caller.directory)[0]) as site:
        base, candidate, trees = confirm_trees(stored, site.store)
        settings, notes = inherited(stored, site, base, flags)
        unseen = not own and base.commit != base.head and site.store.snapshot().tree != base.tree
        request = new_request(site, base, settings, parent=stored.result.run_id)
        # A patch that had a task is held to it again, or forgiven failures could turn its verdict.
        tasked = stored.request.task is not None or stored.request.needs_evidence
        carried = {"in_place": stored.request.in_place, "expected_files": _expected_files(stored)}
        request = request.model_copy(update={**carried, "needs_evidence": tasked})
        # The base may hold what that turn wrote, and judging the patch again says nothing about it.
        held = [each for each in stored.result.findings if each.code == "earlier_turn_rejected"]
        notes += [each.model_copy(update={"accepted": False}) for each in held]
        run = Run(site, base, request, caller)

        async def work(job: Job) -> None:
            run.take(candidate)
            await judge(run, job)

        result = await run.conduct(work, [*notes, *[_FOREIGN_BASE] * unseen])
    recheck = Recheck(
        run_id=stored.result.run_id,
        confirmed=[*confirmed, *trees],
        stored_verdict=stored.result.verdict,
        stored_terminal_reason=stored.result.terminal_reason,
        same_verdict=result.verdict is stored.result.verdict,
    )
    return Rechecked(**dict(result), recheck=recheck)


def _expected_files(stored: StoredRun) -> list[str]:
    """A trial's request may lack them, and its eval's record has them."""
    shelf, request = state_dir() / "evals", stored.request
    if request.expected_files or request.group not in ids_on(shelf):
        return request.expected_files
    record = load_record(shelf / str(request.group) / GROUP_FILES["evals"], Evaluation)
    tasks = {trial.task for trial in record.trials if trial.run_id == stored.result.run_id}
    return [glob for task in record.tasks if task.id in tasks for glob in task.expected_files]
