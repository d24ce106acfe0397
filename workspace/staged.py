"""The tree that `git commit` would record now."""

from verilane.contracts.errors import UsageError
from verilane.workspace.git import explained, split_paths
from verilane.workspace.names import some
from verilane.workspace.objects import Entry
from verilane.workspace.store import Store


@explained
def staged_tree(store: Store, head: str, index: str = "") -> str:
    """`index` is GIT_INDEX_FILE: for `git commit -a` or `git commit PATH`, a hook gets one of its own."""
    git = store.source.git
    if index:
        # Git takes a missing index for an empty one, which would read as deleting every file.
        if not (path := store.source.root / index).is_file():
            raise UsageError("bad_usage", f"GIT_INDEX_FILE names {path}, which is not a file. Unset it.")
        git = git.using(GIT_INDEX_FILE=path)
    exact = ("--no-renames", "--no-abbrev", "--ita-invisible-in-index", "--ignore-submodules=none")
    rows = split_paths(git("diff-index", "--cached", "--raw", "-z", *exact, head, "--"))
    edits: dict[str, Entry | None] = {}
    unmerged = []
    for about, name in zip(rows[::2], rows[1::2], strict=True):
        _, mode, _, blob, status = about.split()
        if status == "U":
            unmerged.append(name)
        else:
            edits[name] = None if status == "D" else (mode, blob)
    if unmerged:
        raise UsageError("unmerged", f"Conflicts remain in {some(unmerged)}. Resolve them, and `git add`.")
    return store.derive(store.tree_of(head), edits)
