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
from verilane.contracts.evaluation import Evaluation
from verilane.host.backends import select_backend
from verilane.policy.settings import load_user_config
from verilane.runs.evals.admission import Admission
from verilane.runs.evals.entrants import Entrant, agents, authors
from verilane.runs.evals.ledger import Ledger, open_ledger, stored_evals
from verilane.runs.evals.order import Offer, Order, offer_for
from verilane.runs.evals.schedule import Schedule, Tell
from verilane.runs.plan import Caller
from verilane.runs.shelves import repository_around


async def evaluate(order: Order, caller: Caller, tell: Tell = lambda line: None) -> Evaluation:
    with ExitStack() as stack:
        offer = offer_for(order, caller, stack)
        if offer.shipped and not shutil.which("python3", path=caller.environ.get("PATH", "")):
            path = os.pathsep.join([caller.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)])
            caller = replace(caller, environ={**caller.environ, "PATH": path})
        if order.predictions or not (order.runtimes or order.needs_agent):
            entrants = authors(order.predictions, offer.ids) if order.predictions else []
        else:
            entrants = await agents(order.runtimes, order.options, caller.environ)
        backend = await select_backend(order.options.sandbox or load_user_config().sandbox or "auto")
        ledger = _open(order, offer, entrants, caller, tell, stack)
        admission = Admission(order, offer, entrants, ledger, caller, tell)
        complete = None
        with caller.stop or anyio.CancelScope():
            cases = await admission.cases()
            if backend.report.backend == "none":
                ledger.note("With no sandbox nothing is verified, and agents can read the hidden tests.")
            schedule = Schedule(ledger, cases, entrants, caller, tell)
            ledger.collect()
            complete = await schedule.run(order.jobs)
        ledger.collect()
        state = "stopped" if complete is None else "finished" if complete else "paused"
        ledger.update(state=state, finished_at=datetime.now(UTC) if complete else None)
        return ledger.record


def _open(
    order: Order, offer: Offer, entrants: Sequence[Entrant], caller: Caller, tell: Tell, stack: ExitStack
) -> Ledger:
    user = load_user_config().model_dump() | {"roles": None}  # It uses none, so mending one loses no trial.
    settings = [order.options.model_dump(), user, order.trials, order.validate]
    fingerprint = hashlib.sha256(
        ascii([__version__, offer.identity, entrants, settings]).encode()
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
