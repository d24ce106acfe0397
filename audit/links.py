"""Symbolic links that lead out of the tree or into `.git`."""

import os
from collections import deque
from collections.abc import Iterator, Mapping

from verilane.audit.paths import names_git_folder
from verilane.contracts.findings import Finding, Severity
from verilane.workspace.store import Base, Candidate, Store

_LINK = "120000"
_MAX_HOPS = 40


def audit_links(store: Store, base: Base, candidate: Candidate) -> Iterator[Finding]:
    changed = {change.path for change in candidate.changes if _LINK in (change.old_mode, change.new_mode)}
    if not changed:
        return
    before, after = _links(store, base.tree), _links(store, candidate.tree)
    folded_before, folded_after = _folded(before), _folded(after)
    # A harmless new link can redirect an old one, so every link is followed again.
    for path in after:
        problem = _escape(path, folded_after)
        if problem and (path in changed or not _escape(path, folded_before)):
            message = f"The link to {after[path]} {problem}."
            yield Finding(code="symlink_escape", severity=Severity.REJECT, path=path, message=message)


def _links(store: Store, tree: str) -> dict[str, str]:
    ids = store.files(tree).with_mode(_LINK)
    targets = store.blobs(list(ids.values()))
    return {path: os.fsdecode(targets[blob]) for path, blob in ids.items()}


def _folded(links: Mapping[str, str]) -> dict[str, str]:
    """The links under their own names and in lower case, as a disk that ignores case finds them."""
    return {**{path.lower(): target for path, target in links.items()}, **links}


def _escape(path: str, links: Mapping[str, str]) -> str | None:
    """Resolve `path` one name at a time, as the kernel would."""
    here: list[str] = []
    pending = deque(path.split("/"))
    hops = 0
    while pending:
        part = pending.popleft()
        if part in ("", "."):
            continue
        if names_git_folder(part):
            return "points into .git"
        if part == "..":
            if not here:
                return "leaves the repository"
            here.pop()
            continue
        name = "/".join([*here, part])
        target = links.get(name, links.get(name.lower()))
        if target is None:
            here.append(part)
        elif target.startswith("/"):
            return "leaves the repository"
        elif (hops := hops + 1) > _MAX_HOPS:
            return "is part of a loop"
        else:
            pending.extendleft(reversed(target.split("/")))
    return None
