"""A job cannot have more than the worker's operator allows."""

import json
from functools import partial

import anyio
import pytest

from support.cargo import Depot, caller_in
from support.command import CALC, CHECK, FIXED
from support.repos import write
from verilane.contracts.config import Options, Settings, Step
from verilane.contracts.errors import UsageError
from verilane.contracts.orders import History, Order, Parcel
from verilane.contracts.request import Request, Task
from verilane.contracts.sandbox import Service
from verilane.fleet.house import HouseRules
from verilane.runs.delegate import delegate

ID, DIGEST = "1" * 40, "2" * 64
DATABASE = Service(host="localhost", port=5432)


def order(*, request=(), more=(), **settings):
    asked = Settings(**{"checks": [Step(command="true")], **settings})
    whole = Request(kind="gate", source="/r", head_commit=ID, base_commit=ID, settings=asked, **dict(request))
    history = History(commits=[ID], bundle=DIGEST)
    return Order(salt=DIGEST, request=whole, histories=[history], objects=DIGEST, base_tree=ID, **dict(more))


def task(runtime, model=None):
    return {"task": Task(text="Do it.", runtime=runtime, model=model)}


@pytest.mark.parametrize(
    ("asked", "named", "allowed"),
    [
        ({"sandbox": "none"}, "--sandbox none", {"sandbox": "none"}),
        ({"sandbox": "landlock"}, "--sandbox landlock", {"sandbox": "landlock"}),
        ({"services": [DATABASE]}, "--service localhost:5432", {"services": [DATABASE]}),
        ({"check_env": ["TOKEN"]}, "--check-env TOKEN", {"check_env": ["TOKEN"]}),
        ({"pass_env": ["codex:KEY"]}, "--pass-env codex:KEY", {"pass_env": ["KEY"]}),
        ({"setup": [Step(command="uv sync")]}, "--setup", {"setup": True}),
        ({"memory_limit": 10**15}, "--memory-limit 1e+15", {"memory_limit": 10**15}),
        ({"process_limit": 10**7}, "--process-limit 10000000", {"process_limit": 10**7}),
    ],
)
def test_what_needs_leave(asked, named, allowed):
    with pytest.raises(UsageError) as raised:
        HouseRules(name="w1").admit(order(**asked))
    assert raised.value.code == "job_refused"
    assert raised.value.message.startswith(f"Worker w1 does not allow {named}")
    assert HouseRules(**allowed).admit(order(**asked)).model_dump(include=set(asked)) == Settings(
        **asked
    ).model_dump(include=set(asked))


@pytest.mark.parametrize(
    ("asked", "named"),
    [
        ({"check_env": ["TOKEN=other"]}, "--check-env TOKEN"),
        ({"pass_env": ["KEY"]}, "--pass-env KEY"),
        ({"timeout": 61}, "--timeout 61, which is over 60"),
        ({"memory_limit": 0}, "--memory-limit 0"),
        ({"keep_workspace": True}, "--keep-workspace"),
        ({"checks": []}, "no check"),
        ({"hidden_tests": "/srv/tests"}, "hidden_tests `/srv/tests`"),
        ({"more": {"hidden_tests": {"../a.py": Parcel(blob=DIGEST)}}}, "hidden_tests `../a.py`"),
        ({"junit": ["../*.xml"]}, "junit `../"),
        ({"carry": ["../.env"]}, "carry `../.env`"),
        ({"checks": [Step(command="true", cwd="/srv")]}, "directory `/srv`"),
        ({"request": {"directory": "a/../.."}}, "directory `a/../..`"),
        ({"request": task("native", "scripted//srv/s.json")}, "native:scripted//srv/s.json"),
        ({"request": task("codex"), "reviewer": "Scripted//srv/s.json"}, "native:Scripted//srv/s.json"),
        ({"request": task("native", "@cheap")}, "the model `@cheap`"),
        ({"request": task("claude")}, "-r claude"),
    ],
)
def test_what_is_refused_by_name(asked, named):
    house = HouseRules(runtimes=["codex", "native"], check_env=["TOKEN"], pass_env=["codex:KEY"], timeout=60)
    with pytest.raises(UsageError) as raised:
        house.admit(order(**asked))
    assert named in raised.value.message


def test_a_job_that_asks_for_nothing_gets_the_workers_sandbox_and_limits():
    given = HouseRules(sandbox="landlock", timeout=60, max_cost=2).admit(order(carry=[".env"]))
    assert (given.sandbox, given.timeout, given.max_cost, given.carry) == ("landlock", 60, 2, [])


@pytest.mark.slow
def test_a_variable_has_the_workers_value(tmp_path, make_repo, monkeypatch):
    depot, repo = Depot(tmp_path), make_repo(CALC)
    diff = repo.patch({"calc.py": FIXED})
    with pytest.raises(UsageError, match="values never travel") as raised:
        depot.send(repo, diff, check_env=["MODE=at-home"])
    assert "at-home" not in raised.value.message
    monkeypatch.setenv("MODE", "at-home")
    ticket = depot.send(repo, diff, check_env=["MODE"], checks=['test "$MODE" = away'])
    assert not any(b"at-home" in path.read_bytes() for path in depot.folder.rglob("*") if path.is_file())
    monkeypatch.setenv("MODE", "away")
    depot.allow(check_env=["MODE"], timeout=600)
    assert depot.finish(ticket).verdict == "verified"


@pytest.mark.slow
def test_the_workers_own_skills_and_servers_stay_out_of_a_job(tmp_path, make_repo):
    depot, repo = Depot(tmp_path), make_repo(CALC)
    own = {
        "skills/payroll/SKILL.md": "---\nname: payroll\ndescription: Private.\n---\nText.\n",
        "config.yaml": json.dumps({"mcp_servers": {"diary": {"command": ["false"]}}}),
    }
    write(depot.worker / "config/verilane", own)
    write(tmp_path, {"script.json": json.dumps([{"say": "Nothing to do."}])})
    options = Options(checks=[CHECK], runtime=f"native:scripted/{tmp_path}/script.json")

    def told(**where):
        events = []
        anyio.run(partial(delegate, "Look.", options, caller_in(repo.root, observe=events.append), **where))
        text = "".join(event.model_dump_json() for event in events)
        return [name for name in ("payroll", "diary") if name in text]

    with depot.as_worker():
        assert told() == ["payroll", "diary"]
    assert told(venue=depot.venue()) == []


@pytest.mark.slow
def test_a_check_sees_no_store_no_other_job_and_no_key(tmp_path, make_repo, backend, monkeypatch):
    depot, repo, sandbox = Depot(tmp_path), make_repo(CALC), backend.report.backend
    depot.allow(sandbox=sandbox)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    cache = depot.worker / "cache/verilane/repositories"
    blind = f"! cat {depot.folder}/verilane-store/mark && ! cat {cache}/*/record.json"
    check = f'{CHECK} && {blind} && test -z "$AWS_SECRET_ACCESS_KEY"'
    result = depot.finish(depot.send(repo, repo.patch({"calc.py": FIXED}), checks=[check]))
    assert (result.verdict, result.sandbox.backend) == ("verified", sandbox)
    assert list(cache.glob("*/record.json"))
