"""What every screen has: the bar that names the runtime, and a line of keys."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen
from textual.widgets import Static

from verilane.contracts.errors import VerilaneError
from verilane.display.live_result import VERDICT_STYLES
from verilane.display.screen import Span
from verilane.tui.paper import Paper
from verilane.tui.projection import Note
from verilane.tui.session import Session
from verilane.tui.sheet import text_of

_Result = TypeVar("_Result")


class Line(Static):
    """Text that is never read as markup."""

    def __init__(self, *spans: Span, id: str | None = None) -> None:
        super().__init__(text_of(*spans), id=id, markup=False)
        self._spans = spans

    def put(self, *spans: Span) -> None:
        if spans != self._spans:
            self._spans = spans
            self.update(text_of(*spans), layout=self.styles.height is None or self.styles.height.is_auto)


class Frame(Screen[_Result]):
    DEFAULT_CSS = """
    Frame #bar, Frame #keys { height: 1; padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis; }
    Frame #bar { dock: top; background: $panel; }
    Frame #keys { dock: bottom; }
    Frame #remark { padding: 0 1; max-height: 8; }
    """

    def __init__(self, session: Session, heading: str) -> None:
        super().__init__()
        self.session, self.heading = session, heading
        self._bar, self._keys, self._remark = Line(id="bar"), Line(id="keys"), Line(id="remark")
        self._remark.display = False

    def body(self) -> ComposeResult:
        raise NotImplementedError

    def keys(self) -> dict[str, str]:
        return {"Esc": "back"}

    def about_conversation(self) -> bool:
        """Above other runs, the conversation's verdict would pass for theirs."""
        return True

    def compose(self) -> ComposeResult:
        yield self._bar
        yield from self.body()
        yield self._remark
        yield self._keys

    def on_screen_resume(self) -> None:
        self.sync()

    def sync(self) -> None:
        """Show the session as it is."""
        session, verdict = self.session, self.session.judged and self.session.judged.verdict
        spans: list[Span] = [(session.runtime or "no runtime", "bold cyan")]
        if session.questions:
            spans += ["  ", (" asks for approval ", "bold reverse yellow")]
        elif session.lacks_checks:
            spans += ["  ", ("needs a check", "yellow")]
        elif verdict and not session.in_turn and self.about_conversation():
            spans += ["  ", (verdict + ", applied" * session.applied, VERDICT_STYLES.get(verdict, "yellow"))]
        if cost := session.view.cost_usd:
            spans.append((f"  ${cost:.4f}", "dim"))
        self._bar.put(("verilane  ", "bold"), *spans, (f"  {self.heading}", "dim"))
        pairs = (((key, "bold"), (f" {about}  ", "dim")) for key, about in self.keys().items())
        self._keys.put(*(span for pair in pairs for span in pair))

    def remark(self, text: str, style: str = "") -> None:
        self._remark.display = bool(text)
        self._remark.put((" ".join(text.split("\n")), style))

    def report(self, error: VerilaneError) -> None:
        self.remark(f"error: {error.message}", "red")

    def attempt(self, work: Callable[[], Awaitable[Any]]) -> None:
        """In the background. A failure becomes a message."""

        async def guarded() -> None:
            try:
                await work()
            except VerilaneError as error:
                self.report(error)
            self.sync()

        self.run_worker(guarded)  # type: ignore[arg-type]


class Page(Frame[None]):
    """Something to read."""

    BINDINGS = [Binding("escape,q", "leave")]

    def __init__(self, session: Session, heading: str, note: Note | None = None) -> None:
        super().__init__(session, heading)
        self.paper, self._note = Paper(), note or Note(())

    def body(self) -> ComposeResult:
        yield self.paper

    def on_mount(self) -> None:
        self.paper.show(self._note)

    def action_leave(self) -> None:
        self.dismiss()
