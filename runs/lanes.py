"""One rung of the ladder at work: an agent, its copy of the project, and its conversation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import anyio

from verilane.audit.leaks import audit_leaks
from verilane.contracts.agent import Outcome
from verilane.contracts.approvals import Approver
from verilane.contracts.config import Step
from verilane.contracts.errors import VerilaneError
from verilane.contracts.events import AgentStarted, Event, ModelAnswered
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.matrix import Runtime
from verilane.contracts.request import NATIVE, Rung
from verilane.contracts.session import Standing
from verilane.contracts.verification import Execution
from verilane.native.desk import Allowance, Change, Desk
from verilane.policy.cli_rules import CliRules
from verilane.policy.conversing import follow_up, with_account
from verilane.policy.instructions import read_guides
from verilane.policy.settings import load_user_config
from verilane.runs.briefing import added_sections
from verilane.runs.equipment import Equipment
from verilane.runs.personal import personal
from verilane.runs.redaction import redact_logs
from verilane.runs.run import Run
from verilane.runs.seat import Seat, denying_on_failure
from verilane.verify.bench import Bench, new_bench
from verilane.verify.job import Job
from verilane.workspace.capture import capture
from verilane.workspace.objects import GITLINK
from verilane.workspace.store import Candidate, changed_paths, note


class Lane(ABC):
    def __init__(self, run: Run, job: Job, task: str, rung: Rung, index: int, seat: Seat | None) -> None:
        self.run, self.job, self.task, self.rung, self.index = run, job, task, rung, index
        self._seat, self._chat = seat, run.request.turn
        self._asked = seat or Seat(run.caller.ask and denying_on_failure(run.caller.ask, run.emit))
        """Outside a conversation, a seat only puts questions."""
        self.bench: Bench | None = None
        self._directory, self._personal = run.request.directory, personal(run.request)
        self._guides = read_guides(job.store, job.base, self._directory)

    def absent(self) -> Outcome | None:
        """Why this agent cannot even be started, if that is known without trying."""
        return None

    async def open(self, tree: str) -> Finding | None:
        """Make the copy. A resumed run gets the same path, since CLIs file their conversations by it."""
        job, seat, name = self.job, self._seat, f"a{self.index}"
        if seat and (kept := await seat.copy_for(job)):
            self.bench, self.run.copy = kept, kept.place
            return None
        name = "" if (job.work_dir / name).exists() else name
        self.bench = await anyio.to_thread.run_sync(new_bench, job, "agent", tree, name)
        self.run.copy = self.bench.place
        try:
            failure = await self.bench.prepare()
            if seat and not failure:
                seat.bench = self.bench
            return failure
        finally:
            if seat and not seat.bench:
                await self.close()

    async def take_turn(self, standing: Standing, allowance: Allowance, interrupted: Outcome | None) -> None:
        """Leaves the outcome and the patch with the run, however the turn ends."""
        run = self.run
        run.outcome = interrupted or Outcome()
        changed: list[str] = []
        if self.rung.runtime != NATIVE:  # A CLI gets its orders through such folders.
            await self._copy.residents.dismiss(lambda each: each.shares_folders)
        try:
            async with self._watch() as changed:
                run.outcome = await self._turn(standing, allowance, interrupted)
        finally:
            run.report(self._settings_finding(path) for path in changed)
            self._keep_work()
            self._copy.residents.tree = run.candidate.tree
        run.report(self._notes(run.outcome))

    async def leave(self) -> None:
        """End the copy's servers, unless a conversation goes on in it."""
        if self.bench and not (self._seat and self._seat.bench is self.bench):
            await self.bench.residents.dismiss()

    async def close(self) -> None:
        if self._seat:
            self._seat.bench = None
        await self.leave()
        if self.bench and not self.run.site.keep:
            await self.bench.remove()

    @abstractmethod
    async def _turn(
        self, standing: Standing, allowance: Allowance, interrupted: Outcome | None
    ) -> Outcome: ...

    def _watch(self) -> AbstractAsyncContextManager[list[str]]:
        return nullcontext([])

    def _notes(self, outcome: Outcome) -> Iterator[Finding]:
        """A CLI may have written part of a conversation's patch, and a switch must not clear that."""
        if self._chat and self._chat.before:
            yield from self._forbidden_edits()

    def _forbidden_edits(self) -> Iterator[Finding]:
        return self._rules.findings(change.path for change in self.run.candidate.changes)

    @property
    def _rules(self) -> CliRules:
        sandbox = self._copy.sandbox
        return CliRules(self.job.settings.forbid, tree=sandbox.tree, root=sandbox.root)

    def _asker(self) -> Approver | None:
        return self._asked.approver(self.rung.runtime, self.job.secrets, self.run.emit, self.run.clock)

    @cached_property
    def _added(self) -> list[str]:
        return added_sections(self.run, self.task)

    async def _equip(self, runtime: Runtime | None = None) -> Equipment:
        """For each turn, so that trust which was taken back is gone by the next."""
        equipment = await anyio.to_thread.run_sync(Equipment, self.run, self._copy.sandbox, runtime)
        equipment.announce()
        return equipment

    @property
    def _copy(self) -> Bench:
        assert self.bench, "the lane is open"
        return self.bench

    def _observe(self, event: Event) -> None:
        """Keep what is known so far, for a turn that is cut short."""
        so_far = self.run.outcome or Outcome()
        if isinstance(event, AgentStarted) and not event.subagent:
            self.run.outcome = so_far.model_copy(update={"conversation_id": event.conversation_id})
        elif isinstance(event, ModelAnswered):
            usage = so_far.usage.plus(event.usage)
            model = so_far.model if event.subagent else event.model
            self.run.outcome = so_far.model_copy(update={"usage": usage, "model": model})
        self.run.emit(event)

    def _capture(self) -> Candidate:
        job, bench = self.job, self._copy
        return capture(
            job.store, job.base, bench.sandbox.tree, exclude=[*job.project.environments, *bench.carried]
        )

    def _fit_to_travel(self, candidate: Candidate) -> Candidate:
        """On a worker, a patch that the audit would reject for a secret may hold the worker's own."""
        if not self.run.request.job_id:
            return candidate
        sides = (
            side for c in candidate.changes for side in ((c.old_mode, c.old_blob), (c.new_mode, c.new_blob))
        )
        blobs = self.job.store.blobs([blob for mode, blob in sides if blob and mode != GITLINK])
        found = audit_leaks(candidate.changes, blobs, self.run.secrets)
        if not (leaks := [each for each in found if each.severity is Severity.REJECT]):
            return candidate
        why = note("patch_withheld", "The patch holds a secret, so it was dropped on the worker.")
        return replace(self.run.untouched, findings=[*candidate.findings, *leaks, why])

    def _keep_work(self) -> None:
        """If the patch cannot be stored, the copy stays, since it was paid for."""
        try:
            self.run.take(self._fit_to_travel(self._capture()))
        except (OSError, VerilaneError) as error:
            self.run.site.keep = True
            if self._seat and self._copy.copy.overlay:
                self._seat.bench = None  # Keeping it unmounts it.
            with suppress(OSError):
                redact_logs(self.job.log_dir, self.job.secrets)
            cause, place = str(error).rstrip("."), self._copy.place
            part = "" if self._copy.keep() else ", which holds only the files that changed"
            message = f"Cannot store the patch: {cause}. The agent's work is kept in {place}{part}."
            raise VerilaneError("capture_failed", message) from error
        redact_logs(self.job.log_dir, self.job.secrets)

    def _settings_finding(self, path: str) -> Finding:
        message = f"This file can make {self.rung.runtime} run programs, and it changed during the attempt."
        return Finding(code="agent_settings_changed", severity=Severity.REJECT, path=path, message=message)


class NativeLane(Lane):
    async def _turn(self, standing: Standing, allowance: Allowance, interrupted: Outcome | None) -> Outcome:
        from verilane.native.continuing import Steering
        from verilane.native.providers import open_model
        from verilane.native.runner import run_native
        from verilane.runs.staffing import restore, staff, user_roles

        job, equipment = self.job, await self._equip()
        desk = Desk(
            sandbox=self._copy.sandbox,
            settings=job.settings,
            directory=self._directory,
            guides=self._guides,
            personal=self._personal.language_servers,
            added=[*self._added, *equipment.sections],
            skills=equipment.skills,
            hooks=equipment.hooks,
            ask=self._asker(),
            clock=self.run.clock,
            conversing=self._chat is not None,
            secrets=job.secrets,
            emit=self._observe,
            servers=(load_user_config().mcp_servers or {}) if self._personal.mcp_servers else {},
            residents=self._copy.residents,
            moved=self._moved(),
            run_check=self._run_check,
            patch=self._patch,
            journal=journal_folder(self.run.bundle.path, self.index),
            last_event=lambda: self.run.bundle.seq,
            restore=lambda patch: restore(self._copy, patch),
            staff=staff(job, user_roles(job.environ) if self._personal.roles else {}),
        )
        text = (follow_up if standing.previous else with_account)(self.task, self._chat)
        own = [Steering(self._seat.take_steered, self.run.emit)] if self._seat else []
        name, fallback = self.rung.model or "", job.settings.fallback_model
        async with open_model(name, fallback=fallback, environ=job.environ, emit=self._observe) as model:
            return await run_native(
                model,
                standing.feedback or text,
                standing.repair,
                desk,
                allowance,
                own,
                streams=self.run.caller.deltas,
            )

    def _moved(self) -> dict[str, Change]:
        if (earlier := self._copy.residents.tree) in (None, self.run.candidate.tree):
            return {}
        assert earlier
        old, new = self.job.store.files(earlier), self.job.store.files(self.run.candidate.tree)
        return {
            path: "deleted" if path not in new else "changed" if path in old else "created"
            for path in changed_paths(old, new)
        }

    def _patch(self) -> bytes:
        """A refused capture has no patch, and must not pass for a copy that is unchanged."""
        candidate = self._capture()
        for finding in candidate.findings:
            if finding.severity is Severity.REJECT:
                raise VerilaneError(finding.code, finding.message)
        return candidate.patch

    async def _run_check(self, step: Step) -> Execution:
        return (await self._copy.check(step)).execution


def journal_folder(bundle: Path, rung: int) -> Path:
    return bundle / "state" / f"rung-{rung + 1}"
