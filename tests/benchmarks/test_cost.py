import json
import math
import random
import sys
from pathlib import Path

import pytest

from benchmarks.cost.__main__ import main
from benchmarks.cost.figures import Figures, markdown, take
from benchmarks.cost.judging import verified
from benchmarks.cost.lab import BenchError, Lab, Sample, Timed
from benchmarks.cost.projects import Project
from benchmarks.cost.regression import MOST_ROUNDS, bounds, compare, decide
from benchmarks.cost.row import Row, Sides

ROW = Row("row", "work", "plain", 2, 3, lambda lab: None)


def machine(seed, noise, *, wall=1.0, cpu=1.0):
    """A side whose samples scatter, and one in ten of which is held up to twice its time."""
    rng = random.Random(seed)

    def side():
        stall = rng.uniform(1, 2) if rng.random() < 0.1 else 1
        return Sample(wall * stall * rng.lognormvariate(0, noise), cpu * rng.lognormvariate(0, noise), 1)

    return side


def findings(noise, **slower):
    pairs = ((machine(seed, noise, **slower), machine(-seed, noise)) for seed in range(1, 51))
    return [compare(ROW, *sides).finding for sides in pairs]


@pytest.mark.parametrize("noise", [0.02, 0.1])
def test_noise_is_no_regression(noise):
    assert "regression" not in findings(noise)


@pytest.mark.parametrize("slower", [{"wall": 1.25}, {"cpu": 1.25}])
def test_a_quarter_more_is_found_through_noise(slower):
    assert set(findings(0.05, **slower)) == {"regression"}


@pytest.mark.parametrize(
    ("ratios", "finding"),
    [
        ([1.09] * 7, "fine"),
        ([1.11] * 7, "regression"),
        ([0.5] * 7, "fine"),
        ([2.0] * 6, "unclear"),
        ([1.0] * 10 + [5.0], "fine"),
        ([0.6, 1.2, 1.7] * 10, "unclear"),
    ],
)
def test_the_decision(ratios, finding):
    assert decide(ratios) == finding


def test_the_bounds_are_the_sign_tests():
    assert bounds(range(1, 7)) == (0, math.inf)
    assert bounds(range(1, 8)) == (1, 7)
    assert bounds(range(1, 31)) == (9, 22)  # Eight or fewer heads in 30 tosses: 0.8%.


def test_rounds_are_added_only_while_in_doubt():
    assert len(compare(ROW, lambda: Sample(1, 1, 1), lambda: Sample(1, 1, 1)).ratios["wall"]) == 7
    assert len(compare(ROW, machine(1, 0.5), machine(2, 0.5)).ratios["wall"]) == MOST_ROUNDS


def test_the_sides_take_turns_and_the_first_pair_is_not_counted():
    order = []

    def side(name):
        return lambda: order.append(name) or Sample(len(order), 1, 1)

    figures = take(ROW, Sides(side("a"), side("b")), 3)
    assert "".join(order) == "ababbaab"
    assert figures.values("wall") == [3 / 4, 6 / 5, 7 / 8]


def test_a_goal_holds_only_on_the_clock_and_in_cpu():
    figures = Figures(ROW, [Sample(1, 3, 1), Sample(2, 3, 1), Sample(9, 3, 1)], [Sample(1, 1, 1)] * 3)
    assert figures.holds is False
    assert markdown([figures]).splitlines()[2] == (
        "| `row` | work | plain | 2.00 s / 1.00 s | "
        "2.00x (1.00 to 9.00) | 3.00x (3.00 to 3.00) | 2x | clock only |"
    )


@pytest.mark.parametrize(
    "wrong", [{"verdict": "needs_review"}, {"tests_passed": 2}, {"canary": None}, {"baseline_cached": False}]
)
def test_a_run_that_did_less_than_its_work_gives_no_sample(wrong):
    def timed(verdict="verified", **fields):
        check = {"tests_passed": 3, "canary": "caught", "baseline_cached": True, **fields}
        return Timed(Sample(1, 1, 1), 0, json.dumps({"verdict": verdict, "checks": [check]}), "")

    assert verified(timed(), Project(Path(), 3), cached=True) == Sample(1, 1, 1)
    with pytest.raises(BenchError, match="Expected"):
        verified(timed(**wrong), Project(Path(), 3), cached=True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets the stopwatch adopt orphans")
def test_a_descendant_that_is_left_behind_is_counted(tmp_path):
    hog = f"""{sys.executable} -S -c 'b"x" * 60_000_000' >/dev/null 2>&1 &"""
    lab = Lab(Path(sys.prefix), tmp_path)
    assert lab.time(["sh", "-c", hog], tmp_path).sample.memory > 60_000_000
    assert lab.time(["sh", "-c", ":"], tmp_path).sample.memory < 60_000_000


def test_bad_arguments_name_their_cause(capsys):
    assert main(["--against", "no-such-commit"]) == 2
    assert "no-such-commit is not a commit" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["gaet"])
    assert "no row is named gaet" in capsys.readouterr().err


@pytest.mark.real
def test_against_builds_and_runs_both_sides(capsys):
    code = main(["help", "--against", "HEAD", "--rounds", "7", "--json"])
    (row,) = json.loads(capsys.readouterr().out)["rows"]
    assert code == (row["finding"] == "regression")
    assert [len(row["ratios"][measure]) for measure in ("wall", "cpu")] == [7, 7]


@pytest.mark.real
def test_a_gate_row_is_measured_and_profiled(capsys):
    assert main(["--profile", "gate", "--editable"]) == 0
    printed = capsys.readouterr().out
    assert "pytest -q tests" in printed
    assert "processes started" in printed
    assert "cumulative" in printed
