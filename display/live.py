"""Show a comparison as it goes: a live table on a terminal, and plain lines in a pipe."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from verilane.contracts import events
from verilane.contracts.agent import Usage
from verilane.contracts.comparison import Candidate
from verilane.display.live_result import VERDICT_STYLES, cost, ending, tokens
from verilane.display.screen import Screen
from verilane.display.steps import command_ending
from verilane.display.text import one_line
from verilane.runs.compare.contest import Audience
from verilane.runs.compare.entrant import total_tokens

if TYPE_CHECKING:
    from rich.table import Table

_PHASES = {
    "baseline": "baseline",
    "agent": "working",
    "audit": "audit",
    "verify": "checks",
    "review": "review",
}


@dataclass
class _Row:
    state: str = "waiting"
    doing: str = ""
    began: float | None = None
    spent: Usage = field(default_factory=Usage)
    """In the turns that are over."""
    turn: Usage = field(default_factory=Usage)
    done: Candidate | None = None


class Board(Audience):
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._rows: dict[str, _Row] = {}
        self._footer = ""
        self._said: set[str] = set()

    @contextmanager
    def shown(self) -> Iterator[None]:
        if self._screen.console is None:
            yield
            return
        from rich.live import Live

        live = Live(
            console=self._screen.console, get_renderable=self.table, refresh_per_second=4, transient=True
        )
        live.start()
        try:
            yield
        finally:
            with suppress(OSError):
                live.stop()

    def lined_up(self, labels: Sequence[str]) -> None:
        self._rows = {label: _Row() for label in labels}
        self._say(f"Comparing {len(labels)} candidates from one base")

    def joined(self, label: str) -> None:
        """For one who learns of the candidates as they start."""
        self._rows.setdefault(label, _Row())

    def heard(self, label: str, event: events.Event) -> None:
        row = self._rows[label]
        match event:
            case events.RunStarted(run_id=run_id):
                row.state, row.began = "starting", time.monotonic()
                self._log(label, f"run {run_id}")
            case events.RunFinished(verdict=verdict):
                row.state, row.doing = verdict, ""
            case events.SandboxReady(sandbox=sandbox):
                self._say(f"Sandbox: {sandbox.backend}")
            case events.FindingRaised(finding=finding) if finding.code == "check_detected":
                self._say(finding.message)
            case events.PhaseStarted(phase=phase) if phase in _PHASES:
                row.state, row.doing = _PHASES[phase], ""
                self._log(label, row.state)
            case events.AttemptStarted(repair=repair) if repair:
                row.state, row.doing = "repairing", ""
                self._log(label, row.state)
            case events.ModelAnswered(usage=usage):
                row.turn = row.turn.plus(usage)
            case events.AttemptFinished(outcome=outcome):
                row.spent, row.turn = row.spent.plus(outcome.usage), Usage()
            case events.CommandStarted(command=command):
                row.doing = command
            case _ if activity := _activity(event):
                row.doing = f"[{who}] {activity}" if (who := events.speaker(event)) else activity
                self._log(label, f"  {one_line(row.doing, 160)}")

    def finished(self, candidate: Candidate) -> None:
        self._rows[candidate.label].done = candidate
        self._log(candidate.label, f"{ending(candidate)} after {candidate.seconds:.1f} s")

    def examining(self, done: int, total: int) -> None:
        self._footer = f"Cross-examining: {done} of {total}"
        if not done:
            self._say("Running each candidate's tests against the others' code")

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            # A closed terminal or pipe must not cost the runs their verdicts.
            with suppress(OSError):
                self._screen.line((text, "bold"))

    def _log(self, label: str, text: str) -> None:
        if self._screen.console is None:
            with suppress(OSError):
                self._screen.line(f"[{label}] {text}")

    def table(self) -> "Table":
        from rich.table import Column, Table
        from rich.text import Text

        numbers = (Column(name, justify="right", no_wrap=True) for name in ("time", "tokens", "cost"))
        table = Table(
            Column("candidate", no_wrap=True, max_width=28),
            Column("state", no_wrap=True),
            *numbers,
            Column("", no_wrap=True, ratio=1),
            box=None,
            expand=True,
            header_style="dim",
            caption=self._footer or None,
            caption_justify="left",
        )
        for label, row in self._rows.items():
            table.add_row(*(Text(one_line(text, 200), style) for text, style in [(label, ""), *_cells(row)]))
        return table


def _cells(row: _Row) -> list[tuple[str, str]]:
    if done := row.done:
        state = (done.verdict.value, VERDICT_STYLES.get(done.verdict, "yellow"))
        figures = [f"{done.seconds:.0f} s", tokens(done.tokens), cost(done.cost_usd)]
        detail = "" if done.terminal_reason == done.verdict else done.terminal_reason
    else:
        usage, state, detail = row.spent.plus(row.turn), (row.state, "cyan"), row.doing
        clock = "" if row.began is None else f"{time.monotonic() - row.began:.0f} s"
        figures = [clock, tokens(total_tokens(usage)), cost(usage.cost_usd)]
    return [state, *((figure, "") for figure in figures), (detail, "dim")]


def _activity(event: events.Event) -> str | None:
    match event:
        case events.ToolStarted(tool=tool, summary=summary):
            return f"tool {one_line(tool, 30)}: {summary}"
        case events.AgentMessage(text=text) if text.strip():
            return f"| {text.strip()}"
        case events.AgentNotice(text=text):
            return f"notice: {text}"
        case events.ModelRetry():
            return f"trying again in {event.wait_seconds:.0f} s: {event.reason}"
        case events.CommandFinished():
            return f"{event.kind} ({event.stage}): {one_line(event.command, 100)}  {command_ending(event)}"
    return None
