"""Find and open stored runs."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel

from verilane.contracts.base import SCHEMA_VERSION
from verilane.contracts.errors import UsageError
from verilane.contracts.request import Request
from verilane.contracts.result import RunResult
from verilane.contracts.verification import Verification
from verilane.host.places import state_dir
from verilane.runs.shelves import (
    BUNDLE_FILES,
    GROUP_FILES,
    SENT_FROM_HERE,
    ids_on,
    repository_around,
    runs_dir,
)

_Model = TypeVar("_Model", bound=BaseModel)


@dataclass(frozen=True)
class StoredRun:
    path: Path
    request: Request
    verification: Verification
    result: RunResult

    def patch(self) -> bytes:
        """The patch that the verdict is about."""
        data = (self.path / "changes.patch").read_bytes()
        if hashlib.sha256(data).hexdigest() != self.result.patch_sha256:
            raise UsageError(
                "bundle_damaged",
                f"{self.path / 'changes.patch'} was changed after its verdict. "
                "Judge it again with `verilane gate --patch`.",
            )
        return data

    def base_patch(self) -> bytes:
        """The uncommitted work that the run started from."""
        dirty = self.request.base_commit != self.request.head_commit
        return read_part(self.path / "base.patch") if dirty else b""


def has_begun(bundle: Path, request: Request) -> bool:
    """Whether a killed run got as far as storing its base, without which it cannot be resumed."""
    return (
        bundle / ("changes.patch" if request.base_commit == request.head_commit else "base.patch")
    ).exists()


def open_run(path: Path) -> StoredRun:
    if absent := [name for name in BUNDLE_FILES if not (path / name).is_file()]:
        raise UsageError(
            "bundle_incomplete",
            f"Run {path.name} has no verdict: it is still going, or was killed (see `verilane resume`). "
            f"{path} lacks {', '.join(absent)}.",
        )
    return StoredRun(
        path,
        load_record(path / "request.json", Request),
        load_record(path / "verification.json", Verification),
        load_record(path / "result.json", RunResult),
    )


def find_run(name: str, directory: Path, *, anywhere: bool = True) -> StoredRun:
    return open_run(find_bundle(name, directory, anywhere=anywhere))


def find_bundle(name: str, directory: Path, *, anywhere: bool = True) -> Path:
    """A run by its id, a unique start or end of it, its folder, or `last`.

    `last` is the newest run of the repository around `directory`. Where that has none, it is
    the newest of all, unless `anywhere` is off and `directory` is in a repository.
    A comparison stands for its winner, and so does `last` when that run was one of its candidates.
    """
    shelf = state_dir() / "comparisons"
    evals = [] if name == "last" else [state_dir() / "evals"]
    found = _find(name, directory, [runs_dir(), shelf, *evals], anywhere)
    if record_kind(found) == "eval":
        message = f"{found.name} is an eval. Name one of its runs: `verilane list --group {found.name}`."
        raise UsageError("bad_usage", message)
    group = _field(found / "request.json", "group") if name == "last" else None
    whole = shelf / str(group) if group in ids_on(shelf) else found
    return _winner(whole) if record_kind(whole) == "comparison" else found


def _winner(comparison: Path) -> Path:
    from verilane.contracts.comparison import Comparison

    record = load_record(comparison / GROUP_FILES["comparisons"], Comparison)
    if record.winner:
        return runs_dir() / record.winner
    runs = "".join(f"\n{each.run_id}  {each.label}: {each.verdict}" for each in record.candidates)
    raise UsageError(
        "no_winner", f"Comparison {comparison.name} has no winner. Name one of its runs by its id.{runs}"
    )


def find_record(name: str, directory: Path) -> Path:
    """The folder of a run, a comparison or an eval, named as a run is. `record_kind` says which it is.

    Where the newest run belongs to a comparison or an eval, `last` is that whole.
    """
    shelves = [state_dir() / shelf for shelf in GROUP_FILES]
    found = _find(name, directory, [runs_dir(), *shelves], anywhere=True)
    group = _field(found / "request.json", "group") if name == "last" else None
    wholes = (shelf / str(group) for shelf in shelves if group in ids_on(shelf))
    return next((whole for whole in wholes if record_kind(whole) != "run"), found)


def record_kind(folder: Path) -> Literal["run", "comparison", "eval"]:
    if (folder / GROUP_FILES["comparisons"]).exists():
        return "comparison"
    return "eval" if (folder / GROUP_FILES["evals"]).exists() else "run"


def _find(name: str, directory: Path, shelves: list[Path], anywhere: bool) -> Path:
    if os.sep in name and Path(name).is_dir():
        return Path(os.path.abspath(name))
    places = {each: shelf for shelf in shelves for each in ids_on(shelf)}
    ids = sorted(places, reverse=True)
    if name == "last":
        root = repository_around(directory)
        here = (run for run in ids if root and _field(places[run] / run / "session.json", "source") == root)
        matches = [next(here, "")]
        if not matches[0]:
            matches = ids[:1] if anywhere or root is None else []
        if not matches:
            raise UsageError(
                "unknown_run", "There is no run here yet. Start one with `verilane run` or `gate`."
            )
    else:
        matches = [run for run in ids if name and (run.startswith(name) or run.endswith(name))]
    if len(matches) > 1:
        raise UsageError(
            "ambiguous_run", f"`{name}` names {len(matches)} runs, such as {', '.join(matches[:3])}."
        )
    if not matches:
        raise UsageError("unknown_run", f"No run in {runs_dir()} is named `{name}`. Try `last`.")
    return places[matches[0]] / matches[0]


def _field(path: Path, name: str) -> object:
    try:
        return json.loads(read_part(path))[name]
    except (UsageError, OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def is_own(bundle: Path) -> bool:
    """Whether it was written where it lies, in this user's history, and not brought from elsewhere.

    A worker's bundle counts only where its job was sent from.
    """
    place = bundle.resolve()
    if _field(place / "request.json", "job_id") and not (place / SENT_FROM_HERE).exists():
        return False
    written = _field(place / "result.json", "run_dir") if (place / "result.json").exists() else place
    return place.parent == runs_dir().resolve() and str(written) in (str(place), str(runs_dir() / place.name))


def read_part(path: Path) -> bytes:
    if not path.is_file():
        raise UsageError("bundle_damaged", f"{path} is missing.")
    return path.read_bytes()


def load_record(path: Path, model: type[_Model]) -> _Model:
    try:
        data = json.loads(read_part(path))
        if data["schema_version"] > SCHEMA_VERSION:
            raise UsageError("bundle_too_new", f"{path} was written by a newer Verilane. Upgrade to open it.")
        return model.model_validate(data)
    except (ValueError, KeyError, TypeError, RecursionError):
        advice = "The patch beside it can go through `verilane gate --patch`."
        if path.name in GROUP_FILES.values():
            advice = f"`verilane list --group {path.parent.name}` finds its runs."
        raise UsageError("bundle_damaged", f"{path} is damaged. {advice}") from None
