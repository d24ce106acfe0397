"""Search the copy. Ripgrep only rules files out, so the answer is the same without it."""

import os
import re
import time
from collections.abc import Iterator
from itertools import islice
from math import prod
from typing import TYPE_CHECKING

import anyio
from pydantic import Field

from verilane.host import process
from verilane.native.tools.base import Result, Tool
from verilane.native.tools.document import Document
from verilane.native.tools.errors import ToolError
from verilane.native.tools.kit import Kit
from verilane.native.tools.reading import fitting
from verilane.native.tools.screen import MAX_FILES, Screen

if TYPE_CHECKING:
    import regex

SECONDS = 30.0
_MAX_MATCHES, _MAX_LINE, _MAX_REPEATS = 200, 300, 100_000
# Syntax that means the same to both engines, on ASCII text with LF.
_ESCAPE = r"\\[wsdbWDB.()\[\]{}*+?|^$\\]"
_PORTABLE = re.compile(
    rf"(?:{_ESCAPE}|\[\^?(?:{_ESCAPE}|\w-\w|[\w .,:'\"/=])+-?\]|\{{\d+(?:,\d*)?\}}|\(\?:|\((?![?*])"
    r"|[^\\\[{(\x00-\x1f\x7f-\U0010ffff])*+",
    re.ASCII,
)
_OTHER_TEXT = r"(?-u:[\r\x1c-\x1f\x80-\xff])"
# Prints the files that may match. With 127, there is no ripgrep.
_RIPGREP = (
    "command -v rg >/dev/null || exit 127; "
    """exec xargs -0 sh -c 'rg "$@"; [ $? -le 1 ]' rg --no-config -l0 --text --encoding none "$@" --"""
)


class SearchText(Tool):
    """Find the lines that match a regular expression, as path:line:text."""

    name, effect = "search_text", "read"
    pattern: str = Field(min_length=1, max_length=1000)
    path: str = Field(".", description="Only in this file or folder.")
    glob: str = Field("", description="Only in files named like this, such as *.py.")
    ignore_case: bool = False

    def paths(self) -> list[str]:
        return [self.path]

    def summary(self) -> str:
        return self.pattern if self.path == "." else f"{self.pattern} in {self.path}"

    async def run(self, kit: Kit) -> Result:
        compiled, literal = self._compile()
        listed = await kit.listing.under(kit.tree.resolve(self.path), self.glob)
        files = await self._narrow(kit, [path for path in listed if kit.readable(path)], literal)
        screen = Screen(kit.desk)
        lines = await anyio.to_thread.run_sync(_search, kit, compiled, files, screen)
        shown = fitting(lines[:_MAX_MATCHES], kit.limit)
        notes = ["[There are more matches. Narrow the pattern, `path` or `glob`.]"] * (shown != lines)
        notes += [f"[The search stopped at {MAX_FILES} files. Narrow it.]"] * (screen.full and not notes)
        notes += ["[Files that a hook keeps from being read are not searched.]"] * screen.is_on
        notes += ["[The pattern is no valid regular expression, so it was taken literally.]"] * literal
        return Result("\n".join([*(shown or ["No matches."]), *notes]))

    def _compile(self) -> "tuple[regex.Pattern[str], bool]":
        import regex  # Unlike `re`, it can be given a deadline.

        # Compiling has no deadline, and unrolls counted repeats.
        counts = re.findall(r"\{(\d+)", self.pattern)
        unbounded = re.search(r"\(\?(?:[R&\d+]|-\d|P[>&]|[a-zA-Z01]*x)", self.pattern)
        if unbounded or prod(int(count) or 1 for count in counts) > _MAX_REPEATS:
            raise ToolError("The pattern is too complex. Use no recursion, verbose mode or large counts.")
        flags = regex.IGNORECASE if self.ignore_case else 0
        try:
            return regex.compile(self.pattern, flags), False
        except (regex.error, ValueError, KeyError, OverflowError, RecursionError):
            return regex.compile(regex.escape(self.pattern), flags), True

    async def _narrow(self, kit: Kit, files: list[str], literal: bool) -> list[str]:
        if literal or len(files) < 2 or not _PORTABLE.fullmatch(self.pattern) or not kit.has_ripgrep:
            return files
        options = ["-i" if self.ignore_case else "-s", f"--regexp={self.pattern}", f"--regexp={_OTHER_TEXT}"]
        command = kit.desk.sandbox.command(["/bin/sh", "-c", _RIPGREP, "sh", *options])
        # Links are not searched, and ripgrep would follow one that it is given.
        root = kit.desk.sandbox.tree
        names = b"".join(os.fsencode(f"./{path}\0") for path in files if not os.path.islink(f"{root}/{path}"))
        if not names:
            return []
        done = await process.run(command, stdin=names, timeout=SECONDS, limit=2 * len(names) + 1000)
        kit.has_ripgrep = done.exit_code != 127
        if done.exit_code != 0 or done.truncated:
            return files
        found = set(os.fsdecode(done.stdout).split("\0"))
        return [path for path in files if f"./{path}" in found]


def _search(kit: Kit, pattern: "regex.Pattern[str]", files: list[str], screen: Screen) -> list[str]:
    found: list[str] = []
    deadline = time.monotonic() + SECONDS
    for path in files:
        anyio.from_thread.check_cancelled()
        try:
            document = Document(path, kit.tree.read(path, partly=True), kit.desk.secrets)
        except (ToolError, OSError):
            continue
        try:
            lines = list(islice(_matches(document, pattern, deadline), _MAX_MATCHES + 1 - len(found)))
        except (TimeoutError, MemoryError):
            raise ToolError("The search took too long. Simplify the pattern, or give a `path`.") from None
        asked = time.monotonic()
        if lines and screen.passes(path):
            found += lines
        deadline += time.monotonic() - asked
        if len(found) > _MAX_MATCHES or screen.full:
            break
    return found


def _matches(document: Document, pattern: "regex.Pattern[str]", deadline: float) -> Iterator[str]:
    def search(line: str) -> "regex.Match[str] | None":
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return pattern.search(line, timeout=left, concurrent=len(line) > 20)

    masked: list[str] = []
    for index, line in enumerate(
        document.unmasked.removesuffix("\n").split("\n") if document.unmasked else ()
    ):
        if search(line):
            masked = masked or document.text.split("\n")
            # Matching only inside a secret would give it away, a letter at a time.
            if match := search(shown := masked[index]):
                start = max(match.start() - _MAX_LINE // 3, 0) if len(shown) > _MAX_LINE else 0
                yield f"{document.path}:{index + 1}:{shown[start : start + _MAX_LINE]}"
