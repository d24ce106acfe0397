"""On a client: what evals and comparisons both do with their jobs."""

import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import anyio

from verilane.contracts.errors import VerilaneError
from verilane.contracts.fleet import Ticket
from verilane.contracts.parts import Answer
from verilane.contracts.request import Request
from verilane.contracts.result import RunResult
from verilane.contracts.verdicts import Verdict
from verilane.fleet.archives import unpack_bundle
from verilane.fleet.client import Link
from verilane.fleet.orders import find_delivery
from verilane.fleet.parts import ANSWER_FILE, CELL_LOGS
from verilane.fleet.store import SharedStore
from verilane.host.claims import claimed_folder
from verilane.runs.evals.scoring import cause
from verilane.runs.history import load_record
from verilane.runs.plan import Caller
from verilane.workspace.git import explained

_T = TypeVar("_T")


async def see_through(
    link: Link,
    ticket: Ticket,
    caller: Caller,
    collect: Callable[[], Awaitable[_T]],
    *,
    unwanted: Callable[[], bool] = lambda: True,
) -> _T:
    """Wait for a job, and `collect` its result.

    A cancellation passes through. First, if the job is then `unwanted`, it is cancelled and collected.
    """
    try:
        await link.dispatch(ticket, replace(caller, stop=None))
    except anyio.get_cancelled_exc_class():
        if unwanted():
            (stop := anyio.CancelScope()).cancel()
            with anyio.CancelScope(shield=True), suppress(VerilaneError):
                await link.dispatch(ticket, replace(caller, stop=stop))
                await collect()
        raise
    with anyio.CancelScope(shield=True):
        collected = await collect()
    return collected  # noqa: RET504 (mypy takes the scope for one that may swallow the return)


def narrowed(request: Request) -> Request:
    """Without the variables that are for other agents than its own, which its worker need not allow."""
    own = {"", *(rung.runtime for rung in request.task.rungs)} if request.task else set()
    names = [each for each in request.settings.pass_env if each.rpartition(":")[0] in own]
    return request.model_copy(update={"settings": request.settings.model_copy(update={"pass_env": names})})


@explained
def fetch_answer(store: SharedStore, ticket: Ticket, logs: Path | None = None) -> Answer:
    """Blocking. The bundle is not filed, since it judges no patch. A hearing's output goes to `logs`."""
    if not (delivery := find_delivery(store, ticket.job_id)):
        message = f"{store.url} has no result of job {ticket.job_id}. Give it and the workers one --store."
        raise VerilaneError("no_result", message)
    with claimed_folder() as work:
        store.get_file(delivery.bundle, work / "archive")
        (folder := work / "bundle").mkdir()
        unpack_bundle(work / "archive", folder)
        if logs and (folder / CELL_LOGS).is_dir():
            shutil.copytree(folder / CELL_LOGS, logs, dirs_exist_ok=True)
        if (folder / ANSWER_FILE).exists():
            return load_record(folder / ANSWER_FILE, Answer)
        raise trouble(load_record(folder / "result.json", RunResult), delivery.worker)


def trouble(result: RunResult, worker: str | None) -> VerilaneError:
    if result.verdict is Verdict.CANCELLED:
        return VerilaneError("cancelled", "Its job was cancelled.")
    return VerilaneError(result.terminal_reason, f"On worker {worker}: {cause(result)}")
