"""Applying a well-formed patch to a tree, at the root and in our own index."""

from collections.abc import Collection
from dataclasses import dataclass

from verilane.workspace.git import cause, split_paths
from verilane.workspace.objects import GITLINK
from verilane.workspace.store import Base, Store


@dataclass(frozen=True)
class Applied:
    tree: str | None
    cause: str = ""


def apply_patch(
    store: Store,
    base: Base,
    tree: str,
    patch: bytes,
    *,
    zero_context: bool = False,
    paths: Collection[str] | None = None,
) -> Applied:
    """All of `patch` on `tree`, which is the base's or was made from it here; or git's reason why not.

    Git sees only the files that bear on the result. `paths` are all that the patch names, if known.
    """
    files = store.files(tree)
    named = _named(store, patch) if paths is None else paths
    part = {path: files[path] for path in (*named, *files.in_the_way(named)) if path in files}
    # Git must write without the loan, so it needs its own copy of what it reads.
    wanted = [part[path][1] for path in named if path in part and part[path][0] != GITLINK]
    for data in store.blobs(wanted).values():
        store.put("blob", data)
    options = ["--unidiff-zero"] if zero_context else []
    with store.index_of(store.write_tree(part)) as index:
        git = store.own_git.using(GIT_INDEX_FILE=index)
        done = git.attempt("apply", "--cached", "--whitespace=nowarn", *options, "-", stdin=patch)
        if done.exit_code != 0:
            return Applied(None, cause(done))
        rows = (line.partition("\t") for line in split_paths(git("ls-files", "-z", "--stage")))
        result = {path: (about[:6], about.split()[1]) for about, _, path in rows}
    return Applied(store.derive(tree, {**dict.fromkeys(part), **result}))


def _named(store: Store, patch: bytes) -> set[str]:
    """Of a renamed file, git lists one name for each direction. A patch that it cannot read names none."""
    listed = (
        store.own_git.attempt("apply", "--numstat", "-z", *way, "-", stdin=patch) for way in ([], ["-R"])
    )
    return {row.split("\t", 2)[2] for done in listed for row in split_paths(done.stdout)}
