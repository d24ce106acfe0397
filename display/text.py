"""Make text from an agent, a check or a file name safe to print."""

import re

COLOUR = re.compile(r"\x1b\[[\d;:]*[mK]")
UNSEEN = (
    "\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u115f\u1160\u180e\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\u3164"
    "\ud800-\udfff\ufeff\uffa0\ufff9-\ufffb\ufffe\uffff\U000e0000-\U000e01ef"
)
"""For a regex's class: control characters, and those that reorder text or show as nothing."""
_UNSAFE = re.compile(f"[{UNSEEN}]")


def visible(text: str) -> str:
    """Every character that a terminal would obey or hide is spelled out instead."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def plain(text: str) -> str:
    """Output for a log: its colours are dropped, and no CI runner finds a command in it."""
    text = visible(COLOUR.sub("", text).replace("\r\n", "\n"))
    return text.replace("##[", "## [").replace("##vso[", "## vso[")


def one_line(text: str, limit: int = 0) -> str:
    line = plain(text).replace("\n", "\\n")
    return line if not limit or len(line) <= limit else f"{line[: limit - 3]}..."
