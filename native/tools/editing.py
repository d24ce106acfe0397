"""Tools that change one file."""

import difflib
import stat
from collections.abc import Mapping

from pydantic import Field

from verilane.native.masking import mask
from verilane.native.tools.base import FileTool, Result
from verilane.native.tools.document import BinaryError, Document, digest, with_lf
from verilane.native.tools.errors import ToolError
from verilane.native.tools.kit import Kit
from verilane.native.tools.tree import Content
from verilane.policy.permissions import Decision, strictest


def save(kit: Kit, files: Mapping[str, Content | None], said: str) -> Result:
    """The model knows what it wrote, so its own edit does not make a file stale."""
    kit.tree.change(files)
    seen = {
        path: digest(content.data) if content else None for path, content in files.items() if kit.seen(path)
    }
    return Result(said, seen=seen, edited=True)


def blank(kit: Kit, path: str) -> Document:
    return Document(path, Content(b""), kit.desk.secrets)


def judge_edit(kit: Kit, path: str) -> Decision:
    """An edit that has to match the file also tells what the file holds."""
    reading = kit.judge("read", path)
    return strictest([kit.judge("modify", path), *([] if reading.allowed else [reading])])


def nearest(text: str, wanted: str) -> str:
    """A hint for text that was not found."""
    lines = text.split("\n")[:20_000]
    first = next((line.strip() for line in wanted.split("\n") if line.strip()), "")[:200]
    bare = [line.strip()[:200] for line in lines]
    close = [first] if first in bare else difflib.get_close_matches(first, bare[:3000], n=1)
    if not first or not close:
        return "Read the file, and copy the text from it."
    at = bare.index(close[0])
    passage = "\n".join(lines[at : at + min(wanted.count("\n") + 2, 12)])[:1200]
    return f"Blanks and indentation count. The nearest text starts at line {at + 1}:\n{passage}"


class ReplaceText(FileTool):
    """Replace one passage of a file. `old` must occur exactly once, letter for letter."""

    name, effect = "replace_text", "modify"
    old: str = Field(description="The text as it is now, with enough around it to be unique.")
    new: str

    def sources(self) -> list[str]:
        return [self.path]

    def judge(self, kit: Kit) -> Decision:
        return judge_edit(kit, self.path)

    def work(self, kit: Kit) -> Result:
        path = kit.tree.resolve(self.path)
        document = kit.open(path)
        text, old, new = document.text, mask(with_lf(self.old), kit.desk.secrets)[0], with_lf(self.new)
        if not old:
            raise ToolError("`old` is empty. Give the text to replace, or use write_file for a whole file.")
        if (at := text.find(old)) < 0:
            raise ToolError(f"`old` was not found in {path}. {nearest(text, old)}")
        line = text.count("\n", 0, at) + 1
        if (again := text.find(old, at + 1)) >= 0:
            other = text.count("\n", 0, again) + 1
            raise ToolError(
                f"`old` occurs {max(text.count(old), 2)} times in {path}, first at lines {line} and {other}. "
                "Include more of the text around it, so that it matches once."
            )
        data = document.encode(text[:at] + new + text[at + len(old) :])
        if data == document.content.data:
            raise ToolError("`old` and `new` are the same, so nothing would change.")
        return save(kit, {path: Content(data)}, f"Replaced the text at line {line} of {path}.")


class WriteFile(FileTool):
    """Create a file, or replace all of its content. Folders are made as needed."""

    name, effect = "write_file", "modify"
    lacks = ("append", "mode", "offset", "line", "insert_line", "start_line", "end_line", "old", "old_string")
    content: str

    def work(self, kit: Kit) -> Result:
        if self.path.endswith("/"):
            raise ToolError(f"{self.path} names a folder. Give the path of a file in it.")
        path = kit.tree.resolve(self.path)
        exists = kit.tree.status(path) is not None
        try:
            document = kit.open(path) if exists else blank(kit, path)
        except BinaryError:
            document = blank(kit, path)
        data = document.encode(with_lf(self.content) if "\n" in document.unmasked else self.content)
        if exists and data and data == document.content.data:
            return Result(f"{path} already has this content.")
        return save(kit, {path: Content(data)}, f"{'Rewrote' if exists else 'Created'} {path}.")


class DeleteFile(FileTool):
    """Delete one file."""

    name, effect = "delete_file", "modify"

    def judge(self, kit: Kit) -> Decision:
        return kit.judge("modify", self.path, follow=False)

    def work(self, kit: Kit) -> Result:
        path = kit.tree.resolve(self.path, follow=False)
        require_deletable(kit, path)
        return save(kit, {path: None}, f"Deleted {path}.")


def require_deletable(kit: Kit, path: str) -> None:
    if (status := kit.tree.status(path)) is None:
        raise ToolError(f"{path} does not exist. Find the right path with list_files.")
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{path} is a folder. Delete its files one by one, and it goes with the last.")
