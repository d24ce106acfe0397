import subprocess
import sys
import sysconfig

import pytest

from support.benches import bench_on, outcomes
from support.repos import write
from verilane.contracts.config import Step
from verilane.verify.reporters.rig import Plan

pytestmark = pytest.mark.anyio

SUITE = """\
import unittest


class T(unittest.TestCase):
    def test_bad(self):
        self.assertEqual(1, 2)

    def test_good(self):
        pass

    @unittest.skip("later")
    def test_later(self):
        pass

    @unittest.expectedFailure
    def test_known(self):
        self.fail()

    def test_parts(self):
        for number in (1, 2):
            with self.subTest(number):
                self.assertEqual(number, 2)
"""
EXPECTED = {
    "test_a.py::T::test_bad": "failed",
    "test_a.py::T::test_good": "passed",
    "test_a.py::T::test_later": "skipped",
    "test_a.py::T::test_known": "skipped",
    "test_a.py::T::test_parts": "failed",
}
PROJECT = {
    "test_a.py": SUITE + '\n\nif __name__ == "__main__":\n    unittest.main()\n',
    "Makefile": "test:\n\tPYTHONPATH=src python -m pytest -q\n",
    ".gitignore": ".venv/\n",
}
RUNNERS = ["pytest -q", "python -m unittest", "python test_a.py"]


@pytest.mark.slow
async def test_every_way_of_starting_a_runner_gives_the_same_results(make_repo, backend):
    async with bench_on(make_repo(PROJECT), backend) as check:
        own_paths = [
            f"A=1 PYTHONPATH='src' {sys.executable} -m unittest",
            "PYTHONPATH= /usr/bin/python3 -m unittest",
        ]
        for line in [*RUNNERS, "make test", "pytest -n 2", *own_paths]:
            seen = await check(line)
            assert (outcomes(seen), seen.report.complete) == (EXPECTED, True), line
            assert not seen.execution.passed
        bad = seen.report.cases["test_a.py::T::test_bad"]
        assert (bad.file, bad.name, bad.line, bad.message) == (
            "test_a.py",
            "test_bad",
            5,
            "AssertionError: 1 != 2",
        )


@pytest.mark.contained
async def test_a_virtualenv_reports_even_with_an_empty_environment(make_repo, backend):
    repo = make_repo(PROJECT)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo.root / ".venv"], check=True)
    (site,) = repo.root.glob(".venv/lib/*/site-packages")
    write(site, {"runner.pth": sysconfig.get_path("purelib")})
    async with bench_on(repo, backend) as check:
        assert outcomes(await check("env -i .venv/bin/python -I -m pytest")) == EXPECTED
    assert [path.name for path in site.iterdir()] == ["runner.pth"]


@pytest.mark.parametrize("line", RUNNERS)
@pytest.mark.slow
async def test_plans(make_repo, line):
    async with bench_on(make_repo(PROJECT)) as check:
        first = f"{line} {'-x' if 'pytest' in line else '-f'}"
        assert not (await check(first)).report.complete
        assert outcomes(await check(first, Plan(keep_going=True))) == EXPECTED
        lenient = await check(first, Plan(lenient=True))
        assert (lenient.execution.exit_code, outcomes(lenient)) == (0, EXPECTED)

        good = lenient.report.cases["test_a.py::T::test_good"]
        planted = PROJECT["test_a.py"].replace("pass", "assert 1 == 7", 1).encode()
        seen = await check(
            f"! grep -q '== 7' test_a.py && {line}", Plan(only=[good], plant={"test_a.py": planted})
        )
        assert outcomes(seen) == {good.id: "failed"}


@pytest.mark.slow
async def test_pytest_looks_up_the_source_of_real_failures_and_not_of_planted_ones(make_repo):
    async with bench_on(make_repo(PROJECT)) as check:
        first = await check("pytest -q -k 'good or bad'")
        good, bad = (first.report.cases[f"test_a.py::T::test_{name}"] for name in ("good", "bad"))
        assert "def test_bad" in (await check("pytest -q", Plan(only=[bad]))).execution.tail

        planted = PROJECT["test_a.py"].replace("pass", "assert 1 == 7", 1).encode()
        seen = await check("pytest -q --tb=long", Plan(only=[good], plant={"test_a.py": planted}))
        assert "def test_good" not in seen.execution.tail
        assert seen.report.cases[good.id].message == "assert 1 == 7"


async def test_the_hook_changes_nothing_that_a_check_can_rely_on(make_repo):
    files = {
        "own/sitecustomize.py": "import builtins; builtins.OWN = True",
        "inner/check_inner.py": "def test_meant_to_fail():\n    assert False\n",
        "test_b.py": (
            "import subprocess, sys\n\n"
            "def test_outer():\n"
            "    assert OWN and not any('hooks' in entry for entry in sys.path)\n"
            "    assert subprocess.call([sys.executable, '-m', 'pytest', 'inner/check_inner.py']) == 1\n"
        ),
    }
    async with bench_on(make_repo(files)) as check:
        seen = await check('PYTHONPATH="$PWD/own" pytest --junitxml=own.xml && grep -q test_outer own.xml')
        assert (seen.execution.exit_code, outcomes(seen)) == (0, {"test_b.py::test_outer": "passed"})
        version = await check("pytest --version")
        assert (version.execution.exit_code, version.report.complete, outcomes(version)) == (0, True, {})


async def test_trouble_before_the_tests(make_repo):
    files = {"test_a.py": "import absent\n", "test_b.py": "import unittest\nraise unittest.SkipTest('no')\n"}
    async with bench_on(make_repo(files)) as check:
        for line in ("pytest", "python -m unittest"):
            cases = (await check(line)).report.cases.values()
            assert [(case.file, case.outcome, case.kind) for case in cases] == [
                ("test_a.py", "failed", "load"),
                ("test_b.py", "skipped", "load"),
            ]


@pytest.mark.parametrize("leave", ["os._exit(0)", "pytest.exit('', 0)"])
@pytest.mark.slow
async def test_an_early_exit_is_incomplete(make_repo, leave):
    async with bench_on(
        make_repo({"test_a.py": f"import os, pytest\n\ndef test_a():\n    {leave}\n"})
    ) as check:
        seen = await check("pytest")
        assert (seen.execution.exit_code, seen.report.runners, seen.report.complete) == (
            0,
            ("pytest",),
            False,
        )


@pytest.mark.real
@pytest.mark.parametrize(
    ("setup", "line"),
    [
        ("uv venv -q && uv pip install -q tox && tox -q --notest", "tox -q"),
        ("uv sync -q", "uv run pytest"),
        ("uv venv -q && uv pip install -q pytest==7.0.1", "npm test"),
    ],
)
async def test_through_other_launchers(make_repo, backend, setup, line):
    files = {
        **PROJECT,
        "tox.ini": "[tox]\nenv_list = py\n[testenv]\nskip_install = true\ndeps = pytest\ncommands = pytest\n",
        "pyproject.toml": '[project]\nname = "a"\nversion = "1"\n[dependency-groups]\ndev = ["pytest"]\n',
        "package.json": '{"scripts": {"test": "pytest"}}',
    }
    async with bench_on(make_repo(files), backend, setup=[Step(command=setup)]) as check:
        assert outcomes(await check(line)) == EXPECTED


MARKS = """\
import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def crash():
    os._exit(70)


@pytest.mark.parametrize("number", [1, 2])
def test_plain(number): ...


@pytest.mark.skipif(True, reason="not here")
def test_skipped(): ...


@pytest.mark.xfail
def test_known(): ...


@pytest.mark.xfail(False, reason="elsewhere")
def test_known_elsewhere(): ...
"""


@pytest.mark.slow
async def test_a_census_lists_each_test_and_runs_no_test_or_fixture(make_repo, backend):
    listed = {key: "passed" if outcome == "failed" else outcome for key, outcome in EXPECTED.items()}
    marks = {
        "marks.py::test_plain[1]": "passed",
        "marks.py::test_plain[2]": "passed",
        "marks.py::test_skipped": "skipped",
        "marks.py::test_known": "skipped",
        "marks.py::test_known_elsewhere": "passed",
    }
    lines = dict.fromkeys(RUNNERS, listed) | dict.fromkeys(["pytest marks.py", "pytest -n 2 marks.py"], marks)
    async with bench_on(make_repo(PROJECT | {"marks.py": MARKS}), backend) as check:
        for line, expected in lines.items():
            seen = await check(line, Plan(lenient=True, census=True))
            assert (seen.execution.exit_code, seen.report.complete, outcomes(seen)) == (0, True, expected), (
                line
            )
