"""The command line's name for `display.live_result`."""

from verilane.display.live_result import VERDICT_STYLES, cost, ending, print_comparison, tokens

__all__ = ["VERDICT_STYLES", "cost", "ending", "print_comparison", "tokens"]
