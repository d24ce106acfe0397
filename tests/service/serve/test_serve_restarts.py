"""Real servers are stopped, killed and started again on one queue."""

import json
import signal
from pathlib import Path

import pytest

from support.command import CALC, CHECK, verilane
from support.fake_cli import install_fake_codex
from support.served import PATIENCE, refusal, serving, until
from verilane.host.places import state_dir

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])
def test_every_run_is_finished_queued_or_resumable(start, fix, endless, how):
    with start() as server:
        done = server.ended(server.create("gate", key="first", patch=fix))
        agent = server.held()
        gate = server.create("gate", patch=endless)
        server.reach(gate, "command.started")
        waiting = [server.create("gate", patch=fix) for _ in range(2)]
        cursor = server.reach(agent, "approval.requested")["cursor"]
        token = server.token
        assert server.stop(how) == (0 if how == signal.SIGTERM else -how)

    with start("--jobs", 1) as server:
        assert (server.token, server.status(done["id"])) == (token, done)
        repeat = server.post("gate", key="first", patch=fix)
        assert (repeat.status_code, repeat.json()["id"]) == (200, done["id"])
        assert refusal(server.post("gate", key="first", commits="a..b")) == (409, "idempotency_conflict")
        first, second = map(server.ended, waiting)
        assert (first["verdict"], second["verdict"]) == ("verified", "verified")
        assert first["bundles"] < second["bundles"]
        for run in (agent, gate):
            assert (server.status(run)["state"], server.status(run)["verdict"]) == ("interrupted", None)

        server.http.post(f"/v1/runs/{agent}/resume").raise_for_status()
        until(lambda: (status := server.status(agent))["approvals"] or status["state"] == "finished")
        if server.status(agent)["approvals"]:
            server.answer(agent)
        rest = [each for each in server.follow(agent, after=cursor) if "seq" in each]
        assert [each["seq"] for each in rest] == [int(cursor) + 1 + n for n in range(len(rest))]
        assert not [each for each in rest if each.get("tool") == "write_file"]
        assert (server.status(agent)["verdict"], len(server.status(agent)["bundles"])) == ("verified", 1)

        server.http.post(f"/v1/runs/{gate}/resume").raise_for_status()
        until(lambda: len(server.status(gate)["bundles"]) == 2)


@pytest.mark.parametrize("nohup", [False, True])
def test_a_hang_up_stops_it_in_good_order_except_under_nohup(start, nohup):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else signal.SIG_DFL)
    try:
        with start() as server:
            run = server.held()
            server.process.send_signal(signal.SIGHUP)
            if nohup:
                server.answer(run)
                assert server.ended(run)["verdict"] == "verified"
            else:
                assert server.process.wait(PATIENCE) == 0
                assert f"{run} interrupted" in server.log.read_text()
    finally:
        signal.signal(signal.SIGHUP, before)


def test_a_run_that_cannot_go_on_says_so_and_starts_afresh(repo, tmp_path):
    program = install_fake_codex(tmp_path / "bin", "sleep 600")
    env = {"PATH": f"{program.parent}:/usr/bin:/bin", "CODEX_HOME": str(tmp_path / "codex")}
    flags = ["--repo", repo.root, "--check", CHECK, "-r", "codex", "--personal"]
    with serving(tmp_path, *flags, env=env) as server:
        run = server.create("run", task="Fix it.")
        server.reach(run, "tool.started")
        server.stop(signal.SIGKILL)
    install_fake_codex(tmp_path / "bin", "sed -i s/-/+/ calc.py")
    with serving(tmp_path, *flags, env=env) as server:
        server.http.post(f"/v1/runs/{run}/resume")
        status = server.ended(run)
        assert (status["state"], status["error"]["code"]) == ("aborted", "resume_unsafe")
        assert "afresh=true" in status["error"]["message"]
        server.http.post(f"/v1/runs/{run}/resume", params={"afresh": True})
        assert (server.ended(run)["verdict"], server.status(run)["error"]) == ("verified", None)


def test_what_is_found_at_a_start_is_checked_again(start, repo, fix, tmp_path):
    with start("--jobs", 1) as server:
        done, damaged = (server.ended(server.create("gate", patch=fix))["id"] for _ in range(2))
        server.held()
        waiting = server.create("run", task="Fix it.")
    # As if it had been killed between the verdict and its own record of it.
    entry = state_dir() / "served/default/runs" / done / "entry.json"
    entry.write_text(json.dumps({**json.loads(entry.read_text()), "state": "running"}))
    (entry.parent.with_name(damaged) / entry.name).write_text("")
    with serving(tmp_path, "--repo", repo.root) as server:
        assert (server.status(done)["state"], server.status(done)["verdict"]) == ("finished", "verified")
        assert server.ended(waiting)["error"]["code"] == "runtime_refused"
        assert f"{damaged} is left out" in server.log.read_text()
        assert refusal(server.post("gate", patch=fix)) == (400, "no_checks")


def test_a_run_goes_on_only_under_the_settings_of_today(start):
    with start("--check-env", "SKIP=1") as server:
        run = server.held()
    with start("--deny", "calc.py") as server:
        server.http.post(f"/v1/runs/{run}/resume")
        error = server.ended(run)["error"]
    assert error["code"] == "settings_changed"
    assert "(deny, check_env)" in error["message"] and "afresh=true" in error["message"]


def test_a_personal_run_or_a_withdrawn_repositorys_is_kept_and_not_served(start, make_repo, fix):
    other = ["--repo", make_repo(CALC, "other").root]
    with start(*other) as server:
        shown, withdrawn = (
            server.create("gate", repository=name, patch=fix) for name in ("project", "other")
        )
        server.ended(shown), server.ended(withdrawn)
    with start("--personal", *other) as server:
        assert server.status(withdrawn)["verdict"] == "verified"
        personal = server.held()
    with start() as server:
        assert [each["id"] for each in server.http.get("/v1/runs").json()["runs"]] == [shown]
        for run in (withdrawn, personal):
            answers = [server.http.get(f"/v1/runs/{run}{part}") for part in ("", "/events", "/artifacts")]
            answers.append(server.http.post(f"/v1/runs/{run}/resume"))
            assert set(map(refusal, answers)) == {(404, "unknown_run")}
        assert "another repository: 2." in server.log.read_text()


def test_a_personal_server_takes_neither_a_guests_token_nor_a_guests_queue(start):
    with start("--jobs", 1) as server:
        server.held()
        theirs, ours = (server.create("run", task="Fix it.") for _ in range(2))
        guest = server.headers
    with start("--personal") as server:
        assert refusal(server.http.get("/v1/runs", headers=guest)) == (401, "unauthorized")
        status = server.ended(theirs)
        assert (status["state"], status["error"]["code"], status["bundles"]) == ("aborted", "guest_run", [])
        server.http.post(f"/v1/runs/{ours}/resume").raise_for_status()
        assert server.ended(ours)["verdict"] == "verified"
    with start() as server:
        server.http.post(f"/v1/runs/{theirs}/resume", headers=guest).raise_for_status()
        assert server.ended(theirs)["verdict"] == "verified"


def test_two_servers_do_not_share_a_queue(shared, tmp_path):
    flags = ["--repo", shared.repo.root]
    done = verilane("serve", "--port", 0, *flags, cwd=tmp_path, env=shared.env)
    assert (done.code, "Another server has the queue" in done.err) == (2, True)
    run = shared.ended(shared.create("gate", patch=shared.fix))["id"]
    with serving(tmp_path, *flags, "--name", "other", env=shared.env) as other:
        assert other.token != shared.token
        assert refusal(other.http.get(f"/v1/runs/{run}")) == (404, "unknown_run")


def test_gc_beside_a_server(start, repo, fix):
    with start("--jobs", 1) as server:
        done = server.ended(server.create("gate", key="k", patch=fix))
        working = server.held()
        waiting, dropped = (server.create("gate", patch=fix) for _ in range(2))
        server.http.post(f"/v1/runs/{dropped}/cancel")

        def collect(*flags):
            removed = verilane("gc", "--json", *flags, cwd=repo.root).json["removed"]
            return {Path(each["path"]).name for each in removed if each["kind"] == "served_run"}

        assert collect() == set()
        assert collect("--keep", 0) == {done["id"]}
        assert collect("--older-than", "2999-01-01") == {dropped}
        assert [each["id"] for each in server.http.get("/v1/runs").json()["runs"]] == [waiting, working]
        assert refusal(server.http.get(f"/v1/runs/{done['id']}")) == (404, "unknown_run")
        assert server.post("gate", key="k", patch=fix).status_code == 201
        server.answer(working)
        assert [server.ended(run)["verdict"] for run in (working, waiting)] == ["verified"] * 2
