"""Apply a patch of several files: all of it, or nothing."""

from collections.abc import Callable
from functools import cached_property

import anyio

from verilane.native.tools.base import Result, Tool
from verilane.native.tools.document import Document
from verilane.native.tools.editing import blank, judge_edit, nearest, require_deletable, save
from verilane.native.tools.errors import ToolError
from verilane.native.tools.kit import Kit
from verilane.native.tools.patch_format import FilePatch, Hunk, read_patch
from verilane.native.tools.tree import Content
from verilane.policy.permissions import Decision, strictest


class ApplyPatch(Tool):
    """Change, add, move or delete several files at once, with a unified diff or a `*** Begin Patch` block.
    Hunks are placed by their context lines. If one does not fit, nothing is changed."""

    name, effect = "apply_patch", "modify"
    patch: str

    @cached_property
    def _files(self) -> list[FilePatch]:
        return read_patch(self.patch)

    def paths(self) -> list[str]:
        try:
            return list(dict.fromkeys(path for each in self._files for path in (each.old, each.new) if path))
        except ToolError:
            return []

    def sources(self) -> list[str]:
        return [each.old for each in self._files if each.old and each.new]

    def judge(self, kit: Kit) -> Decision:
        decisions = []
        for each in self._files:
            if each.old and each.new:
                decisions.append(judge_edit(kit, each.old))
            if each.old and each.old != each.new:
                decisions.append(kit.judge("modify", each.old, follow=False))
            if each.new:
                decisions.append(kit.judge("modify", each.new))
        return strictest(decisions)

    async def run(self, kit: Kit) -> Result:
        return await anyio.to_thread.run_sync(self._apply, kit)

    def _apply(self, kit: Kit) -> Result:
        planned: dict[str, Content | None] = {}
        try:
            said = [_plan(kit, each, planned) for each in self._files]
            real = {path: content for path, content in planned.items() if content or kit.tree.status(path)}
            return save(kit, real, "\n".join(said))
        except ToolError as error:
            raise ToolError(f"Nothing was changed. {error}") from None


def _plan(kit: Kit, patch: FilePatch, planned: dict[str, Content | None]) -> str:
    def exists(path: str) -> bool:
        return bool(planned[path] if path in planned else kit.tree.status(path))

    old = patch.old and kit.tree.resolve(patch.old, follow=patch.old == patch.new)
    if not patch.new:
        if not planned.get(old or "."):
            require_deletable(kit, old or ".")
        planned[old or "."] = None
        return f"Deleted {old}."
    new = kit.tree.resolve(patch.new)
    if old == new and not exists(new) and not any(hunk.side(" -") for hunk in patch.hunks):
        old = None
    if old != new and exists(new):
        raise ToolError(f"{new} already exists. Patch it as it is, or use write_file.")
    if not old:
        document = blank(kit, new)
        for hunk in patch.hunks:  # All that a new file has is added, its blank lines too.
            hunk.rows = [
                ("+", text) if (sign, text) == (" ", "") else (sign, text) for sign, text in hunk.rows
            ]
    elif old not in planned:
        document = kit.open(old)
    elif earlier := planned[old]:
        document = Document(old, earlier, kit.desk.secrets)
    else:
        raise ToolError(f"The patch changes {old} after it has removed it.")
    mode = document.content.mode
    if patch.executable is not None:
        mode = 0o755 if patch.executable else 0o644
    if old:
        planned[old] = None
    planned[new] = Content(document.encode(_patched(document, patch)), mode)
    return f"Created {new}." if not old else f"Patched {new}." if old == new else f"Moved {old} to {new}."


def _patched(document: Document, patch: FilePatch) -> str:
    text = document.text
    lines = text.removesuffix("\n").split("\n") if text else []
    terminated = text.endswith("\n") or not text
    edits: list[tuple[int, int, list[str]]] = []
    for number, hunk in enumerate(patch.hunks, 1):
        after = edits[-1][1] if edits else 0
        at = _place(lines, hunk, after, patch.in_order, f"Hunk {number} of {document.path}")
        start, replacement = at, []
        for sign, row in hunk.rows:
            if sign != "-":
                replacement.append(row if sign == "+" else lines[at])
            at += sign != "+"
        edits.append((start, at, replacement))
        if hunk.unterminated and at == len(lines):
            terminated = set(hunk.unterminated) == {"-"}
    result, at = [], 0
    for start, end, replacement in sorted(edits, key=lambda edit: edit[:2]):
        if start < at:
            raise ToolError(f"Two hunks of {document.path} cover the same lines. Join them into one.")
        result += lines[at:start] + replacement
        at = end
    result += lines[at:]
    return "\n".join(result) + "\n" * (terminated and bool(result))


def _place(lines: list[str], hunk: Hunk, after: int, in_order: bool, name: str) -> int:
    """The index of the hunk's first line."""
    start, anchored = after if in_order else 0, False
    for anchor in hunk.anchors:
        ahead = range(start, len(lines))
        found = [at for at in ahead if lines[at].strip() == anchor] or [
            at for at in ahead if anchor in lines[at]
        ]
        if found:
            start, anchored = found[0], True
    if not (wanted := hunk.side(" -")):
        if hunk.line is not None:
            return min(hunk.line, len(lines))
        if lines and not (anchored or in_order):
            raise ToolError(f"{name} has no context lines, so nothing says where it goes.")
        return start + 1 if anchored and not hunk.at_end else len(lines)

    places = _find(lines, wanted, str) or _find(lines, wanted, str.rstrip)
    if not places:
        hint = nearest("\n".join(lines), "\n".join(wanted))
        raise ToolError(f"{name} does not match the file. {hint}")
    if (hunk.at_end or hunk.unterminated) and places[-1] + len(wanted) == len(lines):
        return places[-1]
    ahead_only = [at for at in places if at >= start]
    if ahead_only and (anchored or (in_order and after)):
        return ahead_only[0]
    if hunk.line is not None:
        least = min(abs(at + 1 - hunk.line) for at in places)
        places = [at for at in places if abs(at + 1 - hunk.line) == least]
    if len(places) > 1:
        first, second = places[0] + 1, places[1] + 1
        raise ToolError(f"{name} fits at lines {first} and {second}. Give it more context lines.")
    return places[0]


def _find(lines: list[str], wanted: list[str], tidy: Callable[[str], str]) -> list[int]:
    lines, wanted = list(map(tidy, lines)), list(map(tidy, wanted))
    return [
        at for at, line in enumerate(lines) if line == wanted[0] and lines[at : at + len(wanted)] == wanted
    ]
