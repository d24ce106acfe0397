"""A real server in front of a real Temporal server and a worker."""

import json
import os
import signal
from pathlib import Path

import pytest

from support.fleets import cluster, free_port
from support.served import refusal, until
from verilane.host.places import state_dir

pytestmark = pytest.mark.real


def job_of(run):
    return json.loads((state_dir() / "served/default/runs" / run / "entry.json").read_text())["job"]


def test_a_job_outlives_restarts_and_runs_once(start, repo, fix, tmp_path, endless):
    with cluster(tmp_path / "fleet") as fleet:
        with start(*fleet.flags) as server:
            assert refusal(server.post("run", task="x", approvals=True)) == (403, "setting_refused")
            runs = [server.create("gate", patch=fix), server.create("run", task="Fix it.")]
            jobs = [until(lambda run=run: job_of(run)) for run in runs]
            assert server.stop() == 0
        repo.commit({"notes.txt": "The repository has moved on.\n"})
        with start(*fleet.flags) as server:
            assert [server.status(run)["state"] for run in runs] == ["running"] * 2
            server.stop(signal.SIGKILL)
        fleet.worker("--offer", "native:scripted")
        with start(*fleet.flags) as server:
            for run in runs:
                events, status = list(server.follow(run)), server.status(run)
                assert (status["verdict"], status["result"]["worker"]) == ("verified", "w1"), status
                assert [each["bundle"] for each in events if each["type"] == "run.started"] == status[
                    "bundles"
                ]
            for shelf in ("jobs", "results"):
                assert sorted(os.listdir(Path(fleet.fleet.store, shelf))) == sorted(jobs)

            slow = server.create("gate", patch=endless)
            first = until(lambda: job_of(slow))
            server.http.post(f"/v1/runs/{slow}/cancel")
            assert server.ended(slow)["state"] == "cancelled"
            server.http.post(f"/v1/runs/{slow}/resume")
            assert until(lambda: job_of(slow)) != first
            server.http.post(f"/v1/runs/{slow}/cancel")

            (runtime,) = server.http.get("/v1/server").json()["runtimes"]
            status = server.ended(server.create("compare", task="Fix it.", runtimes=[runtime], samples=2))
            assert (status["verdict"], len(status["bundles"])) == ("verified", 2), status


def test_cancelling_a_run_that_waits_to_attach_again_ends_its_job(start, fix, tmp_path):
    with cluster(tmp_path / "fleet") as fleet:
        with start(*fleet.flags) as server:
            runs = [server.create("gate", patch=fix) for _ in range(2)]
            jobs = [until(lambda run=run: job_of(run)) for run in runs]
        with start(*fleet.flags, "--jobs", "1") as server:
            assert [server.status(run)["state"] for run in runs] == ["running", "queued"]
            server.http.post(f"/v1/runs/{runs[1]}/cancel")
            assert server.ended(runs[1])["state"] == "cancelled"
            assert os.listdir(Path(fleet.fleet.store, "results")) == jobs[1:]


def test_an_unreachable_fleet_is_named_and_the_run_can_be_resumed(start, fix, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    (tmp_path / "store").mkdir()
    with start("--temporal", address, "--store", tmp_path / "store") as server:
        run = server.create("gate", patch=fix)
        status = server.ended(run)
        assert (status["state"], address in status["error"]["message"]) == ("aborted", True)
    with start() as server:
        server.http.post(f"/v1/runs/{run}/resume")
        assert server.ended(run)["verdict"] == "verified"
