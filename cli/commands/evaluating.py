"""The command that measures runtimes on a suite of tasks."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from verilane.cli import options as flag
from verilane.cli.groups import AgentFlags, JudgeFlags, RepoFlags, grouped
from verilane.contracts.errors import UsageError

if TYPE_CHECKING:
    from verilane.contracts.evaluation import Evaluation

_FLEET_JOBS = 32
"""Workers take only what they have room for. The rest wait in their queue."""


@grouped
def evaluate(
    suite: Annotated[
        str | None,
        Argument(metavar="[SUITE]", help="A YAML file of tasks, or `starter` for the shipped one."),
    ] = None,
    *,
    runtime: Annotated[
        list[str] | None,
        Option("--runtime", "-r", metavar="NAME[:MODEL]", help="A runtime to measure. Repeatable."),
    ] = None,
    trials: Annotated[
        int, Option("--trials", metavar="N", min=1, max=1000, help="Runs of each task by each runtime.")
    ] = 1,
    jobs: Annotated[
        int | None,
        Option("--jobs", "-j", metavar="N", min=1, help="Trials at once. Default: 1, or 32 with --temporal."),
    ] = None,
    from_history: Annotated[
        int | None,
        Option("--from-history", metavar="N", min=1, max=1000, help="Make N tasks of your own commits."),
    ] = None,
    task: Annotated[
        list[str] | None, Option("--task", metavar="ID", help="Only this task. Repeatable.")
    ] = None,
    validate: Annotated[
        bool, Option("--validate", help="Drop tasks that pass on their base, or whose solution fails.")
    ] = False,
    predictions: Annotated[
        str | None,
        Option("--predictions", metavar="FILE", help="Judge SWE-bench predictions, with no agent."),
    ] = None,
    write_predictions: Annotated[
        Path | None, Option("--write-predictions", metavar="FILE", help="Save patches as SWE-bench JSONL.")
    ] = None,
    write_suite: Annotated[
        Path | None, Option("--write-suite", metavar="FILE", help="Save the tasks made from history.")
    ] = None,
    fresh: Annotated[bool, Option("--fresh", help="Begin anew, though an equal eval is unfinished.")] = False,
    show: Annotated[
        str | None, Option("--show", metavar="EVAL", help="Print a stored eval, or `last`, and run nothing.")
    ] = None,
    pass_env: flag.PassEnv = None,
    directory: Annotated[
        Path | None, Option("-C", metavar="DIR", help="The repository that the tasks' refs belong to.")
    ] = None,
    agent: AgentFlags,
    judge: JudgeFlags,
    where: RepoFlags,
    as_json: flag.Json = False,
) -> int:
    """Measure how often runtimes earn `verified` on a suite of tasks, or on your own history."""
    from verilane.cli import engine
    from verilane.cli.scores import print_evaluation
    from verilane.cli.screen import Screen
    from verilane.runs.evals.evaluate import evaluate as run_eval
    from verilane.runs.evals.ledger import find_eval
    from verilane.runs.evals.order import Order
    from verilane.runs.evals.predictions import read_predictions

    sources, fleet = [suite, from_history, show], where.fleet()
    for wrong, advice in (
        (sources.count(None) != 2, "Name one of: a SUITE file, `starter`, --from-history N, --show EVAL."),
        (show and (runtime or predictions), "--show runs nothing. Leave out -r and --predictions."),
        (show and fleet, "--show runs nothing. Leave out --temporal and --store."),
        (predictions and (runtime or trials > 1), "--predictions runs no agent. Leave out -r and --trials."),
        (write_suite and suite, "--write-suite goes with --from-history."),
        (task and not suite, "--task goes with a SUITE."),
        (judge.hidden_tests, "Each task has its own hidden tests. Set `hidden_tests` in the suite."),
    ):
        if wrong:
            raise UsageError("bad_usage", advice)
    _check_outputs([write_predictions, write_suite], [suite, predictions])
    if show is not None:
        record = find_eval(show, directory or Path())
    else:
        given = None if predictions is None else engine.read_input(predictions, "predictions")
        order = Order(
            suite=suite,
            from_history=from_history,
            options=judge.options(pass_env=pass_env, **vars(agent)),
            runtimes=runtime or (),
            predictions=() if given is None else read_predictions(given, predictions or ""),
            only=task or (),
            trials=trials,
            jobs=jobs or (_FLEET_JOBS if fleet else 1),
            validate=validate,
            needs_agent=not (validate or write_suite),
            fresh=fresh,
            directory_named=directory is not None,
        )
        if fleet:
            from verilane.fleet.evaluating import evaluate_on

            record = engine.call(directory or Path(), lambda caller: evaluate_on(fleet, order, caller, _tell))
        else:
            record = engine.call(directory or Path(), lambda caller: run_eval(order, caller, _tell))
    _save(record, write_predictions, write_suite)
    if as_json:
        engine.print_json(record)
    else:
        print_evaluation(Screen(sys.stdout), record)
    return 0 if show else record.exit_code


def _tell(line: str) -> None:
    # A closed terminal must not cost the eval its results.
    with suppress(OSError):
        from verilane.cli.text import one_line

        print(one_line(line), file=sys.stderr, flush=True)


def _check_outputs(outputs: list[Path | None], inputs: list[str | None]) -> None:
    """Found out now, and not after hours of trials."""
    taken = {os.path.realpath(name) for name in inputs if name}
    for path in filter(None, outputs):
        if os.path.realpath(path) in taken:
            raise UsageError("bad_usage", f"{path} is named twice, and would be overwritten.")
        taken.add(os.path.realpath(path))
        place = path if path.exists() else path.parent
        if path.is_dir() or not path.parent.is_dir() or not os.access(place, os.W_OK):
            raise UsageError("unwritable_output", f"Cannot write {path}. Name a file in a writable folder.")


def _save(record: "Evaluation", predictions: Path | None, suite: Path | None) -> None:
    from verilane.runs.evals.admission import SUITE_FILE
    from verilane.runs.evals.predictions import dump_predictions

    if predictions:
        predictions.write_bytes(dump_predictions(record))
        _tell(f"Wrote {predictions}.")
        if len({trial.task for trial in record.trials}) < len(record.trials):
            _tell("It has several lines for a task. SWE-bench's own harness takes one for each instance.")
    if suite and (mined := Path(record.eval_dir, SUITE_FILE)).exists():
        suite.write_bytes(mined.read_bytes())
        _tell(f"Wrote {suite}.")
    elif suite:
        _tell(f"{suite} was not written, since this eval has no tasks made from history.")
