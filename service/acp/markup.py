"""Editors draw Markdown. These keep a file name, a command or its output from being read as that."""

import re

from verilane.display import screen
from verilane.display.screen import Span
from verilane.display.text import one_line, plain
from verilane.service.jsonrpc import Json


def code(text: str, limit: int = 0) -> str:
    line = one_line(text, limit)
    ticks, pad = _ticks(line, 1), " " * ("`" in line)
    return f"{ticks}{pad}{line}{pad}{ticks}"


def fenced(text: str) -> str:
    ticks = _ticks(text := plain(text).strip("\n"), 3)
    return f"{ticks}\n{text}\n{ticks}"


def output(text: str) -> Json:
    """As the content of a tool call."""
    return {"type": "content", "content": {"type": "text", "text": fenced(text)}}


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


class Page:
    """A screen that only keeps its lines."""

    console = None

    def __init__(self) -> None:
        self.text = ""

    def line(self, *spans: Span) -> None:
        self.text += one_line("".join(span if isinstance(span, str) else span[0] for span in spans)) + "\n"

    def quote(self, text: str, limit: int, style: str = "") -> None:
        screen.quote(self, text, limit, style)
