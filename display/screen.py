"""Somewhere to put lines: the command line's terminal, or a page of the app."""

from typing import TYPE_CHECKING, Protocol

from verilane.display.text import one_line, plain

if TYPE_CHECKING:
    from rich.console import Console

Span = str | tuple[str, str]
"""Text, or text and its style. It is never read as markup."""


class Screen(Protocol):
    @property
    def console(self) -> "Console | None":
        """None unless it can be redrawn in place."""

    def line(self, *spans: Span) -> None: ...

    def quote(self, text: str, limit: int, style: str = "") -> None: ...


def quote(screen: Screen, text: str, limit: int, style: str = "") -> None:
    """Somebody else's words, behind a bar so that they cannot pass for ours."""
    lines = plain(text).strip("\n").split("\n")
    for line in lines[:limit]:
        screen.line(("  | ", "dim"), (one_line(line, 400), style))
    if len(lines) > limit:
        screen.line((f"  | ({len(lines) - limit} more lines)", "dim"))
