"""Show a run's events as they happen."""

from contextlib import suppress

from verilane.cli.screen import Screen
from verilane.cli.text import one_line
from verilane.contracts import events
from verilane.display.steps import PHASES, STAGES, command_state


class Progress:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    def __call__(self, event: events.Event) -> None:
        # A closed terminal or pipe must not cost the run its verdict.
        with suppress(OSError):
            self._of_run(event)
            self._of_agent(event)

    def _of_run(self, event: events.Event) -> None:
        screen = self._screen
        match event:
            case events.SandboxReady(sandbox=sandbox):
                screen.line((f"Sandbox: {sandbox.backend}", "bold"))
            case events.PhaseStarted(phase=phase) if phase in PHASES:
                screen.line((PHASES[phase], "bold"))
                screen.doing(PHASES[phase])
            case events.FindingRaised(finding=finding) if finding.code == "check_detected":
                screen.line(finding.message)
            case events.CommandStarted(command=command):
                screen.doing(command)
            case events.CommandFinished():
                where = f" ({STAGES[event.stage]})" if event.stage in STAGES else ""
                screen.line(
                    f"  {event.kind}{where}: {one_line(event.command, 100)}  ",
                    command_state(event),
                    (f"  {event.seconds:.1f} s", "dim"),
                )

    def _of_agent(self, event: events.Event) -> None:
        screen = self._screen
        lead = f"  [{one_line(who, 40)}] " if (who := events.speaker(event)) else "  "
        match event:
            case events.AttemptStarted(runtime=runtime, model=model):
                what = "the failure back" if event.repair else "the task"
                screen.line((f"Handing {what} to {runtime}" + (f" ({model})" if model else ""), "bold"))
                screen.doing(f"{runtime} is working")
            case events.AttemptJudged(attempt=attempt) if attempt.verdict != "verified":
                screen.line((f"{attempt.runtime}: {attempt.verdict} ({attempt.terminal_reason})", "yellow"))
            case events.ModelRetry():
                text = f"{lead}Trying again in {event.wait_seconds:.0f} s: {one_line(event.reason, 200)}"
                screen.line((text, "yellow"))
            case events.ModelFallback():
                screen.line((f"{lead}{event.model} keeps failing. Going on with {event.fallback}.", "yellow"))
            case events.ContextCompacted():
                screen.line((f"{lead}context compacted: {event.messages_dropped} messages", "dim"))
            case events.ApprovalDecided(allowed=False, permission=permission):
                what = one_line(permission.summary or permission.tool, 120)
                why = f"  ({one_line(event.reason, 300)})" if event.reason else ""
                screen.line((f"{lead}denied: {what}", "yellow"), (why, "dim"))
            case events.AgentMessage(text=text) if who:
                screen.line((f"{lead}{one_line(text, 200)}", "dim"))
            case events.AgentMessage(text=text) if text.strip():
                screen.quote(text, 12)
            case events.AgentNotice(text=text):
                screen.line((f"{lead}notice: {one_line(text, 300)}", "yellow"))
            case events.ToolStarted(tool=tool, summary=summary):
                screen.line((f"{lead}tool {one_line(tool, 30)}: ", "cyan"), one_line(summary, 120))
