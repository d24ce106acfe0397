"""The commands that end in a verdict."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import verilane
from verilane.cli import options as flag
from verilane.cli.groups import AgentFlags, JudgeFlags, ReportFlags, RuntimeFlags, SendFlags, grouped
from verilane.contracts.errors import UsageError

if TYPE_CHECKING:
    from verilane.contracts.result import RunResult


@grouped
def run(
    task: Annotated[str, Argument(metavar="TASK", help="What to do, or - to read it from stdin.")],
    *,
    who: RuntimeFlags,
    apply: flag.Apply = False,
    directory: flag.Directory = Path(),
    agent: AgentFlags,
    judge: JudgeFlags,
    where: SendFlags,
    reports: ReportFlags,
    as_json: flag.Json = False,
) -> int:
    """Hand a task to an agent in a disposable copy, and judge its patch."""
    from verilane.cli import engine
    from verilane.cli.formats.publish import reserve
    from verilane.policy.yaml_files import decode_text

    reserve(reports.files(), as_json=as_json)
    options = who.options(agent, judge)
    text = decode_text(engine.read_input("-", "task"), "The task") if task == "-" else task
    with engine.attended(directory, options) as common:
        result = verilane.run(text, model=who.model, fleet=where.fleet(), **common)
    return conclude_run(result, directory, reports, apply=apply, as_json=as_json)


def conclude_run(
    result: "RunResult", directory: Path, reports: ReportFlags, *, apply: bool, as_json: bool
) -> int:
    from verilane.cli import engine
    from verilane.cli.commands.stored import report_applied
    from verilane.cli.formats.publish import publish
    from verilane.runs.apply import may_apply

    if not (apply and may_apply(result)):
        return reports.conclude(result, as_json)
    with engine.attended(directory) as common:
        applied = verilane.apply(result, **common)
    publish(reports.files(), applied.recheck or result, as_json=as_json)
    if applied.exit_code == 0:
        result = result.model_copy(update={"next_step": "Review the change with `git diff`, and commit it."})
    if as_json:
        engine.print_json({**result.model_dump(mode="json"), "applied": applied.model_dump(mode="json")})
    else:
        engine.print_run(result)
        report_applied(applied)
    return applied.exit_code


@grouped
def gate(
    *,
    patch: Annotated[
        str | None, Option("--patch", metavar="FILE", help="The patch, or - to read it from stdin.")
    ] = None,
    span: Annotated[
        str | None, Option("--range", metavar="BASE..HEAD", help="Commits, from their merge base.")
    ] = None,
    worktree: Annotated[bool, Option("--worktree", help="Your uncommitted work.")] = False,
    staged: Annotated[bool, Option("--staged", help="What `git commit` would record.")] = False,
    base: Annotated[
        str | None, Option("--base", metavar="REF", help="The commit that it applies to. Default: HEAD.")
    ] = None,
    accept: Annotated[
        list[str] | None,
        Option("--accept", metavar="PATCH_SHA256", help="Accept the review findings of exactly this patch."),
    ] = None,
    directory: flag.Directory = Path(),
    judge: JudgeFlags,
    where: SendFlags,
    reports: ReportFlags,
    as_json: flag.Json = False,
) -> int:
    """Judge a patch from anywhere."""
    from verilane.cli import engine
    from verilane.cli.formats.publish import reserve

    if [patch is not None, span is not None, worktree, staged].count(True) != 1:
        raise UsageError(
            "bad_usage", "Name one thing to judge: --patch FILE, --range BASE..HEAD, --worktree or --staged."
        )
    if span is not None and base is not None:
        raise UsageError("bad_usage", "--range names its own base. Leave out --base.")
    reserve(reports.files(), as_json=as_json, inputs=[patch])
    options = judge.options()
    data = None if patch is None else engine.read_input(patch, "patch")
    with engine.attended(directory, options) as common:
        result = verilane.gate(
            data,
            commits=span,
            worktree=worktree,
            staged=staged,
            base=base,
            accept=accept or (),
            fleet=where.fleet(),
            **common,
        )
    return reports.conclude(result, as_json)


@grouped
def resume(
    run: flag.RunName = "last",
    *,
    directory: flag.Directory = Path(),
    reports: ReportFlags,
    as_json: flag.Json = False,
) -> int:
    """Go on with a run that was stopped or killed, repeating no model call and no finished tool."""
    from verilane.cli import engine
    from verilane.cli.formats.publish import reserve

    reserve(reports.files(), as_json=as_json)
    with engine.attended(directory) as common:
        result = verilane.resume(run, **common)
    return reports.conclude(result, as_json)
