"""Set up a comparison, watch it, and read its table."""

from dataclasses import replace
from pathlib import Path

import anyio
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import Input, Static

from verilane.contracts.comparison import Comparison
from verilane.contracts.errors import VerilaneError
from verilane.display.live import Board
from verilane.display.live_result import print_comparison
from verilane.runs.choice import choices, list_runtimes
from verilane.runs.compare.contest import compare
from verilane.runs.compare.lineup import Terms
from verilane.runs.compare.record import open_comparison
from verilane.runs.shelves import runs_dir
from verilane.tui.composer import Composer
from verilane.tui.frame import Frame, Line, Page
from verilane.tui.projection import label
from verilane.tui.review import Review
from verilane.tui.session import Session
from verilane.tui.sheet import Sheet


class Ranking(Page):
    def __init__(self, session: Session, folder: Path) -> None:
        super().__init__(session, f"comparison {folder.name}")
        self._folder = folder
        self._runs: list[str] = []

    def about_conversation(self) -> bool:
        return False

    def keys(self) -> dict[str, str]:
        return {"Esc": "back", f"1-{min(len(self._runs), 9) or 1}": "review and apply that patch"}

    def on_mount(self) -> None:
        self.attempt(self._load)

    async def _load(self) -> None:
        comparison, sheet = await self.session.engine.read(lambda: open_comparison(self._folder)), Sheet()
        self._runs = [each.run_id for each in comparison.candidates]
        sheet.quote(comparison.task, 4)
        print_comparison(sheet, comparison, self.paper.room)
        self.paper.show(sheet.note())

    def on_key(self, event: events.Key) -> None:
        if run := {str(place): run for place, run in enumerate(self._runs, 1)}.get(event.key):
            self.app.push_screen(Review(self.session, runs_dir() / run))


class Contest(Frame[Path | str]):
    """Gives the comparison's folder or, if it was left without one, the task."""

    DEFAULT_CSS = "Contest > Line, Contest #board { padding: 0 1; }"
    BINDINGS = [Binding("escape,ctrl+c", "leave")]

    def __init__(self, session: Session, task: str) -> None:
        super().__init__(session, "compare")
        self._text, self._box, self._names = task, Composer(clears=False), Input(select_on_focus=False)
        self._table = Static(id="board")
        self._board: Board | None = None
        self._stop: anyio.CancelScope | None = None
        self._cancelled = False

    def body(self) -> ComposeResult:
        yield Line("The task. It starts from your working tree, not from the conversation.")
        yield self._box
        yield Line("The runtimes, as NAME[:MODEL] with spaces between. A name may repeat.")
        yield self._names
        yield self._table

    def about_conversation(self) -> bool:
        return False

    def keys(self) -> dict[str, str]:
        return {"Esc": "cancel"} if self._board else {"Tab": "next field", "Enter": "start", "Esc": "back"}

    def on_mount(self) -> None:
        self._box.give_back(self._text)
        (self._names if self._text else self._box).focus()
        self.set_interval(0.25, self._tick)
        self.attempt(self._suggest)

    async def _suggest(self) -> None:
        found = await self.session.engine.beside(lambda: list_runtimes(self.session.caller.environ))
        # Only a hint: each runtime that is named gets the code, and costs money.
        self._names.placeholder = "such as: " + (
            " ".join(s.name for s in choices(found.runtimes)) or "codex claude"
        )

    def on_composer_submitted(self) -> None:
        self._names.focus()

    def on_input_submitted(self) -> None:
        if self._board is None:
            self._board, self._cancelled = Board(Sheet()), False
            self.attempt(self._hold)

    def _tick(self) -> None:
        if self._board:
            self._table.update(self._board.table())

    async def _hold(self) -> None:
        session, text, terms = self.session, self._box.text, Terms(self._names.value.split())

        async def hold() -> Comparison:
            self._stop = anyio.CancelScope()
            return await compare(
                text, terms, session.options, replace(session.caller, stop=self._stop), self._board
            )

        self.remark("")
        self._box.disabled = self._names.disabled = True
        session.rivals = " vs ".join(label(*each.partition(":")[::2]) for each in terms.runtimes)
        self.sync()
        try:
            comparison = await session.engine.beside(hold)
        except VerilaneError:
            self._box.disabled = self._names.disabled = False
            self._names.focus()
            raise
        finally:
            self._board, session.rivals = None, ""
        winner = f"Winner: {comparison.candidates[0].label}." if comparison.winner else "No winner."
        ended = " was cancelled" * self._cancelled
        session.say(f"Comparison {comparison.comparison_id}{ended}. {winner} F4 opens it again.")
        self.dismiss(Path(comparison.comparison_dir))

    def action_page(self, step: int) -> None:
        self.scroll_relative(y=step * self.size.height, animate=False)

    def action_leave(self) -> None:
        if self._board:
            self._cancelled = True
            self.remark("Stopping…", "yellow")
            self.session.engine.tell(lambda: self._stop.cancel() if self._stop else None)
        else:
            self.dismiss(self._box.text)
