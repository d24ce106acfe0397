"""The command line's name for `display.text`."""

from verilane.display.text import one_line, plain, visible

__all__ = ["one_line", "plain", "visible"]
