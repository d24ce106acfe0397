import os
import time

import pytest

from verilane.workspace import digests
from verilane.workspace.disk import Folder
from verilane.workspace.invariant import differences, fingerprint
from verilane.workspace.source import open_source


def watch(repo):
    source = open_source(repo.root)
    seen = [fingerprint(source)]

    def since_last():
        seen.append(fingerprint(source))
        return [f"{found.kind} {found.path}" for found in differences(*seen[-2:])]

    return since_last


def test_each_kind_of_change_is_seen(make_repo):
    repo = make_repo({"a": "1", "b": "1"})
    since_last = watch(repo)
    before = (repo.root / "a").stat()
    repo.write({"a": "2", "b": None, "new": "1"})
    os.utime(repo.root / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert since_last() == ["content a", "content b", "content new"]
    (repo.root / "a").chmod(0o600)
    repo.git("add", "new")
    assert since_last() == ["index new", "mode a"]
    repo.git("switch", "-qc", "side")
    repo.git("tag", "v1")
    assert since_last() == ["head HEAD", "refs refs/heads/side", "refs refs/tags/v1"]
    repo.git("config", "alias.x", "status")
    repo.write({".git/hooks/pre-commit": "true"})
    assert since_last() == ["config .git/config", "hooks .git/hooks/pre-commit"]
    for text in ("3", "4"):
        repo.write({"a": text})
        repo.git("stash", "-q")
    since_last()
    repo.git("stash", "drop", "-q", "stash@{1}")
    assert since_last() == ["refs refs/stash"]


def test_housekeeping_is_no_change(make_repo):
    origin = make_repo({"o": "1"}, "origin")
    origin.git("tag", "-a", "v9", "-m", "Nine")
    repo = make_repo({".gitignore": "*.log\n", ".gitattributes": "dos text\n", "dos": "1\r\n", "a": "1"})
    repo.git("remote", "add", "origin", origin.root)
    repo.write({"untracked": "1"})
    since_last = watch(repo)
    for name in ("a", "dos", "untracked"):
        os.utime(repo.root / name, (5, 5))
    repo.write({"run.log": "1"})
    assert since_last() == []
    for command in ("fetch", "gc", "status"):
        repo.git(command)
    assert repo.git("tag") == "v9"
    assert since_last() == []


def test_a_change_in_a_submodule_is_seen(make_repo):
    repo, lib = make_repo({"a": "1"}), make_repo({"l": "1"}, "lib")
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", lib.root, "lib")
    since_last = watch(repo)
    repo.write({"lib/l": "2"})
    assert since_last() == ["content lib/l"]


@pytest.fixture
def large(make_repo, monkeypatch):
    """A repository that counts as large, and whose files count as settled."""
    monkeypatch.setattr(digests, "_FEW_FILES", 0)
    monkeypatch.setattr(digests, "_CLOCK_TICK", 0)
    files = {".gitattributes": "dos text\n", "dos": "1\r\n2\n", "a": "1", "d/b": "1", "d/e/c": "1", "z": "1"}
    repo = make_repo(files)
    repo.write({"untracked": "1"})
    time.sleep(0.02)  # The clock of file times ticks coarsely.
    repo.git("update-index", "--force-write-index")
    return repo


@pytest.fixture
def reads(monkeypatch):
    paths, blob_id = [], Folder.blob_id
    monkeypatch.setattr(
        Folder, "blob_id", lambda self, path, *rest: paths.append(path) or blob_id(self, path, *rest)
    )
    return paths


def rewrite(path, data):
    before = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_only_what_the_index_and_the_cache_do_not_know_is_read(large, reads):
    watch(large)
    assert sorted(reads) == ["dos", "untracked"]
    reads.clear()
    since_last = watch(large)
    assert (since_last(), reads) == ([], [])
    os.utime(large.root / "a")
    assert (since_last(), reads) == ([], ["a"])


@pytest.mark.parametrize("cache", ["cold", "warm", "damaged", "inside"])
def test_the_same_bytes_are_no_change_and_a_hidden_edit_is_one(large, cache, monkeypatch):
    if cache == "inside":
        monkeypatch.setenv("XDG_CACHE_HOME", str(large.root / "cache"))
    if cache != "cold":
        watch(large)
    if cache == "damaged":
        (kept,) = digests.DIGESTS.folder.glob("*/data/digests")
        kept.write_bytes(kept.read_bytes().replace(b"56a6051c", b"00000000"))
    since_last = watch(large)
    for name in ("a", "dos", "untracked"):
        rewrite(large.root / name, (large.root / name).read_bytes())
    assert since_last() == []
    for name, data in {"d/b": b"2", "dos": b"1\n2\r\n", "untracked": b"2"}.items():
        rewrite(large.root / name, data)
    assert since_last() == ["content d/b", "content dos", "content untracked"]
    assert not (large.root / "cache").exists()


def test_an_edit_between_runs_is_not_taken_from_the_cache(large):
    watch(large)
    rewrite(large.root / "a", b"2")
    since_last = watch(large)
    rewrite(large.root / "a", b"1")
    assert since_last() == ["content a"]


def test_missing_files_and_links_in_the_way_do_not_shift_the_others(large):
    since_last = watch(large)
    (large.root / "a").unlink()
    (large.root / "dos").unlink()
    os.mkfifo(large.root / "dos")
    (large.root / "d/e").rename(large.root.parent / "moved")
    (large.root / "d/e").symlink_to(large.root.parent / "moved")
    assert since_last() == ["content a", "content d/e", "content d/e/c", "content dos"]


def test_a_detached_head_is_watched(make_repo):
    repo = make_repo({"a": "1"})
    since_last = watch(repo)
    repo.git("switch", "-q", "--detach")
    assert since_last() == ["head HEAD"]
    repo.git("commit", "-q", "--allow-empty", "-m", "More")
    assert since_last() == ["head HEAD"]
