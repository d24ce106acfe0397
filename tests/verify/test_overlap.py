"""Work that runs side by side, or only once, proves what it did in series."""

import json
import os
from pathlib import Path

import anyio
import pytest

from support.command import environment
from support.judging import BROKEN, FIXED, SUITE, TESTS, UNITTEST, codes, ending, judged
from verilane.contracts.config import Options
from verilane.runs.gate import gate_patch
from verilane.runs.plan import Caller
from verilane.verify import canary
from verilane.verify.baseline_cache import BASELINES

pytestmark = pytest.mark.slow

VERIFIED = ("verified", "verified")


@pytest.fixture
def repo(make_repo):
    return make_repo(SUITE)


@pytest.fixture
def late_trials(monkeypatch):
    """Counts the canaries that flew only after their check, on a machine with two cores."""
    flown, first_trial = [], canary._first_trial

    async def counted(bench, check, result):
        flown.append(bench.stage)
        return await first_trial(bench, check, result)

    monkeypatch.setattr(canary, "_first_trial", counted)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1}, raising=False)
    return flown


def stages(result):
    executions = json.loads(Path(result.run_dir, "verification.json").read_text())["executions"]
    assert [each["log"] for each in executions] == [
        f"logs/{number:02}-{each['stage']}-check.log" for number, each in enumerate(executions, 1)
    ]
    assert all(Path(result.run_dir, each["log"]).read_text() for each in executions)
    return [each["stage"] for each in executions]


def early(result):
    return result.sandbox.backend == "bwrap"


def test_a_foreseen_canary_flies_beside_its_check_and_is_recorded_after_it(repo, late_trials):
    result = judged(repo, {"calc.py": FIXED})
    assert (ending(result), result.checks[0].canary) == (VERIFIED, "caught")
    assert stages(result) == ["base", "patch", "canary"]
    assert late_trials == ([] if early(result) else ["patch"])


def test_an_early_canary_that_survives_gets_no_second_throw(repo, late_trials):
    rigging = b"import unittest; unittest.TestCase.assertEqual = lambda *a: None".hex()
    result = judged(repo, {"calc.py": f"exec(bytes.fromhex({rigging!r}))\n{BROKEN}"})
    assert "canary_survived" in codes(result)
    assert late_trials == ([] if early(result) else ["patch"])


def test_results_that_were_not_foreseen_get_a_canary_of_their_own(repo, late_trials):
    result = judged(repo, {"calc.py": BROKEN + "# still\n"}, allow_preexisting=True)
    assert (result.checks[0].canary, late_trials) == ("caught", ["patch"])
    assert stages(result) == ["base", "patch", "canary"]


def test_a_failing_check_leaves_no_canary_in_the_record(repo, late_trials):
    result = judged(repo, {"calc.py": BROKEN + "# still\n"})
    assert (result.verdict, stages(result)) == ("failed", ["base", "patch"])


def test_a_baseline_just_taken_is_the_sealed_run_of_a_patch_to_tests_alone(make_repo):
    repo = make_repo({**SUITE, "calc.py": FIXED})
    fewer = {"test_calc.py": TESTS.partition("\n    def test_neg")[0]}
    fresh, stored = judged(repo, fewer), judged(repo, fewer)
    assert ("sealed" in stages(fresh), "sealed" in stages(stored)) == (False, True)
    assert fresh.findings == stored.findings
    assert (ending(fresh), fresh.checks[0].sealed) == (("needs_review", "tests_removed"), "passed")


def test_gates_at_once_take_one_baseline(repo):
    patch, results = repo.patch({"calc.py": FIXED}), []

    async def gate():
        caller = Caller(directory=repo.root, environ=environment())
        results.append(await gate_patch(patch, Options(checks=[UNITTEST]), caller))

    async def three():
        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(gate)

    anyio.run(three)
    assert {ending(each) for each in results} == {VERIFIED}
    assert sorted(each.checks[0].baseline_cached for each in results) == [False, True, True]


def test_a_damaged_baseline_is_taken_again(repo):
    judged(repo, {"calc.py": FIXED})
    (stored,) = BASELINES.folder.glob("*/data/baseline.json")
    stored.write_text(stored.read_text().replace('"failed"', '"passed"'))
    again, mended = judged(repo, {"calc.py": FIXED}), judged(repo, {"calc.py": FIXED})
    assert [(each.checks[0].baseline_cached, each.evidence) for each in (again, mended)] == [
        (False, "fixed"),
        (True, "fixed"),
    ]
