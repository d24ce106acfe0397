"""A job has one result, whatever happens to workers and to the store."""

import json
import signal
import socket
import subprocess
import sys
import threading

import anyio
import pytest

from support.cargo import Depot, caller_in
from support.command import CALC, FIXED, WRONG, environment
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.fleet import execution, outbox
from verilane.fleet.execution import carry_out
from verilane.fleet.homecoming import bring_home
from verilane.fleet.orders import find_receipt
from verilane.fleet.outbox import deliver_kept
from verilane.fleet.store import StoreUnavailableError, open_store
from verilane.fleet.withdrawal import withdraw
from verilane.runs.shelves import ids_on, runs_dir

pytestmark = pytest.mark.slow


@pytest.fixture
def depot(tmp_path):
    return Depot(tmp_path)


@pytest.fixture
def repo(make_repo):
    return make_repo(CALC)


@pytest.fixture
def ticket(depot, repo):
    return depot.send(repo, repo.patch({"calc.py": FIXED}))


def when(kind, act):
    return lambda event: act() if event.type == kind else None


def test_a_key_names_a_job_only_with_the_same_input(depot, repo):
    right, wrong = repo.patch({"calc.py": FIXED}), repo.patch({"calc.py": WRONG})
    first = depot.send(repo, right, key="a")
    assert depot.send(repo, right, key="a") == first
    others = [
        depot.send(repo, right, key="b"),
        depot.send(repo, wrong, key="a"),
        depot.send(repo, right, key="a", checks=["true"]),
        depot.send(repo, right),
        depot.send(repo, right),
    ]
    assert len({each.job_id for each in [first, *others]}) == 6


def test_a_worker_that_was_thought_dead_gives_no_second_result(depot, ticket):
    receipts, events = [], []

    def overtake():
        depot.allow(name="w2")
        other = threading.Thread(target=lambda: receipts.append(depot.work(ticket)))
        other.start()
        other.join()

    late = depot.work(ticket, observe=when("run.finished", overtake))
    assert late == receipts[0] == depot.work(ticket, observe=events.append)
    assert (late.worker, events) == ("w2", [])
    assert bring_home(depot.store, ticket, late).worker == "w2"
    assert ids_on(runs_dir()) == [late.run_id]


def test_a_result_waits_out_a_short_outage(depot, ticket, tmp_path, monkeypatch):
    away, deliver = tmp_path / "away", outbox.deliver

    def then_come_back(*args):
        try:
            return deliver(*args)
        except StoreUnavailableError:
            away.rename(depot.folder)
            raise

    monkeypatch.setattr(outbox, "deliver", then_come_back)
    receipt = depot.work(ticket, observe=when("run.finished", lambda: depot.folder.rename(away)))
    assert bring_home(depot.store, ticket, receipt).verdict == "verified"


@pytest.mark.parametrize("by", ["a retry", "the next start"])
def test_a_result_outlasts_a_long_outage(depot, ticket, tmp_path, monkeypatch, by):
    monkeypatch.setattr(execution, "UPLOAD_SECONDS", 0)
    with pytest.raises(StoreUnavailableError, match="w1 keeps the result"):
        depot.work(ticket, observe=when("run.finished", lambda: depot.folder.rename(tmp_path / "away")))
    (tmp_path / "away").rename(depot.folder)
    events = []
    with depot.as_worker():
        if by == "a retry":
            depot.work(ticket, observe=events.append)
        else:
            deliver_kept(open_store(str(depot.folder)))
        assert (events, deliver_kept(depot.store)) == ([], [])
    assert bring_home(depot.store, ticket).verdict == "verified"


def test_only_its_senders_wish_makes_a_job_cancelled(depot, ticket):
    async def shut_down():
        with anyio.CancelScope() as leaving:
            caller = caller_in(depot.worker, observe=when("command.started", leaving.cancel))
            await carry_out(depot.store, ticket, depot.house, caller)

    async def stopped():
        stop = anyio.CancelScope()
        caller = caller_in(depot.worker, observe=when("command.started", stop.cancel), stop=stop)
        await carry_out(depot.store, ticket, depot.house, caller)

    with depot.as_worker():
        anyio.run(shut_down)
        assert find_receipt(depot.store, ticket.job_id) is None
        assert ids_on(runs_dir()) == []
        anyio.run(stopped)
    assert bring_home(depot.store, ticket).verdict == "cancelled"


def test_only_its_sender_withdraws_a_job_and_fetches_nothing_for_that(depot, repo, tmp_path, monkeypatch):
    ticket = depot.send(repo, repo.patch({"calc.py": FIXED}), repo_url=f"file://{tmp_path}/absent.git")
    with monkeypatch.context() as colleague:
        colleague.setenv("XDG_STATE_HOME", str(tmp_path / "colleague"))
        with pytest.raises(VerilaneError, match="cancelled before any worker"):
            anyio.run(withdraw, depot.store, ticket)
    assert bring_home(depot.store, ticket, anyio.run(withdraw, depot.store, ticket)).verdict == "cancelled"


def test_a_cancellation_does_not_wait_for_a_server_that_is_silent(depot, repo, monkeypatch):
    monkeypatch.setattr(execution, "_GRACE_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    async def stopped():
        caller = caller_in(depot.worker, stop=anyio.CancelScope())

        async def stop_once_asked():
            await anyio.wait_readable(server)
            caller.stop.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(stop_once_asked)
            with pytest.raises(UsageError, match="cancelled while its repository"):
                await carry_out(depot.store, ticket, depot.house, caller)

    with socket.create_server(("127.0.0.1", 0)) as server:
        depot.allow(repo_urls=[url := f"http://127.0.0.1:{server.getsockname()[1]}/project.git"])
        ticket = depot.send(repo, repo.patch({"calc.py": FIXED}), repo_url=url)
        anyio.run(stopped)
    assert find_receipt(depot.store, ticket.job_id) is None


KILLED = """
import os, sys, anyio
from verilane.contracts.fleet import Ticket
from verilane.fleet.execution import HouseRules, carry_out
from verilane.fleet.store import open_store
from verilane.runs.plan import Caller
caller = Caller(observe=lambda event: event.type == "command.finished" and os.kill(os.getpid(), 9))
anyio.run(carry_out, open_store(sys.argv[1]), Ticket(job_id=sys.argv[2]), HouseRules(), caller)
"""


def test_a_retry_after_a_kill_starts_clean(depot, repo, tmp_path, monkeypatch):
    check = "test ! -e left.local && touch left.local"
    ticket = depot.send(repo, repo.patch({"calc.py": FIXED}), checks=[check])
    with depot.as_worker():
        argv = [sys.executable, "-c", KILLED, depot.folder, ticket.job_id]
        assert subprocess.run(argv, env=environment({"TMPDIR": str(tmp_path)})).returncode == -signal.SIGKILL
    assert find_receipt(depot.store, ticket.job_id) is None
    assert depot.finish(ticket).verdict == "verified"


def test_a_job_that_is_absent_changed_or_newer(depot, ticket):
    path = depot.folder / "jobs" / ticket.job_id
    record = json.loads(path.read_bytes())
    for text, problem in (
        (json.dumps(record | {"base_tree": "0" * 40}), "is damaged"),
        (json.dumps(record)[:50], "is damaged"),
        (json.dumps(record | {"schema_version": 99}), "Upgrade the worker"),
    ):
        path.write_text(text)
        with pytest.raises(UsageError, match=problem):
            depot.work(ticket)
    path.unlink()
    with pytest.raises(UsageError, match="need the sender's --store"):
        depot.work(ticket)
