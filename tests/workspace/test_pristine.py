"""The cached tree: moved by diff, true to its base, and never trusted once it was changed."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from support.command import CALC, CHECK, FIXED, VERILANE, environment, gate, verilane
from support.layers import ALWAYS, IS_OVERLAY, cached_trees, opened, overlay_backend
from verilane.host.files import remove_tree
from verilane.workspace import pristine
from verilane.workspace.layered import damage
from verilane.workspace.pristine import TREES

pytestmark = pytest.mark.slow

FILES = {"a": "1\n", "same": "same\n", "d/e": "e\n"}
OBJECTS = "git cat-file --batch-all-objects --batch-check='%(objectname)'"
STATE = f"{OBJECTS}; git for-each-ref; git status -s --ignored; git ls-files -s; git fsck; ls -RF; cat a"


@pytest.fixture(autouse=True)
def always(monkeypatch):
    overlay_backend()
    for name, value in ALWAYS.items():
        monkeypatch.setenv(name, value)


def test_a_moved_tree_holds_exactly_what_a_fresh_copy_does(make_repo):
    repo = make_repo(FILES)
    repo.git("tag", "-a", "v1", "-m", "One")
    first = repo.git("rev-parse", "HEAD")
    repo.git("switch", "-qc", "side")
    repo.commit({"a": "side\n"})
    repo.git("switch", "-q", "main")
    repo.commit({"a": "the answer\n", "d/e": None, "later/f": "f\n"})
    repo.git("tag", "-a", "v2", "-m", "Two")
    repo.write({"a": "uncommitted\n"})
    inodes = set()
    for ref in (first, None, "main", "side", first, "untagged", "main"):
        if ref == "untagged":
            repo.git("tag", "-d", "v1")
            ref = first
        with opened(repo, ref) as moved, opened(repo, ref, layered=False) as fresh:
            assert moved.sh(STATE) == fresh.sh(STATE)
        [tree] = cached_trees()
        inodes.add(((tree / "same").stat().st_ino, (tree / "same").stat().st_ctime_ns))
    assert len(inodes) == 1


def test_moving_forward_keeps_the_history_and_new_attributes_rebuild(make_repo):
    repo = make_repo(FILES)
    packs = []
    for files in ({}, {"a": "2\n"}):
        repo.commit(files)
        with opened(repo):
            packs.append(
                {(p.name, p.stat().st_ctime_ns) for p in cached_trees()[0].glob(".git/objects/pack/*")}
            )
    assert packs[0] < packs[1]
    repo.commit({".gitattributes": "same eol=crlf\n"})
    with opened(repo) as copy:
        assert (copy.path / "same").read_bytes() == b"same\r\n"


def test_a_tree_in_use_is_neither_moved_nor_removed(make_repo, monkeypatch):
    repo = make_repo(FILES)
    repo.commit({"a": "2\n"})
    monkeypatch.setattr(pristine, "TREES", replace(TREES, max_entries=1))
    with opened(repo, "HEAD~") as old, opened(repo, "HEAD") as new:
        assert (old.sh("cat a"), new.sh("cat a"), len(cached_trees())) == ("1", "2", 2)
        assert damage(old.store) is None
    with opened(make_repo(FILES, "other")):
        assert len(cached_trees()) == 1


def edit_in_disguise(tree):
    before = (tree / "a").stat()
    (tree / "a").write_text("2\n")
    os.utime(tree / "a", ns=(before.st_atime_ns, before.st_mtime_ns))


DAMAGE = {
    "edited": edit_in_disguise,
    "deleted": lambda tree: (tree / "d/e").unlink(),
    "added": lambda tree: (tree / "d/conftest.py").touch(),
    "mode": lambda tree: (tree / "a").chmod(0o755),
    "truncated": lambda tree: os.truncate(next(tree.glob(".git/objects/pack/*.pack")), 10),
    "gone": remove_tree,
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_voids_the_commands_that_ran_and_is_repaired(make_repo, kind):
    repo = make_repo(FILES)
    with opened(repo) as copy:
        sound = copy.sh(STATE)
        DAMAGE[kind](*cached_trees())
        assert damage(copy.store).code == "cache_changed"
    with opened(repo) as copy:
        assert copy.sh(STATE) == sound


def test_a_damaged_tree_is_not_moved_forward(make_repo):
    repo = make_repo(FILES)
    with opened(repo):
        (cached_trees()[0] / "stray").touch()
    repo.commit({"a": "2\n"})
    with opened(repo) as copy:
        assert copy.sh("ls") == "a\nd\nsame"


@pytest.mark.contained
def test_a_plain_copy_stands_in_when_the_cache_cannot_serve(make_repo, monkeypatch):
    repo = make_repo(FILES)
    with monkeypatch.context() as patch:
        patch.setattr(pristine, "TREES", replace(TREES, max_bytes=10))
        with opened(repo, served=False) as copy:
            assert copy.sh("cat a") == "1" and os.listdir(TREES.folder) == []
    TREES.folder.rmdir()
    TREES.folder.touch()
    with opened(repo, served=False) as copy:
        assert copy.sh("cat a") == "1"
    monkeypatch.setenv("XDG_CACHE_HOME", str(repo.root / "cache"))
    with opened(repo, served=False):
        assert not TREES.folder.exists()


def test_gates_at_once_share_one_tree_which_gc_removes_when_old(make_repo):
    repo = make_repo(CALC)
    patch, check = repo.patch({"calc.py": FIXED}), f"{IS_OVERLAY} && {CHECK}"
    args = ("gate", "--patch", "-", "--json", "--check", check)
    with ThreadPoolExecutor(4) as pool:
        done = list(pool.map(lambda _: verilane(*args, cwd=repo.root, stdin=patch), range(4)))
    assert {each.ending for each in done} == {(0, "verified", "verified")}
    [entry] = TREES.folder.iterdir()
    assert verilane("gc", "--json", cwd=repo.root).json["removed"] == []
    os.utime(entry, (0, 0))
    assert [each["path"] for each in verilane("gc", "--json", cwd=repo.root).json["removed"]] == [str(entry)]
    assert gate(repo, {"calc.py": FIXED}, "--no-cache", check=f"! {IS_OVERLAY} && {CHECK}").code == 0
    assert cached_trees() == []


def waiting_gate(repo, tmp_path, when="grep -q changed notes.txt"):
    """A gate whose check has begun, by default on the patch, and ends once `go` is in the copy."""
    (tmp_path / "p").write_bytes(repo.patch({"notes.txt": "changed\n"}))
    (temp := tmp_path / "temp").mkdir()
    wait = f"if {when}; then touch /tmp/begun; until test -e /tmp/go; do sleep 0.05; done; fi"
    argv = [*VERILANE, "gate", "--json", "--patch", tmp_path / "p", "--check", f"{wait}; {CHECK}"]
    child = subprocess.Popen(
        argv, cwd=repo.root, env=environment({"TMPDIR": str(temp)}), stdout=subprocess.PIPE
    )
    while not (begun := list(temp.glob("*/*/s/tmp/begun"))):
        assert child.poll() is None
        time.sleep(0.05)
    return child, begun[0].with_name("go")


@pytest.mark.parametrize("when", ["grep -q changed notes.txt", "! grep -q changed notes.txt"])
def test_a_check_that_passes_on_a_changed_cache_is_not_verified(make_repo, tmp_path, when):
    child, go = waiting_gate(make_repo(CALC), tmp_path, when)
    (cached_trees()[0] / "check.py").write_text("")
    go.touch()
    result = json.loads(child.communicate()[0])
    assert (result["verdict"], result["terminal_reason"]) == ("error", "cache_changed")
    assert [finding["code"] for finding in result["findings"]].count("cache_changed") == 1


def test_sigkill_leaves_no_mount_and_no_lock(make_repo, tmp_path):
    def mounted():
        tables = (
            subprocess.run(["cat", t], capture_output=True) for t in Path("/proc").glob("[0-9]*/mountinfo")
        )
        return any(b"overlay verilane" in t.stdout and bytes(tmp_path) in t.stdout for t in tables)

    repo = make_repo(CALC)
    child, _ = waiting_gate(repo, tmp_path)
    assert mounted()
    child.send_signal(signal.SIGKILL)
    child.communicate()
    end = time.monotonic() + 60
    while mounted():
        assert time.monotonic() < end
    repo.commit({"calc.py": FIXED})
    with opened(repo):
        assert len(cached_trees()) == 1


def test_an_agent_works_in_an_overlay_unless_its_copy_is_to_be_kept(make_repo, tmp_path):
    repo = make_repo({**CALC, "docs/a.md": "a\n", "move.sh": f"{IS_OVERLAY} && git mv docs manual"})
    calls = [
        {"tool": "read_file", "args": {"path": "calc.py"}},
        {"tool": "write_file", "args": {"path": "calc.py", "content": FIXED}},
        {"tool": "run_command", "args": {"command": "sh move.sh"}},
    ]
    (tmp_path / "script").write_text(json.dumps([*({"calls": [call]} for call in calls), {"say": "Done."}]))
    args = (
        "run",
        "Fix it",
        "-r",
        f"native:scripted/{tmp_path / 'script'}",
        "--check",
        CHECK,
        "--json",
        "--permit",
        "execute:sh move.sh",
    )
    done = verilane(*args, cwd=repo.root)
    assert (done.code, done.json["changed_files"]) == (0, ["calc.py", "docs/a.md", "manual/a.md"])
    kept = verilane(*args, "--keep-workspace", cwd=repo.root, env={"TMPDIR": str(tmp_path)}).json
    assert Path(kept["workspace"], "docs/a.md").read_text() == "a\n"
