"""Disposable working copies. Once a command has run in one, nothing in it is trusted."""

import contextlib
import functools
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from verilane.contracts.errors import UsageError
from verilane.host.files import remove_tree
from verilane.host.overlays import on_host
from verilane.workspace.conversion import lfs_object, tree_conversions
from verilane.workspace.disk import MEMORY_LIMIT, Folder, Stamp, create, mode_of, record, stamp
from verilane.workspace.git import Git, explained, join_paths, split_paths
from verilane.workspace.names import forbidden, parents
from verilane.workspace.objects import GITLINK, REGULAR, SYMLINK, Entry, create_git_dir
from verilane.workspace.store import Base, Checkout, Store, changed_paths
from verilane.workspace.upper import disturbed

COPY_MARK = "copied-by-verilane"
"""A file in the `.git` of every copy."""

_FEW_PATHS = 20
_SETTINGS = """bare = false
autocrlf = false
logAllRefUpdates = true
[user]
name = Verilane
email = verilane@example.invalid
[commit]
gpgSign = false
[gc]
auto = 0
[maintenance]
auto = false
"""


@explained
def make_copy(
    store: Store, base: Base, directory: Path, *, tree: str | None = None, carry: Sequence[str] = ()
) -> list[str]:
    """Check out `tree` (staged on top of the base) with a .git that holds only the base's ancestry.

    `carry` has gitignore-style globs of ignored files to bring from the source. Returns those files.
    """
    directory = Path(os.path.abspath(directory))
    git = create_repository(store, base, directory)
    install_packs(store.history(base), directory / ".git")
    check_out(store, base, git)
    supply_submodules(store, base, directory)
    settled = (directory / ".git/index").stat().st_ctime_ns
    store.checkouts[directory] = Checkout(base.tree, as_written(store, base, directory), settled)
    if tree and tree != base.tree:
        move_copy(store, directory, base.tree, tree)
        stage(store, git, directory / ".git", base.tree, tree)
    return carry_in(store, directory, carry)


def create_repository(store: Store, base: Base, directory: Path) -> Git:
    """All of a copy's .git but its objects and its index."""
    git_dir = directory / ".git"
    # Only a partial clone may commit with blobs missing. This one has no remote to ask for them.
    partial = "[extensions]\npartialClone = nowhere\n" if store.unfetched(base.tree) else ""
    create_git_dir(git_dir, store.source, _SETTINGS + partial)
    with (git_dir / "info/attributes").open("a") as attributes:
        attributes.write("* -filter\n")
    (git_dir / COPY_MARK).touch()
    (git_dir / "packed-refs").write_bytes(store.tags(base.head))
    (git_dir / "refs/heads/main").write_text(f"{base.commit}\n")
    return Git.isolated(git_dir).working_in(directory)


def install_packs(packs: Iterable[Path], git_dir: Path) -> None:
    # Copied, not linked: a command could write through a hard link to the objects that judge it.
    for pack in packs:
        shutil.copyfile(pack, git_dir / "objects/pack" / pack.name)


def check_out(store: Store, base: Base, git: Git) -> None:
    """Bring the files and the index to the base, from nothing or from an untouched checkout of another."""
    files, unfetched = store.files(base.tree), store.unfetched(base.tree)
    if unfetched:
        git("read-tree", base.tree)
        git("update-index", "--skip-worktree", "-z", "--stdin", stdin=join_paths(unfetched))
        git("checkout-index", "-f", "--index", "-z", "--stdin", stdin=join_paths(files.keys() - unfetched))
    else:
        git("read-tree", "--reset", "-u", base.tree)
    pointers = store.lfs_pointers(base.tree, store.filtered(base.tree))
    supplied = [path for path, blob in pointers.items() if _supply_lfs(store, git.cwd / path, blob)]
    if supplied:
        git("update-index", "--assume-unchanged", "-z", "--stdin", stdin=join_paths(supplied))


def as_written(store: Store, base: Base, directory: Path) -> dict[str, tuple[Entry, Stamp]]:
    folder = Folder(directory)
    return {
        p: (entry, stamp(seen)) for p, entry in store.files(base.tree).items() if (seen := folder.status(p))
    }


def stage(store: Store, git: Git, git_dir: Path, old_tree: str, new_tree: str) -> None:
    """Put the patch in the index, so that `git ls-files` and `git diff` see it as they would in CI."""
    old, new = store.files(old_tree), store.files(new_tree)
    install_packs(store.pack([new_tree, f"^{old_tree}"]), git_dir)
    paths = changed_paths(old, new)
    rows = [f"0 {old[path][1]}\t{path}" for path in paths if path not in new]
    rows += [f"{new[path][0]} {new[path][1]}\t{path}" for path in paths if path in new]
    git("update-index", "-z", "--index-info", stdin=join_paths(rows))
    written = [path for path in paths if path in new and new[path][0] != GITLINK]
    if len(written) > _FEW_PATHS:  # Git tries each named path on each file.
        git("update-index", "-q", "--ignore-submodules", "--refresh", ok=(0, 1))
    elif written:
        git.using(GIT_LITERAL_PATHSPECS="1")("add", "--refresh", "--", *written, ok=(0, 1))


def _supply_lfs(store: Store, location: Path, pointer: bytes) -> bool:
    if content := lfs_object(store.source, pointer):
        shutil.copyfile(content, location)
    return content is not None


def supply_submodules(store: Store, base: Base, directory: Path) -> None:
    for path, commit in store.files(base.tree).with_mode(GITLINK).items():
        _supply_submodule(store, directory, path, commit)


def _supply_submodule(store: Store, directory: Path, path: str, commit: str) -> None:
    (place := directory / path).mkdir(parents=True, exist_ok=True)
    if not (supplied := store.submodule(path, commit)):
        return
    if on_host(place) == place:
        make_copy(*supplied, place)
        return
    with store.scratch() as scratch:  # Git cannot be started in an overlay.
        make_copy(*supplied, scratch)
        shutil.copytree(scratch, place, symlinks=True, dirs_exist_ok=True)
        inner = supplied[0].checkouts
        inner[on_host(place)] = inner.pop(scratch)


def ignored_files(store: Store, globs: Sequence[str]) -> list[str]:
    """The source's untracked files that `globs` match."""
    patterns = [f"--exclude={glob}" for glob in globs]
    return (
        split_paths(store.source.git("ls-files", "-z", "--others", "--ignored", *patterns)) if globs else []
    )


def carry_in(store: Store, directory: Path, globs: Sequence[str]) -> list[str]:
    if not globs:
        return []
    source, carried = store.source, []
    environments = set(source.environments())
    copy = Folder(directory)
    for path in ignored_files(store, globs):
        way = [*parents(path), path]
        # What the tree holds wins, and a link that a patch put in the way is never followed.
        blocked = any(mode_of(copy.status(step)) for step in way) or os.path.lexists(directory / path)
        if blocked or path.endswith("/") or forbidden(path) or not environments.isdisjoint(way):
            continue
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source.root / path, directory / path, follow_symlinks=False)
        carried.append(path)
    return carried


@explained
def move_copy(store: Store, directory: Path, old_tree: str, new_tree: str) -> None:
    """Rewrite just the files that differ, following no link and using nothing of the copy's .git."""
    directory = Path(os.path.abspath(directory))
    old, new = store.files(old_tree), store.files(new_tree)
    paths = changed_paths(old, new)
    added = {path: new[path] for path in paths if path in new}
    for path in paths:
        if reason := forbidden(path):
            raise UsageError("path_denied", f"{path} {reason}, so it cannot be checked out.")
    regular = [path for path, (mode, _) in added.items() if mode in REGULAR]
    rules = tree_conversions(store, _checkout(store, directory, old_tree).rules_from, regular)
    blobs = store.blobs([oid for mode, oid in added.values() if mode != GITLINK])
    folder = Folder(directory, disposable=True)
    before = {path: status for path in paths if (status := folder.status(path))}
    for path in reversed(before):
        _remove(directory / path)
    for path in before.keys() - added.keys():
        with contextlib.suppress(OSError):
            for parent in reversed(list(parents(path))):
                (directory / parent).rmdir()
    for path, (mode, oid) in added.items():
        _make_parents(directory, path)
        location = directory / path
        if mode == GITLINK:
            _supply_submodule(store, directory, path, oid)
        elif mode == SYMLINK:
            create(location, mode, blobs[oid])
        else:
            create(location, mode, rules[path].to_file(blobs[oid], oid))
            if rules[path].driver == "lfs":
                _supply_lfs(store, location, blobs[oid])
            _look_changed(location, before.get(path))


def _remove(location: Path) -> None:
    if location.is_dir() and not location.is_symlink():
        remove_tree(location)
    else:
        location.unlink(missing_ok=True)


def _make_parents(directory: Path, path: str) -> None:
    for location in (directory, *(directory / parent for parent in parents(path))):
        if location.is_symlink() or not location.is_dir():
            location.unlink(missing_ok=True)
            location.mkdir()


def _look_changed(location: Path, before: os.stat_result | None) -> None:
    """Python reuses bytecode while a file keeps its size and the second of its mtime."""
    now = location.stat()
    if before and before.st_size == now.st_size and int(before.st_mtime) == int(now.st_mtime):
        os.utime(location, (now.st_atime, int(now.st_mtime) + 1))


def _checkout(store: Store, directory: Path, tree: str) -> Checkout:
    return store.checkouts.get(on_host(Path(os.path.abspath(directory)))) or Checkout(tree)


def _within_reach(store: Store, folder: Folder, tree: str) -> Mapping[str, Entry]:
    """The files of `tree` that anything can have happened to. An overlay knows which; elsewhere it is all."""
    checkout, files = _checkout(store, folder.root, tree), store.files(tree)
    if checkout.lower is None:
        return files
    paths = changed_paths(store.files(checkout.rules_from), files)
    paths += disturbed(folder, on_host(folder.root), checkout.lower)
    return {path: files[path] for path in paths if path in files}


def stamps(store: Store, directory: Path, tree: str) -> set[tuple[str, tuple[int, int] | None]]:
    """A file of `tree` was written to between two of these if they differ about it."""
    folder = Folder(directory, disposable=True)
    return {
        (path, (seen.st_ino, seen.st_ctime_ns) if (seen := folder.status(path)) else None)
        for path, (mode, _) in _within_reach(store, folder, tree).items()
        if mode != GITLINK
    }


def suspects(store: Store, folder: Folder, tree: str) -> tuple[list[str], dict[str, os.stat_result]]:
    """The files of `tree` that are gone from a copy, and those that may have been written to."""
    checkout = _checkout(store, folder.root, tree)
    unfetched = store.unfetched(checkout.rules_from)
    gone, touched = [], {}
    for path, entry in _within_reach(store, folder, tree).items():
        status = folder.status(path)
        if status is None or mode_of(status) is None:
            if path not in unfetched and not (entry[0] == GITLINK and folder.is_folder(path)):
                gone.append(path)
        elif checkout.written.get(path) != (entry, stamp(status)) or status.st_ctime_ns >= checkout.settled:
            touched[path] = status
    return gone, touched


def resized(store: Store, folder: Folder, tree: str, files: Mapping[str, os.stat_result]) -> dict[str, int]:
    """The files whose size alone shows that they are not as we wrote them."""
    checkout = _checkout(store, folder.root, tree)
    if checkout.lower:
        lower = Folder(checkout.lower)
        sizes = {path: seen.st_size for path in files if (seen := lower.status(path))}
    else:
        sizes = {path: checkout.written[path][1][0] for path in files if path in checkout.written}
    return {path: status.st_size for path, status in files.items() if sizes.get(path) != status.st_size}


def read_entries(
    store: Store, folder: Folder, tree: str, files: Mapping[str, os.stat_result]
) -> dict[str, Entry]:
    rules = functools.partial(tree_conversions, store, _checkout(store, folder.root, tree).rules_from)
    blobs = record(store, folder, files, store.files(tree), rules)
    return {path: (mode, blobs[path]) for path, status in files.items() if (mode := mode_of(status))}


@explained
def modified_files(store: Store, directory: Path, tree: str) -> list[str]:
    """The files of `tree`, and of its submodules, that now differ in the folder."""
    folder, files = Folder(directory, disposable=True), store.files(tree)
    gone, touched = suspects(store, folder, tree)
    huge = {path for path, size in resized(store, folder, tree, touched).items() if size > MEMORY_LIMIT}
    now = read_entries(store, folder, tree, {path: touched[path] for path in touched.keys() - huge})
    found = [*gone, *huge, *(path for path, entry in now.items() if entry != files[path])]
    for path, oid in files.with_mode(GITLINK).items():
        if folder.is_folder(path) and (supplied := store.submodule(path, oid)):
            inner, base = supplied
            found += [f"{path}/{name}" for name in modified_files(inner, directory / path, base.tree)]
    return sorted(found)
