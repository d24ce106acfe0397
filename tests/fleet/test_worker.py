"""Real workers on a real Temporal server. The only agent is a shell script that speaks Codex's protocol."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from temporalio.api.enums.v1 import EventType

import verilane
from support import command
from support.command import CALC, CHECK, FIXED, VERILANE, environment
from support.fake_cli import install_fake_codex
from support.fleets import Process, cluster, history, is_polled, last_heartbeat, until
from support.manual import examples
from support.needs import missing
from verilane.fleet.client import Link

pytestmark = pytest.mark.real

FIX = "printf 'def add(a, b):\\n    return a + b\\n' > calc.py"
STALL = f"{FIX}; touch ~/.codex/started; sleep 600"
NAPPING = {"checks": [f"sleep $NAP; {CHECK}"], "check_env": ["NAP"]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("fleet")) as made:
        yield made


@pytest.fixture
def fleet(server, tmp_path):
    """Each test has a namespace, since the server still answers the polls of a dead worker."""
    server.enter_namespace(tmp_path.name)
    yield server
    server.dismiss()


@pytest.fixture
def repo(make_repo):
    return make_repo(CALC)


class Job:
    def __init__(self, pool, call, what, **how):
        self.said, self.cancel = [], verilane.Cancel()
        self._future = pool.submit(call, what, on_event=self._hear, cancel=self.cancel, **how)

    def _hear(self, event):
        if event.type == "agent.notice":
            self.said.append(event.text)

    def hears(self, words):
        found = until(lambda: [text for text in self.said if words in text] or self._future.done(), words)
        assert found is not True, self._future.result()
        return found[0]

    @property
    def id(self):
        return re.search(r"job (\w+)", self.hears("The fleet has"))[1]

    @property
    def result(self):
        return self._future.result(300)


@pytest.fixture
def send(fleet, repo):
    """A gate of the right patch or, with `runtime`, a task."""
    jobs, patch = [], repo.patch({"calc.py": FIXED})

    def start(**how):
        call, what = (verilane.run, "Mend the quokka.") if "runtime" in how else (verilane.gate, patch)
        how = {"checks": [CHECK], "directory": repo.root, "fleet": fleet.fleet, **how}
        jobs.append(Job(pool, call, what, **how))
        return jobs[-1]

    with ThreadPoolExecutor(8) as pool:
        yield start
        for job in jobs:
            job.cancel.cancel()


@pytest.fixture
def agent(fleet, tmp_path):
    """A worker whose `codex` runs this script."""

    def start(script, *args, env=None, offer="codex"):
        home = tmp_path / f"home{len(fleet.workers)}"
        (home / ".codex").mkdir(parents=True)
        program = install_fake_codex(home / "tools/bin", script)
        own = {"HOME": str(home), "CODEX_HOME": str(home / ".codex")}
        own["PATH"] = f"{program.parent}:/usr/bin:/bin"
        flags = ["--offer", offer, "--share-login", "codex", "--heartbeat", 0.2, *args]
        worker = fleet.worker(*flags, env={**own, **(env or {})})
        worker.program, worker.started = program, (home / ".codex/started").exists
        return worker

    return start


def napper(fleet, seconds, *args):
    return fleet.worker("--check-env", "NAP", "--heartbeat", 0.2, *args, env={"NAP": str(seconds)})


def count(fleet, job, kind):
    wanted = EventType.Value(f"EVENT_TYPE_{kind}")
    return sum(event.event_type == wanted for event in history(fleet.fleet, job.id).events)


def test_the_manuals_example(fleet, repo, tmp_path):
    serve, use = (examples("fleet", "sh")[n] for n in (1, 2))
    (repo.root.parent / "fix.patch").write_bytes(repo.patch({"calc.py": FIXED}))

    def here(text):
        return text.replace("localhost:7233", fleet.address).replace("/srv/verilane", fleet.fleet.store)

    env = environment({"TEMPORAL_NAMESPACE": fleet.fleet.namespace})
    fleet.workers.append(
        Process(["sh", "-c", f"exec {here(serve)}"], tmp_path / "w", env, "Waiting for jobs")
    )
    done = subprocess.run(["sh", "-ec", here(use)], cwd=repo.root, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert repo.read("calc.py") == FIXED
    assert "Finished job" in fleet.workers[-1].log


def test_a_job_waits_for_a_worker_with_all_its_rungs(send, agent, tmp_path):
    (script := tmp_path / "model.json").write_text(json.dumps({"steps": [{"say": "I give up."}]}))
    partial = agent(FIX)
    assert "Offers codex" in partial.log
    job = send(runtime=[f"native:scripted/{script}", "codex"])
    assert "No worker is polling for codex and native:scripted" in job.hears("No worker")
    agent(FIX, offer="codex,native:scripted")
    assert job.result.verdict == "verified"
    assert [each.runtime for each in job.result.attempts][-1] == "codex"
    assert "Took job" not in partial.log


def test_caps_hold_and_cancellation_keeps_the_partial_patch(fleet, send, agent):
    worker = agent(STALL, "--jobs", 2, offer="codex=1")
    first = send(runtime="codex")
    first.hears("has it (agent)")
    until(worker.started, "the agent's edit")
    second = send(runtime="codex")
    assert second.id != first.id
    assert send().result.verdict == "verified"  # The other seat is free for a gate.
    assert second.id not in worker.log

    second.cancel.cancel()
    assert (second.result.verdict, second.result.changed_files) == ("cancelled", [])
    first.cancel.cancel()
    assert (first.result.verdict, first.result.changed_files) == ("cancelled", ["calc.py"])
    assert b"+    return a + b" in Path(first.result.run_dir, "changes.patch").read_bytes()


def test_a_full_worker_holds_no_job_that_another_could_start(fleet, send, agent):
    full = agent(STALL, "--jobs", 1)
    until(lambda: is_polled(fleet.fleet) and is_polled(fleet.fleet, "codex"), "a poll on each queue")
    send(runtime="codex").hears("has it (agent)")
    job = send()  # The full worker's poll for gates is still open, and gets it.
    until(lambda: count(fleet, job, "ACTIVITY_TASK_FAILED"), "the job to come back")
    fleet.worker()
    assert job.result.verdict == "verified"
    assert job.id not in full.log


def test_a_queue_is_not_polled_for_a_seat_that_is_taken(fleet, send):
    fleet.worker("--jobs", 1)
    jobs = [send() for _ in range(3)]
    assert [job.result.verdict for job in jobs] == ["verified"] * 3
    assert [count(fleet, job, "ACTIVITY_TASK_SCHEDULED") for job in jobs] == [1, 1, 1]


def test_a_job_is_cancelled_with_no_worker_at_all(fleet, send):
    job = send(**NAPPING)
    job.hears("No worker is polling for gates")
    job.cancel.cancel()
    assert (job.result.verdict, job.result.checks) == ("cancelled", [])
    assert count(fleet, job, "WORKFLOW_EXECUTION_TERMINATED") == 1


def test_one_signal_drains(fleet, send, agent):
    worker = agent(
        f"touch ~/.codex/started; until [ -e ~/.codex/go ]; do sleep 0.1; done; {FIX}", "--jobs", 2
    )
    job = send(runtime="codex")
    until(worker.started, "the agent")
    worker.terminate()
    worker.wait_for("Draining. Jobs in hand: 1")
    late = send().id
    (worker.program.parents[2] / ".codex/go").touch()
    assert (job.result.verdict, worker.wait()) == ("verified", 0)
    assert late not in worker.log


def test_two_signals_hand_a_job_back(fleet, send):
    leaving = napper(fleet, 600)
    job = send(**NAPPING)
    job.hears("has it (")
    leaving.terminate()
    leaving.wait_for("Draining")
    leaving.terminate()
    assert leaving.wait() == 0
    assert f"Handed job {job.id} back" in leaving.log
    napper(fleet, 0)
    assert (job.result.verdict, job.result.worker) == ("verified", f"w{len(fleet.workers)}")


def test_an_agent_is_paid_for_twice_at_most(fleet, send, agent, monkeypatch):
    monkeypatch.setattr(Link, "agent_silence", 5)
    handing, job = agent(STALL), send(runtime="codex")
    until(handing.started, "the first try")
    handing.terminate()
    handing.wait_for("Draining")
    handing.terminate()
    dying = agent(STALL)
    until(dying.started, "the second try")
    until(lambda: last_heartbeat(fleet.fleet, job.id) == ["agent", True], "word of it")
    dying.kill()
    spare = agent(FIX)
    with pytest.raises(
        verilane.VerilaneError, match=r"in 2 tries\. The last: its worker fell silent"
    ) as raised:
        _ = job.result
    assert raised.value.code == "workers_failed"
    assert "Took job" not in spare.log


def test_a_worker_that_lost_its_cli_stands_aside_until_it_is_back(send, agent):
    worker = agent(FIX)
    away = worker.program.rename(worker.program.with_name("away"))
    job = send(runtime="codex")
    worker.wait_for("Taking no jobs until this is mended: This worker cannot offer codex")
    away.rename(worker.program)
    assert job.result.verdict == "verified"
    assert worker.log.count("Took job") == 2


def test_a_job_goes_elsewhere_from_a_worker_whose_disk_fails(fleet, send):
    broken = fleet.worker()
    shutil.rmtree(broken.folder / "state")
    (broken.folder / "state").touch()
    job = send()
    broken.wait_for("goes back")
    fleet.worker()
    assert (job.result.verdict, job.result.worker) == ("verified", f"w{len(fleet.workers)}")
    assert broken.log.count("Took job") == 1


def test_a_sandbox_that_broke_gives_no_verdict(fleet, send, tmp_path):
    real = shutil.which("bwrap") or missing("bubblewrap")
    (bwrap := tmp_path / "bin/bwrap").parent.mkdir()
    bwrap.write_text(f'#!/bin/sh\nexec {real} "$@"\n')
    bwrap.chmod(0o755)
    broken = fleet.worker("--sandbox", "bwrap", env={"PATH": f"{bwrap.parent}:/usr/bin:/bin"})
    bwrap.write_text("#!/bin/sh\nexit 1\n")
    job = send()
    broken.wait_for("goes back")
    fleet.worker()
    assert (job.result.verdict, job.result.worker) == ("verified", f"w{len(fleet.workers)}")


def test_neither_a_verdict_nor_a_bad_job_is_tried_again(fleet, send):
    fleet.worker()
    failed, refused = send(checks=["false"]), send(setup=["true"])
    with pytest.raises(verilane.UsageError, match=r"does not allow .*setup"):
        _ = refused.result
    assert failed.result.verdict == "failed"
    assert [count(fleet, job, "ACTIVITY_TASK_SCHEDULED") for job in (failed, refused)] == [1, 1]


def test_a_cancellation_does_not_wait_for_a_worker_that_waits_for_the_store(fleet, send, agent, tmp_path):
    worker, store = agent(STALL), Path(fleet.fleet.store)
    job = send(runtime="codex")
    until(worker.started, "the agent")
    away = store.rename(store.with_name("away"))
    try:
        job.cancel.cancel()
        with pytest.raises(verilane.VerilaneError, match=f"waiting for the store.*verilane fetch {job.id}"):
            _ = job.result
    finally:
        away.rename(store)
    worker.wait_for("Finished job")
    assert worker.log.count("is waiting for the store. Cannot use the store") == 1
    fetched = command.verilane("fetch", job.id, "--store", store, "--json", cwd=tmp_path).json
    assert (fetched["verdict"], fetched["changed_files"]) == ("cancelled", ["calc.py"])


def test_a_cancellation_gives_up_on_a_worker_that_does_not_finish(fleet, send, monkeypatch):
    monkeypatch.setattr(Link, "wind_down", 0)
    napper(fleet, 600, "--heartbeat", 10)
    (job := send(**NAPPING)).hears("has it")
    job.cancel.cancel()
    with pytest.raises(verilane.VerilaneError, match=f"not done with it.*verilane fetch {job.id}"):
        _ = job.result


def test_a_dead_clients_job_can_be_fetched(fleet, repo, tmp_path):
    (patch := tmp_path / "fix.patch").write_bytes(repo.patch({"calc.py": FIXED}))
    argv = [*VERILANE, "gate", "-C", repo.root, "--patch", patch, "--check", CHECK, *fleet.flags]
    client = Process(argv, tmp_path / "client", environment(), "The fleet has job")
    client.kill()
    job = re.search(r"has job (\w+)", client.log)[1]

    def fetch(*flags):
        return command.verilane("fetch", job, "--json", *flags, cwd=tmp_path)

    assert fetch("--store", fleet.fleet.store).json["error"]["code"] == "job_unfinished"
    worker = fleet.worker()
    waited = fetch(*fleet.flags)
    assert waited.ending == (0, "verified", "verified")
    assert fetch("--store", fleet.fleet.store).json == waited.json
    assert worker.log.count("Took job") == 1


def test_history_is_small_and_holds_nothing_of_the_job(fleet, send, agent, repo):
    key = "dummy-key-for-the-wombat"
    worker = agent(
        f"{FIX}; echo $CODEX_API_KEY; seq 50000 > numbat.txt",
        "--pass-env",
        "CODEX_API_KEY",
        env={"CODEX_API_KEY": key},
    )
    job = send(runtime="codex", pass_env=["CODEX_API_KEY"])
    assert (job.result.verdict, job.result.changed_files) == ("verified", ["calc.py", "numbat.txt"])
    until(lambda: count(fleet, job, "WORKFLOW_EXECUTION_COMPLETED"), "the workflow's end")
    events = history(fleet.fleet, job.id).events
    data = b"".join(event.SerializeToString() for event in events)
    assert job.id.encode() in data
    for private in (key, "quokka", "numbat", "calc.py", "a + b", CHECK, str(repo.root), fleet.fleet.store):
        assert private.encode() not in data
    assert len(events) == 11
    assert len(data) < 4000
    assert key not in worker.log


def test_a_worker_refuses_to_start_on_what_it_cannot_prove(fleet, tmp_path):
    program = install_fake_codex(tmp_path / "tools/bin", FIX)
    env = {"PATH": f"{program.parent}:/usr/bin:/bin", "HOME": str(tmp_path), "CODEX_API_KEY": "dummy"}
    env |= {"CODEX_HOME": str(tmp_path / ".codex"), "OPENAI_API_KEY": ""}
    for flags, words in [
        # A job need not ask for the key, and would then spend the subscription.
        (["--offer", "codex", "--pass-env", "CODEX_API_KEY"], "is a personal subscription"),
        (["--offer", "native:openai"], "There is no key for openai"),
        (["--namespace", "absent"], "has no namespace `absent`"),
        (["--store", tmp_path / "absent"], "is no folder"),
        (["--sandbox", "seatbelt"], "sandbox does not work here"),
    ]:
        done = command.verilane("worker", *fleet.flags, *flags, cwd=tmp_path, env=env)
        assert done.code in (2, 126)
        assert words in done.err
