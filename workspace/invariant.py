"""Proof that a run left the user's repository as it was."""

import os
import re
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from verilane.workspace.digests import DIGESTS, Seen, digests
from verilane.workspace.git import explained
from verilane.workspace.index import Index
from verilane.workspace.source import Source, entries, read_if_present
from verilane.workspace.worktree import Worktree

Kind = Literal["content", "mode", "head", "refs", "index", "config", "hooks"]
_LOCAL_REFS = ("refs/heads", "refs/tags", "refs/stash", "refs/replace", "refs/notes")
_Facts = dict[tuple[Kind, str], object]


@dataclass(frozen=True, order=True)
class Difference:
    kind: Kind
    path: str


@dataclass(frozen=True)
class Fingerprint:
    files: Mapping[str, Seen]
    index: Index
    records: Mapping[tuple[Kind, str], object]
    """HEAD, refs, config and hooks."""
    submodules: Mapping[str, "Fingerprint"]
    fetched_tags: frozenset[str]
    """Tags that the latest fetch brought along."""

    @property
    def facts(self) -> Mapping[tuple[Kind, str], object]:
        return self.facts_beside(None)

    def facts_beside(self, other: "Fingerprint | None") -> _Facts:
        """The facts, less the many that are plainly the same in `other`."""
        facts = dict(self.records)
        theirs = other.files if other else {}
        for path, seen in () if self.files == theirs else self.files.items():
            if seen != theirs.get(path):
                (_, _, _, mode, _), digest = seen
                facts["content", path], facts["mode", path] = (stat.S_IFMT(mode), digest), stat.S_IMODE(mode)
        if not other or other.index.text != self.index.text:
            for path, rows in self.index.rows.items():
                facts["index", path] = [(row.entry, row.stage) for row in rows]
        for path, inner in self.submodules.items():
            found = inner.facts_beside(other.submodules.get(path) if other else None)
            facts |= {(kind, f"{path}/{name}"): fact for (kind, name), fact in found.items()}
        return facts


@explained
def fingerprint(source: Source) -> Fingerprint:
    # Writing to a cache that lies inside the repository would be a change to it.
    return _fingerprint(source, keep=not DIGESTS.folder.resolve().is_relative_to(source.root))


def _fingerprint(source: Source, *, keep: bool) -> Fingerprint:
    worktree = Worktree(source, stamps=False)
    files = digests(worktree, keep=keep)
    listed = source.git("for-each-ref", "--format=%(HEAD)%(objectname) %(refname)", *_LOCAL_REFS).splitlines()
    refs = {name: oid for oid, name in (os.fsdecode(line[1:]).split(" ", 1) for line in listed)}
    facts: _Facts = {("refs", name): oid for name, oid in refs.items()}
    branch = next((line for line in listed if line.startswith(b"*")), None)
    names = ("HEAD", "--symbolic-full-name", "HEAD")
    facts["head", "HEAD"] = branch or source.git.attempt("rev-parse", *names).stdout
    if "refs/stash" in refs:
        facts["refs", "refs/stash"] = source.git("rev-list", "--walk-reflogs", "refs/stash", "--")
    facts |= _settings(source)

    fetches = os.fsdecode(read_if_present(source.git_dir / "FETCH_HEAD"))
    tags = re.findall(r"^(\w+)\t[^\t\n]*\ttag '(.+)' of ", fetches, re.MULTILINE)
    fetched = {f"refs/tags/{name}" for oid, name in tags if refs.get(f"refs/tags/{name}") == oid}
    submodules = {}
    for path in worktree.gitlinks:
        if submodule := source.submodule(path):
            submodules[path] = _fingerprint(submodule, keep=keep)
            fetched |= {f"{path}/{name}" for name in submodules[path].fetched_tags}
    return Fingerprint(files, worktree.index, facts, submodules, frozenset(fetched))


@explained
def differences(before: Fingerprint, after: Fingerprint) -> list[Difference]:
    found, earlier, later = [], before.facts_beside(after), after.facts_beside(before)
    for key in earlier.keys() | later.keys():
        (kind, path), old, new = key, earlier.get(key), later.get(key)
        appeared_or_went = kind == "mode" and (old is None or new is None)
        fetched = kind == "refs" and old is None and path in after.fetched_tags
        if old != new and not appeared_or_went and not fetched:
            found.append(Difference(kind, path))
    return sorted(found)


def _settings(source: Source) -> _Facts:
    facts: _Facts = {}
    for name in ("config", "info/exclude", "info/attributes"):
        facts["config", f".git/{name}"] = read_if_present(source.common_dir / name)
    facts["config", ".git/config.worktree"] = read_if_present(source.git_dir / "config.worktree")
    if source.git_dir != source.root / ".git":
        facts["config", ".git"] = read_if_present(source.root / ".git")
    folders = {".git/hooks": source.common_dir / "hooks"}
    if custom := source.settings.get("core.hookspath"):
        folders[custom] = source.root / os.path.expanduser(custom)
    for label, folder in folders.items():
        for entry in entries(folder):
            hook = Path(entry.path)
            facts["hooks", f"{label}/{entry.name}"] = (hook.lstat().st_mode, read_if_present(hook))
    return facts
