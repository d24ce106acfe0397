"""Which file a diff means, whatever prefixes its author's tools put on the names."""

import os
from collections.abc import Container, Sequence
from itertools import takewhile

from verilane.workspace.names import forbidden
from verilane.workspace.patch_parser import FileDiff
from verilane.workspace.patch_text import unreadable


class Habits:
    """How a patch's diffs name their files, which settles what a diff with only one name means."""

    def __init__(self, diffs: Sequence[FileDiff]) -> None:
        self.bare = any(each.old == each.new != b"" for each in diffs)
        self.roots: dict[str, bool] = {}
        """The `old` and `new` of `old/x` and `new/x`, and whether they are other than git's own."""
        for each in diffs:
            (old_root, _, old), (new_root, _, new) = (
                _clean(name).partition("/") for name in (each.old, each.new)
            )
            if old == new != "" and old_root != new_root:
                for root in filter(None, (old_root, new_root)):
                    self.roots.setdefault(root, (old_root, new_root) != ("a", "b"))


def paths_of(diff: FileDiff, others: Habits, files: Container[str], repairs: list[str]) -> tuple[str, str]:
    """The path before and after. They differ only for a rename or a copy."""
    for verb in (b"rename", b"copy"):
        if verb + b" from" in diff.headers and verb + b" to" in diff.headers:
            return _clean(diff.headers[verb + b" from"]), _clean(diff.headers[verb + b" to"])
    old, new = _clean(diff.old), _clean(diff.new)
    if not (old or new):
        raise unreadable("does not say which file it changes. Make it with `git diff --binary`.", diff.line)
    if not diff.git:
        repairs.append("Read a plain diff that has no git headers.")
    # With only one name, a folder that is really called `a` or `b` shows in the patch's other files.
    bare = not (old and new) and others.bare
    if (not old or old.startswith("a/")) and (not new or new.startswith("b/")) and not bare:
        old, new = old[2:], new[2:]
        if diff.git and old and new and old != new:
            repairs.append(f"Read {old} and {new} as two versions of one file. `git apply` would rename it.")
    elif diff.git or old == new:
        repairs.append("Read file names that lack the a/ and b/ prefixes.")
    path = _choose(diff, old, new, files) if old and new else _without_root(old or new, others)
    return path, path


def _clean(name: bytes) -> str:
    path = os.fsdecode(name)
    while path.startswith("./"):
        path = path[2:]
    return path


def _shared_end(old: str, new: str) -> str:
    pairs = zip(reversed(old.split("/")), reversed(new.split("/")), strict=False)
    return "/".join(reversed([part for part, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]))


def _choose(diff: FileDiff, old: str, new: str, files: Container[str]) -> str:
    if old == new or forbidden(new):
        return new
    shared = _shared_end(old, new)
    if diff.git and shared and old.partition("/")[2] == new.partition("/")[2] == shared:
        return shared
    present = [path for path in dict.fromkeys((new, old, shared)) if path in files]
    if diff.created or not present:
        return shared or new
    if len(present) > 1:
        problem = f"could mean {' or '.join(present)}. Make it with `git diff --binary`."
        raise unreadable(problem, diff.line)
    return present[0]


def _without_root(path: str, others: Habits) -> str:
    """Drop the `new/` of a file compared with /dev/null, if the other files are `old/x` and `new/x`."""
    root, _, rest = path.partition("/")
    return rest if rest and others.roots.get(root) and not forbidden(path) else path
