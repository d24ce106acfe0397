"""The message of a commit that holds a run's patch."""

import textwrap
from collections.abc import Mapping

from verilane.contracts.result import RunResult
from verilane.policy.conversing import all_requests
from verilane.policy.secrets import Secrets
from verilane.runs.history import StoredRun

_SUBJECT, _BODY_LINES, _TASK_CHARACTERS = 72, 40, 20_000


def commit_message(run: StoredRun, judged: RunResult | None, environ: Mapping[str, str]) -> str:
    """`judged` is the verdict on exactly the committed tree, if there is one.

    The task is quoted, so that no line of it can pass for a trailer or for the start of a patch.
    """
    result, secrets = run.result, Secrets(environ.items())
    asked = all_requests(run.request.task.text, run.request.turn) if run.request.task else ""
    task = secrets.redact(asked)[:_TASK_CHARACTERS]
    lines = [line for line in map(_printable, task.splitlines()) if line]
    title = next((line.lstrip("-#> ") for line in lines if line.lstrip("-#> ")), "")
    if not title or title.lower().startswith("verilane-"):
        title = f"Apply the patch of run {_printable(result.run_id)}"
    subject = title if len(title) <= _SUBJECT else f"{title[: _SUBJECT - 3].rstrip()}..."
    quoted = [f"> {part}" for line in lines for part in textwrap.wrap(line, 70)] if lines != [subject] else []
    body = [*quoted[:_BODY_LINES], *["> ..."] * (len(quoted) > _BODY_LINES)]
    trailers = {
        "Run": result.run_id,
        "Runtime": result.runtime or "none",
        "Model": result.attempts[-1].model if result.attempts else None,
        "Verdict": judged.verdict if judged else "unjudged",
        "Reason": judged.terminal_reason if judged and judged.terminal_reason != judged.verdict else None,
        "Evidence": judged and judged.evidence,
        "Approved-By": judged and judged.approval and judged.approval.by,
        "Rechecked-In": judged.run_id if judged and judged is not result else None,
        "Patch-SHA256": (judged or result).patch_sha256,
    }
    ending = [f"Verilane-{name}: {_printable(value)}" for name, value in trailers.items() if value]
    return "\n\n".join("\n".join(part) for part in ([subject], body, ending) if part) + "\n"


def _printable(text: str) -> str:
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())
