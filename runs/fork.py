"""Start a new run from one event of another, which is only read."""

from collections.abc import Sequence
from pathlib import Path

from verilane.contracts import events as ev
from verilane.contracts.agent import Usage
from verilane.contracts.config import Options, ProjectConfig, Settings, UserConfig
from verilane.contracts.errors import UsageError
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.request import NATIVE, Request, Rung, Task
from verilane.contracts.result import RunResult
from verilane.contracts.session import Standing
from verilane.native.forking import Past
from verilane.policy.conversing import with_account
from verilane.policy.instructions import build_feedback, with_earlier_attempt
from verilane.policy.settings import merge_settings, without_withdrawn_permits
from verilane.runs.choice import require_rules_to_hold
from verilane.runs.earlier_keys import earlier_keys, key_holders
from verilane.runs.fork_points import Point, find_point
from verilane.runs.history import is_own, load_record, read_part
from verilane.runs.ladder import STANDING_FILE, Ladder, Pickup
from verilane.runs.lanes import journal_folder
from verilane.runs.plan import Caller, hidden_folder, open_site
from verilane.runs.replay import load_log, read_log
from verilane.runs.resume import START_FILE
from verilane.runs.run import Run
from verilane.runs.rungs import choose_rungs, credentials, with_models_resolved
from verilane.workspace.intake import take_patch
from verilane.workspace.landing import restore_base

_FREE = Usage(input_tokens=0, output_tokens=0, cost_usd=0)
_MAX_LISTED = 50


async def fork_run(
    path: Path, at: int, flags: Options, caller: Caller, *, model: str | None = None
) -> RunResult:
    parent = load_record(path / "request.json", Request)
    old = _forkable(path, parent, flags)
    past = load_log(path, at)
    point = find_point(path, parent, read_log(read_part(path / "events.jsonl")), at)
    if point.rung >= len(old.rungs):
        raise UsageError("bundle_damaged", f"The log in {path} has more agents than its request.")
    author = old.rungs[point.rung]
    first, *fallbacks = await _rungs(old.rungs[point.rung :], flags, model, caller)
    task = Task(text=old.text, **dict(first), fallbacks=fallbacks)
    # A finished turn is its author's alone. A native conversation can go on with any model.
    goes_on = first == author if point.outcome else bool(point.state and first.runtime == NATIVE)
    standing = (
        _continued(point)
        if goes_on
        else _handed_over(point, first, with_account(old.text, parent.turn), past.events)
    )

    with open_site(Path(parent.source)) as site:
        dirty = parent.base_commit != parent.head_commit
        base = restore_base(site.store, parent.head_commit, read_part(path / "base.patch") if dirty else b"")
        candidate = take_patch(site.store, base, point.patch)
        if base.commit != parent.base_commit or (
            point.patch and not candidate.changes and not standing.outcome
        ):
            raise UsageError("bundle_damaged", f"The patches in {path} no longer give what the run had.")
        settings = with_models_resolved(_settings(parent, flags), caller.environ)
        require_rules_to_hold(task, settings)
        if settings.hidden_tests:
            settings = settings.model_copy(update={"hidden_tests": str(hidden_folder(site, base, settings))})
        changes = {
            "task": task,
            "settings": settings,
            "parent_run": path.name,
            "forked_at": at,
            "group": None,
            "turn": parent.turn and parent.turn.model_copy(update={"spent_usd": 0}),
        }
        keys = earlier_keys(key_holders(parent, past.events), caller.environ)
        keys |= credentials(task, settings, caller.environ)
        run = Run(site, base, parent.model_copy(update=changes), caller, credentials=keys)
        run.bundle.write(START_FILE, candidate.patch)
        run.store(STANDING_FILE, standing)
        if goes_on and point.state:
            Past(journal_folder(path, point.rung)).branch(
                point.state, point.patch, journal_folder(run.bundle.path, 0)
            )
        run.pick_up(standing, candidate)
        work = f", with the work of {author.runtime} up to there" if point.patch else ""
        message = f"Forked from event {at} of run {path.name}{work}."
        note = Finding(code="forked", severity=Severity.NOTE, message=message)
        return await run.conduct(
            lambda job: Ladder(run, job, task, Pickup(standing, candidate)).climb(), [note]
        )


def _forkable(path: Path, parent: Request, flags: Options) -> Task:
    if parent.task is None:
        raise UsageError("not_forkable", f"Run {path.name} had no agent. `verilane recheck` judges it again.")
    if parent.job_id:
        message = f"Run {path.name} was a worker's job, and its agent's state stayed there."
        raise UsageError("not_forkable", f"{message} `verilane recheck` judges its patch.")
    if not is_own(path):
        raise UsageError(
            "not_forkable",
            f"{path} was not made in your own history, so no agent is started on its settings. "
            "`verilane recheck` judges its patch.",
        )
    if parent.settings.services and not flags.services:
        raise UsageError(
            "fork_unsafe",
            "A fork runs the checks again, and these reach a service, where that may have effects. "
            "Name it again with --service if it has none.",
        )
    return parent.task


async def _rungs(left: list[Rung], flags: Options, model: str | None, caller: Caller) -> list[Rung]:
    if flags.runtime:
        return await choose_rungs(flags, model, caller.environ)
    if model:
        return [*await choose_rungs(Options(runtime=left[0].runtime), model, caller.environ), *left[1:]]
    return left


def _settings(parent: Request, flags: Options) -> Settings:
    given = merge_settings(flags, ProjectConfig(), UserConfig(), parent.directory)
    changes = {
        name: getattr(given, name) for name in Settings.model_fields if getattr(flags, name, None) is not None
    }
    stored = without_withdrawn_permits(parent.settings)
    if flags.permit:
        changes |= {"user_permit": given.user_permit, "flag_permit": given.flag_permit}
    if stored.flagged is not None:
        changes["flagged"] = sorted({*stored.flagged, *(given.flagged or ())})
    for name in changes.keys() & {"deny", "permit", "user_permit", "flag_permit", "forbid"}:
        changes[name] = [*getattr(stored, name), *changes[name]]
    return stored.model_copy(update={"keep_workspace": False, **changes})


def _continued(point: Point) -> Standing:
    """The parent paid for that turn. A CLI's conversation stays the parent's, so a repair starts anew."""
    own = {"usage": _FREE, "conversation_usage": Usage(), "conversation_id": None}
    outcome = point.outcome and point.outcome.model_copy(update=own)
    return Standing(outcome=outcome, findings=list(point.findings))


def _handed_over(point: Point, rung: Rung, task: str, events: Sequence[ev.Event]) -> Standing:
    """Another agent gets the files, and is told what has been done."""
    if not (point.outcome or point.state):
        return Standing()
    starts = (n for n, each in enumerate(events) if isinstance(each, ev.AttemptStarted) and not each.repair)
    events = events[max(starts, default=0) :]
    sections = ["Another agent began this task, and its changes are in the working files. Go on from there."]
    calls = [each for each in events if isinstance(each, ev.ToolStarted) and not each.part_of]
    done = [f"- {each.tool}: {each.summary[:200]}" for each in calls]
    if done:
        sections.append(
            "\n".join(["It has made these calls. Do not repeat their effects.", *done[-_MAX_LISTED:]])
        )
    judged = [each.attempt for each in events if isinstance(each, ev.AttemptJudged)]
    if judged and judged[-1].verdict == "failed":
        sections.append(build_feedback(judged[-1].findings, [], []))
    told = "\n\n".join(sections)
    # The native lane reads feedback in place of the task, as its journal would hold that.
    return Standing(feedback=with_earlier_attempt(task, told) if rung.runtime == NATIVE else told)
