"""Measure what Verilane costs, in paired runs beside the plain way, and print the ratios as Markdown.

Exit 1 if --against finds a regression, and 2 if a row cannot run or a timed command did not do its work.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.cost import candidates, compiled, growth, judging, output
from benchmarks.cost.figures import amount, markdown, table, take
from benchmarks.cost.lab import BenchError, Lab, build
from benchmarks.cost.regression import MOST_ROUNDS, compare
from benchmarks.cost.row import Row
from benchmarks.gate.case import CorpusError
from benchmarks.gate.tools import CHECKOUT, must

ROWS = [*judging.GOALS, *judging.COLD, *compiled.ROWS, candidates.ROW, *output.ROWS, *growth.ROWS]


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="GLOB", help="rows by name; default: all, or five with --against")
    add("--rounds", type=int, metavar="N", help="pairs for each row; with --against, the most")
    add("--json", action="store_true", help="print every sample as JSON")
    add("--editable", action="store_true", help="time this environment's Verilane, and build none")
    add("--keep", type=Path, metavar="DIR", help="keep repositories and bundles in this new folder")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--against", metavar="REF", help="compare the checkout with a commit, and fail above 10%%")
    mode("--profile", metavar="ROW", help="show where one row's time goes")
    mode("--list", action="store_true", help="only name the rows")
    options = parser.parse_args(arguments)
    if options.rounds is not None and options.rounds < (least := 7 if options.against else 1):
        parser.error(f"--rounds must be at least {least}")
    if options.keep and options.keep.exists():
        parser.error(f"--keep: {options.keep} already exists")
    if options.against and options.editable:
        parser.error("--against builds both sides the same way, so it does not go with --editable")
    if options.profile and (options.names or options.json):
        parser.error("--profile takes one row, and prints text")
    globs = [options.profile] if options.profile else options.names
    for glob in globs:
        if not any(fnmatch(row.name, glob) for row in ROWS):
            parser.error(f"no row is named {glob}. The rows: {', '.join(row.name for row in ROWS)}")
    chosen = [row for row in ROWS if any(fnmatch(row.name, glob) for glob in globs)]
    options.rows = chosen or (judging.GOALS if options.against else ROWS)
    return options


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    model = next((line.partition(":")[2].strip() for line in lines if "model name" in line), None)
    git = must("git", "--version").decode().split()[2]
    return (
        f"{os.cpu_count()} cores of {model or platform.machine()}, {platform.system()}"
        f" {platform.release().partition('-')[0]}, Python {platform.python_version()}, git {git}."
        f" Load average at the start: {os.getloadavg()[0]:.1f}."
    )


def _progress(cells: Sequence[str], began: float) -> None:
    shown = "  ".join(cell for cell in [cells[0].strip("`"), *cells[2:]] if cell)
    print(f"{shown}  [{time.monotonic() - began:.0f} s]", file=sys.stderr, flush=True)


def measure(options: argparse.Namespace, lab: Lab, where: str) -> int:
    results = []
    for row in options.rows:
        began = time.monotonic()
        results.append(take(row, row.prepare(lab), options.rounds or row.rounds))
        _progress(results[-1].cells(), began)
    if options.json:
        print(json.dumps({"machine": where, "rows": [figures.record() for figures in results]}, indent=1))
    else:
        print(f"{markdown(results)}\n\n{where}")
    return 0


def against(options: argparse.Namespace, this: Lab, other: Lab, where: str) -> int:
    changes = []
    for row in options.rows:
        began = time.monotonic()
        sides = row.prepare(this).ours, row.prepare(other).ours
        changes.append(compare(row, *sides, options.rounds or MOST_ROUNDS))
        _progress(changes[-1].cells(), began)
    if options.json:
        records = [change.record() for change in changes]
        print(json.dumps({"machine": where, "against": options.against, "rows": records}, indent=1))
    else:
        heads = ["Row", "Work", "Pairs", f"Ratio to {options.against}", "Finding"]
        print(f"{table(heads, [change.cells() for change in changes])}\n\n{where}")
    return int(any(change.finding == "regression" for change in changes))


def profile(row: Row, lab: Lab) -> int:
    sides = row.prepare(lab)
    sides.ours()
    for name, side in (("Verilane", sides.ours), (row.beside, sides.beside)):
        if side and (sample := side()):
            print(f"{name}: {amount('wall', sample.wall)}, CPU {amount('cpu', sample.cpu)}")
    for view in ("timeline", "functions"):
        file = lab.folder / view
        lab.tracer = [str(lab.python), str(Path(__file__).with_name("tracer.py")), view, str(file)]
        sides.ours()
        print("\n" + file.read_text().replace(f"{lab.venv}/", ""))
    return 0


def _commit(ref: str) -> str:
    argv = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}"]
    if not (commit := subprocess.run(argv, cwd=CHECKOUT, capture_output=True, text=True).stdout.strip()):
        raise BenchError(f"--against: {ref} is not a commit of this repository.")
    return commit


def _run(options: argparse.Namespace, folder: Path) -> int:
    where, commit = machine(), options.against and _commit(options.against)
    # The two names are of one length, as then are all paths and environments.
    this = Lab(Path(sys.prefix) if options.editable else build(None, folder / "new"), folder / "new/lab")
    if commit:
        return against(options, this, Lab(build(commit, folder / "old"), folder / "old/lab"), where)
    return profile(options.rows[0], this) if options.profile else measure(options, this, where)


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    if options.list:
        print("\n".join(f"{row.name:20} {row.work}" for row in options.rows))
        return 0
    try:
        with tempfile.TemporaryDirectory(prefix="bench-", ignore_cleanup_errors=True) as scratch:
            return _run(options, (options.keep or Path(scratch)).resolve())
    except (BenchError, CorpusError, subprocess.TimeoutExpired) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
