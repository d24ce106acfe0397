"""Tests that the patch's author never saw."""

import os
import posixpath
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from verilane.contracts.errors import UsageError
from verilane.contracts.findings import Finding, Severity
from verilane.policy.classes import is_test_file
from verilane.verify.bench import Observation, open_bench
from verilane.verify.grading import Grade, review
from verilane.verify.job import Job
from verilane.verify.reporters.report import Case, Outcome
from verilane.verify.reporters.rig import Plan
from verilane.verify.sealing.trees import Seal
from verilane.workspace.names import some

_SKIPPED = {".git", "__pycache__", ".pytest_cache", "node_modules", ".DS_Store"}


def read_hidden(folder: Path) -> dict[str, tuple[str, bytes]]:
    """Each file's mode and content, by its path within the folder."""

    def refuse(error: OSError) -> None:
        raise error

    found = {}
    try:
        for parent, folders, names in os.walk(folder, onerror=refuse):
            folders[:] = [name for name in folders if name not in _SKIPPED]
            for path in (Path(parent, name) for name in names if name not in _SKIPPED):
                if path.is_file():
                    mode = "100755" if path.stat().st_mode & 0o100 else "100644"
                    found[path.relative_to(folder).as_posix()] = (mode, path.read_bytes())
    except OSError as error:
        message = f"--hidden-tests takes a folder of tests. Cannot read {error.filename}: {error.strerror}."
        raise UsageError("bad_hidden_tests", message) from None
    if not found:
        raise UsageError("bad_hidden_tests", f"--hidden-tests names {folder}, which holds no file.")
    return found


async def run_hidden(
    job: Job, seal: Seal, results: Mapping[int, Grade]
) -> tuple[dict[int, Literal["passed", "failed"]], list[Finding]]:
    """Lay the hidden tests over the sealed tree. `results` are the checks on that tree without them."""
    hidden = read_hidden(Path(job.settings.hidden_tests or ""))
    known = [case for result in results.values() for case in result.seen.report.cases.values()]
    present = job.store.files(seal.sealed)
    home = _home(hidden, known, present)
    files = {posixpath.join(home, path): content for path, content in hidden.items()}
    states: dict[int, Literal["passed", "failed"]] = {}
    findings: list[Finding] = []
    ran: set[str | None] = set()
    skipped: dict[int, list[Case]] = {}
    async with open_bench(job, "hidden", seal.sealed) as bench:
        # Setup runs the patch's code with the network, so the tests come in after it.
        if failure := await bench.set_up():
            return {}, [failure]
        await bench.move_to(job.store.edit(seal.sealed, files))
        for check, result in results.items():
            if check in seal.linters:
                continue
            for _ in range(job.settings.retry_flaky + 1):
                seen = await bench.check(result.seen.step, Plan(lenient=True))
                if not (problem := _problem(seen, result, files)) or seen.execution.exit_code is None:
                    break
            own = [case for case in seen.report.cases.values() if case.file in files or _is_new(case, result)]
            ran |= {case.file for case in own if case.outcome != "skipped"}
            usual = _ids(result, "skipped")
            if unrun := [case for case in own if case.outcome == "skipped" and case.id not in usual]:
                skipped[check] = unrun
            if problem:
                findings.append(Finding(code="hidden_tests_failed", severity=Severity.FAIL, message=problem))
            if problem or own or not seen.report.cases:
                states[check] = "failed" if problem else "passed"
            ran |= files.keys() & seal.reaches[check].executed.keys()
    wanted = [path for path in files if is_test_file(path) and posixpath.basename(path) != "conftest.py"]
    idle = (
        [path for path in wanted if path not in ran] if wanted or ran else list(files.keys() - present.keys())
    )
    if idle and not findings:
        message = (
            f"No check is known to have run the hidden {some(idle)}. Lay the folder out as the repository "
            "is, and use a check that finds tests by itself and reports them one by one."
        )
        return {}, [review("hidden_tests_not_run", message)]
    if skipped and not findings and (evaded := await _run_on_base(job, files, skipped)):
        message = f"These hidden tests run on the base, and are skipped with the patch: {some(evaded)}."
        return {}, [review("hidden_tests_not_run", message)]
    return states, findings


def withheld(finding: Finding) -> Finding:
    """For the patch's author, whose code can put whatever it has read into the name of a test."""
    if not finding.code.startswith("hidden_tests"):
        return finding
    message = "Which hidden tests this is about is kept from the patch's author."
    return finding.model_copy(update={"message": message, "path": None, "line": None})


async def _run_on_base(
    job: Job, files: Mapping[str, tuple[str, bytes]], skipped: Mapping[int, Sequence[Case]]
) -> list[str]:
    """Those of the skipped tests that the base runs. The rest are skipped for a reason of their own."""
    found: list[str] = []
    async with open_bench(job, "hidden", job.base.tree) as bench:
        if await bench.set_up():
            return []
        await bench.move_to(job.store.edit(job.base.tree, files))
        for check, step in enumerate(job.settings.checks[: max(skipped) + 1]):
            cases = (await bench.check(step, Plan(lenient=True))).report.cases
            ran = {key for key, case in cases.items() if case.outcome != "skipped"}
            found += [case.id for case in skipped.get(check, ()) if case.id in ran]
    return found


def _ids(result: Grade, outcome: Outcome) -> set[str]:
    return set(result.seen.report.ids(outcome))


def _problem(seen: Observation, without: Grade, files: Collection[str]) -> str | None:
    command, before = seen.step.command, _ids(without, "failed")
    failed = [
        c.id
        for c in seen.report.cases.values()
        if c.outcome == "failed" and (c.file in files or c.id not in before)
    ]
    if failed:
        return f"With the hidden tests, `{command}` fails: {some(failed)}."
    stopped = without.seen.report.complete and not seen.report.complete
    if stopped or (without.seen.execution.passed and not seen.execution.passed):
        return f"With the hidden tests, `{command}` does not pass."
    return None


def _is_new(case: Case, without: Grade) -> bool:
    return case.id not in without.seen.report.cases


def _home(hidden: Iterable[str], cases: Sequence[Case], present: Collection[str]) -> str:
    """The folder mirrors the repository. But one of loose test files goes where their like already are."""
    paths = list(hidden)
    loose = [path for path in paths if "/" not in path and is_test_file(path) and path != "conftest.py"]
    if not loose or any(path in present or ("/" in path and is_test_file(path)) for path in paths):
        return ""
    suffix = posixpath.splitext(loose[0])[1]
    files = {
        case.file for case in cases if case.file and case.file.endswith(suffix) and is_test_file(case.file)
    }
    folders = Counter(posixpath.dirname(file) for file in sorted(files))
    return folders.most_common(1)[0][0] if folders else "tests" * (suffix == ".rs")
