"""What to do after each ending."""

import shlex
from pathlib import Path

from verilane.contracts.request import NATIVE, Request
from verilane.contracts.result import RunResult
from verilane.contracts.verdicts import Verdict

_BY_VERDICT = {
    Verdict.VERIFIED: "Read the patch with `verilane diff {id}`, and take it with `verilane apply {id}`.",
    Verdict.FAILED: "Read the patch with `verilane diff {id}`. The checks' full output is in {logs}.",
    Verdict.REJECTED: "Do not use this patch as it is. Read it with `verilane diff {id}`.",
    Verdict.NEEDS_REVIEW: "Read `verilane diff {id}`. If it is right, `verilane approve {id}`.",
    Verdict.NO_CHANGES: "There is nothing to apply.",
    Verdict.ERROR: "Fix the cause above and run again. The logs are in {logs}.",
    Verdict.CANCELLED: "`verilane resume {id}` goes on with it, unless a command was cut short.",
}
_BY_REASON = {
    "checks_timed_out": "If the check is merely slow, raise --timeout. Its output is in {logs}.",
    "checks_over_limit": "Look for a runaway test, or raise the limit named above. The output is in {logs}.",
    "path_denied": "Read `verilane diff {id}`. If these paths are fine, change --allow, --deny or --forbid.",
    "patch_does_not_apply": "Name the commit that it was made for with --base, or make the patch again.",
    "source_changed": "Look at your repository with `git status` before you run anything in it.",
    "agent_settings_changed": "Look at the files above before you start {runtime} again.",
    "source_moved": "`verilane apply {id}` verifies the patch again on your present tree, and then takes it.",
    "unsandboxed": "Run again in a sandbox, or read `verilane diff {id}` and apply it with --force.",
    "setup_failed": "Read setup's output in {logs}. If it fails only with the patch, the patch broke it.",
    "not_installed": "Install {runtime} and put it on PATH, or name another runtime with -r.",
    "auth": "Log in to {runtime}, or give it an API key with --pass-env NAME.",
    "usage_limit": "Wait for the limit to reset, or name another runtime with -r.",
    "timeout": "Raise --timeout or --max-seconds, or split the task.",
    "step_limit": "Raise --max-steps, or split the task.",
    "token_limit": "Raise --max-tokens, or split the task.",
    "cost_limit": "Raise --max-cost, or split the task.",
    "repetition": "The model went round in circles. Make the task more exact, or name a stronger model.",
    "context_overflow": "Split the task, or name a model with a larger context with -m.",
    "gave_up": "Read the agent's reason above, and change the task or its limits.",
    "sandbox_unavailable": "Follow the remedy above. With --sandbox none, a run ends needs_review at best.",
    "check_cannot_start": (
        "Correct the check, or install what it needs with --setup. "
        'If the task is to create it, write the check as "COMMAND || false".'
    ),
}


def _next_step(result: RunResult, request: Request) -> str:
    verdict, reason, runtime, bundle = (
        result.verdict,
        result.terminal_reason,
        result.runtime,
        Path(result.run_dir),
    )
    if request.in_place and verdict is Verdict.VERIFIED:
        return "Read the change before you ship it."
    if request.in_place and verdict is Verdict.NEEDS_REVIEW:
        # An approval of this run would not hold for the next gate of the same work.
        again = f"If the change is right, run this again with --accept {result.patch_sha256}"
        return {"unsandboxed": "Run again in a sandbox.", "source_moved": "Run again."}.get(reason, again)
    if verdict is Verdict.CANCELLED and (runtime is None or request.job_id):
        return "Run again when you are ready."
    if reason == "auth" and runtime == NATIVE:
        return "Set the provider's API key, or store one with `verilane login PROVIDER`."
    advice = _BY_REASON.get(reason, _BY_VERDICT[verdict]).format(
        id=bundle.name, logs=bundle / "logs", runtime=runtime or "the agent"
    )
    if result.changed_files and runtime and verdict in (Verdict.ERROR, Verdict.CANCELLED):
        advice += f" The unverified patch is kept in {shlex.quote(str(bundle / 'changes.patch'))}."
    return advice


def advised(result: RunResult, request: Request) -> RunResult:
    return result.model_copy(update={"next_step": _next_step(result, request)})
