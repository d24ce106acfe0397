"""Work follows the change, and its answers are git's own."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support.command import CALC, FIXED, environment, gate
from support.repos import GIT_ENV, Repo
from support.workspaces import Bench
from verilane.contracts.errors import VerilaneError
from verilane.workspace import ancestry
from verilane.workspace.copies import make_copy
from verilane.workspace.intake import take_patch
from verilane.workspace.listing import changed_paths
from verilane.workspace.objects import EXECUTABLE, FILE, SYMLINK, Objects
from verilane.workspace.source import open_source

# Around "/" in byte order, so that a folder sorts elsewhere than a file of its name.
NAMES = ["a", "a.b", "a-", "a0", "b", "é", "new\nline"]


@pytest.fixture
def started(monkeypatch):
    """Each process that is started from here on."""
    children, start = [], subprocess.Popen.__init__

    def record(self, *args, **kwargs):
        start(self, *args, **kwargs)
        children.append(self)

    monkeypatch.setattr(subprocess.Popen, "__init__", record)
    return children


def listed_by_git(store, tree):
    rows = (
        row.partition("\t") for row in os.fsdecode(store.git("ls-tree", "-r", "-z", tree)).split("\0")[:-1]
    )
    return {path: (about.split()[0], about.split()[2]) for about, _, path in rows}


def tree_by_git(store, tree, edits):
    with store.index_of(tree) as index:
        git = store.git.using(GIT_INDEX_FILE=index)
        rows = [f"0 {'0' * len(tree)}\t{path}\0" for path, entry in edits.items() if not entry]
        rows += [f"{entry[0]} {entry[1]}\t{path}\0" for path, entry in edits.items() if entry]
        git("update-index", "--replace", "-z", "--index-info", stdin=os.fsencode("".join(rows)))
        return git("write-tree").decode().strip()


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_derived_trees_and_applied_patches_are_what_git_makes(make_repo, monkeypatch, algorithm):
    monkeypatch.setitem(GIT_ENV, "GIT_DEFAULT_HASH", algorithm)
    bench, rng = Bench(make_repo({"a/a": "1\n", "b": "2\n"})), random.Random(7)
    store, tree = bench.store, bench.base.tree
    assert store.source.object_format == algorithm
    for step in range(40):
        old = store.files(tree)
        edits = dict.fromkeys(rng.sample(list(old), rng.randint(0, min(2, len(old)))))
        for top in rng.sample(NAMES, 3):
            path = "/".join([top, *rng.choices(NAMES[:3], k=rng.randint(0, 2))])
            edits[path] = (rng.choice([FILE, EXECUTABLE, SYMLINK]), store.put("blob", b"%d\n" % step))
        new = store.derive(tree, edits)
        files, truth = store.files(new), listed_by_git(store, new)
        assert new == tree_by_git(store, tree, edits) == store.write_tree(truth)
        assert list(files.items()) == list(truth.items())
        assert changed_paths(old, files) == changed_paths(dict(old), truth)
        assert files.where(str.isascii) == [path for path in truth if path.isascii()]
        assert list(files.with_mode(SYMLINK)) == [path for path in truth if truth[path][0] == SYMLINK]
        assert take_patch(store, store.base_on(bench.base.head, tree), store.diff(tree, new)).tree == new
        tree = new
    assert listed_by_git(store, store.derive(tree, dict.fromkeys(store.files(tree)))) == {}


@pytest.mark.parametrize("names", [[b"100644 d/x"], [b"100644 y", b"100644 y"], [b"100664 y"]])
def test_an_edit_takes_effect_in_a_tree_that_git_would_not_write(make_repo, names):
    store = Bench(make_repo({"a": "1"})).store
    blob = bytes.fromhex(store.put("blob", b"1"))
    tree = store.put("tree", b"".join(name + b"\0" + blob for name in [*names, b"100644 z"]))
    new = store.edit(tree, {"d/x": None, "z": None, "e": (FILE, b"1")})
    assert store.files(new) == listed_by_git(store, new)
    assert new == store.write_tree(listed_by_git(store, new))
    assert store.files(new).keys() - {"y"} == {"e"}


@pytest.mark.parametrize("path", ["file/x", "folder", "link/x"])
def test_a_patch_cannot_displace_a_file_that_it_does_not_name(make_repo, path):
    repo = make_repo({"file": "1", "folder/x": "1"})
    (repo.root / "link").symlink_to("folder")
    bench = Bench(repo)
    patch = f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+1\n"
    candidate = take_patch(bench.store, bench.base, patch.encode())
    assert [finding.code for finding in candidate.findings] == ["patch_does_not_apply", "patch_repaired"]


@pytest.mark.parametrize("count", [1, 30])
def test_a_staged_patch_needs_no_refresh(make_repo, count):
    bench = Bench(make_repo({".gitignore": "*.log\n", "a": "1", "gone": "1"}))
    names = ["a", ":odd*", "-x", "kept.log", *(f"d/{n}" for n in range(count))]
    tree = bench.store.edit(bench.base.tree, dict.fromkeys(names, (FILE, b"2")) | {"gone": None})
    make_copy(bench.store, bench.base, bench.folder / "copy", tree=tree)
    copy = Repo(bench.folder / "copy")
    assert (copy.git("diff-files"), copy.git("write-tree")) == ("", tree)


def test_a_listing_is_shared_and_cannot_be_changed(make_repo):
    bench = Bench(make_repo({"a": "1"}))
    files = bench.store.files(bench.base.tree)
    assert files is bench.store.files(bench.base.tree)
    with pytest.raises(TypeError):
        files.pop("a")


@pytest.mark.slow
def test_taking_a_patch_costs_the_same_beside_many_untouched_files(make_repo, started):
    def cost(count):
        repo = make_repo({"src/a": "1\n"} | {f"other/{n}/f": str(n) for n in range(count)}, f"r{count}")
        bench, patch = Bench(repo), repo.patch({"src/a": "2\n", "src/b": "3\n"})
        started.clear()
        assert len(take_patch(bench.store, bench.base, patch).changes) == 2
        written = [path for path in (bench.store.directory / "objects").rglob("*") if path.is_file()]
        return [child.args[1] for child in started], len(written)

    assert cost(1) == cost(100)
    assert {"pack-objects", "ls-tree"}.isdisjoint(cost(2)[0])


@pytest.mark.slow
def test_one_process_answers_every_thread_and_is_replaced_if_it_dies(make_repo, tmp_path, started):
    repo = make_repo({f"f{n}": str(n) * n * 99 for n in range(130)})
    with closing(Objects(open_source(repo.root), tmp_path / "store")) as objects:
        files = objects.files(repo.git("rev-parse", "HEAD^{tree}"))
        wanted = {oid: (repo.root / path).read_bytes() for path, (_, oid) in files.items()}
        started.clear()
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(objects.blobs, [list(wanted)] * 8)) == [wanted] * 8
        with pytest.raises(VerilaneError, match="lacks object"):
            objects.blobs(["1" * 40])
        (child,) = started
        child.kill()
        child.wait()
        assert objects.blobs(list(wanted)) == objects.blobs(list(wanted)) == wanted
    assert None not in [child.poll() for child in started]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_waiting_git_dies_with_us(make_repo, tmp_path):
    code = (
        "import os, sys, pathlib; from verilane.workspace import source, store;"
        "kept = store.Store(source.open_source(pathlib.Path.cwd()), pathlib.Path(sys.argv[1]));"
        "kept.at('HEAD'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    def waiting():
        folders = (Path("/proc", pid, "cwd") for pid in os.listdir("/proc") if pid.isdigit())
        return [
            cwd for cwd in folders if os.path.exists(cwd) and os.path.realpath(cwd) == str(tmp_path / "s")
        ]

    with subprocess.Popen(
        [sys.executable, "-c", code, tmp_path / "s"], cwd=make_repo(CALC).root, **pipes
    ) as us:
        us.stdout.readline()
        assert waiting()
        us.send_signal(signal.SIGKILL)
    end = time.monotonic() + 30
    while waiting() and time.monotonic() < end:
        time.sleep(0.01)
    assert not waiting()


@pytest.mark.slow
def test_a_kept_ancestry_is_extended_and_never_shows_another_branch(make_repo, monkeypatch, started):
    monkeypatch.setattr(ancestry, "_LONG_BYTES", 5000)
    repo = make_repo({"noise": random.Random(1).randbytes(9000)})

    def packed():
        bench = Bench(repo)
        with closing(bench.store):
            started.clear()
            indexes = [file for file in bench.store.history(bench.base) if file.suffix == ".idx"]
            packings = [child.args[1] for child in started].count("pack-objects")
            rows = b"".join(repo.git_bytes("show-index", stdin=file.read_bytes()) for file in indexes)
        ids = {row.split()[1] for row in rows.decode().splitlines()}
        assert ids == set(repo.git("rev-list", "--objects", "--no-object-names", "HEAD").split())
        return len(indexes), packings

    first = repo.git("rev-parse", "HEAD")
    repo.commit({"answer": "42"})
    assert [packed(), packed()] == [(1, 1), (1, 0)]
    repo.commit({"more": "1"})
    assert packed() == (2, 1)
    repo.git("switch", "-q", "--detach", first)
    assert packed() == (1, 1)
    (kept,) = sorted(ancestry.ANCESTRIES.folder.glob("*/data/*.pack"))[-1:]
    kept.write_bytes(b"damaged")
    assert packed() == (1, 1)


@pytest.mark.slow
def test_a_gate_starts_few_git_processes_however_many_files(make_repo, tmp_path):
    def commands(extra):
        repo = make_repo(CALC | {f"data/{n}.py": "" for n in range(extra)}, f"r{extra}")
        trace = tmp_path / f"trace{extra}"
        (shim := tmp_path / f"bin{extra}/git").parent.mkdir()
        shim.write_text(f'#!/bin/sh\necho "$1" >> "{trace}"\nexec "{shutil.which("git")}" "$@"\n')
        shim.chmod(0o755)
        env = {"PATH": f"{shim.parent}{os.pathsep}{environment()['PATH']}"}
        assert gate(repo, {"calc.py": FIXED}, env=env).ending == (0, "verified", "verified")
        return sorted(trace.read_text().split())

    few = commands(1)
    assert few == commands(100)
    assert 10 <= len(few) <= 27, few
