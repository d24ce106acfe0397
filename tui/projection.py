"""Fold events into what the app shows. It reads no clock or file, so a stored run replays alike."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

from verilane.contracts import events as ev
from verilane.contracts.approvals import Permission
from verilane.contracts.findings import Finding
from verilane.contracts.verdicts import Verdict
from verilane.display.screen import Span
from verilane.display.steps import PHASES


@dataclass(frozen=True)
class Said:
    who: Literal["user", "agent"]
    text: str


@dataclass(frozen=True)
class Thought:
    """Words that are not meant for the user: reasoning, or a subagent's answer."""

    text: str
    kind: str = "thought"


@dataclass(frozen=True)
class Call:
    call_id: str
    tool: str
    summary: str
    state: Literal["running", "ok", "failed", "stopped"] = "running"
    output: str = ""
    subagent: str | None = None


@dataclass(frozen=True)
class Checks:
    """The judge's commands, as one row."""

    commands: tuple[ev.CommandFinished, ...]


@dataclass(frozen=True)
class Note:
    """Verilane's own words."""

    lines: tuple[tuple[Span, ...], ...]


@dataclass(frozen=True)
class Judged:
    run_id: str
    verdict: Verdict
    reason: str
    findings: tuple[Finding, ...]
    changed: tuple[str, ...]
    gaps: tuple[str, ...]


Item = Said | Thought | Call | Checks | Note | Judged


@dataclass(frozen=True)
class View:
    items: tuple[Item, ...] = ()
    """An item keeps its place for good, so that a row which the user opened stays open."""
    writing: str = ""
    """The message that is arriving in pieces."""
    runtime: str = ""
    model: str | None = None
    doing: str = ""
    run_id: str = ""
    verdict: Verdict | None = None
    cost_usd: float | None = None
    findings: tuple[Finding, ...] = ()
    general: int | None = None
    """How many of the findings came before the run's first attempt, and so outlast it."""
    changed: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()

    def plus(self, item: Item) -> "View":
        return replace(self, items=(*self.items, item))

    def noted(self, text: str, style: str = "dim") -> "View":
        return self.plus(Note(tuple(((line, style),) for line in text.split("\n"))))


def label(runtime: str, model: str | None) -> str:
    """As -r takes it, but for a script's folder, which would crowd out the rest."""
    if model and model.startswith("scripted/"):
        model = f"scripted/{model.rpartition('/')[2]}"
    return f"{runtime}:{model}" if model else runtime


def project(events: Iterable[ev.Event], view: View | None = None) -> View:
    return reduce(fold, events, view or View())


def fold(view: View, event: ev.Event) -> View:
    if name := ev.speaker(event):
        return _of_subagent(view, event, name)
    return _of_run(view, event) or _of_runtime(view, event) or _of_agent(view, event) or view


def _of_run(view: View, event: ev.Event) -> View | None:
    match event:
        case ev.RunStarted(run_id=run_id):
            fresh = replace(_at_rest(view), findings=(), general=None, gaps=(), verdict=None)
            return replace(fresh, run_id=run_id, doing="Starting")
        case ev.SandboxReady(sandbox=sandbox):
            return replace(view, gaps=tuple(sandbox.gaps))
        case ev.PhaseStarted(phase=phase) if phase in PHASES:
            return replace(view, doing=PHASES[phase])
        case ev.CommandFinished():
            if view.items and isinstance(last := view.items[-1], Checks):
                return replace(view, items=(*view.items[:-1], Checks((*last.commands, event))))
            return view.plus(Checks((event,)))
        case ev.PatchCaptured(changed_files=changed):
            return replace(view, changed=tuple(changed))
        case ev.FindingRaised(finding=finding):
            return replace(view, findings=(*view.findings, finding))
        case ev.RunApproved(approval=approval):
            return view.noted(f"Approved by {approval.by}.")
        case ev.RunFinished(verdict=verdict, terminal_reason=reason):
            judged = Judged(view.run_id, verdict, reason, view.findings, view.changed, view.gaps)
            return replace(_at_rest(view), verdict=verdict, doing="").plus(judged)
    return None


def _of_runtime(view: View, event: ev.Event) -> View | None:
    match event:
        case ev.AttemptStarted():
            return _attempt(view, event)
        case ev.AgentStarted(model=model) if model and not view.model:
            return replace(view, model=model)
        case ev.ModelRetry():
            text = f"Trying again in {event.wait_seconds:.0f} s: {_first(event.reason)}"
            return replace(view, writing="").noted(text, "yellow")
        case ev.ModelFallback():
            text = f"{event.model} keeps failing. Going on with {event.fallback}."
            return replace(view, model=event.fallback, writing="").noted(text, "yellow")
        case ev.ContextCompacted():
            return view.noted(f"Context compacted: {event.messages_dropped} messages.")
        case ev.AttemptFinished(outcome=outcome):
            cost = outcome.usage.cost_usd
            total = view.cost_usd if cost is None else cost + (view.cost_usd or 0)
            return replace(_at_rest(view), cost_usd=total)
    return None


def _attempt(view: View, event: ev.AttemptStarted) -> View:
    name, general = label(event.runtime, event.model), view.general
    if event.repair:
        view = view.noted(f"The patch failed. Handing the failure back to {name}.", "yellow")
    elif general is not None:
        cause = next((f.message for f in view.findings[general:] if f.severity != "note"), "")
        text = f"{label(view.runtime, view.model)} did not succeed. Falling back to {name}. {_first(cause)}"
        view = view.noted(text.strip(), "yellow")
    kept = view.findings[:general]
    return replace(
        view, runtime=event.runtime, model=event.model, findings=kept, general=len(kept), doing="Working"
    )


def _of_agent(view: View, event: ev.Event) -> View | None:
    match event:
        case ev.UserMessage(text=text):
            return view.plus(Said("user", text))
        case ev.AgentDelta(text=text, restart=restart):
            return replace(view, writing=text if restart else view.writing + text)
        case ev.AgentMessage(text=text):
            view = replace(view, writing="")
            return view.plus(Said("agent", text)) if text.strip() else view
        case ev.AgentThought(text=text) if text.strip():
            return view.plus(Thought(text))
        case ev.AgentNotice(text=text):
            return view.noted(f"notice: {_first(text)}")
        case ev.ToolStarted():
            return view.plus(Call(event.call_id, event.tool, event.summary))
        case ev.ToolFinished():
            return _finished(view, event)
        case ev.ApprovalRequested():
            return replace(view, doing="Waiting for your answer")
        case ev.ApprovalDecided():
            view = replace(view, doing="Working")
            return view if event.allowed else view.noted(_denial(event.permission, event.reason), "yellow")
    return None


def _of_subagent(view: View, event: ev.Event, name: str) -> View:
    """Its model is not the runtime at work, and its words are not the agent's."""
    match event:
        case ev.AgentMessage(text=text) | ev.AgentThought(text=text) if text.strip():
            return view.plus(Thought(text, name))
        case ev.ToolStarted():
            return view.plus(Call(event.call_id, f"{name}: {event.tool}", event.summary, subagent=name))
        case ev.ToolFinished() | ev.AgentNotice():
            return _of_agent(view, event) or view
    return view


def _finished(view: View, event: ev.ToolFinished) -> View:
    # Some runtimes number their calls from one in each turn.
    for index in reversed(range(len(view.items))):
        call = view.items[index]
        if isinstance(call, Call) and (call.call_id, call.subagent) == (event.call_id, ev.speaker(event)):
            done = replace(call, state="ok" if event.ok else "failed", output=event.output)
            return replace(view, items=(*view.items[:index], done, *view.items[index + 1 :]))
    return view


def _at_rest(view: View) -> View:
    """No agent is at work any more. Pieces that no message followed are not stored, so they go."""
    items = (
        replace(item, state="stopped") if isinstance(item, Call) and item.state == "running" else item
        for item in view.items
    )
    return replace(view, items=tuple(items), writing="")


def _denial(permission: Permission, reason: str) -> str:
    return f"denied: {_first(permission.tool)}" + (f", as {_first(reason)}" if reason else "")


def _first(text: str) -> str:
    """Another's words inside a line of ours cannot start a line of their own."""
    return " ".join(text[:400].split())
