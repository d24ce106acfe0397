"""What the user's language servers find in the files that the model edits."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from verilane.native.extensions.base import Extension, Scene
from verilane.policy.settings import load_user_config


@asynccontextmanager
async def open_diagnostics(scene: Scene) -> AsyncIterator[Extension]:
    if not (scene.desk.personal and (servers := load_user_config().language_servers)):
        yield Extension()
        return
    from verilane.native.extensions.diagnostics.watcher import Diagnostics

    async with AsyncExitStack() as stack:
        yield Diagnostics(scene, servers, stack)
