"""A rung whose agent is a coding CLI."""

from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager

from verilane.contracts.agent import Outcome
from verilane.contracts.approvals import Approver, Permission
from verilane.contracts.events import AgentNotice, ApprovalDecided, Event
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.request import Rung
from verilane.contracts.session import Standing
from verilane.contracts.verdicts import Failure
from verilane.native.desk import Allowance
from verilane.policy.addons.gathering import CLI_FOLDERS
from verilane.policy.addons.hooks import Hooks
from verilane.policy.approvals import headless
from verilane.policy.cli_questions import CliQuestions
from verilane.policy.conversing import follow_up, with_account
from verilane.policy.instructions import GO_ON, build_prompt, with_earlier_attempt
from verilane.policy.settings import load_user_config, passed_variables
from verilane.runs.equipment import Equipment
from verilane.runs.guests import why_not_for_guests
from verilane.runs.lanes import Lane
from verilane.runs.preload import preload
from verilane.runs.run import Run
from verilane.runs.seat import Seat
from verilane.runtimes.failures import explain
from verilane.runtimes.registry import find_runtime
from verilane.runtimes.survey import is_tested
from verilane.runtimes.turn import Turn, locate, run_turn
from verilane.verify.job import Job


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
        settings = self.job.settings
        if settings.guest and (
            why := await why_not_for_guests(
                self._runtime, settings.sandbox, settings.pass_env, self.job.environ
            )
        ):
            return Outcome(failure=Failure.AUTH, message=f"{why} It is not started for a guest.")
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
            clock=self.run.clock,
            pass_env=list(passed_variables(job.settings.pass_env, self.rung.runtime, job.environ)),
            resume=earlier,
            harmless_events=load_user_config().harmless_events or (),
            approve=self._approver(equipment.hooks),
            hide=CLI_FOLDERS,
            show=equipment.shown,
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
