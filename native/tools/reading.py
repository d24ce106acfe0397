"""Tools that look at files."""

import os
import re
from collections import Counter
from contextlib import suppress

from pydantic import Field

from verilane.native.masking import mask_diff
from verilane.native.tools.base import FileTool, Result, Tool
from verilane.native.tools.document import Document
from verilane.native.tools.errors import ToolError
from verilane.native.tools.kit import Kit
from verilane.native.tools.screen import Screen
from verilane.native.tools.tree import MAX_FILE_BYTES
from verilane.workspace.patch_parser import parse

FOOTER = 300
"""Room that a result leaves for saying what it lacks."""


def fitting(lines: list[str], limit: int) -> list[str]:
    """As many lines from the start as fit."""
    room = limit - FOOTER
    for count, line in enumerate(lines):
        if (room := room - len(line) - 1) < 0:
            return lines[:count]
    return lines


class ListFiles(Tool):
    """List the files in a folder and below it, without those that git ignores."""

    name, effect = "list_files", "read"
    path: str = Field(".", description="Default: the whole repository.")
    glob: str = Field("", description="Only names like this, such as *.py.")

    def paths(self) -> list[str]:
        return [self.path]

    async def run(self, kit: Kit) -> Result:
        folder = kit.tree.resolve(self.path)
        files = list(filter(kit.in_scope, await kit.listing.under(folder, self.glob)))
        if len(fitting(files, kit.limit)) == len(files):
            return Result("\n".join(files) or "No files.")
        start = 0 if folder == "." else len(folder) + 1
        counts = Counter(path[: path.find("/", start) + 1] or path for path in files)
        lines = [f"{name} ({count} files)" if name.endswith("/") else name for name, count in counts.items()]
        shown = fitting(sorted(lines, key=lambda line: not line.endswith(" files)")), kit.limit)
        footer = f"[{len(files)} files: too many to name. Give a deeper `path`, or a `glob`.]"
        return Result("\n".join([*shown, footer]))


class ReadFile(FileTool):
    """Read a text file. A long one comes in parts."""

    name, effect = "read_file", "read"
    offset: int = Field(1, ge=0, description="The first line, from 1.")
    limit: int = Field(0, ge=0, description="How many lines.")

    def work(self, kit: Kit) -> Result:
        path = kit.tree.resolve(self.path)
        document = Document(path, kit.tree.read(path, partly=True), kit.desk.secrets)
        seen: dict[str, str | None] = {path: document.digest}
        lines, first = document.text.removesuffix("\n").split("\n"), max(self.offset, 1)
        if first > len(lines):
            raise ToolError(f"{path} has only {len(lines)} lines. Give a smaller `offset`.")
        wanted = lines[first - 1 :][: self.limit or None]
        shown = fitting(wanted, kit.limit) or [f"{wanted[0][: kit.limit - FOOTER]}[the line goes on]"]
        if shown == lines:
            return Result(document.text or "[The file is empty.]", seen=seen)
        last = first + len(shown) - 1
        footer = f"Lines {first}-{last} of {len(lines)}."
        if last < len(lines):
            footer += f" For more, call read_file with offset {last + 1}."
        if len(document.content.data) >= MAX_FILE_BYTES:
            footer += f" Only the file's first {MAX_FILE_BYTES // 10**6} MB can be read."
        return Result("\n".join([*shown, f"[{footer}]"]), seen=seen)


class GitDiff(FileTool):
    """Show your changes so far, as the patch that will be judged."""

    name, effect = "git_diff", "read"
    path: str = Field(".", description="Only this file or folder.")

    def work(self, kit: Kit) -> Result:
        within, shown = kit.tree.resolve(self.path, follow=False), []
        screen = Screen(kit.desk)
        for section in re.split(rb"(?m)^(?=diff --git )", kit.desk.patch())[1:]:
            diff = parse(section.split(b"\n"), [])[0]
            renamed = [name for key, name in diff.headers.items() if key.startswith((b"rename", b"copy"))]
            paths = [os.fsdecode(name) for name in renamed or (diff.old[2:], diff.new[2:])]
            if not any(within in (".", path) or path.startswith(f"{within}/") for path in paths):
                continue
            if screen.full:
                shown.append(f"{paths[-1]} has changed. Give it as `path` to see how.\n")
                continue
            if diff.binary or not (all(map(kit.readable, paths)) and screen.passes(*paths)):
                shown.append(
                    f"{paths[-1]} has changed, and is {'binary' if diff.binary else 'not readable'}.\n"
                )
                continue
            text = mask_diff(section.decode("utf-8", "replace"), kit.desk.secrets)
            # A hunk can begin in the middle of a secret, where that has no telling shape.
            with suppress(ToolError, OSError):
                now = Document(paths[-1], kit.tree.read(paths[-1]), kit.desk.secrets)
                for marker, secret in now.hidden.items():
                    text = text.replace(secret, marker)
            shown.append(text)
        return Result("".join(shown) or "No changes.")
