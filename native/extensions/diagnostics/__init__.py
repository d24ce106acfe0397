"""What the user's language servers find in the files that the model edits."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from verilane.native.extensions.base import Extension, Scene
from verilane.policy.settings import load_user_config


@asynccontextmanager
async def open_diagnostics(scene: Scene) -> AsyncIterator[Extension]:
    if not (scene.desk.personal and (servers := load_user_config().language_servers)):
        yield Extension()
        return
    from verilane.native.extensions.diagnostics.watcher import Diagnostics, take_up

    diagnostics = Diagnostics(scene, await take_up(scene, servers))
    yield diagnostics
    diagnostics.leave()
