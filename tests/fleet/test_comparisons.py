"""Comparisons on a real Temporal server with real workers. Only the agents are scripted."""

import json
import signal
from pathlib import Path

import anyio
import pytest

import verilane
from support.contests import CHECK, FOUR, HALF, OLD, PROJECT, RIGHT, ROUNDS, TASK, WRONG, suite, writing
from support.crews import crew_in, scripted
from support.fleets import until
from support.suites import FIX, HELD
from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError
from verilane.fleet.client import Link
from verilane.fleet.comparing import compare_on
from verilane.host.places import state_dir
from verilane.runs.compare.contest import Audience
from verilane.runs.compare.lineup import Terms
from verilane.runs.plan import Caller

pytestmark = pytest.mark.real

COMPARE = ["compare", TASK, "--check", CHECK, "--repair", 0]
WITH_HALF = {"stats.py": RIGHT, "test_stats.py": suite(**OLD, half=HALF)}
WITH_FOUR = {"stats.py": ROUNDS, "test_stats.py": suite(**OLD, four=FOUR)}
FOREVER = "sleep 600"


@pytest.fixture(scope="module")
def crew(tmp_path_factory):
    with crew_in(tmp_path_factory.mktemp("crew")) as made:
        yield made


@pytest.fixture
def repo(make_repo):
    return make_repo(PROJECT)


def steady(record):
    """With labels for run ids, and without what tells of a machine or the clock."""
    text = json.dumps({key: record[key] for key in ("winner", "decided_by", "why", "notes", "matrix")})
    for each in record["candidates"]:
        text = text.replace(each["run_id"], each["label"])
    varying = ("run_id", "run_dir", "seconds", "sandbox", "findings", "same_patch_as", "tokens")
    return json.loads(text), [
        {k: v for k, v in each.items() if k not in varying} for each in record["candidates"]
    ]


def endings(record):
    return [(each["label"], each["terminal_reason"]) for each in record["candidates"]]


def test_the_matrix_and_the_winner_are_those_of_a_local_comparison(crew, repo, tmp_path):
    crew.agents(rounds=writing(WITH_FOUR), wrong=writing({"stats.py": WRONG}), dies="kill -9 $$")
    right = scripted(tmp_path / "right.json", WITH_HALF)
    repo.write({"uncommitted.txt": "mine\n"})
    command = [*COMPARE, "-rcodex:rounds", "-rcodex:wrong", "-rcodex:dies", "-r", right]
    far = crew.remote(*command, cwd=repo.root)
    record, best = far.json, far.json["candidates"][0]
    assert (far.code, record["decided_by"], best["label"]) == (0, "cross_examination", right)
    assert [each["verdict"] for each in record["candidates"]] == ["verified", "verified", "failed", "error"]
    results = [json.loads(Path(each["run_dir"], "result.json").read_text()) for each in record["candidates"]]
    assert [each["worker"] for each in results] == ["w2", "w1", "w1", "w1"]
    assert len(list(state_dir().glob("runs/2*"))) == 4, "the hearing is no run of the user's"
    logs = Path(record["comparison_dir"], "logs", f"{best['run_id']}-on-{results[1]['run_id']}")
    assert any("1 != 1.5" in path.read_text() for path in logs.rglob("*.log"))
    assert steady(record) == steady(crew.at_home(*command, cwd=repo.root).json)

    name = record["comparison_id"]
    assert crew.on_laptop("show", name, "--json", cwd=repo.root).json == record
    assert crew.on_laptop("report", name, "-o", tmp_path / "page.html", cwd=repo.root).code == 0
    assert "test_half" in (tmp_path / "page.html").read_text()
    assert crew.on_laptop("apply", name, cwd=repo.root).code == 0
    assert (repo.root / "stats.py").read_text() == RIGHT


def test_samples_with_one_patch_vote_once_through_the_api(crew, repo, tmp_path):
    crew.agents(rounds=writing(WITH_FOUR))
    events, runtimes = [], ["codex:rounds", scripted(tmp_path / "right.json", WITH_HALF)]
    asked = {"runtimes": runtimes, "samples": 2, "jobs": 3, "checks": [CHECK], "directory": repo.root}
    far = verilane.compare(TASK, **asked, fleet=crew.cluster.fleet, on_event=events.append)
    assert [each.cross_penalty for each in far.candidates] == [0, 0, 0.5, 0.5]
    assert (sum(bool(each.same_patch_as) for each in far.candidates), len(far.matrix)) == (2, 12)
    assert [(each.done, each.total) for each in events if hasattr(each, "total")] == [(0, 2), (2, 2)]
    assert sum(hasattr(each, "event") and each.event.type == "run.finished" for each in events) == 4
    with pytest.raises(UsageError, match="a comparison is many"):
        verilane.compare(TASK, **asked, fleet=crew.cluster.fleet.model_copy(update={"key": "k"}))


def test_first_cancels_those_at_work_and_starts_no_more(crew, repo):
    slow = f'{writing({"stats.py": WRONG})}; touch "$HOME/.codex/up"; {FOREVER}'
    crew.agents(slow=slow, quick=f'until [ -e "$HOME/.codex/up" ]; do sleep 0.05; done; {writing(WITH_HALF)}')
    runtimes = ["-rcodex:slow", "-rcodex:quick", "-rcodex:late"]
    done = crew.remote(*COMPARE, *runtimes, "--first", "--jobs", 2, cwd=repo.root)
    assert (done.code, endings(done.json)) == (0, [("codex:quick", "verified"), ("codex:slow", "cancelled")])
    assert (done.json["not_started"], done.json["candidates"][1]["changed_files"]) == (
        ["codex:late"],
        ["stats.py"],
    )


def test_ctrl_c_keeps_what_is_finished_and_ends_a_job_that_no_worker_takes(crew, repo, tmp_path):
    crew.agents(slow=FOREVER)
    right = scripted(tmp_path / "right.json", WITH_HALF)

    def finished():
        return any(json.loads(p.read_text())["candidates"] for p in state_dir().glob("comparisons/2*/*.json"))

    with crew.started(*COMPARE, "-rcodex:slow", "-rclaude", "-r", right, cwd=repo.root) as client:
        until(lambda: crew.paid and finished(), "one to finish and one to start")
        client.send_signal(signal.SIGINT)
        record = json.loads(client.communicate()[0])
    assert (client.returncode, record["state"]) == (130, "cancelled")
    assert endings(record) == [(right, "verified"), ("codex:slow", "cancelled"), ("claude", "cancelled")]


def test_a_killed_comparison_names_the_jobs_that_go_on(crew, repo):
    crew.agents(one=HELD.replace(FIX, writing(WITH_HALF)))
    with crew.started(*COMPARE, "-rcodex:one", "--samples", 2, "--jobs", 1, cwd=repo.root):
        until(lambda: crew.paid, "the first candidate")
    (crew.codex_home / "go").touch()
    job = crew.on_laptop("show", cwd=repo.root).out.partition("`verilane fetch ")[2].partition("`")[0]
    assert crew.remote("fetch", job, cwd=repo.root).json["verdict"] == "verified"


def test_a_candidate_that_its_worker_refuses_leaves_the_others_whole(crew, repo, tmp_path):
    crew.agents(one=writing(WITH_HALF))
    flags = [f"-r{name}" for name in ("codex:one", *two_scripted(tmp_path))]
    done = crew.remote(*COMPARE, *flags, "--pass-env", "codex:SOME_KEY", cwd=repo.root)
    assert (done.code, done.json["not_started"], len(done.json["matrix"])) == (0, ["codex:one"], 2)
    assert "does not allow --pass-env codex:SOME_KEY" in done.json["notes"][0]


def test_a_cross_examination_that_fails_is_reported_and_costs_no_verdict(crew, repo):
    class Rot(Audience):
        def examining(self, done, total):
            next(state_dir().glob("runs/*/logs/testimony.json")).write_text("{")

    crew.agents(rounds=writing(WITH_FOUR), right=writing(WITH_HALF))
    terms, options = Terms(["codex:rounds", "codex:right"]), Options(checks=[CHECK])
    record = anyio.run(compare_on, crew.cluster.fleet, TASK, terms, options, Caller(repo.root), Rot())
    assert ([each.verdict for each in record.candidates], record.matrix) == (["verified"] * 2, [])
    [note] = record.notes
    assert note.startswith("The ranking is without cross-examination.")
    assert "test results are damaged" in note


def two_scripted(tmp_path):
    return [scripted(tmp_path / f"{n}.json", files) for n, files in enumerate([WITH_HALF, WITH_FOUR])]


def unmount_after_the_first_job(store, monkeypatch):
    dispatch = Link.dispatch

    async def then_unmount(*args):
        monkeypatch.setattr(Link, "dispatch", dispatch)
        receipt = await dispatch(*args)
        store.rename(store.with_name("away"))
        return receipt

    monkeypatch.setattr(Link, "dispatch", then_unmount)


def test_a_result_that_a_long_outage_keeps_from_the_ranking_can_be_fetched(crew, repo, tmp_path, monkeypatch):
    store = Path(crew.cluster.fleet.store)
    unmount_after_the_first_job(store, monkeypatch)
    monkeypatch.setattr(Link, "outage", 0)
    asked = {"runtimes": two_scripted(tmp_path), "jobs": 1, "checks": [CHECK], "directory": repo.root}
    with pytest.raises(verilane.VerilaneError, match="Cannot use the store") as raised:
        verilane.compare(TASK, **asked, fleet=crew.cluster.fleet)
    store.with_name("away").rename(store)
    command = raised.value.message.split("`")[1].split()[1:]
    assert crew.remote(*command, cwd=repo.root).json["verdict"] == "verified"


def test_a_short_outage_of_the_store_or_of_temporal_costs_no_candidate(crew, repo, tmp_path, monkeypatch):
    store, fleet, said = Path(crew.cluster.fleet.store), crew.cluster.fleet, []
    unmount_after_the_first_job(store, monkeypatch)

    class Outages(Audience):
        def heard(self, label, event):
            if "Waiting for it" in getattr(event, "text", ""):
                said.append(event.text.partition(":")[0])
                crew.cluster.start_server() if store.exists() else store.with_name("away").rename(store)

        def finished(self, candidate):
            if len(said) == 1:
                crew.cluster.server.kill()

    terms, options = Terms(two_scripted(tmp_path), jobs=1), Options(checks=[CHECK])
    record = anyio.run(compare_on, fleet, TASK, terms, options, Caller(repo.root), Outages())
    assert said == [f"Cannot use the store {store}", "Cannot reach Temporal at 127.0.0.1"]
    assert (record.decided_by, len(record.matrix), record.notes) == ("cross_examination", 2, [])
