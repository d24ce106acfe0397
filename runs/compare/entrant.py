"""One candidate: an ordinary run, whose troubles stay its own."""

import hashlib
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from verilane.contracts.agent import Usage
from verilane.contracts.comparison import Candidate, PatchSize
from verilane.contracts.errors import VerilaneError, first_error
from verilane.contracts.events import Event
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.request import Request
from verilane.contracts.result import RunResult
from verilane.contracts.sandbox import SandboxReport
from verilane.contracts.verdicts import Verdict
from verilane.host.files import entries, remove_tree
from verilane.runs.compare.gaps import gaps_between
from verilane.runs.compare.lineup import Entry
from verilane.runs.compare.patches import is_inert, size_of
from verilane.runs.compare.ranking import Score
from verilane.runs.compare.ring import Showing
from verilane.runs.compare.sharing import Commons, Rivals
from verilane.runs.ladder import Ladder
from verilane.runs.plan import Caller, Site
from verilane.runs.run import Run
from verilane.verify.cross_tests import Party, party
from verilane.verify.job import Job
from verilane.workspace.store import Base

_EXAMINED = (Verdict.VERIFIED, Verdict.NEEDS_REVIEW, Verdict.FAILED)


@dataclass(frozen=True)
class Field:
    """The other candidates, as one of them has to do with them."""

    others: Sequence[Entry]
    at_once: bool
    commons: Commons
    hidden: Sequence[Path]
    keys: Mapping[str, str]
    guard: Callable[[Job], Job] = lambda job: job


class Entrant:
    def __init__(
        self, entry: Entry, field: Field, site: Site, base: Base, request: Request, caller: Caller
    ) -> None:
        def gaps(backend: str) -> list[str]:
            settings, environ, at_once = request.settings, caller.environ, field.at_once
            return list(
                gaps_between(
                    entry, field.others, backend=backend, at_once=at_once, settings=settings, environ=environ
                )
            )

        def observe(event: Event) -> None:
            self._rivals.heard(event)
            caller.observe(event)

        self.entry, self._commons, self._guard = entry, field.commons, field.guard
        self._rivals = Rivals(field.commons, field.hidden, gaps)
        own = replace(caller, observe=observe)
        self.run = Run(site, base, request, own, credentials=field.keys, company=self._rivals)
        self.run_id = self.run.bundle.run_id
        self.party: Party | None = None
        """Its code and tests for cross-examination. None unless the judge has already let them run."""
        self.fault: Exception | None = None
        """What ended its work, where any other run would have ended with no verdict."""
        self._unfinished: Finding | None = None

    async def compete(self, notes: Sequence[Finding]) -> None:
        try:
            await self.run.conduct(self._work, notes)
        except Exception as error:
            self._unfinished = self._explained(error)
        finally:
            if not self.run.site.keep:
                with anyio.CancelScope(shield=True), suppress(OSError):
                    await anyio.to_thread.run_sync(self._clear)

    def showing(self, place: int) -> Showing:
        run, job, remarks = self.run, self._rivals.job, []
        judgment = self._commons.judgments.get(run.candidate.tree)
        size, inert = PatchSize(files=len(run.candidate.changes)), False
        try:
            if job and run.result and run.result.verdict in _EXAMINED and run.proof.reports:
                verified = run.result.verdict is Verdict.VERIFIED
                self.party = party(job, run.candidate, run.proof, verified=verified)
            code = self.party.parts.sealed if self.party else None
            size = size_of(run.site.store, run.base, run.candidate, code)
            inert = code is not None and is_inert(run.site.store, run.base, code)
        except Exception as error:
            cause = self._explained(error).message
            remarks.append(f"The patch of {self.entry.label} could not be taken apart. {cause}")
        findings = [*run.candidate.findings, *(judgment.findings if judgment else ())]
        score = Score(self._row(size), place, inert, findings)
        return Showing(score, remarks, bool(self.party), bool(self.party and self.party.tests))

    async def _work(self, job: Job) -> None:
        try:
            await Ladder(self.run, self._guard(job), self.entry.task).climb()
        except Exception as error:
            self.fault = error
            self.run.report([self._explained(error)])

    def _clear(self) -> None:
        """The folder itself stays, with its marks, since the others' sandboxes name it."""
        for each in entries(self.run.site.work_dir):
            if each.is_dir():
                remove_tree(self.run.site.work_dir / each.name)

    def _explained(self, error: BaseException) -> Finding:
        error = first_error(error)
        if isinstance(error, VerilaneError):
            code, message = error.code, error.message
        elif isinstance(error, OSError):
            code, message = "system_error", f"{error}."
        else:
            log = self.run.bundle.log_dir / "crash.log"
            code, message = "internal_error", f"This is a bug in Verilane: {error!r}. Report it with {log}."
            with suppress(OSError):
                log.write_text(self.run.secrets.redact("".join(traceback.format_exception(error))), "utf-8")
        return Finding(code=code, severity=Severity.ERROR, message=message)

    def _row(self, size: PatchSize) -> Candidate:
        run, task = self.run, self.entry.task
        if run.result:
            return row_of(self.entry, run.result, size)
        message = "The run's bundle could not be finished."
        cause = self._unfinished or Finding(code="system_error", severity=Severity.ERROR, message=message)
        return Candidate(
            run_id=self.run_id,
            run_dir=str(run.bundle.path),
            label=self.entry.label,
            sample=self.entry.sample,
            runtime=task.runtime,
            model=task.model,
            verdict=Verdict.ERROR,
            terminal_reason=cause.code,
            patch_sha256=hashlib.sha256(run.candidate.patch).hexdigest(),
            patch_size=size,
            findings=[cause],
            sandbox=self._rivals.job.backend.report if self._rivals.job else SandboxReport(backend="none"),
        )


def row_of(entry: Entry, result: RunResult, size: PatchSize) -> Candidate:
    same = ("run_id", "run_dir", "runtime", "verdict", "terminal_reason", "evidence", "patch_sha256")
    return Candidate.model_validate(
        {
            **{
                name: getattr(result, name)
                for name in (*same, "changed_files", "findings", "sandbox", "seconds")
            },
            "label": entry.label,
            "sample": entry.sample,
            "model": result.attempts[-1].model,
            "patch_size": size,
            "tests_fixed": len(result.evidence_tests) if result.evidence == "fixed" else 0,
            "tests_broken": len({test for check in result.checks for test in check.broken}),
            "tests_new": len({test for check in result.checks for test in check.new}),
            "tokens": total_tokens(result.usage),
            "cost_usd": result.usage.cost_usd,
        }
    )


def total_tokens(usage: Usage) -> int | None:
    counts = (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens, usage.output_tokens)
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
