"""Run the tests that one patch brings against another patch's code."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from verilane.contracts.evidence import FailedTest
from verilane.verify.bench import Bench, Observation, ending, open_bench
from verilane.verify.comparison import Loads
from verilane.verify.cross_names import missing_name
from verilane.verify.cross_tests import Party, crossed
from verilane.verify.job import Job
from verilane.verify.reporters.report import Case
from verilane.verify.reporters.rig import Plan

_SLOWER, _LEAST_SECONDS = 20, 120
"""A check gets this many times as long as it took its author, and at least this long."""
_LAST_LINES = 8


@dataclass
class Answers:
    """Each list is of tests, or of checks that give no results test by test."""

    passed: list[str] = field(default_factory=list)
    failed: list[FailedTest] = field(default_factory=list)
    not_applicable: list[FailedTest] = field(default_factory=list)

    def excuse(self, tests: Iterable[str], reason: str) -> None:
        """These failures say nothing about the code after all."""
        excused = set(tests)
        self.not_applicable += [
            each.model_copy(update={"message": reason}) for each in self.failed if each.id in excused
        ]
        self.failed = [each for each in self.failed if each.id not in excused]


async def examine(job: Job, author: Party, other: Party) -> Answers:
    """A failure counts only if it happens twice. With `other` the author itself, this is the control."""
    tree = crossed(job.store, author, other)
    answers = Answers()
    async with open_bench(job, "new_tests", tree) as bench:
        if failure := await bench.prepare():
            return unanswered(author, failure.message)
        texts = _text(job, tree, author.parts.restored), _code(job, other)
        for check, cases in author.tests.items():
            seen = await _ask(bench, job, author, check, cases)
            first = _read(seen, cases, *texts)
            if first.failed and seen.execution.exit_code is not None:
                again = _read(await _ask(bench, job, author, check, cases), cases, *texts)
                first.excuse(again.passed, "It is flaky: it failed, and then passed.")
            answers.passed += first.passed
            answers.failed += first.failed
            answers.not_applicable += first.not_applicable
    return answers


def unanswered(author: Party, reason: str) -> Answers:
    return Answers(not_applicable=[FailedTest(id=each, message=reason) for each in test_ids(author)])


def test_ids(author: Party) -> list[str]:
    checks = author.job.settings.checks
    ids = ([case.id for case in cases] or [checks[check].command] for check, cases in author.tests.items())
    return list(dict.fromkeys(each for some in ids for each in some))


async def _ask(bench: Bench, job: Job, author: Party, check: int, cases: Sequence[Case]) -> Observation:
    limit = max(_LEAST_SECONDS, _SLOWER * author.proof.checks[check].seconds)
    settings = job.settings.model_copy(update={"timeout": min(job.settings.timeout, limit)})
    bench.job = replace(job, settings=settings)
    return await bench.check(settings.checks[check], Plan(lenient=bool(cases), only=cases))


def _read(seen: Observation, cases: Sequence[Case], tests: str, code: str) -> Answers:
    answers, execution = Answers(), seen.execution

    def fail(test: FailedTest) -> None:
        if name := missing_name(test.message, tests, code):
            reason = f"It needs `{name}`, which this code does not have."
            answers.not_applicable.append(test.model_copy(update={"message": reason}))
        else:
            answers.failed.append(test)

    if execution.exit_code is None or not (cases or execution.passed):
        last = execution.tail.split("\n")[-_LAST_LINES:] if execution.exit_code else []
        fail(FailedTest(id=execution.command, message="\n".join([f"It {ending(execution)}.", *last])))
    elif not cases:
        answers.passed.append(execution.command)
    loads = Loads(case for case in seen.report.cases.values() if case.kind == "load")
    for case in cases:
        now = seen.report.cases.get(case.id)
        test = FailedTest(id=case.id, path=case.file, line=case.line)
        if now and now.outcome == "passed":
            answers.passed.append(case.id)
        elif now and now.outcome == "failed":
            fail(test.model_copy(update={"message": now.message}))
        else:
            reason = "It is skipped with this code." if now else _why_not_run(loads.around(case))
            answers.not_applicable.append(test.model_copy(update={"message": reason}))
    return answers


def _why_not_run(load: Case | None) -> str:
    if load:
        cause = load.message.strip().rpartition("\n")[2].removeprefix("E ").strip()
        return f"It does not load against this code. {cause}".strip()
    return "It does not load against this code, or was not reached."


def _code(job: Job, other: Party) -> str:
    """The files that the patch changes, without the tests that it brings."""
    paths = (change.path for change in other.candidate.changes)
    return _text(job, other.parts.sealed, [path for path in paths if not other.parts.harness.role(path)])


def _text(job: Job, tree: str, paths: Iterable[str]) -> str:
    return "\n".join((job.store.read(tree, path) or b"").decode("utf-8", "replace") for path in paths)
