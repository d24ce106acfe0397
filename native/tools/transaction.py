"""Edits and a check as one call. Unless all of it succeeds, the files are put back."""

from contextlib import suppress
from copy import copy
from functools import cached_property

import anyio
from pydantic import Field

from verilane.contracts.errors import VerilaneError
from verilane.contracts.events import AgentNotice
from verilane.native.masking import MARKER
from verilane.native.tools import TOOLS
from verilane.native.tools.base import Result, Tool
from verilane.native.tools.commands import RunCheck, RunCommand
from verilane.native.tools.compound import TEXT, Compound, Entries, list_of, read_entry
from verilane.native.tools.errors import ToolError
from verilane.native.tools.kit import Kit
from verilane.native.tools.tree import Former
from verilane.policy.permissions import Decision

MAX_EDITS = 30
_EDITORS = {name: tool for name, tool in TOOLS.items() if tool.effect == "modify"}
_EDIT = {"tool": TEXT | {"enum": list(_EDITORS)}} | {
    argument: TEXT for tool in _EDITORS.values() for argument in tool.model_fields
}


class ToolTransaction(Compound):
    """Make several edits, each a `tool` with its arguments, then run a check. If an edit or the check fails,
    all of it is undone."""

    name, effect = "tool_transaction", "execute"
    instead = "Nothing of the transaction was done."
    arguments = {
        "edits": list_of(_EDIT, "tool"),
        "check": TEXT | {"description": "A declared check, or a command. Default: all declared checks."},
    }
    lacks = ("checks", "command")
    edits: Entries = Field(min_length=1, max_length=MAX_EDITS)
    check: str = ""

    @cached_property
    def _edits(self) -> list[Tool]:
        return [read_entry(each, _EDITORS, f"Edit {number}") for number, each in enumerate(self.edits, 1)]

    def parts(self, kit: Kit) -> list[Tool]:
        declared = self.check.strip() in ("", *(step.command.strip() for step in kit.desk.settings.checks))
        return [*self._edits, (RunCheck if declared else RunCommand).model_validate({"command": self.check})]

    def paths(self) -> list[str]:
        try:
            return list(dict.fromkeys(path for edit in self._edits for path in edit.paths()))
        except ToolError:
            return []

    def summary(self) -> str:
        return f"{', '.join(self.paths()) or 'edits'}, then {self.check.strip() or 'all checks'}"

    def in_full(self) -> str:
        """The check comes first, and the edits' text is set off, so that none can pose as the check."""
        lines = [f"Run after the edits: {self.check.strip() or 'all checks'}"]
        for number, edit in enumerate(self._edits, 1):
            lines.append(f"{number}. {edit.name} {' '.join(edit.summary().split())}")
            for argument in (name for name in type(edit).model_fields if name != "path"):
                sign = {"old": "-", "patch": "|"}.get(argument, "+")
                lines += [f"  {sign} {line}" for line in getattr(edit, argument).splitlines()]
        return "\n".join(lines)

    def judge(self, kit: Kit) -> Decision:
        return Decision(True, "each part is allowed")

    async def run(self, kit: Kit) -> Result:
        try:
            before = await anyio.to_thread.run_sync(kit.desk.patch)
        except (OSError, VerilaneError) as error:
            raise ToolError(f"Nothing was done, since it could not be undone. {error}") from None
        seen: dict[str, str | None] = {}
        # A later edit must know of an earlier one. The conversation hears of them only if they stay.
        within = copy(kit)
        within.seen = lambda path: seen[path] if path in seen else kit.seen(path)
        done: list[tuple[Tool, Result]] = []
        kept, trouble = False, None
        judged = [(part, _places(part, kit)) for part in self.parts(kit)]
        with kit.tree.recording() as changes:
            try:
                for part, places in judged:
                    # An earlier edit may have removed a link. The hooks have not heard where it leads then.
                    # It may also have written what a marker stands for.
                    anew = _places(part, kit) != places or (done and _has_marker(part, kit))
                    refused = await kit.clerk.objection(part) if anew else None
                    result = refused or await kit.clerk.inner(part, within, approved=True)
                    done.append((part, result))
                    seen |= result.seen
                    if not result.ok:
                        break
                kept = result.ok
            finally:
                if not kept:
                    with anyio.CancelScope(shield=True):
                        trouble = await anyio.to_thread.run_sync(_roll_back, kit, changes, before)
                    how = f"not wholly undone. {trouble}" if trouble else "undone."
                    kit.desk.emit(AgentNotice(text=f"A transaction was {how}"))
        if kept:
            said = "\n".join(each.text for _, each in done)
            edited = any(each.edited for _, each in done)
            return Result(f"The edits are kept.\n{said}", seen=seen, edited=edited, parts=done)
        what = "The check" if len(done) > len(self._edits) else f"Edit {len(done)}"
        state = (
            f"not everything could be undone ({trouble}). Look at git_diff"
            if trouble
            else "everything was undone. The files are as before this call"
        )
        return Result(f"{what} failed, and {state}.\n{result.text}", ok=False)


def _places(part: Tool, kit: Kit) -> list[str | None]:
    return [kit.locate(path) for path in part.paths()]


def _has_marker(part: Tool, kit: Kit) -> bool:
    return bool(kit.desk.hooks and part.effect == "modify" and MARKER.search(part.model_dump_json()))


def _roll_back(kit: Kit, changes: list[Former], before: bytes) -> str | None:
    """The edits are undone exactly, and what the check wrote by way of the patch. Says what went wrong."""
    with suppress(OSError, ToolError):  # The check may have put something in the way, which goes next.
        kit.tree.undo(changes)
    try:
        if kit.desk.patch() != before and kit.desk.restore:
            kit.desk.restore(before)
        kit.tree.undo(changes)
    except (OSError, ToolError, VerilaneError) as error:
        return str(error)
    return None
