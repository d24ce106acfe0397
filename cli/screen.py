"""Print styled lines on a terminal and plain ones in a pipe.

`--help` loads this module, so `display` is imported late.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.console import Console
    from rich.status import Status

Span = str | tuple[str, str]
"""Text, or text and its style. It is never read as markup."""


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._console: Console | None = None
        self._status: Status | None = None
        if stream.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("NO_COLOR"):
            from rich import console

            self._console = console.Console(file=stream, soft_wrap=True)

    @property
    def console(self) -> "Console | None":
        """None unless this is a terminal."""
        return self._console

    def line(self, *spans: Span) -> None:
        from verilane.display.text import one_line

        parts = [(span, "") if isinstance(span, str) else span for span in spans]
        parts = [(one_line(text), style) for text, style in parts]
        if self._console is None:
            print("".join(text for text, _ in parts), file=self._stream, flush=True)
        else:
            from rich.text import Text

            self._console.print(Text.assemble(*parts))

    def quote(self, text: str, limit: int, style: str = "") -> None:
        from verilane.display.screen import quote

        quote(self, text, limit, style)

    @contextmanager
    def busy(self) -> Iterator[None]:
        """A spinner under the lines, on a terminal."""
        if self._console is None:
            yield
            return
        with self._console.status("") as self._status:
            yield

    def doing(self, text: str) -> None:
        if self._status:
            from rich.text import Text

            from verilane.display.text import one_line

            self._status.update(Text(one_line(text, 70), style="dim"))
