"""The shared store, as a folder and as S3 on a moto server."""

import hashlib
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.buckets import s3_server, use_s3
from support.cargo import Depot
from support.command import CALC, FIXED
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.fleet import store as module
from verilane.fleet.store import StoreUnavailableError, open_store


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("moto")) as url:
        yield url


@pytest.fixture
def bucket(endpoint, monkeypatch, tmp_path):
    use_s3(monkeypatch, endpoint)
    return f"s3://jobs/{tmp_path.name}"


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def store(request, tmp_path):
    return open_store(str(tmp_path) if request.param == "folder" else request.getfixturevalue("bucket"))


def test_a_blob_comes_back_by_its_digest(store, tmp_path):
    (tmp_path / "in").write_bytes(b"a file")
    digest = store.put_file(tmp_path / "in")
    assert digest == hashlib.sha256(b"a file").hexdigest() == store.put(b"a file")
    store.get_file(digest, tmp_path / "out")
    assert store.get(digest) == (tmp_path / "out").read_bytes() == b"a file"
    assert store.get(store.put(b"")) == b""
    assert store.read("jobs/none") is None


@pytest.mark.parametrize("as_file", [False, True])
def test_a_damaged_blob_is_refused_and_can_be_sent_again(store, tmp_path, as_file):
    digest = store.put(b"whole")
    store.write(f"blobs/{digest[:2]}/{digest}", b"who")
    for problem in ("does not match its digest", "may have been pruned"):
        with pytest.raises(VerilaneError, match=problem):
            store.get_file(digest, tmp_path / "out") if as_file else store.get(digest)
    assert store.get(store.put(b"whole")) == b"whole"


def test_one_bad_read_does_not_cost_the_blob(store, monkeypatch):
    digest = store.put(b"whole")
    with monkeypatch.context() as flaky:
        flaky.setattr(store, "read", lambda name: b"who")
        with pytest.raises(VerilaneError, match="does not match its digest"):
            store.get(digest)
    assert store.get(digest) == b"whole"


def test_a_name_is_created_once(store):
    assert store.create("results/a", b"first")
    assert not store.create("results/a", b"second")
    assert store.read("results/a") == b"first"


def test_of_many_writers_one_wins(tmp_path):
    store = open_store(str(tmp_path))
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda number: store.create("results/a", b"%d" % number * 10_000), range(8)))
    assert won.count(True) == 1
    assert store.read("results/a") == b"%d" % won.index(True) * 10_000
    assert os.listdir(tmp_path / "results") == ["a"]


def test_a_write_that_fails_leaves_nothing(tmp_path, monkeypatch):
    store = open_store(str(tmp_path))

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreUnavailableError, match="No space left"):
        store.create("results/a", b"half")
    assert os.listdir(tmp_path / "results") == []


def test_an_old_blob_is_written_again_so_that_pruning_spares_it(tmp_path):
    store = open_store(str(tmp_path))
    digest = store.put(b"old")
    os.utime(path := tmp_path / "blobs" / digest[:2] / digest, (1, 1))
    store.put(b"old")
    assert path.stat().st_mtime > 1


def test_a_folder_that_is_away_is_not_made_anew(tmp_path):
    (folder := tmp_path / "share").mkdir()
    store = open_store(str(folder))
    folder.rename(tmp_path / "away")
    for call in (lambda: store.put(b"x"), lambda: store.read("results/a")):
        with pytest.raises(StoreUnavailableError, match="gone or not mounted"):
            call()
    assert not folder.exists()


def test_a_store_that_was_emptied_by_pruning_goes_on(tmp_path):
    store = open_store(str(tmp_path))
    (tmp_path / "verilane-store/mark").unlink()
    assert store.get(store.put(b"x")) == b"x"


def test_a_name_cannot_leave_the_store(tmp_path):
    with pytest.raises(UsageError, match="no name of a file in the store"):
        open_store(str(tmp_path)).read("jobs/../../outside")


@pytest.mark.parametrize("url", ["", "gs://b/p", "s3://", "s3://KEY:hunter2@b/p", "s3://b/p?secret=hunter2"])
def test_a_wrong_url(url):
    with pytest.raises(UsageError, match="a folder or s3://BUCKET/PREFIX") as raised:
        open_store(url)
    assert "hunter2" not in raised.value.message


def test_a_missing_folder_or_extra(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="is no folder"):
        open_store(str(tmp_path / "typo"))
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(UsageError, match=r"verilane\[s3\]"):
        open_store("s3://jobs/prefix")


@pytest.mark.slow
def test_a_missing_bucket(bucket):
    with pytest.raises(UsageError, match="no existing bucket"):
        open_store("s3://absent/prefix")


@pytest.mark.slow
def test_an_s3_that_is_down_or_silent(monkeypatch):
    monkeypatch.setattr(module, "_ANSWER_SECONDS", 2)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        use_s3(monkeypatch, f"http://127.0.0.1:{server.getsockname()[1]}")
        with pytest.raises(StoreUnavailableError, match="Cannot use the store s3://jobs/p"):
            open_store("s3://jobs/p")
        server.listen()
        with pytest.raises(StoreUnavailableError, match="does not answer"):
            open_store("s3://jobs/p")


@pytest.mark.slow
def test_a_job_goes_through_s3(bucket, make_repo, tmp_path):
    depot, repo = Depot(tmp_path, bucket), make_repo(CALC)
    ticket = depot.send(repo, repo.patch({"calc.py": FIXED}))
    result = depot.finish(ticket)
    assert result.verdict == "verified"
    assert depot.work(ticket).run_id == result.run_id
