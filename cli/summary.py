"""The command line's name for `display.summary`."""

from verilane.display.summary import print_applied, print_result

__all__ = ["print_applied", "print_result"]
