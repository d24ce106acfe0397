"""Scrolling lines. Only those in sight are rendered, so a long conversation or patch stays quick."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.selection import Selection
from textual.strip import Strip

from verilane.tui.drawing import cut, draw, opens
from verilane.tui.projection import Item, Note, Said, View
from verilane.tui.sheet import text_of


class Paper(ScrollView, can_focus=True):
    DEFAULT_CSS = "Paper { overflow: hidden auto; scrollbar-gutter: stable; padding: 0 0 0 1; }"

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.lines: list[Text] = []
        self._note, self._prose = Note(()), 0

    @property
    def room(self) -> int:
        return max(self.scrollable_content_region.width, 20)

    def show(self, note: Note, *, exact_from: int | None = None) -> None:
        """From that line on every space is kept, where prose is wrapped between words."""
        self._note, self._prose = note, len(note.lines) if exact_from is None else exact_from
        self.redraw()

    def redraw(self) -> None:
        room, lines = self.room, self._note.lines
        exact = [each for spans in lines[self._prose :] for each in cut(text_of(*spans), room)]
        self.put(draw(Note(lines[: self._prose]), room) + exact)

    def put(self, lines: list[Text]) -> None:
        self.lines, self.virtual_size = lines, Size(self.room, len(lines))
        self.refresh()

    def on_resize(self) -> None:
        if self.virtual_size.width != self.room:
            self.redraw()

    def line_at(self, index: int) -> Text:
        return self.lines[index]

    def render_line(self, y: int) -> Strip:
        index, width, style = self.scroll_offset.y + y, self.size.width, self.rich_style
        if index >= len(self.lines):
            return Strip.blank(width, style)
        text = self.line_at(index)
        if self.text_selection and (span := self.text_selection.get_span(index)):
            text, chosen = text.copy(), self.screen.get_component_rich_style("screen--selection")
            text.stylize(chosen.background_style, span[0], None if span[1] == -1 else span[1])
        strip = Strip(text.render(self.app.console)).apply_style(style)
        return strip.crop_extend(0, width, style).apply_offsets(0, index)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        return selection.extract("\n".join(line.plain for line in self.lines)), "\n"

    def selection_updated(self, selection: Selection | None) -> None:
        self.refresh()


class Transcript(Paper):
    """The conversation. Which rows are open is the user's state alone: no event changes it."""

    BINDINGS = [
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("enter,space", "toggle_row"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.opened: set[int] = set()
        self._items: Sequence[Item] = ()
        self._drawn: list[tuple[Item, bool, list[Text]]] = []
        self._starts = [0]
        self._cursor: int | None = None
        self._following = True

    def follow(self, view: View) -> None:
        self._items = (*view.items, Said("agent", view.writing)) if view.writing.strip() else view.items
        self.redraw()

    def forget(self) -> None:
        self.opened, self._cursor, self._following = set(), None, True

    def to_end(self) -> None:
        self._following = True
        # Forced, since Textual refuses until a layout has shown the scrollbar.
        self.scroll_end(animate=False, immediate=True, force=True)

    def redraw(self) -> None:
        room = self.room
        known = self._drawn if self.virtual_size.width == room else []
        self._drawn = [
            known[index]
            if index < len(known) and known[index][0] is item and known[index][1] == (index in self.opened)
            else (item, index in self.opened, draw(item, room, index in self.opened))
            for index, item in enumerate(self._items)
        ]
        self._starts = [0, *accumulate(len(lines) for _, _, lines in self._drawn)]
        following = self._following
        self.put([line for _, _, lines in self._drawn for line in lines])
        if following:
            self.to_end()

    def on_resize(self) -> None:
        if self._following:
            self.to_end()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._following = new_value >= self.max_scroll_y

    def line_at(self, index: int) -> Text:
        text = self.lines[index]
        if self.has_focus and self._cursor is not None and self._starts[self._cursor] == index:
            text = text.copy()
            text.stylize("reverse")
        return text

    def on_focus(self) -> None:
        """The cursor starts on the last row in sight."""
        top = self.scroll_offset.y
        seen = [row for row in self._rows() if top <= self._starts[row] < top + self.size.height]
        if self._cursor not in seen:
            self._cursor = seen[-1] if seen else None
        self.refresh()

    def on_blur(self) -> None:
        self.refresh()

    def focus_on_click(self) -> bool:
        """Typing goes on in the input box."""
        return False

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) is not None:
            line = self.scroll_offset.y + offset.y
            row = bisect_right(self._starts, line) - 1
            if row in self._rows() and self._starts[row] == line:
                self._cursor = row
                self.action_toggle_row()
                # Or a quick second click would select everything.
                event.prevent_default()

    def action_move(self, step: int) -> None:
        here = len(self._items) if self._cursor is None else self._cursor
        beyond = [row for row in self._rows()[::step] if (row - here) * step > 0]
        if not beyond:
            self.scroll_relative(y=step, animate=False)
            return
        self._cursor = beyond[0]
        self.scroll_to_region(Region(0, self._starts[beyond[0]], 1, 1), animate=False, immediate=True)
        self.refresh()

    def action_toggle_row(self) -> None:
        if (row := self._cursor) is not None:
            self.opened ^= {row}
            self._following = False
            self.redraw()
            whole = min(self._starts[row + 1] - self._starts[row], self.size.height)
            self.scroll_to_region(Region(0, self._starts[row], 1, whole), animate=False, immediate=True)
            self._following = self.scroll_y >= self.max_scroll_y

    def _rows(self) -> list[int]:
        return [index for index, item in enumerate(self._items) if opens(item)]
