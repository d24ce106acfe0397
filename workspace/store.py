"""One run's view of a repository: bases, the trees made from them, and the patches between."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from verilane.contracts.findings import Finding, Severity
from verilane.workspace import refs
from verilane.workspace.ancestry import ancestry
from verilane.workspace.conversion import (
    POINTER_LIMIT,
    attribute_files,
    lfs_object,
    lfs_pointer,
    tree_conversions,
)
from verilane.workspace.disk import Stamp
from verilane.workspace.git import explained
from verilane.workspace.index import Index
from verilane.workspace.listing import changed_paths as changed_paths
from verilane.workspace.names import some
from verilane.workspace.objects import GITLINK, REGULAR, Entry, Objects
from verilane.workspace.source import Source
from verilane.workspace.worktree import Worktree


@dataclass(frozen=True)
class Base:
    commit: str
    tree: str
    head: str
    """The source's commit under it; equal to `commit` unless there was uncommitted work."""
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class Change:
    """One path that differs. A rename is a deletion and an addition."""

    path: str
    old_mode: str | None
    new_mode: str | None
    old_blob: str | None
    new_blob: str | None
    size: int


@dataclass(frozen=True)
class Candidate:
    """Applying `patch` to the base gives `tree`, unless a finding rejects it for making no tree at all."""

    tree: str
    patch: bytes
    changes: Sequence[Change]
    findings: Sequence[Finding] = ()


@dataclass
class Checkout:
    """What we wrote into a copy, kept where the copy's commands cannot reach it."""

    rules_from: str
    """The tree whose attributes count there: the base's, whatever a patch says."""
    written: dict[str, tuple[Entry, Stamp]] = field(default_factory=dict)
    settled: int = 0
    """A stamp proves something only if its ctime is before this one."""
    lower: Path | None = None
    """The pristine tree, if the copy is an overlay on one."""


def refusal(base: Base, patch: bytes, code: str, message: str, path: str | None = None) -> Candidate:
    finding = Finding(code=code, severity=Severity.REJECT, message=message, path=path)
    return Candidate(base.tree, patch, (), (finding,))


def note(code: str, message: str, path: str | None = None) -> Finding:
    return Finding(code=code, severity=Severity.NOTE, message=message, path=path)


class Store(Objects):
    """Our own git directory. It never writes to the source, and several threads may share it."""

    def __init__(self, source: Source, directory: Path) -> None:
        super().__init__(source, directory)
        self.checkouts: dict[Path, Checkout] = {}
        self.held = ExitStack()
        """What its copies keep open: overlays, and the cached trees beneath them."""
        self._inner: dict[str, Store | None] = {}
        self._submodules: dict[tuple[str, str], tuple[Store, Base] | None] = {}
        self._packs: dict[str, list[Path]] = {}
        self._tags: dict[str, bytes] = {}
        self._unfetched: dict[str, set[str]] = {}

    def close(self) -> None:
        self.held.close()
        self._packs.clear()
        super().close()
        for inner in filter(None, list(self._inner.values())):
            inner.close()

    @explained
    def snapshot(self) -> Base:
        """What the user sees, uncommitted and untracked work included. The same content gives the same id."""
        head = self.source.head()
        committed = self.tree_of(head)
        worktree = Worktree(self.source)
        files = worktree.entries(self)
        for path in worktree.gitlinks:
            if inner := self._inner_store(path):
                base = inner.snapshot()
                self._submodules[path, base.commit] = (inner, base)
                files[path] = (GITLINK, base.commit)
        return self.base_on(head, self.write_tree(files, like=committed))

    @explained
    def at(self, ref: str) -> Base:
        return self.base_on(self.source.head() if ref == "HEAD" else refs.resolve(self.source, ref), None)

    @explained
    def merge_base(self, a: str, b: str) -> str:
        return refs.merge_base(self.source, a, b)

    def base_on(self, head: str, tree: str | None) -> Base:
        """The base with the files of `tree` on top of the source's commit `head`."""
        headers = self._headers(head)
        committed, commit = headers[0].split()[1].decode(), head
        if tree and tree != committed:
            when = next(line for line in headers if line.startswith(b"committer ")).split()[-2].decode()
            author = f"Verilane <verilane@example.invalid> {when} +0000"
            text = f"tree {tree}\nparent {head}\nauthor {author}\ncommitter {author}\n\nUncommitted work\n"
            commit = self.put("commit", text.encode())
        return Base(commit, tree or committed, head, self._gaps(tree or committed))

    def _headers(self, commit: str) -> list[bytes]:
        return self.blobs([commit])[commit].partition(b"\n\n")[0].split(b"\n")

    def tree_of(self, commit: str) -> str:
        return self._headers(commit)[0].split()[1].decode()

    @explained
    def between(self, base: Base, tree: str) -> Candidate:
        old, new = self.files(base.tree), self.files(tree)
        paths = changed_paths(old, new)
        sides = [(path, side[path]) for path in paths for side in (old, new) if path in side]
        blobs = {oid: path for path, (mode, oid) in sides if mode != GITLINK}
        sizes = self.sizes(blobs)
        if lacking := {path for oid, path in blobs.items() if oid not in sizes}:
            raise self.missing(some(lacking))
        changes = []
        for path in paths:
            (old_mode, old_blob), (mode, blob) = old.get(path, (None, None)), new.get(path, (None, None))
            changes.append(Change(path, old_mode, mode, old_blob, blob, sizes.get(blob or "", 0)))
        return Candidate(tree, self.diff(base.tree, tree), changes)

    def submodule(self, path: str, commit: str) -> "tuple[Store, Base] | None":
        """Where the files of a submodule come from, if they are on this machine."""
        with self._lock:
            if (path, commit) not in self._submodules:
                inner = self._inner_store(path)
                found = (inner, inner.base_on(commit, None)) if inner and inner.sizes([commit]) else None
                self._submodules[path, commit] = found
            return self._submodules[path, commit]

    def _inner_store(self, path: str) -> "Store | None":
        with self._lock:
            if path not in self._inner:
                source = self.source.submodule(path)
                directory = self.directory / f"submodule-{len(self._inner)}"
                self._inner[path] = Store(source, directory) if source else None
            return self._inner[path]

    def unfetched(self, tree: str) -> set[str]:
        """The files that a partial clone never fetched because they lie outside its sparse checkout."""
        if tree not in self._unfetched:
            files: Mapping[str, Entry] = self.files(tree) if self.source.partial else {}
            blobs = {path: oid for path, (mode, oid) in files.items() if mode != GITLINK}
            present = self.sizes(blobs.values())
            lacking = {path for path, oid in blobs.items() if oid not in present}
            staged = Index(self.source).rows if lacking else {}
            if needed := [path for path in lacking if path not in staged or not staged[path][0].sparse]:
                raise self.missing(some(needed))
            self._unfetched[tree] = lacking
        return self._unfetched[tree]

    def filtered(self, tree: str) -> dict[str, str]:
        """The files of `tree` that name a filter driver, with its name."""
        attributes = self.blobs(list(self.sizes(attribute_files(self, tree))))
        if not any(b"filter=" in text for text in attributes.values()):
            return {}
        paths = [path for path, (mode, _) in self.files(tree).items() if mode in REGULAR]
        return {
            path: rule.driver for path, rule in tree_conversions(self, tree, paths).items() if rule.driver
        }

    def lfs_pointers(self, tree: str, filtered: Mapping[str, str]) -> dict[str, bytes]:
        files = self.files(tree)
        ids = {path: files[path][1] for path, driver in filtered.items() if driver == "lfs"}
        small = self.blobs([oid for oid, size in self.sizes(ids.values()).items() if size <= POINTER_LIMIT])
        return {path: small[oid] for path, oid in ids.items() if lfs_pointer(small.get(oid, b""))}

    def _gaps(self, tree: str) -> list[Finding]:
        """What a copy of `tree` will lack."""
        found = []
        for path, oid in self.files(tree).with_mode(GITLINK).items():
            if supplied := self.submodule(path, oid):
                for gap in supplied[1].findings:
                    found.append(note(gap.code, f"In {path}: {gap.message}", f"{path}/{gap.path}"))
            else:
                advice = "Run `git submodule update --init --recursive`."
                found.append(note("submodule_missing", f"Submodule {path} is not here. {advice}", path))
        filtered = self.filtered(tree)
        pointers = self.lfs_pointers(tree, filtered)
        drivers = {key.split(".")[1] for key in self.source.settings if key.startswith("filter.")} - {"lfs"}
        for code, paths, message in (
            (
                "lfs_missing",
                [path for path, blob in pointers.items() if not lfs_object(self.source, blob)],
                "Only LFS pointers are here for {}. Run `git lfs pull`.",
            ),
            (
                "filter_skipped",
                [path for path, driver in filtered.items() if driver in drivers],
                "Filter drivers are not run, so these may be as git stores them: {}.",
            ),
            (
                "objects_missing",
                self.unfetched(tree),
                "This partial clone never fetched {}. Add what checks need with `git sparse-checkout`.",
            ),
        ):
            if paths:
                found.append(note(code, message.format(some(paths)), min(paths)))
        return found

    def tags(self, head: str) -> bytes:
        """The tags within the ancestry of `head`, as lines of a packed-refs file."""
        with self._lock:
            if head not in self._tags:
                layout = "--format=%(objectname) %(refname)"
                self._tags[head] = self.source.git("for-each-ref", layout, f"--merged={head}", "refs/tags")
            return self._tags[head]

    def history(self, base: Base) -> list[Path]:
        """Pack files with the base's ancestry and nothing else. They last until `close`."""
        with self._lock:
            if base.head not in self._packs:
                tags = [line.split()[0].decode() for line in self.tags(base.head).splitlines()]
                self._packs[base.head] = ancestry(self, self.pack, base.head, tags, self.held)
            if base.commit not in self._packs:
                self._packs[base.commit] = self._packs[base.head] + self.pack([base.commit, f"^{base.head}"])
            return self._packs[base.commit]

    def pack(self, revisions: Sequence[str]) -> list[Path]:
        wanted, options = "".join(f"{revision}\n" for revision in revisions).encode(), ["--revs"]
        if self.source.partial:
            wanted, options = (
                self.git("rev-list", "--objects", "--missing=allow-any", "--stdin", stdin=wanted),
                [],
            )
        prefix = self.directory / "objects/pack/pack"
        name = self.git(
            "pack-objects", "-q", "--window=0", "--delta-base-offset", *options, str(prefix), stdin=wanted
        )
        return [Path(f"{prefix}-{name.decode().strip()}.{kind}") for kind in ("pack", "idx")]
