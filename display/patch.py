"""Print a patch in colour, with nothing in it hidden."""

from verilane.display.screen import Screen
from verilane.display.text import visible

_DIFF_STYLES = {"diff ": "bold", "+++": "bold", "---": "bold", "@@": "cyan", "+": "green", "-": "red"}


def print_patch(screen: Screen, text: str) -> None:
    for line in text.removesuffix("\n").split("\n"):
        style = next((style for start, style in _DIFF_STYLES.items() if line.startswith(start)), "")
        screen.line((visible(line), style))
