"""The input box."""

from textual import events
from textual.binding import Binding
from textual.message import Message
from textual.widgets import TextArea

from verilane.display.text import plain
from verilane.tui.commands import completions

_EDITS = {
    key: each.action
    for each in Binding.make_bindings(TextArea.BINDINGS)
    for key in each.key.split(",")
    if each.action.startswith(("delete_", "cursor_")) and "page" not in each.action
}


def typed(text: str) -> str:
    """Terminals paste line ends as CR, and what was copied from a log may hold escapes."""
    return plain(text.replace("\r\n", "\n").replace("\r", "\n"))


class Composer(TextArea):
    DEFAULT_CSS = """
    Composer { height: auto; max-height: 35%; border: round $panel-lighten-2; background: $background; }
    Composer:focus { border: round $primary; }
    """
    BINDINGS = [
        Binding("tab", "complete"),
        Binding("pageup", "screen.page(-1)"),
        Binding("pagedown", "screen.page(1)"),
    ]

    class Submitted(Message):
        def __init__(self, text: str) -> None:
            super().__init__()
            self.text = text

    def __init__(self, *, clears: bool = True) -> None:
        super().__init__(highlight_cursor_line=False)
        self.cursor_blink, self._clears = False, clears
        self._sent: list[str] = []

    def give_back(self, text: str) -> None:
        """Before whatever has been typed since."""
        self.text = "\n\n".join(filter(None, [typed(text), self.text]))
        self.move_cursor(self.document.end)

    def put_aside(self) -> None:
        """Empty the box. Up brings the text back."""
        self._remember(self.text)
        self.clear()

    def _remember(self, text: str) -> None:
        self._sent = [*(each for each in self._sent if each != text), text]

    async def _on_key(self, event: events.Key) -> None:
        """A binding would lose its place among the letters that came in one burst with it."""
        if event.key in ("enter", "ctrl+j", "shift+enter", "alt+enter"):
            event.stop()
            event.prevent_default()
            (self.action_submit if event.key == "enter" else self.action_new_line)()
        elif action := _EDITS.get(event.key):
            event.stop()
            event.prevent_default()
            await self.run_action(action)

    def action_submit(self) -> None:
        row, column = self.cursor_location
        if self.document[row][:column].endswith("\\"):
            self.replace("\n", (row, column - 1), (row, column), maintain_selection_offset=False)
        elif text := self.text.strip("\n").rstrip():
            self._remember(text)
            if self._clears:
                self.clear()
            self.post_message(self.Submitted(text))

    def action_new_line(self) -> None:
        self.replace("\n", *self.selection, maintain_selection_offset=False)

    def action_complete(self) -> None:
        if found := completions(self.text):
            self.text = f"/{found[0].name} "
            self.move_cursor(self.document.end)
        else:
            self.screen.focus_next()

    def action_cursor_up(self, select: bool = False) -> None:
        """From the top of an empty or recalled text, the message before it. A draft is never replaced."""
        at_top = self.navigator.is_first_wrapped_line(self.cursor_location)
        if at_top and self._sent and (not self.text or self.text in self._sent[1:]):
            self.text = self._sent[self._sent.index(self.text) - 1 if self.text else -1]
            self.move_cursor(self.document.end)
        else:
            super().action_cursor_up(select)

    def _on_paste(self, event: events.Paste) -> None:  # type: ignore[override]
        """TextArea's own handler runs next."""
        event.text = typed(event.text)
