"""A batch on a real Temporal server, through a worker's death and the server's."""

import os
import re
import resource
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

import verilane
from support.command import environment
from support.fleets import cluster, history, mixed_patches, until
from verilane.fleet.orders import find_receipt
from verilane.fleet.store import open_store
from verilane.runs.shelves import runs_dir

pytestmark = pytest.mark.real

GATES = int(os.environ.get("VERILANE_TEST_GATES", "200"))
SAME = {"verdict", "terminal_reason", "base_commit", "patch_sha256", "changed_files", "findings", "evidence"}
INCIDENTAL = {"seconds", "baseline_cached"}


def essence(result):
    return result.model_dump(include=SAME), [check.model_dump(exclude=INCIDENTAL) for check in result.checks]


def in_hand(worker):
    log = worker.log
    return set(re.findall(r"Took job (\w+)", log)) - set(re.findall(r"Finished job (\w+)", log))


def kill_while_it_works(worker, store):
    """Returns the jobs that it held, which had no result. It is frozen first, so that this is certain."""
    until(lambda: in_hand(worker), "a job")
    os.kill(worker.pid, signal.SIGSTOP)
    if held := {job for job in in_hand(worker) if not find_receipt(store, job)}:
        return worker.kill() or held
    return os.kill(worker.pid, signal.SIGCONT)


@pytest.fixture
def many_files():
    """Each waiting call holds a few."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8192)), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_every_gate_has_one_result_though_a_worker_is_killed(tmp_path, make_repo, many_files, monkeypatch):
    monkeypatch.setenv("PATH", environment()["PATH"])  # The workers' own.
    files, settings, patches = mixed_patches(GATES)
    repo, sending = make_repo(files), threading.Semaphore(4)

    def gate(patch, fleet=None):
        """All may wait at once, but only a few are being sent."""
        with ExitStack() as sent:
            sent.enter_context(sending)
            how = {"directory": repo.root, "fleet": fleet, "on_event": lambda _: sent.close()}
            return verilane.gate(patch, **how, **settings)

    with ThreadPoolExecutor(GATES) as pool, cluster(tmp_path) as fleet:
        store, results = open_store(fleet.fleet.store), Path(fleet.fleet.store, "results")
        doomed, survivor = fleet.worker("--jobs", 2), fleet.worker("--jobs", 2)
        pending = [pool.submit(gate, patch, fleet.fleet) for _, patch in patches]
        until(lambda: len(list(results.glob("[!.]*"))) >= GATES // 2, "half of the results", 1200)
        held = until(lambda: kill_while_it_works(doomed, store), "a job in hand")
        there = [each.result(1200) for each in pending]
        jobs = {verilane.open_bundle(result).request.job_id: result for result in there}
        events = [event for job in held for event in history(fleet.fleet, job).events]

    assert len(jobs) == GATES
    assert sorted(path.name for path in results.glob("[!.]*")) == sorted(jobs)
    assert {job: find_receipt(store, job).run_id for job in jobs} == {j: r.run_id for j, r in jobs.items()}
    assert sorted(path.name for path in runs_dir().glob("[!.]*")) == sorted(each.run_id for each in there)
    assert {result.worker for result in there} == {"w1", "w2"}
    assert {jobs[job].worker for job in held} == {"w2"}
    assert sum(event.HasField("activity_task_timed_out_event_attributes") for event in events) >= len(held)
    finished = Counter(re.findall(r"Finished job (\w+)", doomed.log + survivor.log))
    assert all(finished[job] == 1 for job in held)

    with ThreadPoolExecutor(2) as pool:
        here = list(pool.map(gate, [patch for _, patch in patches]))
    assert [result.verdict for result in here] == [verdict for verdict, _ in patches]
    assert list(map(essence, there)) == list(map(essence, here))


@pytest.mark.parametrize("durable", [True, False], ids=["with its database", "with nothing remembered"])
def test_a_restart_of_temporal_loses_nothing(tmp_path, make_repo, durable):
    files, settings, patches = mixed_patches(8)
    repo, said = make_repo(files), []
    with ThreadPoolExecutor(8) as pool, cluster(tmp_path, durable=durable) as fleet:
        how = {"directory": repo.root, "fleet": fleet.fleet, "on_event": said.append, **settings}
        pending = [pool.submit(verilane.gate, patch, **how) for _, patch in patches]
        until(lambda: sum("The fleet has job" in each.text for each in said) == 8, "all to be sent")
        worker = fleet.worker("--jobs", 1)
        worker.wait_for("Finished job")
        fleet.server.kill()
        assert worker.log.count("Finished job") < 8
        fleet.start_server()
        assert [each.result(600).verdict for each in pending] == [verdict for verdict, _ in patches]
    assert len(list(Path(fleet.fleet.store, "results").iterdir())) == 8
