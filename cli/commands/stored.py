"""The commands that work on a finished run."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from verilane.cli import options as flag
from verilane.cli.groups import ReportFlags, grouped
from verilane.cli.screen import Screen
from verilane.contracts.errors import UsageError

if TYPE_CHECKING:
    from verilane.contracts.result import Applied


@grouped
def show(
    run: flag.RunName = "last",
    *,
    directory: flag.Directory = Path(),
    reports: ReportFlags,
    as_json: flag.Json = False,
) -> int:
    """Print a run's verdict, findings and next step, and export them. Also a comparison or an eval."""
    from verilane.cli import engine
    from verilane.cli.formats.publish import export, reserve
    from verilane.cli.summary import print_result
    from verilane.runs.history import find_record, find_run, record_kind

    reserve(reports.files(), as_json=as_json)
    if not reports.files():
        if (kind := record_kind(folder := find_record(run, directory))) != "run":
            _show_whole(kind, folder, as_json)
            return 0
        if not (folder / "result.json").exists():
            from verilane.cli.unfinished import show_unfinished

            show_unfinished(folder, as_json)
            return UsageError.exit_code
    stored = find_run(run, directory)
    export(reports.files(), stored.result)
    if as_json:
        engine.print_json(stored.result)
        return 0
    screen = Screen(sys.stdout)
    screen.line((f"Run {stored.result.run_id}", "bold"), f" in {stored.request.source}")
    if stored.request.task:
        screen.line(("Task", "bold"))
        screen.quote(stored.request.task.text, 10)
    for attempt in stored.result.attempts:
        if attempt.message:
            screen.line((f"Last words of {attempt.runtime}", "bold"))
            screen.quote(attempt.message, 30)
    print_result(screen, stored.result, stored.verification)
    return 0


def _show_whole(kind: str, folder: Path, as_json: bool) -> None:
    from verilane.cli import engine
    from verilane.cli.commands.comparing import show_comparison
    from verilane.cli.scores import print_evaluation
    from verilane.contracts.evaluation import Evaluation
    from verilane.runs.history import load_record

    if kind == "comparison":
        show_comparison(folder, as_json)
    elif as_json:
        engine.print_json(load_record(folder / "eval.json", Evaluation))
    else:
        print_evaluation(Screen(sys.stdout), load_record(folder / "eval.json", Evaluation))


def diff(run: flag.RunName = "last", directory: flag.Directory = Path(), as_json: flag.Json = False) -> None:
    """Print a run's patch. In a pipe it is exact, and fit for `git apply`."""
    from verilane.cli import engine
    from verilane.display.patch import print_patch
    from verilane.runs.history import find_run
    from verilane.runs.redaction import printable_patch

    stored = find_run(run, directory)
    patch = printable_patch(stored, os.environ)
    if patch != stored.patch():
        Screen(sys.stderr).line(f"Secrets are redacted. The exact patch is {stored.path / 'changes.patch'}.")
    text = patch.decode("utf-8", "backslashreplace")
    if as_json:
        fields = stored.result.model_dump(
            include={"schema_version", "run_id", "patch_sha256", "changed_files"}
        )
        engine.print_json({**fields, "patch": text})
    elif not sys.stdout.isatty():
        sys.stdout.buffer.write(patch)
    else:
        print_patch(Screen(sys.stdout), text)


def apply(
    run: flag.RunName = "last",
    force: Annotated[
        bool, Option("--force", help="Apply an unverified patch, and do not verify again.")
    ] = False,
    branch: Annotated[
        str | None, Option("--branch", metavar="NAME", help="Commit it to a new branch from HEAD instead.")
    ] = None,
    directory: flag.Directory = Path(),
    as_json: flag.Json = False,
) -> int:
    """Merge a verified patch into your working tree. A conflict changes nothing."""
    from verilane.cli import engine
    from verilane.runs.apply import apply_run
    from verilane.runs.history import find_run

    stored = find_run(run, directory, anywhere=False)
    applied = engine.call(directory, lambda caller: apply_run(stored, caller, force=force, branch=branch))
    if as_json:
        engine.print_json(applied)
    else:
        report_applied(applied)
    return applied.exit_code


def approve(
    run: Annotated[str, Argument(metavar="RUN", help="A run's id, a unique start or end of it, or `last`.")],
    directory: flag.Directory = Path(),
    as_json: flag.Json = False,
) -> int:
    """Accept the review findings of a run's patch, on the record. A failure stays a failure."""
    from verilane.cli import engine
    from verilane.runs.approval import approve_run
    from verilane.runs.history import find_run

    result = approve_run(find_run(run, directory, anywhere=False), os.environ)
    engine.print_run(result, as_json)
    return result.exit_code


def report_applied(applied: "Applied") -> None:
    from verilane.cli import engine
    from verilane.cli.summary import print_applied

    if applied.recheck and applied.status == "not_verified":
        engine.print_run(applied.recheck)
    print_applied(Screen(sys.stdout), applied)
