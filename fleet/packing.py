"""Put a base's history in the store: its ancestry as a git bundle, its submodules and its LFS files."""

import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from verilane.contracts.errors import UsageError
from verilane.contracts.orders import History
from verilane.fleet.store import SharedStore
from verilane.host.caches import cache_key
from verilane.workspace.conversion import lfs_object
from verilane.workspace.names import some
from verilane.workspace.objects import GITLINK
from verilane.workspace.source import read_if_present
from verilane.workspace.store import Store

_ONE_AT_A_TIME = threading.Lock()
"""Or each thread of a batch would find the bundle missing, and send it."""


def pack_histories(
    shared: SharedStore,
    store: Store,
    commits: Sequence[str],
    trees: Sequence[str],
    *,
    url: str | None = None,
    path: str = ".",
) -> Iterator[History]:
    """`trees` are those that will be checked out, the base's first."""
    source = store.source
    if unfetched := store.unfetched(trees[0]):
        raise UsageError(
            "objects_missing",
            f"This partial clone never fetched {some(unfetched)}, so its files cannot be sent to a worker. "
            "Run `git sparse-checkout disable`, or clone without --filter.",
        )
    heads = [store.tags(commit) for commit in commits if _is_in_source(store, commit, path)]
    tags = {name: oid for oid, name in (os.fsdecode(row).split(" ") for row in b"".join(heads).splitlines())}
    shallow = sorted(read_if_present(source.common_dir / "shallow").decode().split())
    pointers = [blob for tree in trees for blob in store.lfs_pointers(tree, store.filtered(tree)).values()]
    contents = {file for blob in pointers if (file := lfs_object(source, blob))}
    exclude = [source.user_rules("core.excludesfile", "ignore"), b"\n"]
    exclude.append(read_if_present(source.common_dir / "info/exclude"))
    history = History(
        path=path,
        object_format="sha256" if source.object_format == "sha256" else "sha1",
        commits=list(commits),
        url=url,
        bundle="0" * 64,
        tags=tags,
        shallow=shallow,
        partial=source.partial,
        lfs=sorted(file.name if shared.has(file.name) else shared.put_file(file) for file in contents),
        exclude=b"".join(exclude).decode(errors="replace"),
        attributes=read_if_present(source.common_dir / "info/attributes").decode(errors="replace"),
    )
    yield history.model_copy(update={"bundle": _bundle(shared, store, history)})
    links: dict[str, list[str]] = {}
    for tree in trees:
        for name, commit in store.files(tree).with_mode(GITLINK).items():
            if store.submodule(name, commit) and commit not in links.setdefault(name, []):
                links[name].append(commit)
    for name, linked in links.items():
        inner, _ = store.submodule(name, linked[0]) or (store, None)
        inside = name if path == "." else f"{path}/{name}"
        yield from pack_histories(shared, inner, linked, list(map(inner.tree_of, linked)), path=inside)


def pack_objects(shared: SharedStore, store: Store, revisions: Sequence[str]) -> str:
    return shared.put_file(store.pack(revisions)[0])


def _is_in_source(store: Store, commit: str, path: str) -> bool:
    """A submodule's uncommitted work is a commit that only we have."""
    return path == "." or store.source.git.attempt("cat-file", "-e", commit).exit_code == 0


def _bundle(shared: SharedStore, store: Store, history: History) -> str:
    what = history.model_dump(include={"commits", "tags", "shallow", "partial"})
    name = f"histories/{cache_key(what, bool(history.url))}"
    with _ONE_AT_A_TIME:
        known = (shared.read(name) or b"").decode(errors="replace")
        if len(known) == 64 and known.isascii() and known.isalnum() and shared.has(known):
            return known
        with store.scratch() as folder:
            _write_bundle(store, history, folder / "bundle")
            digest = shared.put_file(folder / "bundle")
        shared.write(name, digest.encode())
    return digest


def _write_bundle(store: Store, history: History, path: Path) -> None:
    """`git bundle create` needs refs, and none may be written to the source."""
    lines = ["# v3 git bundle", f"@object-format={history.object_format}"]
    lines += [f"-{commit}" for commit in history.commits if history.url]
    lines += [f"{commit} refs/heads/base-{number}" for number, commit in enumerate(history.commits)]
    lines += [f"{oid} {name}" for name, oid in history.tags.items()]
    commits = [f"^{commit}" if history.url else commit for commit in history.commits]
    with open(path, "wb") as bundle, open(store.pack([*commits, *history.tags.values()])[0], "rb") as pack:
        bundle.write(os.fsencode("\n".join([*lines, "", ""])))
        shutil.copyfileobj(pack, bundle)
