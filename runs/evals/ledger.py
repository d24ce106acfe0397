"""Keep `eval.json` true at every moment, so that an eval that is killed can go on."""

import fcntl
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from verilane.contracts.errors import UsageError
from verilane.contracts.evaluation import Evaluation, Slot, Trial
from verilane.contracts.result import RunResult
from verilane.contracts.verdicts import Verdict
from verilane.host.files import remove_tree
from verilane.host.places import state_dir
from verilane.runs.bundle import replace_file
from verilane.runs.evals.scoring import ranked, score, trial_of
from verilane.runs.history import find_record, load_record, record_kind
from verilane.runs.shelves import repository_around, runs_dir

FILE = "eval.json"


def evals_dir() -> Path:
    return state_dir() / "evals"


def key_of(slot: Slot) -> tuple[str, str, int]:
    return slot.task, slot.runtime, slot.number


class Ledger:
    def __init__(self, record: Evaluation, *, resumed: bool) -> None:
        self.record, self.path, self.resumed = record, Path(record.eval_dir), resumed
        self.planned: Mapping[str, int] = {each.runtime: each.planned for each in record.scores}
        """How many trials each runtime has in all."""

    def update(self, **changes: Any) -> None:
        record = self.record.model_copy(update=changes)
        scores = [
            score(name, [each for each in record.trials if each.runtime == name], self.planned.get(name, 0))
            for name in record.runtimes
        ]
        self.record = record.model_copy(update={"scores": ranked(scores)})
        replace_file(self.path / FILE, self.record.model_dump_json(indent=2).encode() + b"\n")

    def note(self, text: str) -> None:
        if text not in self.record.notes:
            self.update(notes=[*self.record.notes, text.encode(errors="backslashreplace").decode()])

    def begin(self, slot: Slot, run_id: str) -> None:
        others = [each for each in self.record.unfinished if each.run_id != run_id]
        self.update(unfinished=[*others, slot.model_copy(update={"run_id": run_id})])

    def withdraw(self, run_id: str) -> None:
        self.update(unfinished=[each for each in self.record.unfinished if each.run_id != run_id])

    def finish(self, trial: Trial) -> None:
        record = self.record
        tasks = {task.id: index for index, task in enumerate(record.tasks)}
        trials = sorted(
            [*record.trials, trial],
            key=lambda each: (record.runtimes.index(each.runtime), tasks[each.task], each.number),
        )
        self.update(trials=trials, unfinished=[s for s in record.unfinished if s.run_id != trial.run_id])

    def collect(self) -> None:
        """Take in each run that reached its verdict just as the eval was stopped or killed."""
        for slot in self.record.unfinished:
            bundle = runs_dir() / (slot.run_id or "")
            with suppress(UsageError, OSError):
                result = load_record(bundle / "result.json", RunResult)
                done = key_of(slot) in map(key_of, self.record.trials)
                if result.verdict is not Verdict.CANCELLED and not (done or result.approval):
                    self.finish(trial_of(slot, result))


def find_eval(name: str, directory: Path) -> Evaluation:
    """By its id, a unique start or end of it, or `last`: the newest of this repository, or else of all."""
    if name == "last":
        stored, root = list(stored_evals()), repository_around(directory)
        for record in [each for each in stored if each.source == root] or stored:
            return record
        raise UsageError("unknown_run", "There is no eval yet. Start one with `verilane eval`.")
    folder = find_record(name, directory)
    if (kind := record_kind(folder)) != "eval":
        raise UsageError("bad_usage", f"{folder.name} is a {kind}, not an eval. See `verilane show`.")
    return load_record(folder / FILE, Evaluation)


def stored_evals() -> Iterator[Evaluation]:
    """Newest first. A damaged one is passed over."""
    for path in sorted(evals_dir().glob(f"*/{FILE}"), reverse=True):
        try:
            record = load_record(path, Evaluation)
        except (UsageError, OSError):
            continue
        yield record.model_copy(update={"eval_id": path.parent.name, "eval_dir": str(path.parent)})


@contextmanager
def open_ledger(earlier: Evaluation | None, **facts: Any) -> Iterator[Ledger]:
    """Go on with `earlier`, or begin an eval of these facts. One that is never written leaves nothing."""
    now = datetime.now(UTC)
    name = f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03x}{secrets.token_hex(2)}"
    path = Path(earlier.eval_dir) if earlier else evals_dir() / name
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(mode=0o700, exist_ok=True)
        (path / "lock").touch(mode=0o600)
    except OSError as error:
        message = (
            f"Cannot write to {path.parent}: {error.strerror}. Set XDG_STATE_HOME to a folder with room."
        )
        raise UsageError("state_unwritable", message) from None
    with (path / "lock").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"Eval {path.name} is still going, in another process. Wait, or pass --fresh."
            raise UsageError("eval_active", message) from None
        own = {"eval_id": path.name, "eval_dir": str(path)}
        if earlier:
            record = load_record(path / FILE, Evaluation).model_copy(update=own)
        else:
            record = Evaluation.model_validate({**facts, **own, "state": "running", "started_at": now})
        try:
            yield Ledger(record, resumed=earlier is not None)
        finally:
            if not (path / FILE).exists():
                remove_tree(path)
