"""A job gets the verdict on a worker that it gets here, and its bundle is at home here."""

import hashlib
import json
from functools import partial
from pathlib import Path

import anyio
import pytest

from support.cargo import Depot, caller_in
from support.command import CALC, CHECK, FIXED, WRONG, verilane
from support.judging import FIXED as SUITE_FIXED
from support.judging import SUITE, TESTS, UNITTEST, codes, ending
from support.repos import Repo, write
from verilane.contracts.config import Options
from verilane.fleet.homecoming import bring_home
from verilane.runs.delegate import delegate
from verilane.runs.gate import gate_patch, gate_range, gate_uncommitted
from verilane.runs.shelves import ids_on, runs_dir

pytestmark = pytest.mark.slow
OPTIONS = Options(checks=[CHECK])


@pytest.fixture
def depot(tmp_path):
    return Depot(tmp_path)


def both(depot, directory, work):
    """The worker's result, which must be the local one."""
    here = anyio.run(partial(work, caller_in(directory)))
    there = anyio.run(partial(work, caller_in(directory), venue=depot.venue()))
    same = {"verdict", "terminal_reason", "base_commit", "patch_sha256", "changed_files", "findings"}
    same |= {"evidence", "evidence_tests", "runtime"}
    assert there.model_dump(include=same) == here.model_dump(include=same)
    assert (here.worker, there.worker) == (None, "w1")
    return there


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"calc.py": FIXED}, ("verified", "verified")),
        ({"calc.py": WRONG}, ("failed", "checks_failed")),
        ({"calc.py": FIXED, "notes.txt": "denied\n"}, ("rejected", "path_denied")),
        (None, ("no_changes", "no_changes")),
    ],
)
def test_a_patch(depot, make_repo, files, expected):
    repo = make_repo(CALC)
    work = partial(gate_patch, repo.patch(files) if files else b"", Options(checks=[CHECK], deny="notes.txt"))
    assert ending(both(depot, repo.root, work)) == expected


def test_a_patch_that_does_not_apply(depot, make_repo):
    repo = make_repo(CALC)
    diff = repo.patch({"calc.py": FIXED})
    repo.commit({"calc.py": "other = 1\n"})
    result = both(depot, repo.root, partial(gate_patch, diff, OPTIONS))
    assert ending(result) == ("rejected", "patch_does_not_apply")


def test_a_range_the_worktree_and_the_index(depot, make_repo):
    repo = make_repo(CALC)
    repo.commit({"calc.py": FIXED, "data.bin": b"\0\1\2"})
    assert both(depot, repo.root, partial(gate_range, "HEAD~..HEAD", OPTIONS)).verdict == "verified"
    repo.write({"new.txt": "staged\n"})
    repo.git("add", "new.txt")
    repo.write({"calc.py": WRONG})
    assert both(depot, repo.root, partial(gate_uncommitted, OPTIONS, staged=True)).verdict == "verified"
    assert both(depot, repo.root, partial(gate_uncommitted, OPTIONS, staged=False)).verdict == "failed"


def test_a_submodule_that_a_range_moves_or_that_has_uncommitted_work(depot, make_repo, tmp_path):
    repo = make_repo(CALC)
    inner = Repo.create(repo.root / "lib", {"lib.txt": "old\n"})
    repo.commit()
    inner.commit({"lib.txt": "new\n"})
    repo.commit()
    assert both(depot, repo.root, partial(gate_range, "HEAD~..HEAD", OPTIONS)).verdict == "rejected"
    inner.write({"lib.txt": "newer\n"})
    edit = {"tool": "write_file", "args": {"path": "calc.py", "content": FIXED}}
    write(tmp_path, {"script.json": json.dumps([edit, {"say": "Done."}])})
    options = Options(checks="grep newer lib/lib.txt", runtime=f"native:scripted/{tmp_path}/script.json")
    assert both(depot, repo.root, partial(delegate, "Fix add.", options)).verdict == "verified"


def test_accept(depot, make_repo):
    repo = make_repo(SUITE)
    diff = repo.patch({"calc.py": SUITE_FIXED, "verilane.yaml": "checks: 'true'\n"})
    work = partial(gate_patch, diff, Options(checks=[UNITTEST]))
    assert both(depot, repo.root, work).verdict == "needs_review"
    accepted = both(depot, repo.root, partial(work, accept=[hashlib.sha256(diff).hexdigest()]))
    assert ending(accepted) == ("verified", "approved")


def test_hidden_tests_travel(depot, make_repo, tmp_path):
    repo = make_repo(SUITE)
    write(tmp_path / "hidden", {"test_more.py": TESTS.replace("add(2, 3), 5", "add(1, 1), 2")})
    options = Options(checks=[UNITTEST], hidden_tests=str(tmp_path / "hidden"))
    cheat = repo.patch({"calc.py": SUITE_FIXED.replace("a + b", "5")})
    assert "hidden_tests_failed" in codes(both(depot, repo.root, partial(gate_patch, cheat, options)))


def test_a_run_on_uncommitted_work_from_a_subdirectory(depot, make_repo, tmp_path):
    repo = make_repo({f"app/{name}": text for name, text in CALC.items()})
    repo.write({"app/check.py": CALC["check.py"] + "import helper\n", "app/helper.py": ""})
    edit = {"tool": "write_file", "args": {"path": "app/calc.py", "content": FIXED}}
    write(tmp_path, {"script.json": json.dumps([{"calls": [edit]}, {"say": "Done."}])})
    options = Options(checks=[CHECK], runtime=f"native:scripted/{tmp_path}/script.json")
    result = both(depot, repo.root / "app", partial(delegate, "Fix add.", options))
    assert (result.verdict, result.changed_files) == ("verified", ["app/calc.py"])
    assert result.attempts[0].model == f"scripted/{tmp_path}/script.json"
    for command, code in ((["resume"], "not_resumable"), (["fork", "--at", "5"], "not_forkable")):
        assert verilane(*command, result.run_id, "--json", cwd=repo.root).json["error"]["code"] == code


def test_a_patch_must_keep_out_of_an_environment_that_stayed_at_home(depot, make_repo):
    repo = make_repo(CALC)
    diff = repo.patch({"calc.py": FIXED, "tools/lib/hook.py": "x = 1\n"})
    repo.write({"tools/pyvenv.cfg": "home = /usr/bin\n"})
    here = anyio.run(gate_patch, diff, OPTIONS, caller_in(repo.root))
    there = depot.finish(depot.send(repo, diff))
    assert ending(there) == ending(here) and there.verdict == "rejected"
    assert "environment_not_sent" in codes(there)


def test_the_commands_of_the_history_work_on_it(depot, make_repo, tmp_path):
    repo = make_repo(CALC)
    diff = repo.patch({"calc.py": FIXED})
    ticket = depot.send(repo, diff)
    result, events = depot.finish(ticket), []
    assert bring_home(depot.store, ticket, observe=events.append) == result
    assert (events[0].type, events[-1].type) == ("run.started", "run.finished")
    assert ids_on(runs_dir()) == [result.run_id] == [Path(result.run_dir).name]
    assert not list((depot.worker / "state/verilane/runs").iterdir())
    run = partial(verilane, cwd=repo.root)
    assert "w1" in run("show").out
    assert "+    return a + b" in run("diff").out
    assert result.run_id in run("list", "--json").out
    assert run("report", "-o", tmp_path / "report.html").code == 0
    assert run("recheck", result.run_id, "--json").json["recheck"]["same_verdict"]
    assert run("apply", result.run_id, "--json").json["status"] == "applied"
    assert repo.read("calc.py") == FIXED
