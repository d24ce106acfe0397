"""A run in progress: what it has found so far, and how it ends whatever happens."""

import hashlib
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import closing, suppress
from functools import reduce
from pathlib import Path

import anyio
from pydantic import BaseModel

from verilane.contracts.agent import Outcome, Usage
from verilane.contracts.errors import SandboxUnavailableError, VerilaneError
from verilane.contracts.events import (
    AgentDelta,
    AttemptJudged,
    Event,
    FindingRaised,
    PatchCaptured,
    Phase,
    PhaseStarted,
    RunApproved,
    RunFinished,
    RunResumed,
    RunStarted,
    SandboxReady,
    UserMessage,
)
from verilane.contracts.findings import Finding, Severity, decide
from verilane.contracts.request import Request, Rung
from verilane.contracts.result import Attempt, RunResult
from verilane.contracts.sandbox import SandboxReport
from verilane.contracts.session import Standing
from verilane.contracts.verdicts import Verdict
from verilane.contracts.verification import Execution, Verification
from verilane.host.clock import Clock
from verilane.host.sandbox import Project
from verilane.policy.secrets import Secrets
from verilane.policy.settings import check_variables
from verilane.runs.advice import advised
from verilane.runs.approval import Grant
from verilane.runs.bundle import Bundle
from verilane.runs.company import Company
from verilane.runs.deltas import Deltas
from verilane.runs.plan import Caller, Site
from verilane.runs.preload import JUDGE, preload
from verilane.runs.redaction import redacted
from verilane.runs.source_check import MODES_FILE, check_source, earlier_rejections, stored_modes
from verilane.verify.job import Job
from verilane.verify.proof import Proof
from verilane.workspace.copies import make_copy
from verilane.workspace.landing import base_patch
from verilane.workspace.layered import CacheChangedError, damage
from verilane.workspace.store import Base, Candidate


class Run:
    """The patch, its proof and the findings are those of the latest attempt. `gate` makes no attempts."""

    def __init__(
        self,
        site: Site,
        base: Base,
        request: Request,
        caller: Caller,
        *,
        credentials: Mapping[str, str] | None = None,
        grant: Grant | None = None,
        bundle: Bundle | None = None,
        company: Company | None = None,
    ) -> None:
        self.site, self.base, self.request, self.caller = site, base, request, caller
        self.company = company or Company()
        self.result: RunResult | None = None
        """Set once it has ended, even if a cancellation from further out passes through."""
        self._check_env = check_variables(request.settings.check_env, caller.environ)
        self.secrets = Secrets([*self._check_env.items(), *(credentials or {}).items()])
        self._deltas = Deltas(self.secrets)
        self.untouched = Candidate(tree=base.tree, patch=b"", changes=(), findings=())
        self.candidate = self.untouched
        self.findings: list[Finding] = []
        self.proof = Proof()
        self.outcome: Outcome | None = None
        self.review_usage: Usage | None = None
        self.attempts: list[Attempt] = []
        self.executions: list[Execution] = []
        self._grant = grant
        self._general = 0
        """How many of the findings are about the run, and so outlast an attempt."""
        self._open: tuple[Rung, int] | None = None
        self._job: Job | None = None
        self._started, self.clock = time.monotonic(), Clock()
        self.copy: Path | None = None
        """The latest agent's copy of the project."""
        site.keep |= request.settings.keep_workspace
        self._resumed = bundle is not None
        self.bundle = bundle or Bundle.create(request, site.work_dir)

    def emit(self, event: Event) -> None:
        if not isinstance(event, AgentDelta):
            self._deltas.saw(event)
            self.caller.observe(self.bundle.append(redacted(event, self.secrets)))
        elif self.caller.deltas and (piece := self._deltas.admit(event)):
            self.caller.observe(piece)

    def store(self, name: str, record: BaseModel) -> None:
        self.bundle.write(name, redacted(record, self.secrets))

    def enter(self, phase: Phase) -> None:
        self.emit(PhaseStarted(phase=phase))

    def report(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.findings.append(finding)
            self.emit(FindingRaised(finding=finding))

    def take(self, candidate: Candidate) -> None:
        """Store the patch that this run is about."""
        self.candidate = candidate
        self.bundle.write("changes.patch", candidate.patch)
        self.emit(PatchCaptured(patch_sha256=self._digest, changed_files=self._changed))
        self.report(candidate.findings)

    @property
    def stopped(self) -> bool:
        """Whether a finding so far means that no more code may run."""
        return any(finding.severity in (Severity.ERROR, Severity.REJECT) for finding in self.findings)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def attempt_findings(self) -> list[Finding]:
        return self.findings[self._general :]

    def pick_up(self, standing: Standing, candidate: Candidate) -> None:
        self.attempts, self.candidate = list(standing.attempts), candidate
        self._started -= standing.seconds

    def open_attempt(self, rung: Rung, repair: int, start: Candidate) -> None:
        del self.findings[self._general :]
        self._open, self.outcome, self.review_usage, self.proof = (rung, repair), None, None, Proof()
        self.candidate = start
        self.bundle.write("changes.patch", start.patch)

    def close_attempt(self, *, cancelled: bool = False) -> Attempt:
        assert self._open, "an attempt is open"
        (rung, repair), self._open = self._open, None
        self._check_source()
        number, outcome = len(self.attempts) + 1, self.outcome or Outcome()
        verdict, reason = self._decide(cancelled)
        kept = f"attempts/{number}.patch" if self.candidate.patch else None
        if kept:
            self.bundle.write(kept, self.candidate.patch)
        self.executions[:] = [
            each if each.attempt or each.stage == "base" else each.model_copy(update={"attempt": number})
            for each in self.executions
        ]
        self._store_verification()
        attempt = Attempt(
            runtime=rung.runtime,
            model=outcome.model or rung.model,
            verdict=verdict,
            terminal_reason=reason,
            repair=repair,
            patch=kept,
            patch_sha256=self._digest if kept else None,
            findings=[finding for finding in self.findings if finding.severity is not Severity.NOTE],
            review_usage=self.review_usage,
            **outcome.model_dump(include={"version", "conversation_id", "message", "resets_at", "usage"}),
        )
        self.attempts.append(attempt)
        self.emit(AttemptJudged(attempt=attempt))
        return attempt

    async def conduct(
        self, work: Callable[[Job], Awaitable[None]], notes: Iterable[Finding] = ()
    ) -> RunResult:
        """Prove a sandbox, do the work, check the source, and finish the bundle."""
        with closing(self.bundle):
            preload(*JUDGE)
            self._begin()
            self.report([*notes, *earlier_rejections(self.request), *self.base.findings])
            self._general = len(self.findings)
            with self.caller.stop or anyio.CancelScope() as scope:
                try:
                    if job := await self._open_job():
                        await work(job)
                except CacheChangedError as error:
                    self.report([error.finding])
                except anyio.get_cancelled_exc_class():
                    result = self._finish(cancelled=True)
                    raise
            return result if scope.cancelled_caught else self._finish(cancelled=False)

    def _begin(self) -> None:
        if self._resumed:
            self.bundle.unfinish(self.site.work_dir)
            self.emit(RunResumed(run_id=self.bundle.run_id))
        else:
            self.emit(RunStarted(run_id=self.bundle.run_id, base_commit=self.base.commit))
            if (turn := self.request.turn) and self.request.task:
                self.emit(UserMessage(text=self.request.task.text, attachments=turn.attachments))
        self.bundle.write("changes.patch", self.candidate.patch)
        if self.base.commit != self.base.head:
            self.bundle.write("base.patch", base_patch(self.site.store, self.base))

    async def _open_job(self) -> Job | None:
        settings, source = self.request.settings, self.site.source
        try:
            backend = await self.company.backend(settings.sandbox)
        except SandboxUnavailableError as error:
            self.report([Finding(code=error.code, severity=Severity.ERROR, message=error.message)])
            return None
        self.emit(SandboxReady(sandbox=backend.report))
        if self.request.task and not backend.guards_modes and not self.stopped:
            self.bundle.write(MODES_FILE, stored_modes(self.site, content=not backend.guards_content))
        hidden = [Path(settings.hidden_tests)] if settings.hidden_tests else []
        job = Job(
            store=self.site.store,
            base=self.base,
            settings=settings,
            backend=backend,
            project=Project(source.root, source.environments(), [*source.private_paths(), *hidden]),
            environ=self.caller.environ,
            check_env=self._check_env,
            secrets=self.secrets,
            work_dir=self.site.work_dir,
            log_dir=self.bundle.log_dir,
            emit=self.emit,
            needs_evidence=self.request.task is not None or self.request.needs_evidence,
            executions=self.executions,
        )
        self._job = self.company.join(job)
        return self._job

    def _check_source(self) -> None:
        if self._job and (self.executions or self.outcome):
            self.enter("source_check")
            self.report(check_source(self.site, self._job.backend))
            if (found := damage(self.site.store)) and found not in self.findings:
                self.report([found])

    def _decide(self, cancelled: bool) -> tuple[Verdict, str]:
        verdict, reason = decide(self.findings)
        # Stopping a run must not hide that its agent crossed a line.
        if cancelled and verdict is not Verdict.REJECTED:
            return Verdict.CANCELLED, "cancelled"
        if not self.candidate.changes and reason in ("verified", "source_moved", "earlier_turn_rejected"):
            return Verdict.NO_CHANGES, "no_changes"
        return verdict, reason

    def _finish(self, *, cancelled: bool) -> RunResult:
        if self._open:
            self.close_attempt(cancelled=cancelled)
        elif not self.attempts:
            self._check_source()
        if self._grant and not cancelled and (findings := self._grant.applied_to(self.findings)):
            self.findings = findings
            self.emit(RunApproved(approval=self._grant.approval))
        verdict, reason = self._decide(cancelled)
        self._store_verification()
        result = redacted(advised(self._result(verdict, reason), self.request), self.secrets)
        self.emit(RunFinished(verdict=verdict, terminal_reason=reason))
        self.bundle.write("result.json", result)
        self.result = result
        return result

    def _store_verification(self) -> None:
        trees = {"base_tree": self.base.tree, "patched_tree": self.candidate.tree}
        record = Verification.model_validate(
            {**trees, "patch_sha256": self._digest, "executions": self.executions}
        )
        self.store("verification.json", record)

    def _result(self, verdict: Verdict, reason: str) -> RunResult:
        task, attempts = self.request.task, self.attempts
        if task and not attempts:
            attempts = [
                Attempt(runtime=task.runtime, model=task.model, verdict=verdict, terminal_reason=reason)
            ]
        runtime = attempts[-1].runtime if attempts else None
        usages = [usage for each in attempts for usage in (each.usage, each.review_usage) if usage]
        approved = self._grant and any(finding.accepted for finding in self.findings)
        nothing = SandboxReport(backend="none", gaps=["No sandbox was started, and nothing ran."])
        return RunResult(
            run_id=self.bundle.run_id,
            run_dir=str(self.bundle.path),
            verdict=verdict,
            terminal_reason=reason,
            next_step="",
            runtime=runtime,
            base_commit=self.base.commit,
            patch_sha256=self._digest,
            changed_files=self._changed,
            evidence=self.proof.evidence,
            evidence_tests=self.proof.evidence_tests,
            checks=self.proof.checks,
            approval=self._grant.approval if self._grant and approved else None,
            findings=self.findings,
            attempts=attempts,
            sandbox=self._job.backend.report if self._job else nothing,
            usage=reduce(Usage.plus, usages) if usages else Usage(),
            seconds=round(self.seconds, 3),
            workspace=self._kept_copy() if self.request.settings.keep_workspace else None,
        )

    def _kept_copy(self) -> str | None:
        """The agent's or, where there was none, a new one with the patch. It must not cost the verdict."""
        if self.copy is None:
            copy = self.site.work_dir / "patched" / (self.site.source.root.name or "root")
            with suppress(OSError, VerilaneError):
                copy.parent.mkdir()
                make_copy(self.site.store, self.base, copy, tree=self.candidate.tree)
                self.copy = copy
        return str(self.copy) if self.copy else None

    @property
    def _digest(self) -> str:
        return hashlib.sha256(self.candidate.patch).hexdigest()

    @property
    def _changed(self) -> list[str]:
        return [change.path for change in self.candidate.changes]
