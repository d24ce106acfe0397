"""Check a worker's bundle, and file it in this machine's history."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.events import Emit
from verilane.contracts.findings import Finding
from verilane.contracts.fleet import Receipt, Ticket
from verilane.contracts.orders import Delivery, Order
from verilane.contracts.request import Request
from verilane.contracts.result import RunResult
from verilane.contracts.session import Session
from verilane.fleet.archives import unpack_bundle
from verilane.fleet.house import LIMITS
from verilane.fleet.orders import find_delivery, load_order, models_of, renaming_models
from verilane.fleet.store import SharedStore
from verilane.host.claims import claimed_folder
from verilane.host.files import remove_tree
from verilane.runs.advice import advised
from verilane.runs.bundle import replace_file
from verilane.runs.history import StoredRun, load_record, open_run
from verilane.runs.integrity import confirm_files
from verilane.runs.replay import load_log
from verilane.runs.seal import digests_of
from verilane.runs.shelves import COMING, SENT_FROM_HERE, runs_dir, sent_dir
from verilane.workspace.git import explained

_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{7}")


@explained
def bring_home(
    store: SharedStore,
    ticket: Ticket,
    receipt: Receipt | None = None,
    *,
    observe: Emit | None = None,
    notes: Sequence[Finding] = (),
) -> RunResult:
    """Blocking. The run is the user's own only if the user sent it. If not, it is as any stranger's bundle.

    The store says what the result is, and `receipt` only that there is one. However often this is called,
    the run is filed once. `observe` gets its events, and `notes` are added to its findings.
    """
    delivery = find_delivery(store, ticket.job_id)
    if delivery is None:
        by = f"Worker {receipt.worker} has finished job" if receipt else "There is a job"
        message = f"{by} {ticket.job_id}, but {store.url} has no result. Give it and the workers one --store."
        raise VerilaneError("no_result", message)
    if not _RUN_ID.fullmatch(delivery.run_id):
        raise _unfit(delivery, "names no run")
    home = runs_dir() / delivery.run_id
    if not home.exists():
        _file(store, load_order(store, ticket.job_id), delivery, home, notes)
    filed = open_run(home)
    if filed.request.job_id != ticket.job_id:
        raise _unfit(delivery, f"has the id of another run, {home}")
    (sent_dir() / ticket.job_id).unlink(missing_ok=True)
    if observe:
        for event in load_log(home).events:
            observe(event)
    return filed.result


def _file(store: SharedStore, order: Order, delivery: Delivery, home: Path, notes: Sequence[Finding]) -> None:
    for folder in (home.parent.parent, home.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with claimed_folder() as work:
        draft = home.with_name(f"{COMING}{home.name}-{work.name}")
        draft.mkdir(mode=0o700)
        try:
            store.get_file(delivery.bundle, work / "bundle")
            unpack_bundle(work / "bundle", draft)
            run = _checked(draft, order, delivery)
            _refile(run, _as_ours(run, order, delivery, home, notes), work)
            if (sent_dir() / delivery.job_id).exists():
                (draft / SENT_FROM_HERE).touch(mode=0o600)
            try:
                draft.rename(home)
            except OSError:
                if not home.exists():  # Or else another caller has just filed it.
                    raise
        finally:
            remove_tree(draft)


def _checked(folder: Path, order: Order, delivery: Delivery) -> StoredRun:
    try:
        run = open_run(folder)
        sealed = "file_digests" in confirm_files(run)
        run.base_patch()
    except UsageError as error:
        if error.code == "bundle_too_new":
            raise _unfit(delivery, "is from a newer Verilane. Upgrade to open it") from None
        lines = error.message.replace(f"{folder}/", "").replace(str(folder), "It").splitlines()
        raise _unfit(delivery, f"is not whole: {' '.join(lines[1:-1] or lines).rstrip('.')}") from None
    if not sealed:
        raise _unfit(delivery, "has no digests")
    if other := list(_differences(run, order, delivery)):
        raise _unfit(delivery, f"is about something else than was sent. It differs in: {', '.join(other)}")
    return run


def _differences(run: StoredRun, order: Order, delivery: Delivery) -> Iterator[str]:
    sent = order.request.model_copy(update={"job_id": delivery.job_id})
    done = _with_our_scripts(run.request, order)
    yield from (
        name for name, value in sent if name not in ("source", "settings") and value != getattr(done, name)
    )
    for name, asked in sent.settings:
        given = getattr(done.settings, name)
        if name in LIMITS:
            same = asked is None or (given is not None and given <= asked)
        elif name == "hidden_tests":
            same = bool(given) == bool(asked)
        else:
            same = given == asked or name == "carry" or (name, asked) == ("sandbox", "auto")
        if not same:
            yield name
    if run.result.run_id != delivery.run_id:
        yield "run_id"
    if run.verification.base_tree != order.base_tree:
        yield "base_tree"
    # A run that found no sandbox, or was stopped at once, never took its patch.
    untaken = run.result.patch_sha256 == hashlib.sha256().hexdigest() and run.result.exit_code in (
        6,
        126,
        130,
    )
    judged = (run.result.patch_sha256, run.verification.patched_tree)
    if order.patch and not untaken and judged != (order.patch, order.patched_tree):
        yield "patch"
    if run.result.approval and not order.approval:
        yield "approval"


def _script_names(done: Request, order: Order) -> dict[str, str]:
    """The sender's name for each of the worker's."""
    pairs = zip(models_of(done), models_of(order.request), strict=False)
    return {theirs: ours for theirs, ours in pairs if Path(theirs).name == order.scripts.get(ours)}


def _with_our_scripts(done: Request, order: Order) -> Request:
    return renaming_models(done, _script_names(done, order))


def _as_ours(
    run: StoredRun, order: Order, delivery: Delivery, home: Path, notes: Sequence[Finding]
) -> tuple[Request, RunResult]:
    """The request becomes the one that was sent, so no path or setting of a worker's is ever used here."""
    request = order.request.model_copy(update={"job_id": delivery.job_id})
    names = _script_names(run.request, order)
    changes = {
        "run_dir": str(home),
        "worker": delivery.worker,
        "workspace": None,
        "findings": [*run.result.findings, *notes],
        "attempts": [
            each.model_copy(update={"model": names.get(each.model or "", each.model)})
            for each in run.result.attempts
        ],
    }
    return request, advised(run.result.model_copy(update=changes), request)


def _refile(run: StoredRun, records: tuple[Request, RunResult], work: Path) -> None:
    request, result = records
    session = load_record(run.path / "session.json", Session)
    for name, record in (("request.json", request), ("result.json", result)):
        replace_file(run.path / name, record.model_dump_json(indent=2).encode() + b"\n")
    session = session.model_copy(
        update={"source": request.source, "work_dir": str(work), "digests": digests_of(run.path)}
    )
    replace_file(run.path / "session.json", session.model_dump_json(indent=2).encode() + b"\n")


def _unfit(delivery: Delivery, problem: str) -> VerilaneError:
    message = (
        f"The bundle of job {delivery.job_id} from worker {delivery.worker} {problem}. It was not filed."
    )
    return VerilaneError("bad_result", message)
