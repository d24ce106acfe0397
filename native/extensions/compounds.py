"""The tools that make other calls: programs, transactions and subagents."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from verilane.native.extensions.base import Extension, Scene
from verilane.native.subagents.tool import subagents_tool
from verilane.native.tools.base import Tool
from verilane.native.tools.program import ToolProgram
from verilane.native.tools.transaction import ToolTransaction

MIN_CONTEXT = 30_000
"""A smaller context has better uses than these tools' schemas."""


class Compounds(Extension):
    def __init__(self, scene: Scene) -> None:
        self._model, desk = scene.model, scene.desk
        self._tools: list[type[Tool]] = [ToolProgram]
        if desk.restore:
            self._tools.append(ToolTransaction)
        if desk.staff:
            self._tools.append(subagents_tool(scene, desk.staff))

    def tools(self) -> Sequence[type[Tool]]:
        return self._tools if (self._model.context_tokens or MIN_CONTEXT) >= MIN_CONTEXT else ()


def open_compounds(scene: Scene) -> AbstractAsyncContextManager[Extension]:
    return nullcontext(Compounds(scene))
