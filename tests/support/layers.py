"""Copies of a real repository, as overlays on the cached tree or plain, with a sandbox to run commands in."""

import functools
import tempfile
from contextlib import contextmanager
from pathlib import Path

import anyio

from support.needs import missing
from verilane.host import process
from verilane.host.backends import select_backend
from verilane.host.sandbox import Project, open_sandbox
from verilane.runs.plan import open_site
from verilane.workspace.capture import capture
from verilane.workspace.layered import open_copy
from verilane.workspace.pristine import TREES

ALWAYS = {"VERILANE_OVERLAY_MIN_FILES": "0"}
IS_OVERLAY = 'test "$(stat -f -c %T .)" = overlayfs'


@functools.cache
def overlay_backend():
    backend = anyio.run(select_backend, "auto")
    if not backend.overlays:
        missing("bubblewrap with overlays")
    return backend


def cached_trees():
    return sorted(TREES.folder.glob("[!.]*/data/*"))


class Opened:
    def __init__(self, site, ref, edits, layered):
        self.store, self.base = site.store, site.store.at(ref) if ref else site.store.snapshot()
        self.tree = self.store.edit(self.base.tree, edits or {})
        folder = Path(tempfile.mkdtemp(dir=site.work_dir))
        self.place = folder / "t/project"
        self.place.parent.mkdir()
        self.copy = open_copy(self.store, self.base, self.place, tree=self.tree, layered=layered)
        self.path = self.copy.path
        project = Project(site.source.root, site.source.environments(), site.source.private_paths())
        self.sandbox = open_sandbox(overlay_backend(), project, tree=self.path, scratch=folder / "s")

    def sh(self, script, **how):
        done = anyio.run(
            functools.partial(process.run, timeout=120),
            self.sandbox.command(["/bin/sh", "-ec", script], **how),
        )
        assert done.exit_code == 0, done.stderr.decode()
        return done.stdout.decode().strip()

    def capture(self):
        return capture(self.store, self.base, self.path, exclude=self.sandbox.project.environments)


@contextmanager
def opened(repo, ref=None, edits=None, *, layered=True, served=True):
    """Without `served`, the cache is expected to fail, and a plain copy to stand in."""
    overlay_backend()
    with open_site(repo.root) as site:
        made = Opened(site, ref, edits, layered)
        assert bool(made.copy.overlay) == (layered and served)
        yield made
