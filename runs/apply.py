"""Take a run's patch into the user's working tree."""

import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio

from verilane.contracts.config import Options, Settings
from verilane.contracts.errors import UsageError
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.result import Applied, RunResult
from verilane.contracts.verdicts import Verdict
from verilane.runs.approval import accepted
from verilane.runs.commit_message import commit_message
from verilane.runs.gate import gate_candidate
from verilane.runs.history import StoredRun, is_own
from verilane.runs.inheritance import brought_up_to_date, inherited
from verilane.runs.integrity import confirm_files
from verilane.runs.plan import Caller, Site, open_site
from verilane.runs.shelves import repository_around
from verilane.workspace.branching import STAND_IN, commit_to_branch, has_identity, require_free_branch
from verilane.workspace.intake import take_patch
from verilane.workspace.landing import merge, restore_base, write_to_source
from verilane.workspace.store import Base, changed_paths

_LEFT_OUT = (
    "The run began with uncommitted work, which a branch leaves out. If the patch needs it, commit it."
)
_TURN_SECONDS = 10
_NO_IDENTITY = f"git has no user.name and user.email here, so the commit's author is {STAND_IN[0]}."


def may_apply(result: RunResult) -> bool:
    """A verified patch, or one that only the user's own edits kept from that verdict."""
    doubts = {
        finding.code
        for finding in result.findings
        if finding.severity is not Severity.NOTE and not finding.accepted
    }
    return result.verdict is Verdict.VERIFIED or (
        result.verdict is Verdict.NEEDS_REVIEW and doubts == {"source_moved"}
    )


async def apply_run(
    run: StoredRun, caller: Caller, *, force: bool = False, branch: str | None = None
) -> Applied:
    """Merge three ways onto the present tree. If that is not the base, judge the outcome first.

    For a branch, the present tree is HEAD's, so that no uncommitted work of the user's gets into it.
    """
    _refuse_unfit(run.result, force)
    confirm_files(run)
    # The repository, the verdict and the approval in someone else's bundle are only their word.
    own = is_own(run.path)
    place = Path(run.request.source) if own else caller.directory
    async with _our_turn(place):
        return await _apply(run, caller, place, own=own, force=force, branch=branch)


@asynccontextmanager
async def _our_turn(place: Path) -> AsyncIterator[None]:
    """One `apply` at a time in a working tree, or each would judge a tree that lacks the other's patch."""
    with ExitStack() as held:
        # A folder that is gone is explained when it is opened as a repository, and NFS cannot lock one.
        with suppress(OSError), anyio.move_on_after(_TURN_SECONDS) as waiting:
            root = os.open(repository_around(place) or place, os.O_RDONLY | os.O_DIRECTORY)
            held.callback(os.close, root)
            while not _take(root):
                await anyio.sleep(0.05)
        if waiting.cancelled_caught:
            message = f"Another `apply` is at work in {place}, so nothing was changed. Try again after it."
            raise UsageError("apply_active", message)
        yield


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _apply(
    run: StoredRun, caller: Caller, place: Path, *, own: bool, force: bool, branch: str | None
) -> Applied:
    result, request = run.result, run.request
    with open_site(place) as site:
        report = Applied(run_id=result.run_id, source=str(site.source.root), status="applied", branch=branch)
        store = site.store
        if branch is not None:
            require_free_branch(site.source, branch)
        base = restore_base(store, request.head_commit, run.base_patch())
        patched = take_patch(store, base, run.patch())
        if patched.tree != run.verification.patched_tree:
            raise UsageError(
                "bundle_damaged", f"The patches in {run.path} no longer give the tree that was judged."
            )
        present = store.snapshot() if branch is None else store.at("HEAD")
        if branch is not None and base.commit != base.head and present.tree != base.tree:
            report = _with(report, notes=[_LEFT_OUT])
        merged = merge(store, base, patched.tree, present)
        if merged.tree is None:
            return _with(report, status="conflict", conflicts=merged.conflicts)
        if merged.tree == present.tree:
            return _with(report, status="already_applied")
        judged = result if present.tree == base.tree and own else None
        if not (judged or force):
            candidate = store.between(present, merged.tree)
            given = result.approval if own else None
            approval = given and given.model_copy(update={"via": "apply"})
            # A branch is made of commits, so a setting that was never committed does not count as removed.
            then = base if branch is None else store.base_on(base.head, None)
            settings, notes = _settings_again(run, site, then, present)
            judged = recheck = await gate_candidate(
                site, present, candidate, settings, caller, notes, parent=result, approval=approval
            )
            report = _with(report, recheck=recheck)
            if recheck.verdict is not Verdict.VERIFIED:
                return _with(report, status="not_verified")
        if branch is None:
            return _with(report, changed_files=write_to_source(store, present, merged.tree))
        message = commit_message(run, judged, caller.environ)
        commit = commit_to_branch(store, present, merged.tree, branch, message, caller.environ)
        said = report.notes if has_identity(site.source, caller.environ) else [*report.notes, _NO_IDENTITY]
        changed = changed_paths(store.files(present.tree), store.files(merged.tree))
        return _with(report, commit=commit, changed_files=changed, notes=said)


def _settings_again(run: StoredRun, site: Site, then: Base, base: Base) -> tuple[Settings, list[Finding]]:
    if is_own(run.path):
        settings = brought_up_to_date(run.request.settings, site, then, base)
        return settings.model_copy(update={"keep_workspace": False}), []
    return inherited(run, site, base, Options())


def _refuse_unfit(result: RunResult, force: bool) -> None:
    if not result.changed_files:
        raise UsageError(
            "nothing_to_apply", f"Run {result.run_id} ended {result.verdict}, with no change to apply."
        )
    if not (force or may_apply(result)):
        way = f"run `verilane approve {result.run_id}`" if accepted(result.findings) else "add --force"
        raise UsageError(
            "not_verified",
            f"Run {result.run_id} ended {result.verdict} ({result.terminal_reason}), so it was not applied. "
            f"If you have read it and want it all the same, {way}.",
        )


def _with(report: Applied, **changes: object) -> Applied:
    return Applied.model_validate({**dict(report), **changes})
