"""Go on with a run that was stopped or killed, in its own bundle."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path

from verilane.contracts import events as ev
from verilane.contracts.agent import Outcome
from verilane.contracts.config import Settings
from verilane.contracts.errors import UsageError
from verilane.contracts.request import NATIVE, Request, Rung, Task
from verilane.contracts.result import RunResult
from verilane.contracts.session import Standing
from verilane.contracts.verdicts import Verdict
from verilane.contracts.verification import Verification
from verilane.host.places import state_dir
from verilane.policy.secrets import Secrets
from verilane.policy.settings import without_withdrawn_permits
from verilane.runs.bundle import Bundle
from verilane.runs.earlier_keys import earlier_keys, key_holders
from verilane.runs.history import has_begun, is_own, load_record
from verilane.runs.ladder import STANDING_FILE, Ladder, Pickup
from verilane.runs.lanes import journal_folder
from verilane.runs.personal import personal
from verilane.runs.plan import Caller, open_site
from verilane.runs.redaction import redact_logs
from verilane.runs.replay import load_log
from verilane.runs.run import Run
from verilane.runs.rungs import credentials
from verilane.runs.source_check import MODES_FILE, modes_changed_since
from verilane.runtimes.registry import find_runtime
from verilane.runtimes.turn import locate
from verilane.workspace.intake import take_patch
from verilane.workspace.landing import restore_base

START_FILE = "state/start.patch"
"""The work that a fork, or a turn of a conversation, began with."""


async def resume_run(path: Path, caller: Caller) -> RunResult:
    if not is_own(path):
        message = f"{path} was not made in your own history, so no agent is started on its settings."
        raise UsageError("not_resumable", message)
    with closing(Bundle.reopen(path)) as bundle:
        if not (path / "result.json").exists():
            # A crash leaves the raw stream as it came, and this run may yet be refused.
            redact_logs(bundle.log_dir, Secrets(caller.environ.items()))
        request = load_record(path / "request.json", Request)
        if request.job_id:
            message = f"Run {path.name} was a worker's job, and its agent's state stayed there. Run it again."
            raise UsageError("not_resumable", message)
        task = _unfinished_task(path, request)
        standing = (
            load_record(path / STANDING_FILE, Standing) if (path / STANDING_FILE).exists() else Standing()
        )
        patch, interrupted = _work_so_far(bundle, request, task, standing)
        if interrupted:
            _require_agent(task.rungs[standing.rung], interrupted, request.settings, caller.environ)
        if (path / "result.json").exists():
            spent = load_record(path / "result.json", RunResult).seconds
            standing = standing.model_copy(update={"seconds": spent})
        request = request.model_copy(update={"settings": without_withdrawn_permits(request.settings)})
        keys = earlier_keys(key_holders(request, load_log(path).events), caller.environ)
        keys |= credentials(task, request.settings, caller.environ, roles=personal(request).roles)
        with open_site(Path(request.source), work_dir=bundle.work_dir) as site:
            dirty = request.base_commit != request.head_commit
            base = restore_base(site.store, request.head_commit, _read(path / "base.patch") if dirty else b"")
            candidate = take_patch(site.store, base, patch)
            if base.commit != request.base_commit or (
                patch and not candidate.changes and not standing.outcome
            ):
                raise UsageError("bundle_damaged", f"The patches in {path} no longer give what the run had.")
            crashed = (path / MODES_FILE).exists() and not (path / "result.json").exists()
            changes = modes_changed_since(site, _read(path / MODES_FILE)) if crashed else []
            run = Run(site, base, request, caller, credentials=keys, bundle=bundle)
            if (path / "verification.json").exists():
                run.executions += load_record(path / "verification.json", Verification).executions
            run.pick_up(standing, candidate)
            pickup = Pickup(standing, candidate, interrupted)
            return await run.conduct(lambda job: Ladder(run, job, task, pickup).climb(), changes)


def _unfinished_task(path: Path, request: Request) -> Task:
    if (path / "result.json").exists():
        verdict = load_record(path / "result.json", RunResult).verdict
        if verdict is not Verdict.CANCELLED:
            raise UsageError("not_resumable", f"Run {path.name} ended {verdict}. There is nothing to resume.")
    if request.task is None:
        raise UsageError("not_resumable", f"Run {path.name} had no agent. Run `verilane gate` again.")
    if request.group and (state_dir() / "evals" / request.group).is_dir():
        message = f"Run {path.name} is a trial. Repeat the `verilane eval` command to go on with its eval."
        raise UsageError("not_resumable", message)
    if not (path / "result.json").exists() and not has_begun(path, request):
        message = f"Run {path.name} was killed before it had begun, so no work is lost. Start it again."
        raise UsageError("not_resumable", message)
    return request.task


def _work_so_far(
    bundle: Bundle, request: Request, task: Task, standing: Standing
) -> tuple[bytes, Outcome | None]:
    """The patch to go on from, and the turn that was cut short."""
    path, rung = bundle.path, task.rungs[standing.rung]
    if standing.outcome:
        return _read(path / "changes.patch"), None
    failed = standing.attempts[-1].patch if standing.repair else None
    forked = START_FILE if (request.forked_at or request.turn) and not standing.rung else None
    start = _read(path / kept_as) if (kept_as := failed if standing.repair else forked) else b""
    if rung.runtime == NATIVE:
        from verilane.native.runner import recover, unfinished

        journal = journal_folder(path, standing.rung)
        recovered = recover(journal, request.settings)
        return (start if recovered is None else recovered), unfinished(journal, standing.repair)

    events = list(_turn_events(path, len(standing.attempts) + 1))
    if not any(
        event.type.startswith(("agent.", "tool.")) and event.type != "agent.notice" for event in events
    ):
        return start, None
    if not isinstance(events[-1], ev.PatchCaptured):
        raise _unsafe(
            f"Verilane was killed while {rung.runtime} worked, so nobody knows what that was doing. "
            f"If {bundle.work_dir} is still there, it holds the files that the agent wrote."
        )
    kept = f"Its partial patch is {path / 'changes.patch'}, which `verilane gate --patch` can judge."
    running = {event.call_id: event for event in events if isinstance(event, ev.ToolStarted)}
    for event in events:
        if isinstance(event, ev.ToolFinished):
            running.pop(event.call_id, None)
    for call in running.values():
        raise _unsafe(f"{rung.runtime} was stopped in the middle of {call.tool}: {call.summary}. {kept}")
    conversation = next((each.conversation_id for each in events if isinstance(each, ev.AgentStarted)), None)
    if not conversation or find_runtime(rung.runtime).capabilities.follow_up != "yes":
        raise _unsafe(f"{rung.runtime} cannot go on with that conversation, and would start over. {kept}")
    earlier = standing.previous or Outcome()
    return _read(path / "changes.patch"), Outcome(
        conversation_id=conversation, conversation_usage=earlier.conversation_usage
    )


def _require_agent(rung: Rung, so_far: Outcome, settings: Settings, environ: Mapping[str, str]) -> None:
    """In a shell that lacks the key or the CLI, the turn would end as an error and could never go on."""
    if rung.runtime == NATIVE:
        from verilane.native.providers import why_unusable

        names = [so_far.model] if so_far.model else [rung.model, settings.fallback_model]
        problems = [why_unusable(name, environ) for name in names if name]
        problem = problems[0] if all(problems) else None
    else:
        runtime = find_runtime(rung.runtime)
        problem = None if locate(runtime, environ) else f"`{runtime.executable}` is not on PATH."
    if problem:
        raise UsageError("agent_unavailable", f"{problem} The run is unchanged, and can still be resumed.")


def _turn_events(path: Path, number: int) -> Iterator[ev.Event]:
    """What the agent did in this attempt, over every sitting, up to each capture of its patch."""
    inside = False
    for event in load_log(path).events:
        if isinstance(event, ev.AttemptStarted):
            inside = event.number == number
        elif inside and event.type.startswith(("agent.", "tool.", "patch.")):
            yield event
            inside = not isinstance(event, ev.PatchCaptured)


def _unsafe(why: str) -> UsageError:
    return UsageError("resume_unsafe", f"This run cannot be resumed safely. {why}")


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError("bundle_damaged", f"Cannot read {path}: {error.strerror}.") from None
