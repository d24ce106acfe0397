"""The judge. It gets a patch, and cannot tell who wrote it."""

from verilane.audit.patch import audit_patch
from verilane.contracts.findings import Finding, Severity, decide
from verilane.contracts.verdicts import Verdict
from verilane.policy.paths import Globs, PathRules
from verilane.runs.run import Run
from verilane.verify.job import Job
from verilane.verify.sealing.harness import product_named_like_tests
from verilane.verify.verifier import verify_patch

_UNSANDBOXED = Finding(
    code="unsandboxed",
    severity=Severity.REVIEW,
    message="The checks ran with no sandbox, so the patch could have reached their result.",
)


async def judge(run: Run, job: Job) -> None:
    """Audit the run's patch and, if that is clean, run the checks. The findings decide the verdict."""
    if run.stopped or not run.candidate.changes:
        return
    run.enter("audit")
    rules = PathRules(job.settings.allow, job.settings.deny)
    environments = [*job.project.environments, *job.absent_environments]
    paths = (change.path for change in run.candidate.changes)
    run.report(
        audit_patch(
            job.store,
            job.base,
            run.candidate,
            rules=rules,
            secrets=job.secrets,
            environments=environments,
            product=product_named_like_tests(job.store, job.base.tree, paths),
        )
    )
    if run.stopped:
        return
    run.enter("verify")
    run.proof = await verify_patch(job, run.candidate)
    run.report([*run.proof.findings, *_early_exits(run)])
    if job.backend.report.backend == "none":
        run.report([_UNSANDBOXED])
    if decide(run.findings)[0] in (Verdict.VERIFIED, Verdict.NEEDS_REVIEW):
        run.report(_expected_and_untouched(run))


def _expected_and_untouched(run: Run) -> list[Finding]:
    paths = [change.path for change in run.candidate.changes]
    message = "The task expects a change to `{}`, and the patch makes none."
    return [
        Finding(code="expected_file_missing", severity=Severity.FAIL, message=message.format(glob))
        for glob in run.request.expected_files
        if not any(map(Globs([glob]).match, paths))
    ]


def _early_exits(run: Run) -> list[Finding]:
    """Where no runner and no canary shows that a check ran to its end, a new exit may be why it passes."""
    blind = [
        check.command
        for check in run.proof.checks
        if check.passed and not (check.passed_on_base or check.canary) and check.basis == "exit_code"
    ]
    return [
        Finding(
            code="evidence_missing",
            severity=Severity.REVIEW,
            path=finding.path,
            line=finding.line,
            message=f"`{command}` is known only by its exit code, and this new exit could end it early.",
        )
        for finding in run.findings
        for command in blind[:1]
        if finding.code == "adds_exit"
    ]
