import fcntl
import json
import os
import tempfile

import pytest

from support.stored import contents, shelve
from verilane.host.caches import Cache
from verilane.host.places import cache_dir, state_dir
from verilane.runs.gc import collect
from verilane.runs.listing import moment
from verilane.runs.shelves import ids_on, runs_dir
from verilane.runs.work_folders import claimed
from verilane.service.acp import shelf

A, B, C, D, E = (f"2020010{day}-120000-000aaa{day}" for day in (1, 2, 3, 4, 5))


def left(*, source=None, before=None, keep=None):
    collect(source, before and moment(before, ""), keep, dry_run=False)
    return sorted(ids_on(runs_dir()))


def comparison(name, state="finished"):
    (folder := state_dir() / "comparisons" / name).mkdir(parents=True)
    (folder / "comparison.json").write_text(json.dumps({"state": state, "source": "/repo"}))
    return folder


def test_runs_go_only_when_every_given_limit_lets_them():
    for name in (B, C, D, E):
        shelve(name)
    shelve(A, source="/other")
    before = contents(state_dir())
    assert len(collect(None, None, 0, dry_run=True).removed) == 5
    assert (left(), contents(state_dir())) == ([A, B, C, D, E], before)
    assert left(source="/repo", before="2020-01-03", keep=1) == [A, C, D, E]
    assert left(before="1d", keep=3) == [C, D, E]
    assert left(keep=1) == os.listdir(runs_dir()) == [E]


def test_a_running_run_stays():
    with open(shelve(A, verdict=None) / "events.jsonl") as log:
        fcntl.flock(log, fcntl.LOCK_EX)
        assert collect(None, None, 0, dry_run=False).running == left(keep=0) == [A]
    assert left(keep=0) == []


def test_a_comparison_and_its_runs_are_one():
    whole = comparison(A)
    shelve(B, group=A), shelve(C), shelve(D, group=A)
    assert (left(keep=1), whole.exists()) == ([B, D], True)
    assert left(before="2020-01-03") == [B, D]
    assert (left(keep=0), whole.exists()) == ([], False)
    comparison(A, "running"), shelve(B, group=A)
    assert left(keep=0) == [B]


@pytest.fixture
def temp(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_only_work_folders_that_are_ours_and_idle_go(temp):
    names = ("crashed0", "in_use00", "unmarked", "another0", "kept0000")
    crashed, busy, _, another, kept = folders = [temp / f"verilane-{name}" for name in names]
    for folder in folders:
        folder.mkdir()
    (crashed / "owner").write_text(str(state_dir()))
    (another / "owner").write_text("/another/history")
    (temp / "verilane-linked00").symlink_to(kept)
    with claimed(kept, keep=lambda: True):
        (shelve(A) / "session.json").write_text(json.dumps({"work_dir": str(kept)}))
    with claimed(busy, keep=lambda: False):
        assert [each.path for each in collect(None, None, None, dry_run=False).removed] == [str(crashed)]
    left(keep=0)
    assert sorted(os.listdir(temp)) == ["verilane-another0", "verilane-linked00", "verilane-unmarked"]


def test_old_caches_go_and_a_killed_run_is_redacted(monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "a-made-up-value-123")
    (logs := shelve(A, verdict=None) / "logs").mkdir()
    (logs / "stdout.log").write_text("got a-made-up-value-123")
    (folder := cache_dir() / "baselines").mkdir(parents=True)
    (folder / "old").touch(), (folder / "new").touch()
    os.utime(folder / "old", (0, 0))
    left()
    assert (os.listdir(folder), (logs / "stdout.log").read_text()) == (["new"], "got [redacted]")


@pytest.mark.parametrize("name", ["cargo", "go-build", "trees", "digests"])
def test_idle_cache_entries_go_unless_in_use(name):
    cache, made = Cache(name, max_bytes=100), {}
    for key in ("idle", "held", "recent"):
        with cache.draft(key) as draft:
            made[key] = cache.publish(draft)
    made["idle"].release(), made["recent"].release()
    os.utime(made["idle"].folder, (0, 0)), os.utime(made["held"].folder, (0, 0))
    left()
    assert sorted(cache.keys()) == ["held", "recent"]


def test_an_editors_session_goes_with_its_last_run():
    for name, run_id in (("old", shelve(A).name), ("new", shelve(B).name), ("lost", C)):
        shelf.remember(name, run_id, "/repo", "Fix add.")
    folder = state_dir() / "editor-sessions"
    for name in ("damaged.json", ".old.json.tmp", ".new.json.tmp"):
        (folder / name).write_text("{")
    os.utime(folder / ".old.json.tmp", (0, 0))
    listed = collect(None, None, 1, dry_run=True).removed
    assert (sum(each.kind == "editor_session" for each in listed), len(os.listdir(folder))) == (3, 6)
    left()
    assert sorted(os.listdir(folder)) == [".new.json.tmp", "new.json", "old.json"]
    left(keep=1)
    assert sorted(os.listdir(folder)) == [".new.json.tmp", "new.json"]
    assert shelf.last_run("new") == runs_dir() / B
