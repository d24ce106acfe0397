"""Skills, loaded when the model asks for one, and hooks, asked before each call."""

import posixpath
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
from pydantic import Field

from verilane.contracts.approvals import Permission
from verilane.contracts.errors import UsageError
from verilane.native.desk import Desk
from verilane.native.extensions.base import Extension, Scene
from verilane.native.masking import MARKER, unmask
from verilane.native.tools.base import Result, Tool
from verilane.native.tools.document import Document
from verilane.native.tools.errors import ToolError
from verilane.native.tools.kit import Kit
from verilane.policy.addons.addon import skill_file
from verilane.policy.permissions import Decision
from verilane.policy.yaml_files import decode_text


class ReadSkill(Tool):
    """Load a skill's instructions, or one of the files that come with it."""

    name, effect = "read_skill", "read"
    skill: str = Field(description="Its name, from the list of skills.")
    file: str = Field("", description="A path within the skill. Default: its instructions.")
    offset: int = Field(0, ge=0, description="The character to start at, for a long text.")

    def summary(self) -> str:
        return f"{self.skill} {self.file}".strip()

    def judge(self, kit: Kit) -> Decision:
        return Decision(True, "the skill was offered")

    async def run(self, kit: Kit) -> Result:
        text = kit.desk.secrets.redact(self._text(kit.desk))
        end = self.offset + kit.limit - 200
        more = f"\n[Call again with offset {end} for the rest.]" if len(text) > end else ""
        return Result(text[self.offset : end] + more or "[Nothing is there.]")

    def _text(self, desk: Desk) -> str:
        folders = {addon.name: folder for folder, addon in desk.skills.items()}
        if (folder := folders.get(self.skill.strip().lower())) is None:
            raise ToolError(f"There is no skill `{self.skill}`. The skills are: {', '.join(folders)}.")
        skill, content = desk.skills[folder].skill, desk.skills[folder].content
        assert skill and content
        others = ", ".join(name for name in content.files if name != skill_file(content))
        if not self.file:
            where = f"\n\n[Its files, for `file`: {others}. Commands find them in {folder}.]"
            return skill.body + (where if others else "")
        if (path := posixpath.normpath(self.file).removeprefix(f"{folder}/")) not in content.files:
            raise ToolError(f"The skill `{skill.name}` has no file {self.file}. It has: {others or 'none'}.")
        with suppress(UsageError):
            if "\0" not in (text := decode_text(content.files[path].data, path)):
                return text
        raise ToolError(f"{path} is not text. Commands find it in {folder}.")


class Addons(Extension):
    def __init__(self, desk: Desk) -> None:
        self._desk = desk

    def tools(self) -> Sequence[type[Tool]]:
        return [ReadSkill] if self._desk.skills else []

    async def refusal(self, tool: Tool, permission: Permission) -> str | None:
        if (hooks := self._desk.hooks) is None:
            return None
        # As it would run: `permission` is redacted and clipped for display.
        whole = permission.model_copy(update={"summary": tool.summary(), "paths": tool.paths()})
        given = tool.model_dump()
        arguments = given["arguments"] if tool.verbatim else given
        hidden: dict[str, str] = {}
        if tool.effect == "modify" and MARKER.search(str(arguments)):
            hidden = await anyio.to_thread.run_sync(self._behind_markers, tool.paths())
            arguments = {k: unmask(v, hidden) if isinstance(v, str) else v for k, v in arguments.items()}
        reason = await hooks.refusal(whole, arguments, self._desk.sandbox, hidden.values())
        for path in tool.sources():
            reason = reason or await hooks.reading_refusal(path, self._desk.sandbox)
        return reason

    def _behind_markers(self, paths: Sequence[str]) -> dict[str, str]:
        """An edit writes these in place of the markers."""
        tree, hidden = Kit(self._desk, 0, lambda path: None).tree, dict[str, str]()
        for path in paths:
            with suppress(ToolError, OSError):
                hidden |= Document(path, tree.read(tree.resolve(path)), self._desk.secrets).hidden
        return hidden


@asynccontextmanager
async def open_addons(scene: Scene) -> AsyncIterator[Extension]:
    yield Addons(scene.desk)
