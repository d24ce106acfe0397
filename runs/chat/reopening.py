"""Take up a stored run as a conversation: its files, its settings and the turns before it."""

from contextlib import suppress
from pathlib import Path

from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.events import AttemptStarted, Event, PatchCaptured, UserMessage
from verilane.contracts.request import NATIVE, Request
from verilane.contracts.verdicts import Verdict
from verilane.host.places import state_dir
from verilane.native.journal import Journal
from verilane.policy.addons.gathering import CLI_FOLDERS
from verilane.policy.secrets import Secrets
from verilane.runs.chat.past import Past, read_past
from verilane.runs.history import find_bundle, has_begun, is_own, load_record, open_run, read_part
from verilane.runs.lanes import journal_folder
from verilane.runs.plan import Site
from verilane.runs.redaction import redact_logs
from verilane.runs.replay import load_log
from verilane.runs.resume import START_FILE
from verilane.runs.shelves import ids_on, is_eval, is_running, repository_around, runs_dir
from verilane.runtimes.registry import find_runtime
from verilane.workspace.capture import capture
from verilane.workspace.intake import take_patch
from verilane.workspace.landing import restore_base
from verilane.workspace.store import Base, Candidate, changed_paths

_MAX_SHOWN_TURNS = 50


def latest_with_agent(directory: Path) -> Path:
    """Of the repository around `directory`. A comparison stands for its winner."""
    root = repository_around(directory)
    for name in sorted(ids_on(runs_dir()), reverse=True):
        try:
            request = load_record(runs_dir() / name / "request.json", Request)
        except (UsageError, OSError):
            continue
        if request.source == root and request.task and not is_eval(request.group):
            compared = request.group in ids_on(state_dir() / "comparisons")
            return find_bundle(request.group, directory) if request.group and compared else runs_dir() / name
    raise UsageError(
        "unknown_run", "No agent has worked in this repository yet, so there is none to continue."
    )


def open_past(path: Path, secrets: Secrets) -> Past:
    if not is_own(path):
        message = f"{path} was not made in your own history, so no agent is started on its settings."
        raise UsageError("not_resumable", message)
    if is_running(path):
        raise UsageError("run_active", f"Run {path.name} is still going, in another process.")
    request = load_record(path / "request.json", Request)
    if request.task is None:
        raise UsageError("not_resumable", f"Run {path.name} had no agent, so there is nobody to talk to.")
    if is_eval(request.group):
        message = (
            f"Run {path.name} is an eval's trial, whose base is not your work. `verilane fork` takes it."
        )
        raise UsageError("not_resumable", message)
    if not (path / "result.json").exists():
        if not has_begun(path, request):
            message = f"Run {path.name} was killed before it had begun, so no work is lost. Start it again."
            raise UsageError("not_resumable", message)
        redact_logs(path / "logs", secrets)  # A crash leaves the raw stream as it came.
    return read_past(path, secrets)


def stored_work(site: Site, past: Past, work_dir: Path) -> tuple[Base, Candidate]:
    """`work_dir` is the one that the run had."""
    path, request, store = past.path, past.request, site.store
    dirty = request.base_commit != request.head_commit
    base = restore_base(store, request.head_commit, read_part(path / "base.patch") if dirty else b"")
    patch = open_run(path).patch() if past.result else read_part(path / "changes.patch")
    refused = past.result and past.result.verdict is Verdict.REJECTED and not patch
    if refused and request.turn:  # Its copy gave no patch, which must not cost the earlier turns' work.
        patch = read_part(path / START_FILE)
    if past.result is None and _killed_at_work(past):
        if left := _left_behind(site, base, past, work_dir):
            return base, left
        if past.rung.runtime == NATIVE:
            with suppress(UsageError):  # The files of its last step were not captured.
                checkpoint = Journal(journal_folder(path, past.standing.rung)).checkpoint()
                patch = patch if checkpoint is None else checkpoint
    work = take_patch(store, base, patch)
    if base.commit != request.base_commit or (patch and not work.changes):
        raise UsageError("bundle_damaged", f"The patches in {path} no longer give what the run had.")
    return base, store.between(base, work.tree)


def _killed_at_work(past: Past) -> bool:
    marks = [each for each in load_log(past.path).events if isinstance(each, AttemptStarted | PatchCaptured)]
    return bool(marks) and isinstance(marks[-1], AttemptStarted)


def _left_behind(site: Site, base: Base, past: Past, work_dir: Path) -> Candidate | None:
    """The files of a CLI that was killed with Verilane. They are stored nowhere else."""
    copy = work_dir / f"a{past.standing.rung}" / "t" / (site.source.root.name or "root")
    if past.rung.runtime == NATIVE or not copy.is_dir():
        return None
    store, runtime = site.store, find_runtime(past.rung.runtime)
    try:
        found = capture(store, base, copy, exclude=site.source.environments())
    except (OSError, VerilaneError):
        return None
    old, new = store.files(base.tree), store.files(found.tree)
    names = (*runtime.repository_settings, *runtime.startup_settings, *CLI_FOLDERS)
    hidden = [f"/{name.rstrip('/')}/" for name in names]
    shelved = {
        path: old[path]
        for path in changed_paths(old, new)
        if path not in new and any(name in f"/{path}/" for name in hidden)
    }
    return store.between(base, store.derive(found.tree, shelved)) if found.changes else None


def was_continued(path: Path) -> bool:
    """If so, a CLI's conversation holds turns that came after this one."""
    for name in (name for name in ids_on(runs_dir()) if name > path.name):
        with suppress(UsageError, OSError):
            later = load_record(runs_dir() / name / "request.json", Request)
            if later.parent_run == path.name and later.turn and not later.forked_at:
                return True
    return False


def earlier_events(path: Path, secrets: Secrets) -> list[Event]:
    """Of this run and of the turns before it, as far back as their bundles are there."""
    events: list[Event] = []
    with suppress(UsageError):
        for _ in range(_MAX_SHOWN_TURNS):
            request, own = load_record(path / "request.json", Request), load_log(path).events
            if request.task and not (request.turn and not request.forked_at):
                own.insert(1, UserMessage(text=secrets.redact(request.task.text)))
            events[:0] = own
            if request.forked_at or not (request.turn and request.parent_run):
                break
            path = runs_dir() / request.parent_run
    return events
