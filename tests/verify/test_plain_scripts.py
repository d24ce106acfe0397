"""A check that is a script of assertions, with no test runner."""

import shutil

import pytest

from support import stored
from support.command import CALC, CHECK, FIXED, gate, verilane

pytestmark = pytest.mark.slow


def test_the_canary_needs_no_tool_on_the_users_path(make_repo, tmp_path):
    (folder := tmp_path / "bin").mkdir()
    for name in ("git", "bwrap", "python3"):
        if found := shutil.which(name, path="/usr/bin:/bin"):
            (folder / name).symlink_to(found)
    done = gate(make_repo(CALC), {"calc.py": FIXED}, env={"PATH": str(folder)})
    assert (done.ending, done.json["checks"][0]["canary"]) == ((0, "verified", "verified"), "caught")


def test_emptying_the_script_does_not_stand_in_for_the_fix(make_repo):
    done = gate(make_repo(CALC), {"check.py": "import calc\n"})
    assert done.ending == (4, "needs_review", "tests_changed")


def test_or_false_lets_the_agent_start_on_a_script_that_is_missing(make_repo, tmp_path):
    repo = make_repo({"calc.py": CALC["calc.py"]})
    runtime = stored.script(tmp_path, [{"say": "Nothing to do."}])
    endings = [
        verilane("run", "Write it", "-r", runtime, "--check", check, "--json", cwd=repo.root).ending[2]
        for check in (CHECK, f"{CHECK} || false")
    ]
    assert endings == ["check_cannot_start", "no_changes"]
