"""Runs as a resource, on a real server. Only the models are scripted."""

import base64
import hashlib
import json
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.command import CHECK, FIXED, WRONG, environment, verilane
from support.manual import examples
from support.needs import missing
from support.repos import write
from support.served import ASK, DONE, FIX, refusal, script, serving

pytestmark = pytest.mark.slow


def test_a_gate_has_its_bundles_verdict_and_files(shared):
    answer = shared.post("gate", patch=shared.fix)
    run = answer.json()["id"]
    assert (answer.status_code, answer.headers["location"]) == (201, f"/v1/runs/{run}")
    status = shared.ended(run)
    assert (status["state"], status["verdict"], status["exit_code"]) == ("finished", "verified", 0)
    shown = verilane("show", *status["bundles"], "--json", cwd=shared.repo.root, env=shared.env)
    assert shown.json == status["result"]

    base, bundle = f"/v1/runs/{run}/artifacts", Path(status["result"]["run_dir"])
    listed = {each["name"]: each["bytes"] for each in shared.http.get(base).json()["artifacts"]}
    assert {"result.json", "changes.patch", "events.jsonl"} < listed.keys()
    assert any(name.startswith("logs/") for name in listed)
    for name, size in listed.items():
        file = shared.http.get(f"{base}/{name}")
        assert (file.content, len(file.content)) == ((bundle / name).read_bytes(), size)
        assert file.headers["content-type"] == "application/octet-stream"
        assert file.headers["x-content-type-options"] == "nosniff"
        assert file.headers["content-disposition"].startswith("attachment")

    (bundle / "logs/link.log").symlink_to(shared.repo.root / "notes.txt")
    for name in ("request.json", "logs", "logs/link.log", "%2e%2e/%2e%2e/served/default/token", "%00"):
        assert refusal(shared.http.get(f"{base}/{name}")) == (404, "unknown_artifact"), name
    for action, code in (("cancel", "run_finished"), ("resume", "not_resumable")):
        assert refusal(shared.http.post(f"/v1/runs/{run}/{action}")) == (409, code)

    (bundle / "verification.json").unlink()
    status = shared.status(run)
    assert (status["verdict"], status["error"]["code"]) == (None, "bundle_incomplete")


def test_commits_and_bytes_are_gated(shared):
    repo = shared.repo
    latin = repo.patch({"calc.py": b"# coding: latin-1\n# \xe9\n" + WRONG.encode()})
    repo.git("checkout", "-qb", "fix")
    repo.commit({"calc.py": FIXED})
    repo.git("checkout", "-q", "main")
    good = shared.create("gate", commits="main..fix")
    bad = shared.create("gate", patch_base64=base64.encodebytes(latin).decode())
    assert [shared.ended(run)["verdict"] for run in (good, bad)] == ["verified", "failed"]
    assert b"+# \xe9\n" in shared.http.get(f"/v1/runs/{bad}/artifacts/changes.patch").content

    first = shared.http.get("/v1/runs", params={"limit": 1}).json()
    rest = shared.http.get("/v1/runs", params={"before": bad, "state": "finished"}).json()
    assert ([each["id"] for each in first["runs"]], first["more"]) == ([bad], True)
    assert (rest["runs"][0]["id"], rest["runs"][0]["verdict"]) == (good, "verified")


def test_a_comparison_names_its_winner_and_resumes_its_stream_anywhere(shared):
    run = shared.create("compare", task="Fix it.", runtimes=shared.runtimes)
    live = [each for each in shared.follow(run) if "cursor" in each]
    status = shared.status(run)
    winner = status["comparison"]["winner"]
    assert (status["verdict"], len(status["bundles"])) == ("verified", 2)
    patch = shared.http.get(f"/v1/runs/{run}/artifacts/{winner}/changes.patch").content
    assert hashlib.sha256(patch).hexdigest() == status["comparison"]["candidates"][0]["patch_sha256"]

    def names(events):
        return sorted((each["bundle"], each["seq"]) for each in events if "cursor" in each)

    for cut in range(0, len(live), 5):
        assert names(shared.follow(run, after=live[cut]["cursor"])) == names(live[cut + 1 :])


def test_repeats_at_once_make_one_run(shared):
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda _: shared.post("gate", key="k1", patch=shared.fix), range(12)))
    assert sorted(each.status_code for each in answers) == [200] * 11 + [201]
    (run,) = {each.json()["id"] for each in answers}
    assert len(shared.ended(run)["bundles"]) == 1
    assert refusal(shared.post("gate", key="k1", patch=shared.fix + "\n")) == (409, "idempotency_conflict")
    assert shared.post("gate", key="k2", patch=shared.fix, base="nowhere").status_code == 400
    shared.ended(shared.create("gate", key="k2", patch=shared.fix))


def test_a_cancelled_run_keeps_its_patch_and_goes_on(shared):
    run = shared.held()
    assert shared.http.get(f"/v1/runs/{run}/artifacts").json() == {"artifacts": []}
    assert shared.http.post(f"/v1/runs/{run}/cancel").status_code == 202
    status = shared.ended(run)
    assert (status["state"], status["verdict"], status["approvals"]) == ("cancelled", "cancelled", [])
    assert b"+    return a + b" in shared.http.get(f"/v1/runs/{run}/artifacts/changes.patch").content
    assert shared.http.post(f"/v1/runs/{run}/resume").status_code == 202
    after = finish(shared, run)
    assert (after["verdict"], after["bundles"]) == ("verified", status["bundles"])


def finish(server, run):
    for event in server.follow(run):
        if server.status(run)["approvals"] and event["type"] == "stream.keepalive":
            server.answer(run)
    return server.status(run)


def decisions(server, run):
    events = (each for each in server.follow(run) if each["type"] == "approval.decided")
    return [each["allowed"] for each in events if each["permission"]["tool"] == "run_command"]


def test_only_an_approval_token_approves(shared):
    one, other = shared.held(), shared.held()
    http, wide, narrow = shared.http, shared.approver(), shared.approver("--run", one)
    assert refusal(http.get("/v1/approvals")) == (403, "approval_token_needed")
    assert refusal(shared.answer(one, headers=shared.headers)) == (403, "approval_token_needed")
    assert refusal(http.get("/v1/runs", headers=wide)) == (401, "unauthorized")
    widened = {"Authorization": narrow["Authorization"].replace(one, "all")}
    assert refusal(http.get("/v1/approvals", headers=widened)) == (401, "unauthorized")

    assert {each["run"] for each in http.get("/v1/approvals", headers=wide).json()["approvals"]} == {
        one,
        other,
    }
    (question,) = http.get("/v1/approvals", headers=narrow).json()["approvals"]
    assert (question["run"], question["permission"]["summary"]) == (one, "echo let-in")
    assert refusal(shared.answer(other, headers=narrow)) == (404, "unknown_approval")
    assert shared.answer(one, headers=narrow).status_code == 204
    again = http.post(f"/v1/approvals/{question['id']}", json={"answer": "deny"}, headers=narrow)
    assert refusal(again) == (404, "unknown_approval")
    assert shared.answer(other, "deny", wide).status_code == 204
    assert (decisions(shared, one), decisions(shared, other)) == ([True], [False])


def test_silence_denies_and_tokens_end(start):
    with start("--approval-timeout", 1) as server:
        brief, lasting = server.approver("--seconds", 1), server.approver()
        assert decisions(server, server.create("run", task="Fix it.", approvals=True)) == [False]
        assert "expired" in server.http.get("/v1/approvals", headers=brief).json()["error"]["message"]
        assert server.http.get("/v1/approvals", headers=lasting).json() == {"approvals": []}
    with start() as server:
        assert server.http.get("/v1/approvals", headers=lasting).status_code == 401


def test_the_operators_secrets_stay_out_of_what_is_served(start, repo, tmp_path):
    write(tmp_path / "hidden", {"more.py": "print('hidden-' + 'words')\n"})
    key = "ghp_" + "a1B2c3D4e5F6" * 3
    flags = ["--hidden-tests", tmp_path / "hidden", "--check-env", "DB_PASSWORD=correct-horse-battery"]
    flags += ["--check", "echo $DB_PASSWORD; test ! -e more.py || python3 more.py"]
    with start(*flags) as server:
        runs = [
            server.create("gate", patch=repo.patch({"calc.py": FIXED}).decode()),
            server.create("gate", patch=repo.patch({"calc.py": f"{FIXED}TOKEN = '{key}'\n"}).decode()),
        ]
        stored = served = b""
        for run in runs:
            bundle, base = Path(server.ended(run)["result"]["run_dir"]), f"/v1/runs/{run}/artifacts"
            stored += b"".join(path.read_bytes() for path in bundle.rglob("*") if path.is_file())
            for each in server.http.get(base).json()["artifacts"]:
                served += server.http.get(f"{base}/{each['name']}").raise_for_status().content
    for secret in (b"hidden-words", b"correct-horse-battery", key.encode()):
        assert (secret in stored, secret in served) == (True, False), secret


def test_a_client_does_not_learn_the_names_of_hidden_tests(repo, fix, tmp_path):
    repo.commit({"test_calc.py": "def test_it():\n    import check\n"})
    write(tmp_path / "hidden", {"test_more.py": "def test_zebra():\n    assert False\n"})
    flags = ["--repo", repo.root, "--check", "pytest -q", "--hidden-tests", tmp_path / "hidden"]
    with serving(tmp_path, *flags) as server:
        run = server.create("gate", patch=fix)
        events, result = list(server.follow(run)), server.status(run)["result"]
    assert result["terminal_reason"] == "hidden_tests_failed"
    assert "zebra" not in json.dumps([events, result])
    assert any("zebra" in log.read_text() for log in Path(result["run_dir"], "logs").iterdir())


def test_the_manual(repo, fix, tmp_path):
    if subprocess.run("command -v curl && command -v jq", shell=True, capture_output=True).returncode:
        missing("curl and jq are not installed")
    words = shlex.split(examples("serve", "sh")[0])
    assert words[:2] == ["verilane", "serve"] and CHECK in words
    flags = [word.replace("=.", f"={repo.root}") for word in words[2:-1]]
    write(tmp_path, {"fix.patch": fix})
    with serving(tmp_path, *flags, script(tmp_path, "asks", FIX, ASK, DONE)) as server:
        token_file = re.search(r"The token is in (.+)\.", server.log.read_text())[1]
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", "\n".join(examples("serve", "bash")[:3])],
            cwd=tmp_path,
            env=environment({"URL": server.url, "TOKEN_FILE": token_file, "no_proxy": "127.0.0.1"}),
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        assert decisions(server, server.http.get("/v1/runs").json()["runs"][0]["id"]) == [True]
    assert done.stdout.startswith("run.started\n") and done.stdout.endswith("echo let-in\n")
    data = done.stdout.partition("stream.end\nverified\nid: 4\ndata: ")[2].splitlines()[0]
    assert json.loads(data)["seq"] == 4
    assert "+    return a + b" in (tmp_path / "judged.patch").read_text()
