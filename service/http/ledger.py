"""A server's folder: its lock, and an entry and an order for each run."""

import fcntl
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import TypeAdapter

from verilane.contracts.errors import UsageError
from verilane.contracts.service import NewTurn, Order, QueueEntry
from verilane.runs.bundle import new_record, replace_file
from verilane.runs.history import load_record, read_part
from verilane.runs.shelves import ENTRY_FILE, ids_on, served_dir

_ORDER_FILE = "order.json"
_ORDER = TypeAdapter[Order](NewTurn | Order)


def server_folder(name: str) -> Path:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise UsageError("bad_usage", "Bad --name: use up to 64 letters, digits, dots and dashes.")
    return served_dir() / name


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder, self._shelf = folder, folder / "runs"

    def ids(self) -> list[str]:
        """Newest first. `gc` may take away any that has ended."""
        return ids_on(self._shelf)

    def has(self, name: str) -> bool:
        return (self._shelf / name).is_dir()

    def add(self, entry: QueueEntry, order: Order) -> None:
        with new_record(self._shelf / entry.id) as draft:
            replace_file(draft / _ORDER_FILE, order.model_dump_json().encode())
            replace_file(draft / ENTRY_FILE, entry.model_dump_json(indent=2).encode())

    def save(self, entry: QueueEntry) -> None:
        replace_file(self._shelf / entry.id / ENTRY_FILE, entry.model_dump_json(indent=2).encode())

    def entry(self, name: str) -> QueueEntry:
        return load_record(self._shelf / name / ENTRY_FILE, QueueEntry)

    def order(self, name: str) -> Order:
        path = self._shelf / name / _ORDER_FILE
        try:
            return _ORDER.validate_json(read_part(path))
        except ValueError:
            raise UsageError("bundle_damaged", f"{path} is damaged. Create the run again.") from None


@contextmanager
def open_ledger(name: str) -> Iterator[Ledger]:
    """For one server at a time. The lock ends with its process."""
    folder = server_folder(name)
    for each in (served_dir().parent, served_dir(), folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    # In a state folder inside a repository, the token would otherwise be part of every run's base.
    (folder / ".gitignore").write_text("*\n")
    with open(folder / "lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"Another server has the queue in {folder}. Stop it, or give this one its own --name."
            raise UsageError("queue_in_use", message) from None
        yield Ledger(folder)
