"""Collect what the command line would print, for the app to show."""

from rich.text import Text

from verilane.display.screen import Span, quote
from verilane.display.text import one_line
from verilane.tui.projection import Note


def text_of(*spans: Span) -> Text:
    """One line. Nothing in it is read as markup, an escape or a link."""
    parts = [(span, "") if isinstance(span, str) else span for span in spans]
    text = Text.assemble(*((one_line(words), style) for words, style in parts))
    text.expand_tabs(4)
    return text


class Sheet:
    console = None

    def __init__(self) -> None:
        self.lines: list[tuple[Span, ...]] = []

    def line(self, *spans: Span) -> None:
        self.lines.append(spans)

    def quote(self, text: str, limit: int, style: str = "") -> None:
        quote(self, text, limit, style)

    def note(self) -> Note:
        return Note(tuple(self.lines))
