"""Copies that cost what is changed in them: an overlay on a cached pristine tree, where that can be had."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.findings import Finding, Severity
from verilane.host.caches import Entry
from verilane.host.files import remove_tree
from verilane.host.overlays import Overlay, mount_overlay, on_host
from verilane.workspace import copies
from verilane.workspace.disk import create
from verilane.workspace.git import explained
from verilane.workspace.objects import FILE
from verilane.workspace.pristine import TREES, hold_pristine, tree_of
from verilane.workspace.store import Base, Checkout, Store
from verilane.workspace.upper import fill_in, remove_whiteouts

MIN_FILES = 2000
"""With fewer, a plain checkout is about as quick."""


class CacheChangedError(VerilaneError):
    """What a copy of the base showed must be neither used nor stored."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.code, finding.message)
        self.finding = finding


@dataclass(frozen=True)
class Copy:
    path: Path
    """Where this process finds the files. See `host.overlays` for what such a path is not good for."""
    carried: list[str]
    overlay: Overlay | None = None

    def close(self) -> None:
        """What stays on disk of an overlay is its changes, until `complete` adds the rest."""
        if self.overlay:
            self.overlay.close()


@dataclass
class _Held:
    """A store's pristine trees by commit. They are held until the store is closed."""

    trees: dict[str, Entry | None] = field(default_factory=dict)
    mounts: bool = True
    lock: threading.Lock = field(default_factory=threading.Lock)


_held: WeakKeyDictionary[Store, _Held] = WeakKeyDictionary()


@explained
def open_copy(
    store: Store, base: Base, directory: Path, *, tree: str, carry: Sequence[str] = (), layered: bool
) -> Copy:
    """As `make_copy`. With `layered`, an overlay may do. The folder above `directory` is for it alone."""
    directory = Path(os.path.realpath(directory))
    if layered and len(store.files(base.tree)) >= _min_files() and (pristine := _pristine(store, base)):
        if overlay := _mount(store, base, directory, pristine):
            store.checkouts[directory] = Checkout(base.tree, lower=tree_of(pristine))
            if tree != base.tree:
                copies.move_copy(store, overlay.path, base.tree, tree)
                _stage(store, overlay.path, base.tree, tree)
            return Copy(overlay.path, copies.carry_in(store, overlay.path, carry), overlay)
        _held[store].mounts = False
    return Copy(directory, copies.make_copy(store, base, directory, tree=tree, carry=carry))


def damage(store: Store) -> Finding | None:
    """Ask this before trusting what commands did: whether a layer beneath them was anything but the base.

    One look covers all the time since the tree was built, because a ctime never goes back. Blocking.
    """
    for entry in filter(None, list(_held.get(store, _Held()).trees.values())):
        if not TREES.is_intact(entry):
            message = (
                f"The cached tree in {entry.folder} was changed while commands ran on it, "
                "so they prove nothing. Run this again, and it will be rebuilt."
            )
            return Finding(code="cache_changed", severity=Severity.ERROR, message=message)
    return None


@explained
def complete(store: Store, base: Base, directory: Path) -> None:
    """Make a whole copy of what an overlay left at `directory`, once unmounted. Any other is left alone."""
    work = _work_folder(directory)
    if on_host(directory) != directory or not work.is_dir():
        return
    store.checkouts.pop(directory, None)
    remove_tree(lower := work / "base")
    git = copies.create_repository(store, base, lower)
    copies.install_packs(store.history(base), lower / ".git")
    copies.check_out(store, base, git)
    # Without a size for each file, capture would take the whole tree for changed, and refuse it as too large.
    store.checkouts[directory] = Checkout(base.tree, copies.as_written(store, base, lower))
    fill_in(directory, lower)
    remove_tree(work)
    remove_whiteouts(directory)


def _min_files() -> int:
    text = os.environ.get("VERILANE_OVERLAY_MIN_FILES") or str(MIN_FILES)
    try:
        return int(text)
    except ValueError:
        message = f"VERILANE_OVERLAY_MIN_FILES must be a number of files, and is {text!r}."
        raise UsageError("bad_config", message) from None


def _pristine(store: Store, base: Base) -> Entry | None:
    held = _held.setdefault(store, _Held())
    with held.lock:
        if base.commit not in held.trees:
            found = held.trees[base.commit] = hold_pristine(store, base)
            store.held.callback(held.trees.pop, base.commit)
            if found:
                store.held.callback(found.release)
        return held.trees[base.commit] if held.mounts else None


def _work_folder(directory: Path) -> Path:
    """The kernel's. While it is there, `directory` holds only changes."""
    return Path(f"{directory.parent}.overlay")


def _mount(store: Store, base: Base, directory: Path, pristine: Entry) -> Overlay | None:
    (work := _work_folder(directory)).mkdir()
    copies.create_repository(store, base, directory)
    copies.supply_submodules(store, base, directory)
    if overlay := mount_overlay(tree_of(pristine), directory, work):
        store.held.callback(overlay.close)
        return overlay
    remove_tree(directory)
    remove_tree(work)
    return None


def _stage(store: Store, merged: Path, old_tree: str, new_tree: str) -> None:
    """Git cannot be started on the merged files, but the patch's are all in the upper folder."""
    index = merged / ".git/index"
    with store.scratch() as scratch:
        draft, cached = scratch / "index", index.stat()
        draft.write_bytes(index.read_bytes())
        os.utime(draft, ns=(cached.st_atime_ns, cached.st_mtime_ns))
        git = store.git.using(GIT_INDEX_FILE=draft).working_in(on_host(merged))
        copies.stage(store, git, merged / ".git", old_tree, new_tree)
        index.unlink()
        create(index, FILE, draft.read_bytes())
