"""Whether a task can tell a solution from none."""

from dataclasses import replace

from verilane.contracts.evaluation import Dropped, Evaluation
from verilane.contracts.findings import decide
from verilane.contracts.result import RunResult
from verilane.contracts.verdicts import Verdict
from verilane.runs.evals.cases import Case
from verilane.runs.evals.scoring import cause
from verilane.runs.evals.venue import Booking, TrialVenue
from verilane.runs.plan import Caller

# The judge runs no check for an empty patch.
_IDLE = b"--- /dev/null\n+++ b/verilane-idle.md\n@@ -0,0 +1 @@\n+This patch solves nothing.\n"


def leaked(task: str, path: str) -> Dropped:
    message = (
        f"An agent could read the solution in {path}. "
        "Remove that copy, or replace it with an editable install of this checkout."
    )
    return Dropped(task=task, reason="answer_installed", message=message)


async def validate(case: Case, evaluation: Evaluation, venue: TrialVenue, caller: Caller) -> Dropped | None:
    """The judge must verify the solution, if there is one, and must fail a patch that does nothing."""

    def dropped(reason: str, message: str, result: RunResult) -> Dropped:
        return Dropped(task=case.task.id, reason=reason, message=message, run_id=result.run_id)

    if case.solution is not None:
        result = await venue.run(Booking(evaluation, [case.task.id, "solution"], case, case.solution), caller)
        if not _passes(result):
            message = f"Its solution ends {result.verdict} ({result.terminal_reason}). {cause(result)}"
            return dropped("solution_not_verified", message.strip(), result)
    open_case = replace(
        case,
        task=case.task.model_copy(update={"expected_files": None}),
        settings=case.settings.model_copy(update={"allow": [], "deny": []}),
    )
    result = await venue.run(Booking(evaluation, [case.task.id, "idle"], open_case, _IDLE), caller)
    if _passes(result):
        return dropped("passes_on_base", "Its checks and hidden tests pass without a solution.", result)
    if result.verdict is not Verdict.FAILED:
        message = f"Its base ends {result.verdict} ({result.terminal_reason}), not failed. {cause(result)}"
        return dropped("base_not_judged", message.strip(), result)
    return None


def _passes(result: RunResult) -> bool:
    verdict, _ = decide(finding for finding in result.findings if finding.code != "unsandboxed")
    return bool(result.changed_files) and verdict is Verdict.VERIFIED
