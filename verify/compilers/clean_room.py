"""Fill a cache in a sandbox that holds only the files that we put there."""

import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio

from verilane.host.caches import Cache, Entry
from verilane.host.files import remove_tree
from verilane.host.relocation import Moves
from verilane.host.sandbox import Project, Sandbox, open_sandbox
from verilane.host.variables import plain_variables
from verilane.verify.job import Job

Blobs = Mapping[str, tuple[str, str]]
"""Each path's mode and object id."""
Filler = Callable[[Path, Entry | None], Awaitable[dict[str, Any]]]
"""Fills the folder, perhaps from the entry before, and returns the facts to keep."""

_RECIPES = ("Makefile", "GNUmakefile", "justfile", "Taskfile.yml")
_NOT_FOR_COMPILERS = ("PYTHONPATH", "NODE_PATH")
_BLOBS_AT_ONCE = 500


async def obtain(cache: Cache, key: str, suffices: Callable[[Entry], bool], fill: Filler) -> Entry | None:
    """Of runs that want the same entry, one fills it and the others wait. The caller releases it."""
    while True:
        entry = await anyio.to_thread.run_sync(cache.take, key)
        if entry and suffices(entry):
            return entry
        try:
            with cache.draft(key) as draft:
                entry = await anyio.to_thread.run_sync(cache.take, key)
                if entry and suffices(entry):
                    return entry
                facts = await fill(draft.path, entry)
                entry = None
                return await anyio.to_thread.run_sync(cache.publish, draft, facts)
        except BlockingIOError:
            await anyio.sleep(0.5)
        except OSError:
            return entry


@asynccontextmanager
async def clean_room(
    job: Job, blobs: Blobs, texts: Mapping[str, str], *, installs: bool = False
) -> AsyncIterator[Sandbox]:
    """Its tree has `blobs` and `texts`. It has none of the project's environments."""
    work = Path(tempfile.mkdtemp(prefix="", dir=job.work_dir))
    tree = work / "t"

    def write(path: str, content: bytes, mode: str = "100644") -> None:
        if not {"..", ".git", "/"}.isdisjoint(Path(path).parts):
            raise OSError(f"{path} is no path for a file of a project")
        (tree / path).parent.mkdir(parents=True, exist_ok=True)
        (tree / path).write_bytes(content)
        (tree / path).chmod(int(mode, 8) & 0o755)

    def furnish() -> Sandbox:
        tree.mkdir()
        paths = list(blobs)
        for start in range(0, len(paths), _BLOBS_AT_ONCE):
            some = paths[start : start + _BLOBS_AT_ONCE]
            contents = job.store.blobs([blobs[path][1] for path in some])
            for path in some:
                write(path, contents[blobs[path][1]], blobs[path][0])
        for path, text in texts.items():
            write(path, text.encode())
        project = Project(job.project.source, hide=job.project.hide)
        return open_sandbox(
            job.backend, project, tree=tree, scratch=work / "s", installs=installs, environ=job.environ
        )

    try:
        yield await anyio.to_thread.run_sync(furnish)
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(remove_tree, work)


def variables(job: Job) -> dict[str, str]:
    """Those that a check gets from the user, and that a compiler may heed."""
    given = plain_variables(job.environ, Moves({}))
    idle = (*_NOT_FOR_COMPILERS, "TERM", "SHELL", "NO_COLOR")
    return {name: value for name, value in given.items() if name not in idle} | dict(job.check_env)


def steered_into_project(job: Job) -> bool:
    """As by `CFLAGS=-I...`: then a dependency may be built from the project's files."""
    source = str(job.project.source)
    return any(source in value for name, value in variables(job).items() if name not in _NOT_FOR_COMPILERS)


def recipes(job: Job) -> list[str]:
    """The text of the base's task files, in which a check may find its real commands."""
    files = job.store.files(job.base.tree)
    ids = [files[name][1] for name in _RECIPES if name in files and is_regular(files[name][0])]
    return [os.fsdecode(content) for content in job.store.blobs(ids).values()]


def is_regular(mode: str) -> bool:
    return mode.startswith("100")
