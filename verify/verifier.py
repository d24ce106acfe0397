"""What the checks prove about a patch: its own run, the sealed run, the canary and the hidden tests."""

from collections.abc import Iterable

from verilane.contracts.findings import Finding, Severity
from verilane.policy.classes import is_manifest
from verilane.verify import canary, rewrites
from verilane.verify.baseline import Baseline, baseline_of
from verilane.verify.bench import Bench, open_bench
from verilane.verify.census import with_unreached_tests
from verilane.verify.early_canary import EarlyCanary, early_canary
from verilane.verify.evidence import fixed_by, new_tests
from verilane.verify.grading import Grade, doubts, grade, lost_tests, note, overruns, regrade, review
from verilane.verify.job import Job
from verilane.verify.proof import Proof, check_result
from verilane.verify.sealed_run import (
    as_on_base,
    brings_first_tests,
    grade_sealed,
    judge_losses,
    judge_sealed,
)
from verilane.verify.sealing.trees import Seal, seal
from verilane.verify.startup import cannot_start
from verilane.workspace.store import Candidate


async def verify_patch(job: Job, candidate: Candidate) -> Proof:
    verification = _Verification(job, candidate, await baseline_of(job))
    earlier = len(job.executions)
    await verification.run()
    verification.proof.findings += dict.fromkeys(overruns(job.executions[earlier:]))
    return verification.proof


class _Verification:
    def __init__(self, job: Job, candidate: Candidate, baseline: Baseline) -> None:
        self.job, self.candidate, self.baseline = job, candidate, baseline
        self.proof = Proof()
        self.own: dict[int, Grade] = {}
        """Each check on the patch as it is."""
        self.trusted: dict[int, Grade] = {}
        """Each check under the base's tests and harness. The same run, if the patch left those alone."""
        self.unjudged: list[int] = []
        """Checks that have only the patch's own tests to run."""

    async def run(self) -> None:
        self._report(_uninstalled(self.job, self.candidate))
        if not (parts := await self._own_run()):
            return
        unparsed = "The base's tests in this file could not be put back, so see whether they changed."
        self._report(review("tests_changed", unparsed, path) for path in parts.unsealed)
        checks = range(len(self.own))
        for tree in dict.fromkeys(map(parts.tree_for, checks)):
            if tree != parts.patched:
                await self._sealed_run(parts, tree)
        if self.job.settings.hidden_tests and self.trusted:
            from verilane.verify.hidden import run_hidden, withheld

            states, findings = await run_hidden(self.job, parts, self.trusted)
            self._report(map(withheld, findings) if self.job.settings.guest else findings)
            for check, state in states.items():
                self.proof.mark(check, hidden=state)
        await self._weigh_evidence(parts)

    async def _own_run(self) -> Seal | None:
        """None if there is no point in going on."""
        job = self.job
        async with (
            open_bench(job, "patch", self.candidate.tree) as bench,
            early_canary(job, bench.tree, self.baseline.of(0)) as early,
        ):
            if failure := await bench.prepare():
                self._report([self.baseline.failure or failure])
                return None
            self._report(bench.provenance.findings)
            for check, step in enumerate(job.settings.checks):
                self.own[check] = await grade(bench, step, self.baseline.of(check))
            self._report(bench.provenance.after_checks())
            await self._complete_baseline()
            self._compare_with(await with_unreached_tests(job, self.baseline, self.own))
            self.proof.checks = [check_result(result, self.baseline) for result in self.own.values()]
            self.proof.reports = [(each.base.report, each.seen.report) for each in self.own.values()]
            parts = seal(job, self.candidate, self.proof.reports)
            self.trusted = {n: each for n, each in self.own.items() if parts.tree_for(n) == parts.patched}
            if failures := [_explained(each) for each in self.own.values() if each.failure]:
                self._report(filter(None, failures))
                self.proof.show(
                    "fixed", [test for each in self.trusted.values() for test in each.changes.fixed]
                )
                return None
            if self.baseline.failure:
                message = f"{self.baseline.failure.message} So there is nothing to compare the tests with."
                self._report([review("evidence_missing", message)])
            for check, result in self.own.items():
                self._report(doubts(result, lenient=job.settings.allow_preexisting))
                if check in self.trusted and not result.hollow:
                    self._report(lost_tests(result, Severity.REVIEW, ", though the patch changes no test"))
            await self._examine(bench, parts, self.own, early)
        return parts

    async def _complete_baseline(self) -> None:
        """A check of several runners stops at the first that fails on the base. See what the others do."""
        changed = {change.path for change in self.candidate.changes}
        for result in self.own.values():
            known = changed | {case.file for case in result.base.report.cases.values()}
            unmet = any(result.seen.report.cases[each].file not in known for each in result.changes.new)
            if unmet and result.base.exit_code and result.base.report.ids("failed"):
                break
        else:
            return
        fuller = await baseline_of(self.job, lenient=True)
        self._compare_with(self.baseline.with_reports_of(fuller))

    def _compare_with(self, baseline: Baseline) -> None:
        if baseline is self.baseline:
            return
        self.baseline = baseline
        for check, result in self.own.items():
            self.own[check] = regrade(result, self.baseline.of(check), self.job.settings.allow_preexisting)

    async def _sealed_run(self, parts: Seal, tree: str) -> None:
        job = self.job
        checks = [check for check in self.own if parts.tree_for(check) == tree]
        canaries = tree != job.base.tree
        if not canaries and self._baseline_is_the_sealed_run():
            for check in checks:
                self._take_sealed(parts, check, as_on_base(self.own[check]))
            return
        async with (
            open_bench(job, "sealed", tree) as bench,
            early_canary(job, tree, self.baseline.of(0) if canaries and 0 in checks else None) as early,
        ):
            if failure := await bench.prepare():
                self._report([review("tests_changed", failure.message, parts.restored[0])])
                return
            passed = {}
            for check in checks:
                sealed = await grade_sealed(bench, parts, check, self.own[check])
                if self._take_sealed(parts, check, sealed):
                    passed[check] = sealed
            await self._examine(bench, parts, passed, early, canaries)

    def _baseline_is_the_sealed_run(self) -> bool:
        """For a sealed tree that is the base. A stored baseline may be a day old, and does not stand in."""
        green = all(own.base.green and own.seen.execution.passed for own in self.own.values())
        return green and not self.baseline.cached

    def _take_sealed(self, parts: Seal, check: int, sealed: Grade) -> bool:
        """Whether the check passed, with every test of the base's."""
        own = self.own[check]
        self.trusted[check] = sealed
        self.proof.mark(check, fixed=sealed.changes.fixed)
        if sealed.failure and brings_first_tests(self.job, parts, own, sealed):
            self.unjudged.append(check)
            return False
        self.proof.mark(check, sealed="passed" if sealed.whole else "failed")
        self._report(judge_sealed(self.job, parts, own, sealed))
        if sealed.whole and not own.hollow:
            self._report(judge_losses(own, sealed, self.own))
        return sealed.whole

    async def _examine(
        self,
        bench: Bench,
        parts: Seal,
        results: dict[int, Grade],
        early: EarlyCanary | None,
        canaries: bool = True,
    ) -> None:
        """Ask whether runs that have just passed on this bench were honest ones."""
        self._report(rewrites.by_setup(bench.rewritten_by_setup, self.baseline.rewritten_by_setup))
        for result in results.values():
            self._report(rewrites.by_check(result, parts.harness))
        for check, result in results.items():
            if (
                canaries
                and result.repeatable
                and not result.hollow
                and self.proof.checks[check].canary != "survived"
            ):
                earlier = len(self.job.executions)
                ahead = early.trial_for if early and check == 0 else None
                flight = await canary.fly(bench, check, result, parts, ahead)
                self._report(flight.findings)
                stopped = any(overruns(self.job.executions[earlier:]))
                if flight.state and not (stopped and flight.state == "caught"):
                    self.proof.mark(check, canary=flight.state)

    async def _weigh_evidence(self, parts: Seal) -> None:
        job, proof = self.job, self.proof
        sound = [n for n, own in self.own.items() if not own.hollow and proof.checks[n].canary != "survived"]
        if self.baseline.checks:
            proof.show(
                "fixed", [test for n in sound if n in self.trusted for test in fixed_by(self.trusted[n])]
            )
        failing_on_base: list[str] = []
        if self.baseline.checks and (self.unjudged or not proof.evidence_tests):
            failing_on_base = await new_tests(job, parts, {check: self.own[check] for check in sound})
        if not proof.evidence_tests:
            proof.show("new_tests", failing_on_base)
        for own in (self.own[check] for check in self.unjudged):
            if own.seen.report.cases.keys().isdisjoint(failing_on_base):
                message = f"`{own.command}` runs only tests that the patch adds, and none fails on the base."
                self._report([review("tests_changed", message, parts.restored[0])])
        forgiven = job.settings.allow_preexisting and any(
            each.changes.still_failing for each in self.own.values()
        )
        if forgiven and job.needs_evidence and not proof.evidence_tests:
            message = (
                "Tests still fail as on the base, and there is no evidence that the patch mends anything."
            )
            self._report([Finding(code="checks_failed", severity=Severity.FAIL, message=message)])

    def _report(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if finding not in self.proof.findings:
                self.proof.findings.append(finding)


def _explained(result: Grade) -> Finding | None:
    """A check that starts on neither side says nothing about the patch."""
    return (cannot_start(result.seen.execution) and result.base.unstartable) or result.failure


def _uninstalled(job: Job, candidate: Candidate) -> list[Finding]:
    manifest = next((change.path for change in candidate.changes if is_manifest(change.path)), None)
    if manifest is None or job.settings.setup:
        return []
    message = (
        "The patch changes this manifest, and the checks ran with the dependencies already installed. "
        'To install new ones, declare setup, such as --setup "uv sync" or --setup "npm ci".'
    )
    return [note("setup_missing", message, manifest)]
