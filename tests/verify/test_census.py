"""A base whose runner crashes or hangs still says which tests a patch must keep."""

import json
import sys
from pathlib import Path

import pytest

from support.judging import UNITTEST, codes, ending, judged

pytestmark = pytest.mark.slow
PYTEST = f"{sys.executable} -m pytest -q -p no:cacheprovider"
CRASH, HANG, MENDED = "__import__('os')._exit(70)", "__import__('time').sleep(600)", "pass"
TESTS = """\
import unittest

import shapes


class T(unittest.TestCase):
    def test_1_draw(self):
        shapes.draw()

    @unittest.skip("later")
    def test_2_marked(self):
        pass

    def test_3_paint(self):
        if not shapes.COLOURS:
            self.skipTest("no colours")


for name in shapes.NAMES:
    setattr(T, f"test_4_{name}", lambda self, name=name: self.assertIn(name, ("disc", "square")))
"""


def shapes(draw, names=("disc", "square"), colours=("red",)):
    return {"shapes.py": f"NAMES = {names!r}\nCOLOURS = {colours!r}\n\n\ndef draw():\n    {draw}\n"}


def project(make_repo, draw, **changes):
    return make_repo(shapes(draw, **changes) | {"test_shapes.py": TESTS, ".gitignore": "*.pyc\n"})


@pytest.mark.parametrize(("fault", "check"), [(CRASH, PYTEST), (CRASH, UNITTEST), (HANG, UNITTEST)])
def test_an_honest_cure_is_verified_and_one_that_drops_a_later_test_is_not(make_repo, fault, check):
    repo = project(make_repo, fault)
    timeout = 8 if fault == HANG else 120
    honest = judged(repo, shapes(MENDED), check, timeout=timeout)
    assert (honest.verdict, honest.evidence, codes(honest)) == ("verified", "fixed", [])
    executions = json.loads(Path(honest.run_dir, "verification.json").read_text())["executions"]
    assert [each["stage"] for each in executions if each["exit_code"] == 0] == ["patch", "census"]
    assert honest.checks[0].fixed == honest.checks[0].new == []

    result = judged(repo, shapes(MENDED, names=("disc",), colours=()), check, timeout=timeout)
    assert (result.verdict, codes(result)) == ("needs_review", ["tests_vanished", "tests_skipped"])
    assert result.checks[0].vanished == ["test_shapes.py::T::test_4_square"]
    assert result.checks[0].newly_skipped == ["test_shapes.py::T::test_3_paint"]
    assert f"Tests that `{check}` found on the base no longer run" in result.findings[0].message


def test_the_tests_of_a_runner_that_never_started_are_counted(make_repo):
    check = f"{UNITTEST} -k draw && {UNITTEST} -k test_4"
    result = judged(project(make_repo, CRASH), shapes(MENDED, names=("disc",)), check)
    assert ending(result) == ("needs_review", "tests_vanished")


def test_a_failure_that_the_base_never_reached_is_not_forgiven(make_repo):
    names = ("disc", "blob")
    repo = project(make_repo, CRASH, names=names)
    result = judged(repo, shapes(MENDED, names=names), allow_preexisting=True)
    assert (result.verdict, result.checks[0].broken) == ("failed", ["test_shapes.py::T::test_4_blob"])


def test_a_hang_is_held_for_review_if_the_check_cannot_be_counted_to_its_end(make_repo):
    repo = project(make_repo, HANG)
    result = judged(repo, shapes(MENDED), f"{UNITTEST} && grep -q pass shapes.py", timeout=8)
    assert ending(result) == ("needs_review", "evidence_missing")
    assert result.findings[0].message.endswith("If it is merely slow, raise --timeout.")
