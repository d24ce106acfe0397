"""Carry out a job on a worker."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import anyio

from verilane.contracts.config import Settings
from verilane.contracts.errors import UsageError, VerilaneError, first_error
from verilane.contracts.events import AgentNotice
from verilane.contracts.findings import Severity
from verilane.contracts.fleet import Receipt, Ticket
from verilane.contracts.orders import Order
from verilane.contracts.request import Request
from verilane.contracts.result import RunResult
from verilane.fleet import outbox
from verilane.fleet.house import HouseRules
from verilane.fleet.orders import load_order, renaming_models
from verilane.fleet.repositories import obtain, root_in
from verilane.fleet.sending import SCRIPTED
from verilane.fleet.store import SharedStore, StoreUnavailableError
from verilane.host.caches import Entry
from verilane.host.claims import claimed_folder
from verilane.runs.approval import Grant
from verilane.runs.plan import Caller, Site, open_site
from verilane.runs.run import Run
from verilane.verify.job import Job
from verilane.workspace.git import explained
from verilane.workspace.intake import take_patch
from verilane.workspace.ranges import take_tree
from verilane.workspace.store import Base, Candidate

__all__ = ["HouseRules", "carry_out"]

UPLOAD_SECONDS = 600.0
"""How long a finished job waits for the store. After that, its result waits in the outbox."""

_GRACE_SECONDS = 2.0

_T = TypeVar("_T")


async def carry_out(
    store: SharedStore, ticket: Ticket, house: HouseRules, caller: Caller, *, source: Path | None = None
) -> Receipt:
    """However often and wherever this runs, a ticket has one result. It blocks in places, as any run does.

    `caller.stop` makes that result `cancelled`. A cancellation from further out, as when a worker shuts
    down, gives none, so that another worker can. `source` is the repository, where it is at hand.
    """
    if receipt := await _aside(lambda: outbox.deliver(store, ticket.job_id)):
        return receipt
    order = await _aside(lambda: load_order(store, ticket.job_id))
    settings = house.admit(order)
    with ExitStack() as held:
        if source is None:
            repository = await _obtained(store, order, caller)
            held.callback(repository.release)
            source = root_in(repository, order)
        folder = held.enter_context(claimed_folder())
        site = held.enter_context(open_site(source))
        request = await _aside(lambda: _unload(store, order, settings, site, folder))
        base, candidate = await _aside(lambda: _trees(store, order, site))
        request = request.model_copy(update={"job_id": ticket.job_id})
        result = await _conduct(store, order, site, base, candidate, request, caller, folder)
        _refuse_own_fault(result)
        kept = Receipt(job_id=ticket.job_id, run_id=result.run_id, worker=house.name)
        outbox.keep(store, kept, Path(result.run_dir))
    return await _upload(store, kept, caller)


def _refuse_own_fault(result: RunResult) -> None:
    """That this machine lacks a sandbox or a CLI is no verdict on the job. The bundle stays here."""
    if result.terminal_reason in ("sandbox_unavailable", "not_installed"):
        found = (each.message for each in result.findings if each.code == result.terminal_reason)
        raise VerilaneError(result.terminal_reason, next(found, result.next_step))


async def _aside(work: Callable[[], _T]) -> _T:
    return await anyio.to_thread.run_sync(work)


async def _obtained(store: SharedStore, order: Order, caller: Caller) -> Entry:
    """A fetch can take long. One that is given up goes on by itself, for the next job on that base."""

    async def give_up() -> None:
        while not (caller.stop and caller.stop.cancel_called):
            await anyio.sleep(0.1)
        await anyio.sleep(_GRACE_SECONDS)
        raise UsageError("job_ended", "The job was cancelled while its repository was being fetched.")

    try:
        async with anyio.create_task_group() as group:
            group.start_soon(give_up)
            entry = await anyio.to_thread.run_sync(
                obtain, store, order, caller.environ, abandon_on_cancel=True
            )
            group.cancel_scope.cancel()
    except BaseExceptionGroup as errors:
        raise first_error(errors) from None
    return entry


async def _upload(store: SharedStore, kept: Receipt, caller: Caller) -> Receipt:
    """While this waits the job is still ours, so nobody runs it again."""
    deadline, pause = time.monotonic() + UPLOAD_SECONDS, 0.25
    while True:
        try:
            if receipt := await _aside(lambda: outbox.deliver(store, kept.job_id)):
                return receipt
            raise UsageError("result_lost", f"The result of job {kept.job_id} was removed from the outbox.")
        except StoreUnavailableError as error:
            if time.monotonic() >= deadline:
                held = f"Worker {kept.worker} keeps the result, and uploads it when it can"
                raise StoreUnavailableError(store.url, f"{error.cause}. {held}") from None
            caller.observe(AgentNotice(text=error.message, job=kept.job_id))
        await anyio.sleep(pause)
        pause = min(2 * pause, 10)


@explained
def _unload(store: SharedStore, order: Order, settings: Settings, site: Site, folder: Path) -> Request:
    """The request with this machine's paths, and the files that they name."""
    for name, parcel in order.hidden_tests.items():
        (path := folder / "hidden" / name).parent.mkdir(parents=True, exist_ok=True)
        store.get_file(parcel.blob, path)
        path.chmod(0o755 if parcel.executable else 0o644)
    for digest in order.scripts.values():
        store.get_file(digest, folder / digest)
    hidden = str(folder / "hidden") if settings.hidden_tests else None
    changes = {
        "source": str(site.source.root),
        "settings": settings.model_copy(update={"hidden_tests": hidden}),
    }
    names = {name: f"{SCRIPTED}{folder / digest}" for name, digest in order.scripts.items()}
    return renaming_models(order.request.model_copy(update=changes), names)


def _trees(store: SharedStore, order: Order, site: Site) -> tuple[Base, Candidate | None]:
    git, request = site.store, order.request
    git.own_git("index-pack", "--stdin", stdin=store.get(order.objects))
    base = git.base_on(request.head_commit, order.base_tree)
    if base.commit != request.base_commit or (order.patch is None) == (request.task is None):
        raise UsageError("bad_job", "The job's files are not the base and the patch that it names.")
    if order.patch is None:
        return base, None
    patch = store.get(order.patch)
    if any(each.severity is Severity.REJECT for each in order.patch_findings):
        return base, Candidate(base.tree, patch, (), order.patch_findings)
    candidate = take_tree(git, base, order.patched_tree or base.tree)
    # Another version of git may write the same change in other bytes.
    if candidate.patch != patch and take_patch(git, base, patch).tree != candidate.tree:
        raise UsageError("bad_job", "The job's patch does not give the tree that it names.")
    return base, replace(candidate, patch=patch, findings=[*order.patch_findings, *candidate.findings])


async def _conduct(
    store: SharedStore,
    order: Order,
    site: Site,
    base: Base,
    candidate: Candidate | None,
    request: Request,
    caller: Caller,
    folder: Path,
) -> RunResult:
    def guard(job: Job) -> Job:
        """The store holds every job's hidden tests, and evals' solutions."""
        shared = [Path(store.url)] if store.url.startswith("/") else []
        project = replace(job.project, hide=[*job.project.hide, folder, *shared], foreign=True)
        return replace(job, project=project, absent_environments=order.environments)

    if order.part:
        from verilane.fleet.parts import Unloaded, play

        return await play(
            order.part, Unloaded(store, site, base, candidate, request, order.notes, caller, guard)
        )
    keys = {}
    if task := request.task:
        from verilane.runs.choice import require_rules_to_hold
        from verilane.runs.rungs import credentials

        require_rules_to_hold(task, request.settings)
        keys = credentials(task, request.settings, caller.environ, roles=False)
    grant = Grant(order.approval) if order.approval else None
    run = Run(site, base, request, caller, credentials=keys, grant=grant)

    async def work(job: Job) -> None:
        job = guard(job)
        if task:
            from verilane.runs.ladder import Ladder

            await Ladder(run, job, task).climb()
        else:
            from verilane.runs.judge import judge

            run.take(candidate or run.untouched)
            await judge(run, job)

    try:
        return await run.conduct(work, order.notes)
    except anyio.get_cancelled_exc_class():
        outbox.discard(run.bundle.path)
        raise
