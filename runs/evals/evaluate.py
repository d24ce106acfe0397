"""An eval from start to end: choose its tasks, admit those that are sound, and run the trials."""

import hashlib
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime

import anyio

from verilane import __version__
from verilane.contracts.errors import UsageError
from verilane.contracts.evaluation import Evaluation
from verilane.policy.settings import load_user_config
from verilane.runs.evals.admission import Admission
from verilane.runs.evals.entrants import Entrant, agents, authors
from verilane.runs.evals.ledger import Ledger, open_ledger, stored_evals
from verilane.runs.evals.order import Offer, Order, offer_for
from verilane.runs.evals.schedule import NO_SANDBOX, Schedule, Tell
from verilane.runs.evals.venue import TrialVenue
from verilane.runs.plan import Caller
from verilane.runs.shelves import repository_around


async def evaluate(
    order: Order, caller: Caller, tell: Tell = lambda line: None, venue: TrialVenue | None = None
) -> Evaluation:
    venue = venue or TrialVenue()
    with ExitStack() as stack:
        offer = offer_for(order, caller, stack)
        if offer.shipped and not shutil.which("python3", path=caller.environ.get("PATH", "")):
            path = os.pathsep.join([caller.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)])
            caller = replace(caller, environ={**caller.environ, "PATH": path})
        if order.predictions or not (order.runtimes or order.needs_agent):
            entrants = authors(order.predictions, offer.ids) if order.predictions else []
        else:
            if not (venue.here or order.runtimes or load_user_config().runtime):
                raise UsageError("no_runtime", "Name the runtime that the workers are to use, with -r.")
            entrants = await agents(order.runtimes, order.options, caller.environ)
        bare = await venue.lacks_sandbox(order.options)
        ledger = _open(order, offer, entrants, caller, tell, stack, venue)
        admission = Admission(order, offer, entrants, ledger, caller, tell, venue)
        complete = None
        with caller.stop or anyio.CancelScope():
            cases = await admission.cases()
            if bare:
                ledger.note(NO_SANDBOX)
            schedule = Schedule(ledger, cases, entrants, caller, tell, venue)
            ledger.collect()
            complete = await schedule.run(order.jobs)
        ledger.collect()
        state = "stopped" if complete is None else "finished" if complete else "paused"
        ledger.update(state=state, finished_at=datetime.now(UTC) if complete else None)
        return ledger.record


def _open(
    order: Order,
    offer: Offer,
    entrants: Sequence[Entrant],
    caller: Caller,
    tell: Tell,
    stack: ExitStack,
    venue: TrialVenue,
) -> Ledger:
    user = load_user_config().model_dump() | {"roles": None}  # It uses none, so mending one loses no trial.
    settings = [order.options.model_dump(), user, order.trials, order.validate]
    fingerprint = hashlib.sha256(
        ascii([__version__, offer.identity, entrants, settings, *venue.identity]).encode()
    ).hexdigest()
    others = [] if order.fresh else [each for each in stored_evals() if each.state != "finished"]
    earlier = next((each for each in others if each.fingerprint == fingerprint), None)
    source = str(repository_around(caller.directory) or caller.directory.resolve())
    ledger = stack.enter_context(
        open_ledger(
            earlier,
            suite=offer.name,
            source=source,
            fingerprint=fingerprint,
            runtimes=[each.name for each in entrants],
            trials_per_task=order.trials,
            tasks=[],
        )
    )
    if earlier:
        tell(f"Going on with eval {earlier.eval_id}. Finished trials: {len(ledger.record.trials)}.")
    elif other := next((each for each in others if (each.suite, each.source) == (offer.name, source)), None):
        tell(f"This is a new eval. The unfinished {other.eval_id} has other tasks, runtimes or settings.")
    return ledger
