"""Bringing a patch home: its base again, a three-way merge, and the only write to the source."""

import contextlib
import functools
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from verilane.contracts.errors import UsageError, VerilaneError
from verilane.host.standby import standing_by
from verilane.workspace import swap
from verilane.workspace.applying import apply_patch
from verilane.workspace.conversion import lfs_object, source_conversions
from verilane.workspace.disk import Folder, create, mode_of, record
from verilane.workspace.git import explained
from verilane.workspace.names import folders_of, forbidden, parents, some
from verilane.workspace.objects import EXECUTABLE, GITLINK, REGULAR, SYMLINK, Entry
from verilane.workspace.source import Source
from verilane.workspace.store import Base, Store, changed_paths
from verilane.workspace.worktree import recorded_mode


@dataclass(frozen=True)
class Merged:
    tree: str | None
    conflicts: list[str]


@explained
def base_patch(store: Store, base: Base) -> bytes:
    """The uncommitted work in a base. With `base.head`, it is all that `restore_base` needs."""
    return store.diff(base.head, base.commit)


@explained
def restore_base(store: Store, head: str, patch: bytes) -> Base:
    if not head.isalnum() or not store.sizes([head]):
        message = (
            f"This repository does not have {head[:12]}, the commit that the run started from. Fetch it."
        )
        raise UsageError("unknown_ref", message)
    committed = store.base_on(head, None)
    if not patch:
        return committed
    applied = apply_patch(store, committed, committed.tree, patch)
    if not applied.tree:
        raise UsageError("damaged_bundle", f"The run's base cannot be rebuilt: {applied.cause}")
    return store.base_on(head, applied.tree)


@explained
def merge(store: Store, base: Base, candidate_tree: str, onto: Base, *, yielding: bool = False) -> Merged:
    """The candidate's changes on top of `onto`, file by file. A file renamed since the base conflicts.

    With `yielding` there is a tree all the same, which has `onto`'s side of each conflict.
    """
    if onto.tree == base.tree:
        return Merged(candidate_tree, [])
    old, theirs, files = store.files(base.tree), store.files(candidate_tree), dict(store.files(onto.tree))
    conflicts = set()
    for path in changed_paths(old, theirs):
        if files.get(path) in (old.get(path), theirs.get(path)):
            files.pop(path, None)
            if path in theirs:
                files[path] = theirs[path]
        elif merged := _merge_file(store, old.get(path), files.get(path), theirs.get(path)):
            files[path] = merged
        else:
            conflicts.add(path)
            sides = (old.get(path), files.get(path), theirs.get(path))
            if yielding and (merged := _merge_file(store, *sides, "--ours")):
                files[path] = merged
    clashes = files.keys() & folders_of(files)
    if (conflicts or clashes) and not yielding:
        return Merged(None, sorted(conflicts | clashes))
    if clashes:
        added = files.keys() - store.files(onto.tree).keys()
        blocked = {path for path in added if not clashes.isdisjoint([*parents(path), path])}
        files, conflicts = {path: files[path] for path in files.keys() - blocked}, conflicts | blocked
    return Merged(store.write_tree(files, like=onto.tree), sorted(conflicts))


def _merge_file(
    store: Store, old: Entry | None, ours: Entry | None, theirs: Entry | None, *flags: str
) -> Entry | None:
    if not (old and ours and theirs) or any(side[0] not in REGULAR for side in (old, ours, theirs)):
        return None
    mode = ours[0] if theirs[0] == old[0] else theirs[0]
    if ours[1] in (old[1], theirs[1]):
        return mode, theirs[1]
    if theirs[1] == old[1]:
        return mode, ours[1]
    sides = [ours[1], old[1], theirs[1]]
    with store.scratch() as scratch:
        for oid, data in store.blobs(sides).items():
            (scratch / oid).write_bytes(data)
        done = store.git.attempt("merge-file", "-p", *flags, *(str(scratch / oid) for oid in sides))
    return (mode, store.put("blob", done.stdout)) if done.exit_code == 0 else None


@explained
def write_to_source(store: Store, onto: Base, tree: str) -> list[str]:
    """Change the user's working files from `onto` to `tree`, all or nothing. Returns their paths."""
    old, new = store.files(onto.tree), store.files(tree)
    paths = changed_paths(old, new)
    leaving = {path: old[path] for path in paths if path in old}
    coming = {path: new[path] for path in paths if path in new}
    for path, (mode, _) in (*leaving.items(), *coming.items()):
        if reason := "is a submodule" if mode == GITLINK else forbidden(path):
            raise UsageError("cannot_apply", f"{path} {reason}, so nothing was changed. Apply it by hand.")
    if not paths:
        return []
    folder = Folder(store.source.root)
    _require_unmoved(store, folder, leaving)
    _require_room(folder, coming, leaving)
    above = {parent for path in leaving.keys() - coming.keys() for parent in parents(path)}
    prune = sorted((each for each in above if not _stands_in(store, each)), reverse=True)
    # No patch and no clone can put a journal into the git directory.
    shelf = store.source.git_dir if os.access(store.source.git_dir, os.W_OK) else store.directory
    journal = shelf / swap.JOURNAL
    with (
        _naming_the_stranded(),
        standing_by(swap.__file__, folder.root, journal),
        swap.swapping(folder.root, journal, prune) as exchange,
    ):
        prepared = _prepare(store, folder, coming, exchange.staging)
        # Again, since the writing may have taken a while.
        folder = Folder(folder.root)
        _require_unmoved(store, folder, leaving)
        exchange.make([*leaving, *_require_room(folder, coming, leaving)], prepared)
    return paths


@explained
def settle_source(source: Source) -> None:
    """Wait for an `apply` that is writing, and undo one that a power cut left half done."""
    with _naming_the_stranded():
        swap.settle(source.root, source.git_dir / swap.JOURNAL)


@contextlib.contextmanager
def _naming_the_stranded() -> Iterator[None]:
    try:
        yield
    except swap.StrandedError as error:
        staging, paths = error.args
        raise VerilaneError(
            "apply_failed",
            f"An `apply` was cut short, and is undone except for {some(paths)}, which changed since. "
            f"Your earlier files are in {staging}. Take what you need from there, and remove it.",
        ) from None


def _stands_in(store: Store, folder: str) -> bool:
    return f"{store.source.prefix}/".startswith(f"{folder}/")


def _require_unmoved(store: Store, folder: Folder, expected: Mapping[str, Entry]) -> None:
    source = store.source
    present = {path: status for path in expected if (status := folder.status(path)) and mode_of(status)}
    blobs = record(store, folder, present, expected, functools.partial(source_conversions, source))
    now = {path: (recorded_mode(source, present[path], expected[path][0]), blobs[path]) for path in present}
    if moved := [path for path, entry in expected.items() if now.get(path) != entry]:
        if source.enabled("core.sparsecheckout", default=False) and present.keys().isdisjoint(moved):
            message = f"Outside the sparse checkout: {some(moved)}. Run `git sparse-checkout add` first."
            raise UsageError("cannot_apply", message)
        raise UsageError(
            "source_moved", f"{some(moved)} changed meanwhile, so nothing was written. Try again."
        )


def _require_room(folder: Folder, coming: Mapping[str, Entry], leaving: Mapping[str, Entry]) -> list[str]:
    """Refuse to overwrite what no tree holds. Returns the folders that give way to a file."""
    blocking, emptied = set(), []
    for path in coming.keys() - leaving.keys():
        blocking |= {
            step for step in (*parents(path), path) if folder.status(step) and not folder.is_folder(step)
        }
        if folder.is_folder(path):
            emptied.append(path)
            for top, folders, files in os.walk(folder.root / path):
                links = [name for name in folders if os.path.islink(f"{top}/{name}")]
                blocking |= {os.path.relpath(f"{top}/{name}", folder.root) for name in (*files, *links)}
    # Where letter case is not told apart, `Readme` -> `README` finds the file that is leaving.
    renamed = {path.casefold(): folder.root / path for path in leaving}
    blocking = {
        path
        for path in blocking - leaving.keys()
        if path.casefold() not in renamed
        or not os.path.samestat(renamed[path.casefold()].lstat(), (folder.root / path).lstat())
    }
    if blocking:
        message = f"{some(blocking)} is in the way (ignored, or new), so nothing was written. Move it first."
        raise UsageError("file_in_the_way", message)
    return emptied


def _prepare(store: Store, folder: Folder, coming: Mapping[str, Entry], staging: Path) -> dict[str, Path]:
    """Write every new file into `staging`, as the user's git would check it out."""
    blobs = store.blobs([oid for _, oid in coming.values()])
    rules = source_conversions(store.source, coming)
    prepared = {}
    for number, (path, (mode, oid)) in enumerate(coming.items()):
        location = prepared[path] = staging / f"new-{number}"
        if mode == SYMLINK:
            create(location, mode, blobs[oid])
            continue
        rule, status = rules[path], folder.status(path)
        before = status if mode_of(status) in REGULAR else None
        if before and rule.text and not rule.encoding and b"\n" in (data := folder.read(path, before)):
            rule = replace(rule, crlf=b"\r\n" in data)
        create(location, mode, rule.to_file(blobs[oid], oid))
        if rule.driver == "lfs" and (content := lfs_object(store.source, blobs[oid])):
            shutil.copyfile(content, location)
        if before:
            with contextlib.suppress(PermissionError):
                os.chown(location, before.st_uid, before.st_gid)
            location.chmod(_permissions(stat.S_IMODE(before.st_mode), executable=mode == EXECUTABLE))
    return prepared


def _permissions(bits: int, *, executable: bool) -> int:
    if executable == bool(bits & stat.S_IXUSR):
        return bits
    return bits | stat.S_IXUSR | (bits & 0o044) >> 2 if executable else bits & ~0o111
