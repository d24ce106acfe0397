"""Print how an eval went."""

from collections import Counter
from collections.abc import Sequence

from verilane.cli.screen import Screen
from verilane.cli.text import one_line
from verilane.contracts.evaluation import Evaluation, Score, Trial
from verilane.contracts.verdicts import Verdict

_NEXT = {
    "running": "It is still going, or was killed. The same command goes on with it.",
    "stopped": "Stopped. The same command goes on from here.",
    "paused": "Paused by errors that say nothing of skill. Mend their cause, and the same command goes on.",
}


def print_evaluation(screen: Screen, record: Evaluation) -> None:
    sizes = f"{_count(len(record.tasks), 'task')}, {_count(len(record.trials), 'trial')}"
    screen.line((f"Eval {record.eval_id}: {record.suite}", "bold"), f" ({sizes})")
    if record.trials:
        head = ["Runtime", "Verified", "95% interval", "False claims", "Errors", "Median time", "Cost"]
        _table(screen, [head, *map(_score_row, record.scores)])
        names = [each.runtime for each in record.scores]
        rows = [[task.id, *(_cell(record.trials, task.id, name) for name in names)] for task in record.tasks]
        _table(screen, [["Task", *names], *rows])
    elif record.tasks:
        _table(screen, [["Task", "Prompt"], *([t.id, t.prompt.partition("\n")[0]] for t in record.tasks)])
    screen.line()
    for score in record.scores:
        _print_caveats(screen, record, score)
    for dropped in record.dropped:
        run = f", run {dropped.run_id}" if dropped.run_id else ""
        screen.line((f"Dropped {dropped.task}", "yellow"), f" ({dropped.reason}{run})")
        screen.quote(dropped.message, 3)
    if record.unfinished:
        screen.line(f"Cut short, and in no score: {_count(len(record.unfinished), 'run')}.")
    for note in record.notes:
        screen.line(note)
    if not record.tasks and record.state == "finished":
        screen.line(("No task is left to run.", "red"))
    screen.line(_NEXT.get(record.state, f"For a page to share, run `verilane report {record.eval_id}`."))


def _print_caveats(screen: Screen, record: Evaluation, score: Score) -> None:
    own = [trial for trial in record.trials if trial.runtime == score.runtime]
    for reason, count in score.errors.items():
        screen.line((f"{score.runtime}: {_count(count, 'trial')} not counted", "yellow"), f" ({reason})")
        screen.quote(next(t.message for t in own if not t.counted and t.terminal_reason == reason), 3)
    if score.errors and score.verified.total:
        overall = score.verified_overall
        screen.line(f"{score.runtime}: with errors as failures, {overall.count}/{overall.total} verified.")
    if score.finished < score.planned:
        screen.line(f"{score.runtime}: {_count(score.planned - score.finished, 'trial')} still to run.")
    tasks = len({trial.task for trial in own if trial.counted})
    if score.verified.total > tasks:
        screen.line(
            f"{score.runtime}: trials of one task are alike. For other tasks than these, "
            f"{_count(tasks, 'task')} can show only {_interval(score.task_low, score.task_high)}."
        )


def _score_row(score: Score) -> list[str]:
    verified, claims, cost = score.verified, score.false_claims, score.usage.cost_usd
    about = "~" * score.usage.cost_estimated
    return [
        score.runtime,
        "-" if verified.rate is None else f"{verified.count}/{verified.total} ({verified.rate:.0%})",
        _interval(verified.low, verified.high),
        f"{claims.count}/{claims.total}" if claims.total else "-",
        str(sum(score.errors.values())),
        "-" if score.median_seconds is None else f"{score.median_seconds:.1f} s",
        "unknown" if cost is None else f"{about}${cost:,.{2 if cost >= 0.1 else 4}f}",
    ]


def _cell(trials: Sequence[Trial], task: str, runtime: str) -> str:
    own = [trial for trial in trials if (trial.task, trial.runtime) == (task, runtime)]
    counted = [trial for trial in own if trial.counted]
    misses = Counter(trial.terminal_reason for trial in counted if trial.verdict is not Verdict.VERIFIED)
    usual = "".join(f" {reason}" for reason, _ in misses.most_common(1))
    return f"{len(counted) - misses.total()}/{len(counted)}{usual}" if counted else "error" if own else "-"


def _table(screen: Screen, rows: Sequence[Sequence[str]]) -> None:
    cells = [[one_line(cell, 60) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    screen.line()
    for number, row in enumerate(cells):
        screen.line(("  ".join(map(str.ljust, row, widths)).rstrip(), "" if number else "bold"))


def _interval(low: float | None, high: float | None) -> str:
    return "-" if low is None or high is None else f"{low:.0%} to {high:.0%}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
