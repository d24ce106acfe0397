"""The command line's name for `display.live`."""

from verilane.display.live import Board

__all__ = ["Board"]
