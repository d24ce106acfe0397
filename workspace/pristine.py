"""A cached checkout of a base that nothing writes to while it is held: found, moved by diff, or built."""

import fcntl
import os
import re
import stat
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from verilane import __version__
from verilane.contracts.errors import VerilaneError
from verilane.host.caches import GIGABYTE, Cache, Entry, cache_key
from verilane.workspace.ancestry import leads_to
from verilane.workspace.conversion import attribute_paths, lfs_object
from verilane.workspace.copies import check_out, create_repository, install_packs
from verilane.workspace.source import read_if_present
from verilane.workspace.store import Base, Store

TREES = Cache("trees", max_bytes=20 * GIGABYTE, max_entries=8, reads_content=False)
_MAX_PACKS = 16
_PATIENCE = 60
_WORTH_A_WAIT = 2000


class _Pack(TypedDict):
    """With the packs before it, this holds all that its commit and tags lead to, and nothing else."""

    commit: str
    tags: list[str]
    files: list[str]


def hold_pristine(store: Store, base: Base) -> Entry | None:
    """None if the cache cannot serve, whatever the reason. The caller releases the entry."""
    with suppress(OSError, VerilaneError):
        if TREES.folder.resolve().is_relative_to(store.source.root):
            return None
        family = cache_key(str(store.source.common_dir), _recipe(store, base))
        key = f"{family}-{cache_key(base.commit, os.fsdecode(store.tags(base.head)))}"
        end = time.monotonic() + _PATIENCE
        while not (found := TREES.take(key)) and time.monotonic() < end:
            try:
                with TREES.draft(key) as draft:
                    return TREES.take(key) or _build(store, base, family, draft)
            except BlockingIOError:
                time.sleep(0.05)  # Another run is building this very tree.
        return found
    return None


def tree_of(entry: Entry) -> Path:
    return entry.path / str(entry.facts["name"])


def _recipe(store: Store, base: Base) -> str:
    """All that shapes a checkout but its commit. Only with the same recipe can a tree be moved."""
    source, files = store.source, store.files(base.tree)
    pointers = store.lfs_pointers(base.tree, store.filtered(base.tree))
    facts = (
        __version__,
        # Nothing is synced to disk, so after a power cut a file can have its ctime and lack its content.
        read_if_present(Path("/proc/sys/kernel/random/boot_id")),
        re.findall(rb"Umask:.*", read_if_present(Path("/proc/self/status"))),
        (os.geteuid(), os.getegid()),
        [read_if_present(source.common_dir / name) for name in ("info/attributes", "shallow")],
        [(path, files[path]) for path in attribute_paths(files)],
        sorted(path for path, pointer in pointers.items() if not lfs_object(source, pointer)),
        # What a partial clone has of its history changes as it is used, so its trees are never moved.
        source.partial and (base.commit, sorted(store.unfetched(base.tree))),
    )
    return ascii(facts)


def _build(store: Store, base: Base, family: str, draft: Entry) -> Entry | None:
    # Under a name of its own, since the git of a killed run may still be writing to an earlier draft.
    tree = Path(tempfile.mkdtemp(prefix="", dir=draft.path))
    if stat.S_IMODE(tree.stat().st_mode) & 0o777 != 0o700:
        return None  # This file system does not keep modes.
    packs = _bring_to(store, base, tree, _adopt(family, tree))
    return TREES.publish(draft, {"name": tree.name, "packs": packs})


def _adopt(family: str, tree: Path) -> list[_Pack]:
    """Move the family's last used tree that nobody holds to `tree`, and return the history in it."""
    for key in TREES.keys():  # noqa: SIM118
        if key.startswith(family) and (entry := TREES.take(key)):
            try:
                entry.lock(fcntl.LOCK_EX)
                tree_of(entry).rename(tree)
            except BlockingIOError:
                continue
            finally:
                entry.release()
            TREES.remove(entry.folder)
            return list(entry.facts["packs"])
    return []


def _bring_to(store: Store, base: Base, tree: Path, packs: list[_Pack]) -> list[_Pack]:
    fresh = not packs
    git = create_repository(store, base, tree)
    packs = _history(store, base, tree / ".git", packs)
    check_out(store, base, git)
    if fresh and len(store.files(base.tree)) >= _WORTH_A_WAIT:
        # Git reads every file that is from the same second as its index, and would in each copy.
        index = tree / ".git/index"
        time.sleep(min(1.02, max(0, int(index.stat().st_mtime) + 1.02 - time.time())))
        os.utime(index)
    return packs


def _history(store: Store, base: Base, git_dir: Path, packs: list[_Pack]) -> list[_Pack]:
    """Drop each pack that may hold anything outside the base's ancestry, and add what is then missing."""
    tags = sorted({line.split()[0].decode() for line in store.tags(base.head).splitlines()})
    packs = packs[: 1 if len(packs) >= _MAX_PACKS else None]
    while packs and not leads_to(store, packs[-1]["commit"], packs[-1]["tags"], base.head, tags):
        packs.pop()
    kept = {name for pack in packs for name in pack["files"]}
    for path in (git_dir / "objects/pack").iterdir():
        if path.name not in kept:
            path.unlink()
    for commit in (base.head, base.commit):
        if not packs or (packs[-1]["commit"], packs[-1]["tags"]) != (commit, tags):
            known = [f"^{oid}" for pack in packs[-1:] for oid in (pack["commit"], *pack["tags"])]
            files = store.pack([commit, *tags, *known])
            install_packs(files, git_dir)
            packs.append(_Pack(commit=commit, tags=tags, files=[file.name for file in files]))
    return packs
