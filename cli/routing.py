"""Tell `verilane TASK` and `verilane -p TASK` from a command, without ever paying for a typo."""

import re
import sys
from collections.abc import Container, Sequence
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
    # Without a terminal `chat` says what to use instead. With nothing to go on, the help does.
    return ["chat", IMPLIED, *arguments] if set(arguments) - {"--"} or on_terminal() else list(arguments)


def hint(arguments: Sequence[str], problem: str, commands: Container[str]) -> str:
    """What was probably meant by routed arguments that the parser refused."""
    words = flags_of(arguments)
    if any(re.match(r"-[^=]*\s", word) for word in words):
        return " Put `--` before a text that starts with a dash."
    late = next((word for word in words[1:] if word in commands), None)
    if late and IMPLIED in words and not any(re.match("--print|-c?p", word) for word in words):
        return f" A command comes before its flags, as in `verilane {late} -C DIR`."
    loose = "extra argument" in problem and arguments[0] in ("chat", "exec", "run")
    unknown = (
        re.fullmatch(r"No such command '[^']*'\.", problem) and len(words) > 1 and words[0] not in commands
    )
    return " A task of several words goes in quotes." if loose or unknown else ""


def flags_of(arguments: Sequence[str]) -> list[str]:
    return list(takewhile(lambda word: word != "--", arguments))
