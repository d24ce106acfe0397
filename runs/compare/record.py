"""Store a comparison, and open it again."""

import secrets
from datetime import UTC, datetime
from pathlib import Path

from verilane.contracts.comparison import Comparison
from verilane.host.places import state_dir
from verilane.runs.bundle import new_record, replace_file
from verilane.runs.history import load_record
from verilane.runs.shelves import GROUP_FILES

_SHELF = "comparisons"


def new_comparison(task: str, source: str, base_commit: str) -> Comparison:
    now = datetime.now(UTC)
    name = f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03x}{secrets.token_hex(2)}"
    folder = state_dir() / _SHELF / name
    comparison = Comparison(
        comparison_id=name,
        comparison_dir=str(folder),
        task=task,
        source=source,
        base_commit=base_commit,
        started_at=now,
    )
    with new_record(folder) as draft:
        # A state folder inside the repository must not look like a change to it.
        if draft.resolve().is_relative_to(source):
            (draft / ".gitignore").write_text("*\n")
        # The task is left out until the first save, which redacts it.
        _save(comparison.model_copy(update={"task": "", "why": "The comparison has not finished."}), draft)
    return comparison


def save_comparison(comparison: Comparison) -> None:
    _save(comparison, Path(comparison.comparison_dir))


def _save(comparison: Comparison, folder: Path) -> None:
    replace_file(folder / GROUP_FILES[_SHELF], comparison.model_dump_json(indent=2).encode() + b"\n")


def open_comparison(folder: Path) -> Comparison:
    return load_record(folder / GROUP_FILES[_SHELF], Comparison)
