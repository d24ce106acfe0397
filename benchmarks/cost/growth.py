"""The rows that do one piece of work at two sizes, of which one is ten times the other."""

import os
import shutil
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from benchmarks.cost.figures import Side
from benchmarks.cost.judging import gate, verified
from benchmarks.cost.lab import Lab, Sample
from benchmarks.cost.output import flooding, interrupt
from benchmarks.cost.projects import many_files, three_tests
from benchmarks.cost.row import Row, Sides

_TESTS = {
    "functions": lambda count: "".join(
        f"def test_{number}():\n    assert double({number}) == {2 * number}\n\n\n" for number in range(count)
    ),
    "cases": lambda count: (
        f"@pytest.mark.parametrize('n', range({count}))\ndef test_many(n):\n    assert double(n) == 2 * n\n"
    ),
}


def _files(lab: Lab, count: int) -> Side:
    project = many_files(lab, count)
    gate(lab, project, cached=None)
    return partial(gate, lab, project, cached=True)


def _tests(shape: str, lab: Lab, count: int) -> Side:
    text = f"import pytest\nfrom calc import double\n\n\n{_TESTS[shape](count)}"
    project = three_tests(lab, f"{shape}-{count}", {"tests/test_many.py": text.encode()}, count + 3)

    def once() -> Sample:
        project.move_on(lab)
        return gate(lab, project, cached=False)

    return once


def _talk(lab: Lab, count: int) -> tuple[Sample, Path]:
    """A run whose log has `count` events of tool calls, and its bundle."""
    project = three_tests(lab)
    timed = lab.time(flooding(lab, "codex-exec", "calls", count // 2, 100), project.root)
    bundle = Path(timed.json["run_dir"])
    timed.require((bundle / "events.jsonl").read_bytes().count(b"\n") > count, f"{count} events in the log")
    return verified(timed, project, cached=None), bundle


def _run(lab: Lab, count: int) -> Side:
    return lambda: _talk(lab, count)[0]


def _read(command: str, expected: str, lab: Lab, count: int) -> Side:
    if not (bundle := lab.folder / f"events-{count}").exists():
        shutil.copytree(_talk(lab, count)[1], bundle)

    def once() -> Sample:
        timed = lab.time([*lab.verilane, *command.split(), bundle], three_tests(lab).root)
        return timed.require(timed.exit_code == 0 and expected in timed.stdout, f"`{expected}` to be printed")

    return once


def _resume(lab: Lab, count: int) -> Side:
    project = three_tests(lab)

    def once() -> Sample:
        interrupt(lab, flooding(lab, "codex-exec", "pause", count // 2, 100), project.root)
        argv = [*lab.verilane, "resume", "last", "--json"]
        return verified(lab.time(argv, project.root), project, cached=None)

    return once


def _history(lab: Lab, count: int) -> Path:
    """A state folder with copies of one real bundle. Files that no listing reads only have to exist."""
    if not (state := lab.folder / f"runs-{count}").exists():
        _, bundle = _talk(lab, 2)
        for number in range(count):
            name = f"{datetime(2025, 1, 1) + timedelta(minutes=number):%Y%m%d-%H%M%S}-0000000"
            (folder := state / "verilane/runs" / name).mkdir(parents=True)
            for file in filter(Path.is_file, bundle.iterdir()):
                (shutil.copyfile if file.stem in ("request", "result") else os.link)(file, folder / file.name)
        time.sleep(2)  # Only rows that have settled are indexed.
    return state


def _runs(command: str, word: str, lab: Lab, count: int, *, indexed: bool = True) -> Side:
    """`word` is printed for each run, or else holds their number."""
    state = _history(lab, count)
    env = {"XDG_STATE_HOME": str(state), "XDG_CACHE_HOME": str(state / "cache")}

    def once() -> Sample:
        if not indexed:
            shutil.rmtree(state / "cache", ignore_errors=True)
        timed = lab.time([*lab.verilane, *command.split()], three_tests(lab).root, env)
        done = (
            timed.stdout.count(word) >= count if word.startswith("-") else word.format(count) in timed.stdout
        )
        return timed.require(timed.exit_code == 0 and done, f"`{command}` to cover {count} runs")

    return once


def _row(name: str, work: str, size: int, side: Callable[[Lab, int], Side], *, quick: bool = False) -> Row:
    def prepare(lab: Lab) -> Sides:
        gate(lab, three_tests(lab), cached=None)  # Or the first side would pay for proving the sandbox.
        return Sides(side(lab, size), side(lab, size // 10))

    return Row(name, work.format(f"{size:,}"), f"{size // 10:,}", 10, 3 if quick else 1, prepare, warm=quick)


ROWS = [
    _row("grow-files", "`gate`, {} files, warm", 50_000, _files),
    _row("grow-tests", "`gate`, {} tests in one file, a new base", 10_000, partial(_tests, "functions")),
    _row("grow-cases", "`gate`, {} cases of one test, a new base", 10_000, partial(_tests, "cases")),
    _row("grow-run", "`run`, {} events", 20_000, _run),
    _row("grow-resume", "`resume`, {} events", 20_000, _resume),
    *(
        _row(f"grow-{name}", f"`{command}`, {{}} events", 20_000, partial(_read, command, word), quick=quick)
        for name, command, word, quick in (
            ("show", "show", "verified", True),
            ("replay", "replay", "run.finished", False),
            ("report", "report -o -", "</html>", False),
        )
    ),
    *(
        _row(f"grow-{name}", f"`{work}, {{}} runs", 10_000, side, quick=True)
        for name, work, side in (
            ("list", "list --json`", partial(_runs, "list --json", "-0000000")),
            (
                "unindexed",
                "list --json` with no index",
                partial(_runs, "list --json", "-0000000", indexed=False),
            ),
            ("usage", "usage`", partial(_runs, "usage --json", '"runs": {}')),
            ("gc", "gc --dry-run`", partial(_runs, "gc --keep 0 --dry-run --json", "-0000000")),
            ("last", "show last`", partial(_runs, "show last", "verified")),
        )
    ),
]
