"""Give the task to each listed agent in turn, with its repairs, until one patch is verified."""

import math
from collections.abc import Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass

from verilane.contracts.agent import Outcome
from verilane.contracts.events import AttemptFinished, AttemptStarted
from verilane.contracts.findings import Finding, Severity, decide
from verilane.contracts.request import NATIVE, Task
from verilane.contracts.result import Attempt
from verilane.contracts.session import Standing
from verilane.contracts.verdicts import Failure, Verdict
from verilane.native.desk import Allowance
from verilane.policy.conversing import all_requests
from verilane.policy.instructions import build_feedback
from verilane.runs.cli_lane import CliLane
from verilane.runs.lanes import Lane, NativeLane, journal_folder
from verilane.runs.run import Run
from verilane.runs.seat import Seat
from verilane.verify.base_trial import base_beside, may_overlap, try_base
from verilane.verify.job import Job
from verilane.verify.proof import Proof
from verilane.workspace.store import Candidate

STANDING_FILE = "state/ladder.json"

# A person must look at these, and a later success would bury them.
_STOPS = {"source_changed", "source_moved", "agent_settings_changed"}


@dataclass(frozen=True)
class Pickup:
    """Where an interrupted run goes on."""

    standing: Standing
    candidate: Candidate
    """The agent's work so far."""
    interrupted: Outcome | None = None
    """The turn that was cut short, if it had begun."""


class Ladder:
    def __init__(
        self,
        run: Run,
        job: Job,
        task: Task,
        pickup: Pickup | None = None,
        *,
        final: Collection[str] = (),
        seat: Seat | None = None,
    ) -> None:
        """`final` are the codes of more findings after which there is no repair and no next agent."""
        self._run, self._job, self._task = run, job, task
        self._seat, self._start = seat, run.candidate.tree
        self._stops = _STOPS.union(final)
        self._standing = pickup.standing if pickup else Standing()
        self._interrupted = pickup.interrupted if pickup else None
        self._work = pickup.candidate if pickup else run.candidate
        """What the next turn starts from."""
        self._last: tuple[str, list[Finding], Proof] | None = None
        """The tree that was judged last, and what came of it."""
        self._hopeless = False

    async def climb(self) -> None:
        while True:
            index = self._standing.rung
            rung = self._task.rungs[index]
            kind = NativeLane if rung.runtime == NATIVE else CliLane
            lane = kind(self._run, self._job, self._task.text, rung, index, self._seat)
            try:
                while self._standing.rung == index:
                    following, self._interrupted = self._next(await self._attempt(lane)), None
                    if following is None:
                        return
                    self._save(following)
            finally:
                await lane.leave()
            await lane.close()

    async def _attempt(self, lane: Lane) -> Attempt:
        run = self._run
        self._save(self._standing)
        run.open_attempt(lane.rung, self._standing.repair, self._work)
        with run.clock.limit(self._seconds_left) as budget:
            if self._standing.outcome:
                run.outcome = self._standing.outcome
                run.report(self._standing.findings)
            else:
                async with AsyncExitStack() as beside:
                    await self._produce(lane, beside)
            await self._judge()
        if budget.cancelled_caught:
            message = f"The run's budget of {self._job.settings.max_seconds:g} s is spent."
            run.report([Finding(code=Failure.TIMEOUT.value, severity=Severity.ERROR, message=message)])
            self._hopeless = True
        return run.close_attempt()

    async def _produce(self, lane: Lane, beside: AsyncExitStack) -> None:
        run, standing = self._run, self._standing
        run.outcome = lane.absent()
        if run.outcome is None:
            if not (lane.bench or await self._open(lane, beside)):
                return
            number = len(standing.attempts) + 1
            run.emit(AttemptStarted(**dict(lane.rung), number=number, repair=standing.repair))
            await lane.take_turn(standing, self._allowance(), self._interrupted)
        outcome = run.outcome or Outcome()
        run.emit(AttemptFinished(outcome=outcome))
        if outcome.failure:
            message = outcome.message or f"{lane.rung.runtime} did not finish."
            run.report([Finding(code=outcome.failure.value, severity=Severity.ERROR, message=message)])
        self._save(standing.model_copy(update={"outcome": outcome, "findings": run.attempt_findings}))

    async def _open(self, lane: Lane, beside: AsyncExitStack) -> bool:
        """What fails on the base would fail for every agent, so nobody is paid to find that out."""
        run = self._run
        if not self._job.baselines:
            run.enter("baseline")
        if self._job.baselines or run.company.shares_baseline or not may_overlap(self._job):
            await run.company.try_base(run, self._job, self._try_base)
        else:
            ready = await beside.enter_async_context(base_beside(self._job, self._report_of_base))
            await ready.wait()  # A copy made sooner would miss the build caches that the base fills.
        if not run.stopped:
            run.enter("agent")
            run.report(filter(None, [await lane.open(self._work.tree)]))
        self._hopeless = run.stopped and not self._work.changes
        return not run.stopped

    async def _try_base(self) -> None:
        self._run.report(await try_base(self._job))

    def _report_of_base(self, problems: list[Finding]) -> None:
        self._run.report(problems)
        self._hopeless |= bool(problems)

    async def _judge(self) -> None:
        run, known = self._run, len(self._run.findings)
        if self._last and self._last[0] == run.candidate.tree and not run.stopped:
            run.report(self._last[1])
            run.proof = self._last[2]
        elif not run.stopped:
            await run.company.judge(run, self._job, self._judge_and_review)
            self._last = (run.candidate.tree, run.findings[known:], run.proof)

    async def _judge_and_review(self) -> None:
        from verilane.runs.judge import judge

        await judge(self._run, self._job)
        await self._review()

    async def _review(self) -> None:
        """A model's opinion can hold a verified patch back. It can never let one through."""
        run, name = self._run, self._job.settings.reviewer
        if not (name and run.candidate.changes and decide(run.findings)[0] is Verdict.VERIFIED):
            return
        from verilane.native.providers import open_model
        from verilane.native.reviewer import review_patch

        run.enter("review")
        async with open_model(name, fallback=None, environ=self._job.environ, emit=run.emit) as model:
            findings, run.review_usage = await review_patch(
                model, all_requests(self._task.text, run.request.turn), run.candidate.patch, run.secrets
            )
        run.report(findings)

    def _next(self, attempt: Attempt) -> Standing | None:
        run, now = self._run, self._standing
        done = attempt.verdict in (Verdict.VERIFIED, Verdict.NEEDS_REVIEW)
        if done or self._hopeless or any(finding.code in self._stops for finding in run.findings):
            return None
        talked = attempt.verdict is not Verdict.ERROR and not now.repair and run.candidate.tree == self._start
        if self._seat and talked:
            return None  # An answer is a whole turn, and nobody asked for a repair of the earlier ones.
        if attempt.verdict is Verdict.FAILED and now.repair < self._job.settings.repair:
            own = [each for each in self._job.executions if each.stage == "patch"]
            feedback = run.secrets.redact(build_feedback(run.findings, run.proof.checks, own))
            following = Standing(
                rung=now.rung, repair=now.repair + 1, feedback=feedback, previous=run.outcome
            )
            self._work = run.candidate
        elif now.rung + 1 < len(self._task.rungs):
            following = Standing(rung=now.rung + 1)
            self._work = run.untouched
        else:
            return None
        left = self._allowance()
        if left.seconds <= 0 or (left.cost_usd is not None and left.cost_usd <= 0):
            message = "The run's budget is spent, so no further attempt was made."
            run.report([Finding(code="budget_spent", severity=Severity.NOTE, message=message)])
            return None
        return following

    def _allowance(self) -> Allowance:
        settings, turn = self._job.settings, self._run.request.turn
        cost = settings.max_cost
        if cost is not None:
            cost -= cost_so_far(self._run, self._standing.rung + 1) + (turn.spent_usd if turn else 0)
        return Allowance(min(settings.timeout, self._seconds_left), cost)

    @property
    def _seconds_left(self) -> float:
        return (self._job.settings.max_seconds or math.inf) - self._run.seconds + self._run.clock.waited

    def _save(self, standing: Standing) -> None:
        run = self._run
        self._standing = standing.model_copy(update={"attempts": list(run.attempts), "seconds": run.seconds})
        run.store(STANDING_FILE, self._standing)


def cost_so_far(run: Run, rungs: int) -> float:
    """An attempt has no total once an unpriced model joins in, but what the priced one cost is spent."""
    from verilane.native.journal import Journal

    usages = [usage for each in run.attempts for usage in (each.usage, each.review_usage) if usage]
    journals = (Journal(journal_folder(run.bundle.path, rung)) for rung in range(rungs))
    unlisted = sum(journal.conversation.unlisted_cost for journal in journals)
    return sum(usage.cost_usd or 0 for usage in usages) + unlisted
