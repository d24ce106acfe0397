import os
import shutil

import pytest

from support.repos import Repo
from support.workspaces import Bench, changed, codes, everything
from verilane.contracts.errors import UsageError
from verilane.workspace.intake import take_patch
from verilane.workspace.invariant import fingerprint
from verilane.workspace.landing import base_patch, restore_base
from verilane.workspace.refs import resolve
from verilane.workspace.source import open_source
from verilane.workspace.store import Store

ODD = os.fsdecode(b":odd \xff\n*.txt")


def clone(origin, *options):
    origin.git("config", "uploadpack.allowFilter", "true")
    origin.git("clone", "-q", *options, origin.root.as_uri(), "../clone")
    return Repo(origin.root.parent / "clone")


def test_a_dirty_tree_is_taken_as_seen_and_nothing_is_written(make_repo, tmp_path):
    names = ["staged", "unstaged", "deleted", "assumed", "skipped", "kept.log", "untracked again"]
    repo = make_repo(dict.fromkeys(names, "old"), "a b:c")
    repo.commit({".gitignore": "*.log\n"})
    repo.git("update-index", "--assume-unchanged", "assumed")
    repo.git("update-index", "--skip-worktree", "skipped")
    repo.git("rm", "-q", "--cached", "untracked again")
    new = dict.fromkeys(["staged", "unstaged", "assumed", "skipped", "kept.log", "intended", ODD], "new")
    repo.write(new | {"deleted": None, ".git/info/exclude": "local\n", "vendor/lib/code": "new"})
    repo.git("init", "-q", "vendor/lib")
    repo.git("add", "staged")
    repo.git("add", "-N", "intended")
    repo.write({f"{os.environ['XDG_CONFIG_HOME']}/git/ignore": "global\n"})
    junk = [
        "a.log",
        "vendor/lib/b.log",
        "local",
        "global",
        "env/pyvenv.cfg",
        "web/node_modules/x/i.js",
        "m.pyc",
    ]
    repo.write(dict.fromkeys(junk, "junk"))
    before = everything(repo.root)

    bench = Bench(repo)
    expected = new | {"untracked again": "old", ".gitignore": "*.log\n", "vendor/lib/code": "new"}
    assert bench.contents() == {path: text.encode() for path, text in expected.items()}
    assert bench.base.head == repo.git("rev-parse", "HEAD") != bench.base.commit
    assert Bench(repo).base == bench.base
    assert bench.store.source.environments() == ["env", "web/node_modules"]
    bench.copy.write({"staged": "old", ODD: "newer"})
    assert changed(bench.capture()) == [ODD, "staged"]
    assert take_patch(bench.store, bench.base, bench.capture().patch).tree == bench.capture().tree
    fingerprint(bench.store.source)
    later = Store(open_source(repo.root), tmp_path / "later")
    assert restore_base(later, bench.base.head, base_patch(bench.store, bench.base)) == bench.base
    assert everything(repo.root) == before


def test_a_merge_in_progress_is_taken_with_its_markers(make_repo):
    repo = make_repo({"f": "base\n"})
    repo.git("branch", "side")
    repo.commit({"f": "ours\n"})
    repo.git("switch", "-q", "side")
    repo.commit({"f": "theirs\n"})
    with pytest.raises(AssertionError):
        repo.git("merge", "main")
    assert Bench(repo).contents()["f"].startswith(b"<<<<<<< HEAD\ntheirs\n")


def test_a_linked_worktree_from_a_subdirectory_with_git_variables_set(make_repo, tmp_path, monkeypatch):
    repo, other = make_repo({"d/f": "1"}), make_repo({"g": "2"}, "other")
    repo.git("worktree", "add", "-q", tmp_path / "linked")
    for name, value in {"DIR": ".git", "WORK_TREE": "", "INDEX_FILE": "i", "OBJECT_DIRECTORY": "o"}.items():
        monkeypatch.setenv(f"GIT_{name}", str(other.root / value))
    source = open_source(tmp_path / "linked/d")
    assert (source.root, source.prefix) == (tmp_path / "linked", "d")
    assert set(source.private_paths()) == {repo.root, repo.root / ".git", source.git_dir}
    store = Store(source, tmp_path / "store")
    assert store.snapshot() == store.at("main")
    assert store.read(store.snapshot().tree, "d/f") == b"1"


def test_a_sparse_checkout_is_not_a_deletion(make_repo):
    repo = make_repo({"in/f": "1", "out/g": "2"})
    repo.git("sparse-checkout", "set", "--sparse-index", "in")
    repo.write({"in/f": "3"})
    before = everything(repo.root)
    bench = Bench(repo)
    if "--sparse" in repo.git("ls-files", "--git-completion-helper").split():
        assert everything(repo.root) == before
    assert bench.contents() == {"in/f": b"3", "out/g": b"2"}
    assert bench.copy.read("out/g") == "2"


def test_a_partial_clone_is_used_as_far_as_it_goes_and_fetches_nothing(make_repo):
    origin = make_repo({"f": "old", "out/g": "2"})
    origin.commit({"f": "new"})
    repo = clone(origin, "--filter=blob:none", "--sparse")
    before = everything(repo.root)
    bench = Bench(repo)
    assert codes(bench.base) == ["objects_missing"]
    bench.copy.commit({"f": "newer"})
    assert changed(bench.capture()) == ["f"]
    with pytest.raises(UsageError, match="partial clone has not fetched f"):
        bench.store.at("HEAD~")
    fingerprint(bench.store.source)
    assert everything(repo.root) == before


def test_a_shallow_clone_works_and_is_named_as_the_cause(make_repo):
    origin = make_repo({"f": "1"})
    origin.git("switch", "-qc", "side")
    origin.commit({"f": "2"})
    origin.git("switch", "-q", "main")
    origin.commit({"f": "3"})
    assert Bench(origin).store.merge_base("main", "side") == origin.git("rev-parse", "main~")
    bench = Bench(clone(origin, "--depth=1", "--no-single-branch"))
    assert bench.copy.git("rev-list", "--count", "HEAD") == "1"
    with pytest.raises(UsageError, match="shallow"):
        bench.store.at("HEAD~")
    with pytest.raises(UsageError, match=r"no common ancestor.*shallow"):
        bench.store.merge_base("main", "origin/side")


def test_a_ref_is_resolved_with_nothing_but_git_on_the_path(make_repo, tmp_path, monkeypatch):
    repo = make_repo({"f": "1"})
    head = repo.git("rev-parse", "HEAD")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert resolve(open_source(repo.root), "HEAD~0") == head


def test_sha256(tmp_path):
    Repo(tmp_path).git("init", "-q", "--object-format=sha256", "project")
    repo = Repo(tmp_path / "project")
    repo.commit({"d/f": "1\n"})
    repo.write({"g": "2\n"})
    bench = Bench(repo)
    bench.copy.commit({"d/f": "3\n"})
    assert bench.capture().tree == bench.copy.git("rev-parse", "HEAD^{tree}")


def test_conversions_are_not_changes(make_repo):
    attributes = "*.bat eol=crlf\n*.ps1 working-tree-encoding=UTF-16LE-BOM\n*.c ident\n"
    files = {"a.txt": "a\n", "a.bat": "b\n", "a.ps1": "\ufeffc\n".encode("utf-16-le"), "a.c": "$Id$\n"}
    repo = make_repo({".gitattributes": attributes, "dos.txt": "d\r\n", **files})
    repo.git("config", "core.autocrlf", "true")
    repo.write(dict.fromkeys(files))
    repo.git("checkout", ".")
    for path in repo.root.glob("*.*"):
        os.utime(path)
    bench = Bench(repo)
    assert bench.base.commit == bench.base.head
    assert (bench.copy.root / "a.bat").read_bytes() == b"b\r\n"
    for path in bench.copy.root.glob("*.*"):
        os.utime(path)
    assert changed(bench.capture()) == []
    repo.write(
        {"a.txt": "x\r\n", "dos.txt": "y\r\n", "a.ps1": "\ufeffz\r\n".encode("utf-16-le"), "n": b"\0\r\n"}
    )
    tree = Bench(repo).base.tree
    repo.git("add", "-A")
    assert tree == repo.git("write-tree")


def test_no_filter_hook_or_monitor_runs(make_repo, tmp_path):
    repo = make_repo({".gitattributes": "* filter=spy diff=spy\n", "f": "1\n"})
    repo.write({".git/hooks/post-index-change": f"#!/bin/sh\ntouch {tmp_path}/ran\ncat\n", "f": "2\n"})
    spy = repo.root / ".git/hooks/post-index-change"
    spy.chmod(0o755)
    for key in ("filter.spy.clean", "filter.spy.smudge", "diff.spy.textconv", "core.fsmonitor"):
        repo.git("config", key, spy)
    bench = Bench(repo)
    shutil.copy(repo.root / ".git/config", bench.copy.root / ".git/config")
    bench.copy.write({"f": "3\n"})
    assert changed(bench.capture()) == ["f"]
    fingerprint(bench.store.source)
    assert codes(bench.base) == ["filter_skipped"]
    assert not (tmp_path / "ran").exists()


def test_modes_are_ignored_where_git_ignores_them(make_repo):
    repo = make_repo({"f": "1"})
    (repo.root / "f").chmod(0o755)
    assert Bench(repo).base.commit != repo.git("rev-parse", "HEAD")
    repo.git("config", "core.fileMode", "false")
    assert Bench(repo).base.commit == repo.git("rev-parse", "HEAD")


def test_edit_replaces_what_is_in_the_way(make_repo):
    bench = Bench(make_repo({"a": "1", "d/e": "2", "k": "3", "z": "4"}))
    tree = bench.store.edit(bench.base.tree, {"a/b": ("100644", b"5"), "d": ("120000", b"k"), "z": None})
    assert bench.contents(tree) == {"a/b": b"5", "d": b"k", "k": b"3"}
    assert bench.store.git("ls-tree", "-r", "--name-only", tree) == b"a/b\nd\nk\n"


def test_what_cannot_be_opened_says_why(make_repo, tmp_path, monkeypatch):
    def code(action, argument):
        with pytest.raises(UsageError) as raised:
            action(argument)
        return raised.value.code

    repo = make_repo({"f": "1"})
    Repo(tmp_path).git("init", "-q", "empty")
    for directory in (tmp_path, tmp_path / "absent", repo.root / ".git"):
        assert code(open_source, directory) == "not_a_repository"
    assert code(open_source, tmp_path / "empty") == "no_commits"
    store = Bench(repo).store
    assert {code(store.at, ref) for ref in ("nope", "--all", "HEAD:f", "", "^HEAD")} == {"unknown_ref"}
    monkeypatch.setenv("PATH", str(tmp_path))
    assert code(open_source, repo.root) == "git_missing"
