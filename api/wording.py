"""The engine words its refusals for the command line. A program's author needs keywords."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from verilane.api.settings import RunSettings
from verilane.contracts.errors import UsageError

_PHRASES = {
    'Pass --check "COMMAND"': 'Pass `checks=["COMMAND"]`',
    "Give -r twice, as in -r codex -r claude, or add --samples 2": (
        'Pass `runtimes=["codex", "claude"]`, or `samples=2`'
    ),
    "(-r a,b is": '("a,b" is',
    "-r has an empty name": "`runtimes` has an empty name",
    "add --force": "run `verilane apply --force`",
}
_NAMES = (*RunSettings.__annotations__, "runtime", "model", "samples", "jobs", "base", "accept", "branch")
_KEYWORDS = {f"--{name.replace('_', '-')}": name for name in _NAMES} | {
    "--check": "checks",
    "--service": "services",
    "--range": "commits",
    "-r": "runtime",
    "-m": "model",
    "-C": "directory",
}
# What is in backticks is a command to type, or the caller's own text.
_FLAG = r"`[^`]*`|(?<![^\s(])--?[A-Za-z][a-z-]*(?![^\s.,:;)])"


def in_flags(error: UsageError) -> UsageError:
    """As it was before `in_keywords`."""
    original: UsageError = vars(error).get("_in_flags", error)
    return original


@contextmanager
def in_keywords() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        message = error.message
        for phrase, instead in _PHRASES.items():
            message = message.replace(phrase, instead)
        message = re.sub(_FLAG, lambda found: _keyword(found[0]), message)
        if message == error.message:
            raise
        reworded = UsageError(error.code, message)
        vars(reworded)["_in_flags"] = error
        raise reworded from None


def _keyword(word: str) -> str:
    return f"`{_KEYWORDS[word]}`" if word in _KEYWORDS else word
