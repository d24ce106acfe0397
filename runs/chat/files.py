"""A conversation's work, kept on top of whatever the user's files have become."""

from collections.abc import Sequence
from dataclasses import dataclass

import anyio

from verilane.host import process
from verilane.runs.plan import Site
from verilane.runs.seat import Seat
from verilane.verify.bench import Bench
from verilane.workspace.invariant import fingerprint
from verilane.workspace.landing import merge, settle_source
from verilane.workspace.store import Base, Candidate, changed_paths

_NEW_HEAD = 'git unpack-objects -q; git reset -q "$1"'


@dataclass(frozen=True)
class Moved:
    """What catching up with the user did to the working files."""

    paths: Sequence[str] = ()
    conflicts: Sequence[str] = ()
    set_aside: bytes = b""
    """Leads from the new files to the conversation's version of those in conflict."""


class Files:
    def __init__(self, site: Site, seat: Seat, base: Base, work: Candidate) -> None:
        self._site, self._seat, self._store = site, seat, site.store
        self.base, self.work = base, work
        self._offered: list[str] = []
        """The trees of the turns on this base, any of which the user may have applied."""

    def take(self, candidate: Candidate) -> None:
        self.work = candidate
        self._offered.append(candidate.tree)

    async def catch_up(self) -> Moved:
        """Make the user's present files the base. Where both changed the same lines, the user's stay."""
        with anyio.CancelScope(shield=True):
            old_base, old_tree = self.base, self.work.tree
            moved = await anyio.to_thread.run_sync(self._rebase)
            if self._seat.bench and self.base.commit != old_base.commit:
                await self._move_copy(self._seat.bench, old_base, old_tree, moved)
        return moved

    def _rebase(self) -> Moved:
        site, store = self._site, self._store
        settle_source(site.source)
        site.before = fingerprint(site.source)
        present = store.snapshot()
        if present.commit == self.base.commit:
            return Moved()
        ancestor = self._ancestor(present)
        merged = merge(store, ancestor, self.work.tree, present, yielding=True)
        assert merged.tree, "a merge that yields has a result"
        old = store.files(self.work.tree)
        theirs = store.derive(merged.tree, {path: old.get(path) for path in merged.conflicts})
        paths = changed_paths(old, store.files(merged.tree))
        moved = Moved(paths, merged.conflicts, store.diff(merged.tree, theirs))
        self.base, self.work = present, store.between(present, merged.tree)
        return moved

    def _ancestor(self, present: Base) -> Base:
        """A file that the user has from an earlier turn is where the later turns went on from."""
        store = self._store
        before, now = store.files(self.base.tree), store.files(present.tree)
        offered = [store.files(tree) for tree in dict.fromkeys(self._offered)]
        taken = {
            path: now.get(path)
            for path in changed_paths(before, now)
            if any(files.get(path) == now.get(path) for files in offered)
        }
        if present.tree != self.base.tree:
            self._offered.clear()
        return Base(self.base.commit, store.derive(self.base.tree, taken), self.base.head)

    async def _move_copy(self, bench: Bench, old_base: Base, old_tree: str, moved: Moved) -> None:
        if any(path.rpartition("/")[2] == ".gitattributes" for path in moved.paths):
            await self._seat.drop_copy()  # Its files were written under other rules.
            return
        self._seat.bench, bench.tree = None, old_tree
        try:
            await bench.move_to(self.work.tree)
        except BaseException:
            await bench.remove()
            raise
        self._seat.bench = bench
        # So that the agent's `git diff` shows its own work. The copy's git is hostile, so it is confined.
        packs = self._store.pack([self.base.commit, f"^{old_base.commit}"])
        objects = next((pack.read_bytes() for pack in packs if pack.suffix == ".pack"), b"")
        command = bench.sandbox.command(["/bin/sh", "-c", _NEW_HEAD, "sh", self.base.commit])
        await process.run(command, stdin=objects, timeout=60)
