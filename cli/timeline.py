"""Print a stored log, one event to a line."""

from verilane.cli.screen import Screen
from verilane.cli.text import one_line
from verilane.contracts import events as ev
from verilane.contracts.agent import Usage
from verilane.contracts.history import Replayed
from verilane.display.steps import command_ending
from verilane.runs.replay import Log


def print_timeline(screen: Screen, log: Log, state: Replayed, last: int = 0) -> None:
    for event in log.events[-last:]:
        since = (event.time - state.started_at).total_seconds() if event.time and state.started_at else 0
        style = "bold" if event.type.startswith(("run.", "attempt.")) else "cyan"
        told = _of_run(event) or _of_agent(event)
        if who := ev.speaker(event):
            told = f"[{who}] {told}"
        screen.line(
            (f"{event.seq:>4} {since:>8.2f}s  ", "dim"), (f"{event.type:<18}", style), one_line(told, 140)
        )
    for problem in state.problems:
        screen.line((f"Line {problem.line}: {problem.message}", "yellow"))
    where = (
        f"{state.verdict} ({state.terminal_reason})" if state.finished else f"no verdict, phase {state.phase}"
    )
    screen.line((f"At event {state.seq}: {where}", "bold"))


def _of_run(event: ev.Event) -> str:
    match event:
        case ev.RunStarted():
            return f"{event.run_id} on {event.base_commit[:12]}"
        case ev.SandboxReady():
            return event.sandbox.backend
        case ev.PhaseStarted():
            return event.phase
        case ev.PatchCaptured():
            return f"{event.patch_sha256[:12]} {', '.join(event.changed_files) or '(empty)'}"
        case ev.FindingRaised(finding=finding):
            return f"{finding.severity} {finding.code}: {finding.message}"
        case ev.CommandStarted():
            return f"{event.kind} ({event.stage}): {event.command}"
        case ev.CommandFinished():
            tests = f", {event.tests_passed} passed, {event.tests_failed} failed"
            return f"{event.kind} ({event.stage}): {command_ending(event)}" + tests * bool(
                event.tests_passed + event.tests_failed
            )
        case ev.AttemptJudged(attempt=attempt):
            return f"{attempt.runtime}: {attempt.verdict} ({attempt.terminal_reason})"
        case ev.RunApproved():
            return f"by {event.approval.by}"
        case ev.RunFinished():
            return f"{event.verdict} ({event.terminal_reason})"
    return ""


def _of_agent(event: ev.Event) -> str:
    match event:
        case ev.AttemptStarted():
            repair = f", repair {event.repair}" if event.repair else ""
            return f"{event.number}: {event.runtime} {event.model or ''}".rstrip() + repair
        case ev.AgentStarted():
            return event.model or event.conversation_id or ""
        case ev.UserMessage() | ev.AgentMessage() | ev.AgentThought() | ev.AgentNotice():
            return event.text
        case ev.ModelAnswered():
            return f"{event.model}{_tokens(event.usage)}"
        case ev.ModelRetry():
            return f"{event.model}: {event.reason}"
        case ev.ModelFallback():
            return f"{event.model} to {event.fallback}: {event.reason}"
        case ev.ContextCompacted():
            return f"{event.messages_dropped} messages"
        case ev.ToolStarted():
            return f"{event.tool}: {event.summary}"
        case ev.ToolFinished():
            return f"{'ok' if event.ok else 'failed'}: {event.output}".removesuffix(": ")
        case ev.ApprovalRequested():
            return f"{event.permission.tool}: {event.permission.summary}"
        case ev.ApprovalDecided():
            return f"{'allowed' if event.allowed else 'denied'} {event.permission.tool}: {event.reason}"
        case ev.AttemptFinished(outcome=outcome):
            return f"{outcome.failure or 'done'}{_tokens(outcome.usage)}"
    return ""


def _tokens(usage: Usage) -> str:
    return "" if usage.output_tokens is None else f", {usage.output_tokens:,} tokens out"
