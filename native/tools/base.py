"""A tool is a model of its arguments. Its docstring is what the language model reads."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import anyio
from pydantic import BaseModel, ConfigDict

from verilane.contracts.approvals import Effect
from verilane.contracts.messages import ToolSpec
from verilane.native.tools.kit import Kit
from verilane.policy.permissions import Decision, strictest


@dataclass(frozen=True)
class Result:
    text: str
    ok: bool = True
    seen: dict[str, str | None] = field(default_factory=dict)
    """The digests of the files that the model now knows. None forgets one."""
    edited: bool = False
    gave_up: str | None = None
    parts: "Sequence[tuple[Tool, Result]]" = ()
    """The calls that were approved with this one, if what they did has stayed."""


class Tool(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    name: ClassVar[str]
    effect: ClassVar[Effect | None] = "execute"
    instead: ClassVar[str] = ""
    """What to try after a denial."""
    lacks: ClassVar[tuple[str, ...]] = ()
    """Arguments of other agents' tools. Ignoring one of these would do harm that the model did not mean."""
    verbatim: ClassVar[bool] = False
    """Its arguments are another program's to check, and go untouched into its field `arguments`."""
    compound: ClassVar[bool] = False
    """It makes other calls. It runs alone, and no other call can make it."""

    @classmethod
    def spec(cls) -> ToolSpec:
        schema = cls.model_json_schema()
        # The plainest JSON Schema, which every provider takes.
        properties = {
            name: {key: each[key] for key in ("type", "description") if key in each}
            for name, each in schema["properties"].items()
        }
        parameters = {"type": "object", "properties": properties, "required": schema.get("required", [])}
        return ToolSpec(
            name=cls.name, description=" ".join((cls.__doc__ or "").split()), parameters=parameters
        )

    @classmethod
    def usage(cls) -> str:
        example = {name: "..." for name, each in cls.model_fields.items() if each.is_required()}
        optional = ", ".join(name for name in cls.model_fields if name not in example)
        return f"Call {cls.name} with {json.dumps(example)}" + (
            f"; optional: {optional}." if optional else "."
        )

    def paths(self) -> list[str]:
        return []

    def sources(self) -> list[str]:
        """The files that an edit has to match, and so tells about."""
        return []

    def summary(self) -> str:
        return ", ".join(self.paths())

    def in_full(self) -> str:
        """What whoever decides on it is shown."""
        return self.summary()

    def parts(self, kit: Kit) -> "Sequence[Tool]":
        """The calls that are approved with this one. Each is judged, and one denial denies all."""
        return ()

    def judge(self, kit: Kit) -> Decision:
        return strictest(kit.judge(self.effect or "execute", path) for path in self.paths())

    @abstractmethod
    async def run(self, kit: Kit) -> Result: ...


class FileTool(Tool):
    """One that does blocking work on a path."""

    path: str

    def paths(self) -> list[str]:
        return [self.path]

    async def run(self, kit: Kit) -> Result:
        return await anyio.to_thread.run_sync(self.work, kit)

    @abstractmethod
    def work(self, kit: Kit) -> Result: ...


def clip(text: str, limit: int) -> str:
    """The start and the end. Redact first: half a secret is not recognised."""
    if len(text) <= limit:
        return text
    kept = max(limit - 50, 3)
    head = kept // 3
    return f"{text[:head]}\n[{len(text) - kept:,} characters left out]\n{text[head - kept :]}"
