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
from verilane.contracts.request import NATIVE, Rung
from verilane.contracts.session import Standing
from verilane.contracts.verdicts import Failure
from verilane.contracts.verification import Execution
from verilane.native.desk import Allowance, Desk
from verilane.policy.approvals import headless
from verilane.policy.cli_rules import CliRules
from verilane.policy.instructions import GO_ON, build_prompt, read_guides, with_earlier_attempt
from verilane.policy.settings import load_user_config, passed_variables
from verilane.runs.briefing import added_sections
from verilane.runs.preload import preload
from verilane.runs.redaction import redact_logs
from verilane.runs.run import Run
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
    def __init__(self, run: Run, job: Job, task: str, rung: Rung, index: int) -> None:
        self.run, self.job, self.task, self.rung, self.index = run, job, task, rung, index
        self.bench: Bench | None = None
        self._directory = run.request.directory
        self._guides = read_guides(job.store, job.base, self._directory)

    def absent(self) -> Outcome | None:
        """Why this agent cannot even be started, if that is known without trying."""
        return None

    async def open(self, tree: str) -> Finding | None:
        """Make the copy. A resumed run gets the same path, since CLIs file their conversations by it."""
        self.bench = await anyio.to_thread.run_sync(new_bench, self.job, "agent", tree, f"a{self.index}")
        self.run.copy = self.bench.place
        return await self.bench.prepare()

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
        if self.bench and not self.run.site.keep:
            await self.bench.remove()

    @abstractmethod
    async def _turn(
        self, standing: Standing, allowance: Allowance, interrupted: Outcome | None
    ) -> Outcome: ...

    def _watch(self) -> AbstractAsyncContextManager[list[str]]:
        return nullcontext([])

    def _notes(self, outcome: Outcome) -> Iterator[Finding]:
        yield from ()

    @cached_property
    def _added(self) -> list[str]:
        return added_sections(self.run, self.task)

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
    def __init__(self, run: Run, job: Job, task: str, rung: Rung, index: int) -> None:
        super().__init__(run, job, task, rung, index)
        self._runtime = find_runtime(rung.runtime)
        self._refusal = ""

    def absent(self) -> Outcome | None:
        if locate(self._runtime, self.job.environ):
            return None
        message = explain(
            self._runtime, Failure.NOT_INSTALLED, f"`{self._runtime.executable}` is not on PATH"
        )
        return Outcome(failure=Failure.NOT_INSTALLED, message=message)

    async def _turn(self, standing: Standing, allowance: Allowance, interrupted: Outcome | None) -> Outcome:
        job, earlier = self.job, interrupted or standing.previous
        prompt = build_prompt(self.task, job.settings, self._directory, self._guides, self._added)
        if rules := self._rules():
            prompt = f"{rules.briefing()}\n\n{prompt}"
        if caveat := self._caveat():
            self.run.emit(AgentNotice(text=caveat))
        if earlier and earlier.conversation_id and self._runtime.capabilities.follow_up == "yes":
            prompt = GO_ON if interrupted else standing.feedback or GO_ON
        else:
            prompt, earlier = with_earlier_attempt(prompt, standing.feedback), None
        turn = Turn(
            prompt=prompt,
            model=self.rung.model,
            timeout=allowance.seconds,
            pass_env=list(passed_variables(job.settings.pass_env, self.rung.runtime, job.environ)),
            resume=earlier,
            harmless_events=load_user_config().harmless_events or (),
            approve=self._approver(rules) if rules else None,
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

    def _rules(self) -> CliRules | None:
        """Without any, the CLI keeps its one-way command."""
        forbid, sandbox = self.job.settings.forbid, self._copy.sandbox
        return CliRules(forbid, tree=sandbox.tree, root=sandbox.root) if forbid else None

    def _caveat(self) -> str | None:
        if all(line.lstrip().startswith("modify") for line in self.job.settings.forbid):
            return None  # These are held against the patch.
        return (
            f"`read` and `execute` rules bind only what {self._runtime.name} asks about. "
            "It may read files, and run commands that it deems safe, without asking."
        )

    def _approver(self, rules: CliRules) -> Approver:
        sandbox = self._copy.sandbox
        beneath = headless(str(sandbox.root), confined=sandbox.backend.report.backend != "none")

        async def approve(permission: Permission) -> bool:
            self._refusal = rules.refusal(permission) or ""
            return not self._refusal and await beneath(permission)

        return approve

    def _observe(self, event: Event) -> None:
        if isinstance(event, ApprovalDecided) and self._refusal:
            event = event.model_copy(update={"reason": self._refusal[:500]})
        super()._observe(event)

    def _watch(self) -> AbstractAsyncContextManager[list[str]]:
        return self.run.company.watch(self._runtime, self.job.environ)

    def _notes(self, outcome: Outcome) -> Iterator[Finding]:
        runtime = self._runtime
        if rules := self._rules():
            yield from rules.findings(change.path for change in self.run.candidate.changes)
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
        from verilane.native.providers import open_model
        from verilane.native.runner import run_native

        job = self.job
        desk = Desk(
            sandbox=self._copy.sandbox,
            settings=job.settings,
            directory=self._directory,
            guides=self._guides,
            added=self._added,
            personal=not is_eval(self.run.request.group),
            secrets=job.secrets,
            emit=self._observe,
            run_check=self._run_check,
            patch=self._patch,
            journal=journal_folder(self.run.bundle.path, self.index),
            last_event=lambda: self.run.bundle.seq,
        )
        name, fallback = self.rung.model or "", job.settings.fallback_model
        async with open_model(name, fallback=fallback, environ=job.environ, emit=self._observe) as model:
            return await run_native(model, standing.feedback or self.task, standing.repair, desk, allowance)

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


def new_lane(run: Run, job: Job, task: str, rung: Rung, index: int) -> Lane:
    return (NativeLane if rung.runtime == NATIVE else CliLane)(run, job, task, rung, index)
