"""Rewriting the absolute paths that environments hold, so that they lead into the copy."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from verilane.host.files import lineage

POINTERS = ("*.pth", "*.egg-link", "_*editable*.py")
"""The files through which an editable install names its project."""

# What pip and uv write when the interpreter's path is long or has a space in it.
_TRAMPOLINE = re.compile(rb"#!/bin/sh\n'''exec' (.+?) \"\$0\" \"\$@\"\n' '''\n")
_LONGEST_SHEBANG = 127


class Moves:
    """Folders and their new places. The most specific one wins, and only whole names match."""

    def __init__(self, folders: Mapping[Path, Path]) -> None:
        self.folders = dict(folders)
        self._new: dict[bytes, bytes] = {}
        for old, new in folders.items():
            before, after = os.fsencode(old), os.fsencode(new)
            self._new[before] = after
            self._new[b"file://" + quote(before).encode()] = b"file://" + quote(after).encode()
        choices = b"|".join(map(re.escape, sorted(self._new, key=len, reverse=True))) or b"(?!)"
        self._pattern = re.compile(rb"(?<![\w.-])(?:" + choices + rb")(?![\w.+@~ \x80-\xff-])")

    def content(self, data: bytes) -> bytes:
        return self._pattern.sub(lambda match: self._new[match[0]], data)

    def path(self, path: str) -> str:
        for spelling in (Path(path), Path(os.path.realpath(path))) if os.path.isabs(path) else ():
            for old in lineage(spelling):
                if old in self.folders:
                    return str(self.folders[old] / spelling.relative_to(old))
        return path

    def script(self, data: bytes) -> bytes:
        script = parse_script(data)
        if script and script.is_python and (moved := self.path(script.interpreter)) != script.interpreter:
            return python_shebang(moved, script.arguments) + self.content(script.body)
        return self.content(data)


@dataclass(frozen=True)
class Script:
    interpreter: str
    arguments: list[str]
    body: bytes

    @property
    def is_python(self) -> bool:
        return os.path.basename(self.interpreter).startswith(("python", "pypy"))


def parse_script(data: bytes) -> Script | None:
    if not data.startswith(b"#!"):
        return None
    line, _, body = data.partition(b"\n")
    words = os.fsdecode(line[2:]).split()
    if match := _TRAMPOLINE.match(data):
        try:
            quoted = shlex.split(os.fsdecode(match[1]))
        except ValueError:
            quoted = []
        if quoted and os.path.isabs(quoted[0]):
            words, body = quoted, data[match.end() :]
    return Script(words[0], words[1:], body) if words and "\0" not in words[0] else None


def python_shebang(interpreter: str, arguments: list[str]) -> bytes:
    line = os.fsencode(" ".join([interpreter, *arguments]))
    if len(line) + 2 <= _LONGEST_SHEBANG and not re.search(r"\s", interpreter):
        return b"#!" + line + b"\n"
    words = os.fsencode(shlex.join([interpreter, *arguments]))
    return b"#!/bin/sh\n'''exec' " + words + b' "$0" "$@"\n' + b"' '''\n"
