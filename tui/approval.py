"""A request for permission. It never takes the keyboard, so nothing typed for the input box answers it."""

import time
from typing import cast

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.message import Message
from textual.widgets import Button

from verilane.contracts.approvals import Permission
from verilane.display.asking import caveat, request_lines
from verilane.runs.chat import Answer
from verilane.tui.paper import Paper
from verilane.tui.session import Question
from verilane.tui.sheet import Sheet

_DOUBLE_CLICK_SECONDS = 0.5
_WANTS = {"read": "read", "modify": "change", "execute": "run"}
_CHOICES = {"once": "y  Allow once", "run": "r  Allow for this run", "deny": "n  Deny"}


def _request(permission: Permission) -> Sheet:
    sheet = Sheet()
    sheet.line((f"{permission.tool} asks to {_WANTS[permission.effect]}:", "bold"))
    if missing := caveat(permission):
        sheet.line((missing, "bold yellow"))
    for label, text in request_lines(permission):
        sheet.line((label, "dim"), text)
    return sheet


class ApprovalBox(Vertical):
    DEFAULT_CSS = """
    ApprovalBox { display: none; height: auto; border: round $warning; border-subtitle-style: bold; }
    ApprovalBox:focus-within { border: heavy $warning; }
    ApprovalBox Paper { height: 2; }
    ApprovalBox Horizontal { height: 1; }
    ApprovalBox Button { margin-left: 1; min-width: 0; background: $panel; }
    """
    BINDINGS = [
        Binding("y", "answer('once')"),
        Binding("r", "answer('run')"),
        Binding("n", "answer('deny')"),
    ]

    class Answered(Message):
        def __init__(self, question: Question, answer: Answer) -> None:
            super().__init__()
            self.question, self.answer = question, answer

    def __init__(self) -> None:
        super().__init__()
        self.question: Question | None = None
        self.paper = Paper()
        self._read, self._clicked = False, 0.0

    def compose(self) -> ComposeResult:
        yield self.paper
        with Horizontal():
            for answer, words in _CHOICES.items():
                button = Button(words, id=answer, compact=True)
                button.can_focus = False
                yield button

    def on_mount(self) -> None:
        # Tab must not lead here, or a Tab and a "y" would answer.
        self.paper.can_focus = False
        self.watch(self.paper, "scroll_y", self._label)

    def ask(self, question: Question | None) -> None:
        if question is not self.question:
            self.question, self._read, self.display = question, False, question is not None
            self.paper.can_focus = False
            if question:
                self.query_one("#run").display = question.permission.whole
                self.paper.show(_request(question.permission).note(), exact_from=0)
                self.paper.scroll_home(animate=False, immediate=True)
            self.call_after_refresh(self._label)

    def take_keys(self) -> None:
        self.paper.can_focus = True
        self.screen.set_focus(self.paper)

    def on_descendant_focus(self) -> None:
        self._label()

    def on_descendant_blur(self) -> None:
        self.paper.can_focus = self.paper.has_focus
        self._label()

    def on_resize(self) -> None:
        self.call_after_refresh(self._label)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        """The second half of a double click must not answer the next request."""
        if time.monotonic() - self._clicked > _DOUBLE_CLICK_SECONDS:
            self._clicked = time.monotonic()
            self.action_answer(cast(Answer, event.button.id))

    def action_answer(self, answer: Answer) -> None:
        """What matters may be at the end of a long request, so allowing first turns its pages."""
        self._label()
        if answer != "deny" and not self._read:
            self.paper.scroll_page_down(animate=False)
        elif self.question and (answer != "run" or self.question.permission.whole):
            self.post_message(self.Answered(self.question, answer))

    def _label(self) -> None:
        paper = self.paper
        paper.styles.height = rows = max(min(len(paper.lines), self.app.size.height // 3), 1)
        below = len(paper.lines) - round(paper.scroll_y) - rows
        self._read |= paper.size.height == rows and below <= 0
        letters = "y, r or n" if self.question and self.question.permission.whole else "y or n"
        keys = f"{letters}; Esc goes back" if paper.has_focus else "Ctrl+G or a click to answer"
        self.border_title = "Approval"
        self.border_subtitle = f"{below:,} more lines below · {keys}" if below > 0 else keys
