"""Make text from an agent, a check or a file name safe to print."""

import re

_COLOUR = re.compile(r"\x1b\[[\d;:]*[mK]")
# Control characters, and those that reorder or hide what a reader sees.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def visible(text: str) -> str:
    """Every character that a terminal would obey is spelled out instead."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def plain(text: str) -> str:
    """Output for a log: its colours are dropped, and no CI runner finds a command in it."""
    text = visible(_COLOUR.sub("", text).replace("\r\n", "\n"))
    return text.replace("##[", "## [").replace("##vso[", "## vso[")


def one_line(text: str, limit: int = 0) -> str:
    line = plain(text).replace("\n", "\\n")
    return line if not limit or len(line) <= limit else f"{line[: limit - 3]}..."
