"""Evals and comparisons with the store on S3 and the repository by URL, while processes are killed."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from support import suites
from support.buckets import s3_server, use_s3
from support.contests import CHECK, FOUR, HALF, OLD, PROJECT, RIGHT, ROUNDS, TASK, suite, writing
from support.crews import crew_in, scripted
from support.fleets import last_heartbeat, until
from support.judging import BROKEN, FIXED, SUITE, UNITTEST
from support.repos import write
from support.suites import FIX, HELD
from verilane.contracts.config import Options
from verilane.fleet.client import Link
from verilane.fleet.comparing import compare_on
from verilane.fleet.evaluating import evaluate_on
from verilane.host.places import state_dir
from verilane.runs.compare.lineup import Terms
from verilane.runs.evals.order import Order
from verilane.runs.plan import Caller
from verilane.runs.shelves import runs_dir

pytestmark = pytest.mark.real
folder = suites.folder


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    return tmp_path_factory.mktemp("hub")


@pytest.fixture(scope="module")
def crew(tmp_path_factory, hub):
    with s3_server(tmp_path_factory.mktemp("moto")) as endpoint, pytest.MonkeyPatch.context() as patch:
        use_s3(patch, endpoint)
        with crew_in(
            tmp_path_factory.mktemp("crew"), f"--repo-url=file://{hub}/", store="s3://jobs/p"
        ) as made:
            yield made


def pushed(repo, place):
    repo.git("clone", "-q", "--bare", ".", place)
    return f"file://{place}"


def filed(name):
    return [json.loads(path.read_text()) for path in sorted(runs_dir().glob(f"2*/{name}"))]


def replace_the_worker(crew, agents):
    """Kill it while that many agents are at work. Returns the name of the one that takes over."""
    until(lambda: len(crew.paid) == agents, "the agents")
    for job in re.findall(r"Took job (\w+)", crew.codex.log)[-agents:]:
        until(lambda job=job: last_heartbeat(crew.cluster.fleet, job) == ["agent", True], "word of it")
    crew.codex.kill()
    crew.hire()
    (crew.codex_home / "go").touch()
    return crew.codex.folder.name


def test_each_trial_of_a_killed_worker_is_counted_once(crew, folder, monkeypatch):
    monkeypatch.setattr(Link, "agent_silence", 5)
    crew.agents(one=HELD)
    order = Order(suite=str(folder / "suite.yaml"), runtimes=["codex:one"], trials=2, jobs=2)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(anyio.run, evaluate_on, crew.cluster.fleet, order, Caller(folder))
        heir = replace_the_worker(crew, 2)
        record = pending.result(180)
    assert [(each.number, each.verdict) for each in record.trials] == [(1, "verified"), (2, "verified")]
    assert (record.state, record.unfinished, record.scores[0].verified.total) == ("finished", [], 2)
    assert (len(crew.paid), [each["worker"] for each in filed("result.json")]) == (4, [heir, heir])


def test_a_candidate_of_a_killed_worker_is_ranked_once(crew, make_repo, hub, tmp_path, monkeypatch):
    monkeypatch.setattr(Link, "agent_silence", 5)
    repo = make_repo(PROJECT)
    fleet = crew.cluster.fleet.model_copy(update={"repo_url": pushed(repo, hub / "stats.git")})
    repo.write({"uncommitted.txt": "mine\n"})
    right = {"stats.py": RIGHT, "test_stats.py": suite(**OLD, half=HALF)}
    crew.agents(one=HELD.replace(FIX, writing(right)))
    rounds = scripted(
        tmp_path / "rounds.json", {"stats.py": ROUNDS, "test_stats.py": suite(**OLD, four=FOUR)}
    )
    terms, options = Terms([rounds, "codex:one"]), Options(checks=[CHECK])
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(anyio.run, compare_on, fleet, TASK, terms, options, Caller(repo.root))
        heir = replace_the_worker(crew, 1)
        record = pending.result(180)
    assert [(each.label, each.cross_penalty) for each in record.candidates] == [
        ("codex:one", 0),
        (rounds, 0.5),
    ]
    assert (len(crew.paid), sorted(each["worker"] for each in filed("result.json"))) == (2, ["w2", heir])
    assert crew.on_laptop("apply", cwd=repo.root).code == 0
    assert (repo.root / "stats.py").read_text() == RIGHT


def test_an_eval_by_url_goes_on_after_its_sender_is_killed(crew, make_repo, hub, folder):
    """The worker fetches the solution for one task, and then starts the other's history from that one."""
    repo = make_repo(SUITE)
    repo.commit({"calc.py": FIXED})
    repo.commit({"calc.py": BROKEN})
    tasks = [{"id": f"back{n}", "prompt": "Fix add.", "base": f"HEAD~{n}"} for n in (0, 2)]
    write(folder, {"suite.yaml": json.dumps({"checks": UNITTEST, "tasks": tasks})})
    look = (
        "git cat-file --batch-all-objects --batch | grep -ac 'a + b' > seen.txt; env | grep AWS_ >> seen.txt"
    )
    crew.agents(one=f'{look}; [ "$(wc -l < "$HOME/.codex/paid")" = 1 ] && {FIX} || {{ {HELD}; }}')
    command = ["eval", folder / "suite.yaml", "-rcodex:one", "--jobs", 1]
    command += ["--repo-url", pushed(repo, hub / "calc.git")]
    with crew.started(*command, cwd=repo.root):
        until(lambda: len(crew.paid) == 2, "one trial to finish, and the other to start")
    [stored] = state_dir().glob("evals/*")
    (crew.codex_home / "go").touch()
    record = crew.remote(*command, cwd=repo.root).json
    assert (record["eval_id"], record["state"], record["unfinished"]) == (stored.name, "finished", [])
    assert ([each["verdict"] for each in record["trials"]], len(crew.paid)) == (["verified"] * 2, 2)
    patches = [(runs_dir() / each["run_id"] / "changes.patch").read_text() for each in record["trials"]]
    assert [text.rpartition("@@\n")[2] for text in patches] == ["+1\n", "+0\n"]


def test_an_eval_goes_on_without_the_url_that_failed_it(crew, make_repo, hub, folder):
    repo = make_repo(SUITE)
    url, head = pushed(repo, hub / "behind.git"), repo.commit({"notes.txt": "not pushed\n"})
    write(folder, {"suite.yaml": f"checks: {UNITTEST}\ntasks: [{{id: add, prompt: Fix add., base: {head}}}]"})
    crew.agents(one=FIX)
    command, tries = ["eval", folder / "suite.yaml", "-rcodex:one"], crew.codex.log.count("Took job")
    paused = crew.remote(*command, "--repo-url", url, cwd=repo.root).json
    assert "Push that commit, or leave out --repo-url" in paused["notes"][0]
    assert crew.codex.log.count("Took job") - tries == 1, "no other worker would find it"
    with crew.started(*command, "--repo-url", f"file://{hub}/mistyped.git", cwd=repo.root):
        crew.codex.wait_for("mistyped.git")
    record = crew.remote(*command, cwd=repo.root).json
    assert (record["eval_id"], record["state"], crew.paid) == (paused["eval_id"], "finished", ["one"])
