"""Put anybody's text into a page. Markup stays text, and what would hide or reorder text is spelled out."""

import re

from markupsafe import Markup, escape

from verilane.display.text import COLOUR, UNSEEN

_IN_PROSE = re.compile(f"[{UNSEEN}]")
# Joiners belong in Persian and in emoji, but in a name or in code they make two things look alike.
_IN_CODE = re.compile(f"[{UNSEEN}\n\u200c\u200d]")


def spelled(value: object) -> object:
    """Applied to everything that a template prints, before it is escaped."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return _IN_PROSE.sub(_spelling, value)
    return value


def literal(text: str) -> Markup:
    """A name or a line of code. A spelled character is boxed, unlike the same spelling typed out."""
    return Markup(_IN_CODE.sub(_boxed, str(escape(text))))


def output(text: str, lines: int = 60, width: int = 2000) -> Markup:
    """What an agent or a command printed, without its colours, and cut with a notice."""
    rows = COLOUR.sub("", text).replace("\r\n", "\n").strip("\n").split("\n")
    kept = [
        row if len(row) <= width else f"{row[:width]} [{len(row) - width:,} more characters]" for row in rows
    ]
    kept[lines:] = [f"[{len(rows) - lines:,} more lines]"] if len(rows) > lines else []
    return Markup(_IN_PROSE.sub(_boxed, str(escape("\n".join(kept)))))


def sentence(text: str) -> Markup:
    """One of Verilane's messages, in which backticks quote code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(output(text))))


def _spelling(match: re.Match[str]) -> str:
    # A byte that was no UTF-8 has come through as a lone surrogate.
    if "\udc80" <= match[0] <= "\udcff":
        return f"\\x{ord(match[0]) - 0xDC00:02x}"
    return ascii(match[0])[1:-1]


def _boxed(match: re.Match[str]) -> str:
    return f'<span class="spelled">{_spelling(match)}</span>'
