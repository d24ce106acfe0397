"""What comes back from a worker is checked before it is filed."""

import io
import json
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest

from support.cargo import Depot, caller_in
from support.command import CALC, FIXED, WRONG
from verilane.contracts.errors import VerilaneError
from verilane.fleet import archives
from verilane.fleet.archives import pack_bundle, unpack_bundle
from verilane.fleet.homecoming import bring_home
from verilane.fleet.orders import find_delivery
from verilane.runs.apply import apply_run
from verilane.runs.history import is_own, open_run
from verilane.runs.seal import digests_of
from verilane.runs.shelves import runs_dir


@pytest.fixture
def done(tmp_path, make_repo):
    depot, repo = Depot(tmp_path), make_repo(CALC)
    ticket = depot.send(repo, repo.patch({"calc.py": FIXED}))
    depot.work(ticket)
    return depot, repo, ticket


def edit(folder, name, change):
    record = json.loads((folder / name).read_bytes())
    change(record)
    (folder / name).write_text(json.dumps(record))


def redeliver(depot, delivery, ticket, change, *, reseal=True):
    """Make `delivery`, after `change` to its folder, the result of `ticket`."""
    work = depot.worker / f"edit-{len(list(depot.worker.iterdir()))}"
    (folder := work / "run").mkdir(parents=True)
    depot.store.get_file(delivery.bundle, work / "bundle")
    unpack_bundle(work / "bundle", folder)
    change(folder)
    if reseal:
        edit(folder, "session.json", lambda session: session.update(digests=digests_of(folder)))
    pack_bundle(folder, work / "bundle")
    changes = {"job_id": ticket.job_id, "bundle": depot.store.put_file(work / "bundle")}
    depot.store.write(
        f"results/{ticket.job_id}", delivery.model_copy(update=changes).model_dump_json().encode()
    )


def request(**changes):
    return lambda folder: edit(folder, "request.json", lambda record: record.update(changes))


def settings(**changes):
    return lambda folder: edit(folder, "request.json", lambda record: record["settings"].update(changes))


@pytest.mark.slow
def test_a_bundle_that_is_not_whole_or_not_this_jobs_is_not_filed(done):
    depot, repo, ticket = done
    delivery = find_delivery(depot.store, ticket.job_id)
    other = depot.send(repo, repo.patch({"calc.py": WRONG}))
    for whose, change, reseal, problem in (
        (ticket, lambda folder: (folder / "verification.json").unlink(), True, "lacks verification.json"),
        (
            ticket,
            lambda folder: (folder / "changes.patch").write_text(""),
            False,
            "Changed since the verdict",
        ),
        (ticket, lambda f: edit(f, "session.json", lambda s: s.pop("digests")), False, "has no digests"),
        (ticket, settings(checks=[{"command": "true"}]), True, "differs in: checks"),
        (ticket, settings(allow_preexisting=True, timeout=9999), True, "allow_preexisting, timeout"),
        (ticket, request(head_commit="0" * 40), True, "base.patch is missing"),
        (other, lambda folder: None, True, "differs in: job_id, patch"),
        (other, request(job_id=other.job_id), True, "differs in: patch"),
    ):
        redeliver(depot, delivery, whose, change, reseal=reseal)
        with pytest.raises(VerilaneError, match=problem) as raised:
            bring_home(depot.store, whose)
        assert raised.value.code == "bad_result"
        assert list(runs_dir().iterdir()) == []
    redeliver(depot, delivery.model_copy(update={"run_id": "../x"}), ticket, lambda folder: None)
    with pytest.raises(VerilaneError, match="names no run"):
        bring_home(depot.store, ticket)


@pytest.mark.slow
def test_it_is_filed_once_with_the_senders_paths_and_settings(done):
    depot, repo, ticket = done
    redeliver(depot, find_delivery(depot.store, ticket.job_id), ticket, settings(sandbox="none", carry=["*"]))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: bring_home(depot.store, ticket), range(4)))
    [folder] = runs_dir().iterdir()
    filed = open_run(folder)
    assert results == [filed.result] * 4 and is_own(folder)
    assert filed.request.source == str(repo.root)
    assert (filed.request.settings.sandbox, filed.request.settings.carry) == ("auto", [])
    repo.write({"notes.txt": "moved on\n"})
    applied = anyio.run(apply_run, filed, caller_in(repo.root))
    assert (applied.status, applied.recheck.verdict, applied.recheck.worker) == ("applied", "verified", None)


@pytest.mark.slow
def test_someone_elses_job_is_judged_again_before_it_is_applied(done, tmp_path, monkeypatch):
    depot, repo, ticket = done
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "colleague"))
    folder = Path(bring_home(depot.store, ticket).run_dir)
    assert not is_own(folder)
    applied = anyio.run(apply_run, open_run(folder), caller_in(repo.root))
    assert applied.recheck.verdict == "verified"


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("../outside", tarfile.REGTYPE),
        ("logs/../../outside", tarfile.REGTYPE),
        ("sent-from-here", tarfile.REGTYPE),
        ("state/ladder.json", tarfile.REGTYPE),
        ("logs/link", tarfile.SYMTYPE),
        ("result.json", tarfile.LNKTYPE),
        ("logs/pipe", tarfile.FIFOTYPE),
    ],
)
def test_an_archive_may_hold_only_a_bundles_plain_files(tmp_path, name, kind):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, "../outside"
    with tarfile.open(tmp_path / "bundle", "w:gz") as tar:
        tar.addfile(member, io.BytesIO())
    (folder := tmp_path / "run").mkdir()
    with pytest.raises(VerilaneError, match="no file of a bundle"):
        unpack_bundle(tmp_path / "bundle", folder)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["bundle", "logs", "run"]


def test_an_archive_that_is_too_large_or_no_archive(tmp_path, monkeypatch):
    (tmp_path / "result.json").write_text("x" * 11)
    pack_bundle(tmp_path, tmp_path / "bundle")
    monkeypatch.setattr(archives, "MAX_BYTES", 10)
    for name, problem in (("bundle", "is over 10 bytes"), ("result.json", "no whole archive")):
        (folder := tmp_path / f"from-{name}").mkdir()
        with pytest.raises(VerilaneError, match=problem):
            unpack_bundle(tmp_path / name, folder)
