"""On a worker: the jobs that are part of an eval or a comparison, done by the code that does them at home."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from verilane.contracts.errors import UsageError, VerilaneError, first_error
from verilane.contracts.findings import Finding
from verilane.contracts.parts import Answer, CandidatePart, HearingPart, Part, Rival, SearchPart, TrialPart
from verilane.contracts.request import NATIVE, Request, Rung, Task
from verilane.contracts.result import RunResult
from verilane.fleet import testimony
from verilane.fleet.store import SharedStore
from verilane.runs.choice import require_rules_to_hold
from verilane.runs.compare.entrant import Entrant, Field
from verilane.runs.compare.lineup import Entry
from verilane.runs.compare.matrix import UNHEARD, cross_examine
from verilane.runs.compare.ring import Minutes
from verilane.runs.compare.sharing import Commons
from verilane.runs.evals.leaks import installed_answer
from verilane.runs.evals.trials import conduct_trial
from verilane.runs.evals.validation import leaked
from verilane.runs.plan import Caller, Site, annex, open_site
from verilane.runs.run import Run
from verilane.runs.rungs import credentials
from verilane.runtimes.registry import find_runtime
from verilane.verify.cross_tests import party
from verilane.verify.job import Job
from verilane.workspace.intake import take_patch
from verilane.workspace.layered import CacheChangedError
from verilane.workspace.store import Base, Candidate

ANSWER_FILE = "logs/answer.json"
CELL_LOGS = "logs/cells"


@dataclass(frozen=True)
class Unloaded:
    """A job, with this machine's paths."""

    store: SharedStore
    site: Site
    base: Base
    candidate: Candidate | None
    request: Request
    notes: Sequence[Finding]
    caller: Caller
    guard: Callable[[Job], Job]
    """Adds what holds for every job on a worker."""


async def play(part: Part, load: Unloaded) -> RunResult:
    if load.request.task:
        require_rules_to_hold(load.request.task, load.request.settings)
    match part:
        case TrialPart():
            return await _trial(part, load)
        case CandidatePart():
            return await _candidate(part, load)
        case SearchPart():
            return await _answering(load, lambda run, job: _search(part.solution, load))
        case HearingPart():
            return await _answering(load, lambda run, job: _hearing(part, load, run, job))


async def _trial(part: TrialPart, load: Unloaded) -> RunResult:
    withdrawn = load.caller.stop and load.caller.stop.cancel_called
    # The search at the task's admission was on one worker, and perhaps not on this one.
    if part.solution and not withdrawn and (path := (await _search(part.solution, load)).installed):
        dropped = leaked("", path)
        raise UsageError(dropped.reason, dropped.message)
    hide = [path for path in map(Path, part.hide) if path.is_absolute()]
    return await conduct_trial(
        load.site,
        load.base,
        load.request,
        load.caller,
        given=load.candidate,
        hide=hide,
        notes=load.notes,
        guard=load.guard,
    )


async def _search(solution: str, load: Unloaded) -> Answer:
    return Answer(installed=await anyio.to_thread.run_sync(_installed, solution, load))


def _installed(solution: str, load: Unloaded) -> str | None:
    """In a git directory of its own, so that the one behind the agent's copy never holds the solution."""
    with open_site(load.site.source.root) as site:
        base = site.store.at(load.base.head)
        candidate = take_patch(site.store, base, load.store.get(solution))
        path = installed_answer(site, base, candidate, [], load.caller.environ)
    return str(path) if path else None


async def _candidate(part: CandidatePart, load: Unloaded) -> RunResult:
    request = load.request
    if not request.task:
        raise UsageError("bad_job", "The job is a candidate, and has no task.")
    keys = credentials(request.task, request.settings, load.caller.environ, roles=False)
    field = Field([_entry(rival) for rival in part.rivals], part.at_once, Commons(), [], keys, load.guard)
    with annex(load.site) as site:  # An entrant clears its work folder when it is done.
        entrant = Entrant(Entry(part.label, 1, request.task), field, site, load.base, request, load.caller)
        await entrant.compete(load.notes)
        run, showing = entrant.run, entrant.showing(0)
    # As for any other job, what went wrong with this worker is no result. Its bundle stays here.
    if (fault := entrant.fault) and not isinstance(first_error(fault), CacheChangedError):
        raise first_error(fault)
    if not run.result:
        row = showing.score.candidate
        raise VerilaneError(row.terminal_reason, row.findings[0].message)
    run.bundle.write(testimony.FILE, testimony.testify(showing, run.proof, run.secrets))
    return run.result


def _entry(rival: Rival) -> Entry:
    """Only a CLI that this machine knows can share a state folder with ours."""
    rungs = []
    for name in rival.runtimes:
        with suppress(UsageError):
            rungs.append(Rung(runtime=find_runtime(name).name))
    return Entry(rival.label, 1, Task(text="", runtime=NATIVE, fallbacks=rungs))


async def _answering(load: Unloaded, answer: Callable[[Run, Job], Awaitable[Answer]]) -> RunResult:
    """A run with no patch gives it a proven sandbox, and a bundle to travel in."""
    run = Run(load.site, load.base, load.request, load.caller)

    async def work(job: Job) -> None:
        run.store(ANSWER_FILE, await answer(run, load.guard(job)))

    return await run.conduct(work)


async def _hearing(part: HearingPart, load: Unloaded, run: Run, job: Job) -> Answer:
    parties = {}
    for each in part.witnesses:
        proof = testimony.read_testimony(await anyio.to_thread.run_sync(load.store.get, each.testimony)).proof
        patch = await anyio.to_thread.run_sync(load.store.get, each.patch)
        candidate = take_patch(job.store, job.base, patch)
        if not (proof and candidate.changes and len(proof.reports) == len(job.settings.checks)):
            raise UsageError("bad_job", f"The patch or the test results of run {each.run_id} do not fit.")
        parties[each.run_id] = party(job, candidate, proof, verified=each.verified)
    minutes, logs = Minutes(), run.bundle.path / CELL_LOGS
    run.enter("verify")
    await cross_examine(load.site, parties, Commons(), logs, part.jobs, lambda done, total: None, minutes)
    if minutes.spoilt:
        return Answer(notes=[f"{UNHEARD} The worker's copy of the repository changed, perhaps by a test."])
    return Answer(matrix=minutes.matrix, notes=minutes.notes)
