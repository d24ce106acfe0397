"""Tell `verilane TASK` and `verilane -p TASK` from a command, without ever paying for a typo."""

import re
import sys
from collections.abc import Sequence
from itertools import takewhile

IMPLIED = "--implied"
"""Tells `chat` that its name was not typed."""


def on_terminal() -> bool:
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stdout))


def is_one_word(text: str) -> bool:
    """Such a task could be a command, mistyped. Languages that write without spaces are left out."""
    return re.fullmatch(r"\s*[\x21-\u052f]*\s*", text) is not None


def routed(arguments: Sequence[str]) -> list[str]:
    """The arguments, with `chat` in front where that is what they mean."""
    first = arguments[0] if arguments else "--"
    if first in ("-h", "--help", "--version") or (is_one_word(first) and not first.startswith("-")):
        return list(arguments)
    prints = any(re.fullmatch(r"--print|-c?pc?", word) for word in flags_of(arguments))
    return ["chat", IMPLIED, *arguments] if prints or on_terminal() else list(arguments)


def flags_of(arguments: Sequence[str]) -> list[str]:
    return list(takewhile(lambda word: word != "--", arguments))
