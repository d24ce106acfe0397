"""Packs of a commit's ancestry. A long one is kept, so that the next run packs only what came since."""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from verilane.host.caches import GIGABYTE, Cache, cache_key
from verilane.workspace.objects import Objects
from verilane.workspace.source import read_if_present

ANCESTRIES = Cache("ancestries", max_bytes=10 * GIGABYTE, max_entries=16)
REPOSITORIES = Cache("repositories", max_bytes=20 * GIGABYTE, max_entries=32, reads_content=False)
"""On a worker: the histories that jobs have brought."""
_LONG_BYTES = 500_000
Pack = Callable[[Sequence[str]], list[Path]]


def ancestry(objects: Objects, pack: Pack, head: str, tags: list[str], held: ExitStack) -> list[Path]:
    """Pack files with all that `head` and `tags` lead to, and nothing else. They last as long as `held`."""
    source = objects.source
    # What a partial clone has of its history changes as it is used.
    if source.partial or ANCESTRIES.folder.resolve().is_relative_to(source.root):
        return pack([head, *tags])
    key = cache_key(str(source.common_dir), os.fsdecode(read_if_present(source.common_dir / "shallow")))
    if kept := ANCESTRIES.take(key):
        held.callback(kept.release)
        commit, known = kept.facts["commit"], kept.facts["tags"]
        if leads_to(objects, commit, known, head, tags):
            same = commit == head and set(known) == set(tags)
            since = [] if same else pack([head, *tags, *(f"^{oid}" for oid in (commit, *known))])
            old = sorted(kept.path.iterdir())
            if _size(since) < max(_LONG_BYTES, _size(old) // 10):
                return [*old, *since]
    files = pack([head, *tags])
    if _size(files) >= _LONG_BYTES:
        # Another run is writing the same, or there is no room: the next run is only slower.
        with suppress(OSError), ANCESTRIES.draft(key) as draft:
            for file in files:
                shutil.copyfile(file, draft.path / file.name)
            ANCESTRIES.publish(draft, {"commit": head, "tags": tags}).release()
    return files


def leads_to(objects: Objects, commit: str, known: list[str], head: str, tags: list[str]) -> bool:
    """Whether `head` and `tags` lead to all that `commit` and the `known` tags do."""
    return set(known) <= set(tags) and (
        commit == head or objects.git.attempt("merge-base", "--is-ancestor", commit, head).exit_code == 0
    )


def _size(files: list[Path]) -> int:
    return sum(file.stat().st_size for file in files)
