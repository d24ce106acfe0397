"""`gate` and `run` on a real worker, from the command line and from Python."""

import json
from pathlib import Path

import pytest

import verilane as library
from support.command import CALC, CHECK, FIXED, WRONG, gate, verilane
from support.fleets import cluster
from support.judging import codes
from support.repos import write
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.fleet.client import Link
from verilane.runs.shelves import ids_on, runs_dir

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("fleet")) as made:
        made.worker("--offer", "native:scripted")
        yield made


def test_gate_with_a_report_and_a_key(farm, make_repo, tmp_path):
    repo, flags = make_repo(CALC), [*farm.flags, "--job-key", "build-7", "--sarif", tmp_path / "out.sarif"]
    first = gate(repo, {"calc.py": WRONG}, *flags)
    assert (first.ending, first.json["worker"]) == ((1, "failed", "checks_failed"), "w1")
    [run] = json.loads((tmp_path / "out.sarif").read_text())["runs"]
    assert "checks_failed" in [result["ruleId"] for result in run["results"]]
    assert gate(repo, {"calc.py": WRONG}, *flags).json == first.json
    assert ids_on(runs_dir()) == [first.json["run_id"]]


def test_a_refusal_reaches_the_sender_by_name(farm, make_repo):
    done = gate(make_repo(CALC), {"calc.py": FIXED}, *farm.flags, "--sandbox", "none")
    assert (done.code, done.json["error"]["code"]) == (2, "job_refused")
    assert "does not allow --sandbox none" in done.json["error"]["message"]


def test_run_and_apply(farm, make_repo, tmp_path):
    repo, edit = make_repo(CALC), {"tool": "write_file", "args": {"path": "calc.py", "content": FIXED}}
    write(tmp_path, {"script.json": json.dumps([edit, {"say": "Done."}])})
    flags = ["-r", f"native:scripted/{tmp_path}/script.json", "--check", CHECK, "--apply", "--json"]
    done = verilane("run", "Fix add.", *flags, *farm.flags, cwd=repo.root)
    assert (done.code, done.json["worker"], done.json["applied"]["status"]) == (0, "w1", "applied")
    assert repo.read("calc.py") == FIXED


def test_an_edit_at_home_meanwhile_is_noted_and_apply_judges_again(farm, make_repo, monkeypatch):
    repo, seen, dispatch = make_repo(CALC), [], Link.dispatch

    def edit_first(*args):
        repo.write({"notes.txt": "edited\n"})
        return dispatch(*args)

    monkeypatch.setattr(Link, "dispatch", edit_first)
    how = {"directory": repo.root, "fleet": farm.fleet, "on_event": lambda event: seen.append(event.type)}
    result = library.gate(repo.patch({"calc.py": FIXED}), checks=[CHECK], **how)
    assert (result.verdict, codes(result), seen[-1]) == ("verified", ["source_edited"], "run.finished")
    assert library.apply(result).recheck.verdict == "verified"


def test_a_store_that_goes_away_at_the_end_loses_nothing(farm, make_repo, monkeypatch):
    repo, dispatch, store = make_repo(CALC), Link.dispatch, Path(farm.fleet.store)

    async def then_unmount(*args):
        receipt = await dispatch(*args)
        store.rename(store.with_name("away"))
        return receipt

    monkeypatch.setattr(Link, "dispatch", then_unmount)
    with pytest.raises(VerilaneError, match="not lost") as raised:
        library.gate(repo.patch({"calc.py": FIXED}), checks=[CHECK], directory=repo.root, fleet=farm.fleet)
    store.with_name("away").rename(store)
    command = raised.value.message.split("`")[1].split()[1:]
    assert verilane(*command, "--store", store, "--json", cwd=repo.root).json["verdict"] == "verified"


def test_an_agent_on_a_worker_cannot_ask(farm, make_repo, tmp_path):
    write(tmp_path, {"script.json": '[{"say": "Done."}]'})
    how = {"runtime": f"native:scripted/{tmp_path}/script.json", "checks": [CHECK], "fleet": farm.fleet}
    with pytest.raises(UsageError, match="cannot ask for approval"):
        library.run("Fix add.", directory=make_repo(CALC).root, approve=lambda asked: False, **how)
