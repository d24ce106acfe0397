"""The command line's name for `display.screen`."""

from verilane.display.screen import Screen, Span

__all__ = ["Screen", "Span"]
