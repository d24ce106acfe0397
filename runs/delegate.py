"""Hand a task to agents in disposable copies, and send what they leave through the judge."""

from contextlib import nullcontext

from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError
from verilane.contracts.request import Task
from verilane.contracts.result import RunResult
from verilane.runs.choice import choosing_for_workers, require_rules_to_hold
from verilane.runs.ladder import Ladder
from verilane.runs.plan import Caller, Settled, Venue, new_request, open_site, settle
from verilane.runs.run import Run
from verilane.runs.rungs import choose_rungs, credentials, with_models_resolved


async def delegate(
    text: str, options: Options, caller: Caller, *, model: str | None = None, venue: Venue | None = None
) -> RunResult:
    if not text.strip():
        raise UsageError("empty_task", "The task is empty. Say what the agent should do.")
    with choosing_for_workers() if venue else nullcontext():
        first, *fallbacks = await choose_rungs(options, model, caller.environ)
    task = Task(text=text, **dict(first), fallbacks=fallbacks)
    with open_site(caller.directory) as site:
        base = site.store.snapshot()
        settings, notes = settle(site, base, options)
        require_rules_to_hold(task, settings)
        settings = with_models_resolved(settings, caller.environ)
        if venue:
            return await venue(Settled(site, base, new_request(site, base, settings, task), notes), caller)
        keys = credentials(task, settings, caller.environ)
        run = Run(site, base, new_request(site, base, settings, task), caller, credentials=keys)
        return await run.conduct(lambda job: Ladder(run, job, task).climb(), notes)
