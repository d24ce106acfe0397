"""A store and a server's queue in format 1, each with a finished gate and a waiting one. Never remade."""

import json
import shutil
from pathlib import Path

import pytest

from support.command import verilane
from verilane.contracts.fleet import Ticket
from verilane.fleet.execution import HouseRules, carry_out
from verilane.fleet.homecoming import bring_home
from verilane.fleet.store import open_store
from verilane.runs.plan import Caller
from verilane.service.http.ledger import open_ledger

STORED = Path(__file__).parents[1] / "runs/stored"
pytestmark = pytest.mark.slow


def names(shelf):
    return {path.name for path in (STORED / "v1-store" / shelf).iterdir()}


@pytest.fixture
def store(tmp_path):
    return str(shutil.copytree(STORED / "v1-store", tmp_path / "store"))


def test_a_finished_job_is_fetched(store, tmp_path):
    [job] = names("results")
    done = verilane("fetch", job, "--store", store, "--json", cwd=tmp_path)
    assert (done.ending, done.json["worker"]) == ((0, "verified", "verified"), "w1")


@pytest.mark.anyio
async def test_a_waiting_job_is_carried_out(store):
    [job] = names("jobs") - names("results")
    shared, ticket = open_store(store), Ticket(job_id=job)
    result = bring_home(shared, ticket, await carry_out(shared, ticket, HouseRules(), Caller()))
    assert (result.verdict, result.changed_files) == ("verified", ["calc.py"])


def test_a_queue_opens_whole():
    with open_ledger("default") as ledger:
        shutil.copytree(STORED / "v1-served", ledger.folder / "runs")
        assert [ledger.entry(name).state for name in ledger.ids()] == ["queued", "finished"]
        for name in ledger.ids():
            for file, record in (("entry.json", ledger.entry(name)), ("order.json", ledger.order(name))):
                stored = json.loads((STORED / "v1-served" / name / file).read_text())
                assert record.model_dump(mode="json", include=set(stored)) == stored
