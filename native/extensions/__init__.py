"""The extensions of the loop. Each imports its heavy parts only once it is configured."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from verilane.native.extensions.addons import open_addons
from verilane.native.extensions.base import Extension, Scene
from verilane.native.extensions.compounds import open_compounds
from verilane.native.extensions.diagnostics import open_diagnostics
from verilane.native.extensions.mcp import open_mcp

_OPENERS: list[Callable[[Scene], AbstractAsyncContextManager[Extension]]] = [
    open_mcp,
    open_diagnostics,
    open_addons,
    open_compounds,
]


@asynccontextmanager
async def open_extensions(scene: Scene) -> AsyncIterator[list[Extension]]:
    async with AsyncExitStack() as stack:
        extensions = [await stack.enter_async_context(opener(scene)) for opener in _OPENERS]
        await scene.residents.dismiss(lambda each: not each.wanted)
        yield extensions
