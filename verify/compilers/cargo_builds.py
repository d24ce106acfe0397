"""Which cargo commands compile the dependencies just as a project's checks will."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

_COMMANDS = {
    "test": ("build", "--all-targets"),
    "nextest": ("build", "--all-targets"),
    "build": ("build",),
    "run": ("build",),
    "check": ("check",),
    "clippy": ("check",),
}
_SWITCHES = re.compile(r"-r|--(release|workspace|all|all-features|no-default-features)")
_WITH_VALUE = re.compile(r"-[pF]|--(package|exclude|features|profile|target|manifest-path)")
_WITH_TESTS = re.compile(r"--(all-targets|tests?|examples?|bench(es)?)")
_PLAIN = re.compile(r"[\w ,./@+-]+")
_MAX_BUILDS = 4


class Build(NamedTuple):
    cwd: str
    words: tuple[str, ...]


def builds_for(scripts: Iterable[tuple[str, str]]) -> list[Build]:
    """`scripts` are folders with the shell text that runs there. A wrong guess costs only time."""
    found = (build for cwd, text in scripts for line in text.splitlines() for build in _in_line(cwd, line))
    return list(dict.fromkeys(found))[:_MAX_BUILDS]


def _in_line(cwd: str, line: str) -> Iterator[Build]:
    for part in re.split(r"&&|[;|()]", line) if "cargo" in line else ():
        with suppress(ValueError):
            words = shlex.split(part.lstrip("\t @"), comments=True)
            if len(words) == 2 and words[0] == "cd":
                cwd = posixpath.normpath(posixpath.join(cwd, words[1]))
            elif "cargo" in words and not cwd.startswith(("/", "..")):
                yield from (Build(cwd, each) for each in _like(words[words.index("cargo") + 1 :]))


def _like(words: list[str]) -> Iterator[tuple[str, ...]]:
    toolchain = [words.pop(0)] if words and re.fullmatch(r"\+[\w.-]+", words[0]) else []
    if not words or words[0] not in _COMMANDS:
        return
    kept, rest = [*_COMMANDS[words[0]]], iter(words[1:])
    for word in rest:
        name, equals, value = word.partition("=")
        if word == "--":
            break
        if _SWITCHES.fullmatch(word):
            kept.append(word)
        elif _WITH_TESTS.fullmatch(name) and "--all-targets" not in kept:
            kept.append("--all-targets")
        elif _WITH_VALUE.fullmatch(name):
            if not _PLAIN.fullmatch(value := value if equals else next(rest, "")):
                return
            kept += [name, value]
    if words[0] in ("test", "nextest") and {"-r", "--release", "--profile"}.isdisjoint(kept):
        kept += ["--profile", "test"]
    yield (*toolchain, *kept)
