"""One rung of the ladder at work: an agent, its copy of the project, and its conversation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import cached_property
from pathlib import Path

import anyio

from verilane.contracts.agent import Outcome
from verilane.contracts.approvals import Approver, Permission
from verilane.contracts.config import Step
from verilane.contracts.errors import VerilaneError
from verilane.contracts.events import AgentNotice, AgentStarted, ApprovalDecided, Event, ModelAnswered
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.matrix import Runtime
from verilane.contracts.request import NATIVE, Rung
from verilane.contracts.session import Standing
from verilane.contracts.verdicts import Failure
from verilane.contracts.verification import Execution
from verilane.native.desk import Allowance, Desk
from verilane.policy.addons.hooks import Hooks
from verilane.policy.approvals import headless
from verilane.policy.cli_questions import CliQuestions
from verilane.policy.cli_rules import CliRules
from verilane.policy.conversing import follow_up, with_account
from verilane.policy.instructions import GO_ON, build_prompt, read_guides, with_earlier_attempt
from verilane.policy.settings import load_user_config, passed_variables
from verilane.runs.briefing import added_sections
from verilane.runs.equipment import Equipment
from verilane.runs.preload import preload
from verilane.runs.redaction import redact_logs
from verilane.runs.run import Run
from verilane.runs.seat import Seat
from verilane.runs.shelves import is_eval
from verilane.runtimes.failures import explain
from verilane.runtimes.registry import find_runtime
from verilane.runtimes.survey import is_tested
from verilane.runtimes.turn import Turn, locate, run_turn
from verilane.verify.bench import Bench, new_bench
from verilane.verify.job import Job
from verilane.workspace.capture import capture
from verilane.workspace.store import Candidate


class Lane(ABC):
    def __init__(self, run: Run, job: Job, task: str, rung: Rung, index: int, seat: Seat | None) -> None:
        self.run, self.job, self.task, self.rung, self.index = run, job, task, rung, index
        self._seat, self._chat = seat, run.request.turn
        self.bench: Bench | None = None
        self._directory = run.request.directory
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
        try:
            async with self._watch() as changed:
                run.outcome = await self._turn(standing, allowance, interrupted)
        finally:
            run.report(self._settings_finding(path) for path in changed)
            self._keep_work()
        run.report(self._notes(run.outcome))

    async def close(self) -> None:
        if self._seat:
            self._seat.bench = None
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
        return self._seat.approver(self.rung.runtime, self.job.secrets, self.run.emit) if self._seat else None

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

    def _keep_work(self) -> None:
        """If the patch cannot be stored, the copy stays, since it was paid for."""
        try:
            self.run.take(self._capture())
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


class CliLane(Lane):
    def __init__(self, run: Run, job: Job, task: str, rung: Rung, index: int, seat: Seat | None) -> None:
        super().__init__(run, job, task, rung, index, seat)
        self._runtime = find_runtime(rung.runtime)
        self._reason = ""

    def absent(self) -> Outcome | None:
        if locate(self._runtime, self.job.environ):
            return None
        message = explain(
            self._runtime, Failure.NOT_INSTALLED, f"`{self._runtime.executable}` is not on PATH"
        )
        return Outcome(failure=Failure.NOT_INSTALLED, message=message)

    async def _turn(self, standing: Standing, allowance: Allowance, interrupted: Outcome | None) -> Outcome:
        earlier, equipment = interrupted or standing.previous, await self._equip(self._runtime)
        if caveat := self._caveat():
            self.run.emit(AgentNotice(text=caveat))
        if self._asker() and self._runtime.capabilities.approvals != "yes":
            text = f"{self._runtime.name} cannot ask for permission. Only the sandbox bounds what it does."
            self.run.emit(AgentNotice(text=text))
        if earlier and earlier.conversation_id and self._runtime.capabilities.follow_up == "yes":
            if interrupted or standing.feedback or not self._chat:
                prompt = GO_ON if interrupted else standing.feedback or GO_ON
                return await self._converse(prompt, earlier, allowance, equipment)
            outcome = await self._converse(follow_up(self.task, self._chat), earlier, allowance, equipment)
            began = self.run.outcome and self.run.outcome.conversation_id
            if began or outcome.failure not in (Failure.PROVIDER_ERROR, Failure.PROTOCOL_DRIFT):
                return outcome
            lost = f"{self._runtime.name} could not take up its conversation, so it gets an account of it."
            self.run.emit(AgentNotice(text=f"{lost} ({outcome.message})"))
        prompt = self._first_prompt(standing.feedback, [*self._added, *equipment.sections])
        return await self._converse(prompt, None, allowance, equipment)

    def _first_prompt(self, feedback: str | None, added: list[str]) -> str:
        settings, task = self.job.settings, with_account(self.task, self._chat)
        prompt = build_prompt(
            task, settings, self._directory, self._guides, added, conversing=self._chat is not None
        )
        if settings.forbid:
            prompt = f"{self._rules.briefing()}\n\n{prompt}"
        return with_earlier_attempt(prompt, feedback)

    async def _converse(
        self, prompt: str, earlier: Outcome | None, allowance: Allowance, equipment: Equipment
    ) -> Outcome:
        job = self.job
        turn = Turn(
            prompt=prompt,
            model=self.rung.model,
            timeout=allowance.seconds,
            pass_env=list(passed_variables(job.settings.pass_env, self.rung.runtime, job.environ)),
            resume=earlier,
            harmless_events=load_user_config().harmless_events or (),
            approve=self._approver(equipment.hooks),
            hide=equipment.hidden,
            streams=self.run.caller.deltas,
        )
        preload("jsonschema")  # For the first event, while the CLI is starting.
        return await run_turn(
            self._runtime,
            turn,
            self._copy.sandbox,
            emit=self._observe,
            log_dir=job.log_dir,
            environ=job.environ,
        )

    def _caveat(self) -> str | None:
        if all(line.lstrip().startswith("modify") for line in self.job.settings.forbid):
            return None  # These are held against the patch.
        return (
            f"`read` and `execute` rules bind only what {self._runtime.name} asks about. "
            "It may read files, and run commands that it deems safe, without asking."
        )

    def _approver(self, hooks: Hooks | None) -> Approver | None:
        """With no rule, no hook and nobody to ask, the CLI keeps its one-way command."""
        settings, sandbox, rules = self.job.settings, self._copy.sandbox, self._rules
        ask = self._asker() if self._runtime.capabilities.approvals == "yes" else None
        if not (settings.forbid or hooks or ask):
            return None
        beneath = headless(str(sandbox.root), confined=sandbox.backend.report.backend != "none")

        async def approve(permission: Permission) -> bool:
            self._reason = (rules.refusal(permission) if settings.forbid else None) or ""
            if hooks and not self._reason:
                self._reason = await hooks.refusal(permission) or ""
            if self._reason or ask is None:
                return not self._reason and await beneath(permission)
            decision = CliQuestions(settings, self.job.project.environments, rules).decide(permission)
            allowed = await ask(permission) if decision.open else decision.allowed
            said = f"the user {'allowed' if allowed else 'refused'} it"
            self._reason = said if decision.open else decision.reason
            return allowed

        return approve

    def _observe(self, event: Event) -> None:
        if isinstance(event, ApprovalDecided) and self._reason:
            event = event.model_copy(update={"reason": self._reason[:500]})
        super()._observe(event)

    def _watch(self) -> AbstractAsyncContextManager[list[str]]:
        return self.run.company.watch(self._runtime, self.job.environ)

    def _notes(self, outcome: Outcome) -> Iterator[Finding]:
        runtime = self._runtime
        yield from self._forbidden_edits()
        if caveat := self._caveat():
            yield Finding(code="rules_partial", severity=Severity.NOTE, message=caveat)
        if outcome.failure is not Failure.NOT_INSTALLED and is_tested(runtime, outcome.version) is False:
            message = (
                f"{runtime.name} {outcome.version or '(version unknown)'} is not a tested version "
                f"({', '.join(runtime.tested_versions)}). The same checks applied. "
                f"`verilane doctor --probe {runtime.name}` tests it at no cost."
            )
            yield Finding(code="untested_version", severity=Severity.NOTE, message=message)


class NativeLane(Lane):
    async def _turn(self, standing: Standing, allowance: Allowance, interrupted: Outcome | None) -> Outcome:
        from verilane.native.continuing import Steering
        from verilane.native.providers import open_model
        from verilane.native.runner import run_native

        job, equipment = self.job, await self._equip()
        desk = Desk(
            sandbox=self._copy.sandbox,
            settings=job.settings,
            directory=self._directory,
            guides=self._guides,
            personal=not is_eval(self.run.request.group),
            added=[*self._added, *equipment.sections],
            skills=equipment.skills,
            hooks=equipment.hooks,
            ask=self._asker(),
            conversing=self._chat is not None,
            secrets=job.secrets,
            emit=self._observe,
            # In a comparison or an eval, they would favour this lane and carry state between contestants.
            servers={} if self.run.request.group else load_user_config().mcp_servers or {},
            run_check=self._run_check,
            patch=self._patch,
            journal=journal_folder(self.run.bundle.path, self.index),
            last_event=lambda: self.run.bundle.seq,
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


def new_lane(run: Run, job: Job, task: str, rung: Rung, index: int, seat: Seat | None = None) -> Lane:
    return (NativeLane if rung.runtime == NATIVE else CliLane)(run, job, task, rung, index, seat)
