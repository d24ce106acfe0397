"""Remove old runs when asked to, and what crashes and caches leave behind."""

import fcntl
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from verilane.contracts.base import SCHEMA_VERSION
from verilane.contracts.history import Collected, Removal
from verilane.host.caches import Cache
from verilane.host.files import entries, read_head, remove_tree
from verilane.host.places import cache_dir, state_dir
from verilane.policy.secrets import Secrets
from verilane.runs.bundle import repair
from verilane.runs.listing import Filter, Row, as_stamp, forget_index, list_runs, started_at
from verilane.runs.redaction import redact_logs
from verilane.runs.shelves import (
    COMING,
    ENTRY_FILE,
    GROUP_FILES,
    LEAVING,
    editor_sessions_dir,
    ids_on,
    runs_dir,
    sent_dir,
    served_dir,
)
from verilane.runs.work_folders import is_abandoned, is_kept, remove_abandoned
from verilane.verify.baseline_cache import BASELINES
from verilane.verify.compilers import cargo, go
from verilane.workspace.ancestry import ANCESTRIES, REPOSITORIES
from verilane.workspace.digests import DIGESTS
from verilane.workspace.pristine import TREES

_DAY = 86_400
_CACHE_DAYS = 30
_CACHES = ("baselines", "runtimes", "go")
_DRAFT_SECONDS = 3600
"""A draft has no lock, and lives for a moment."""


@dataclass
class _Unit:
    """What is kept or removed as one: a run, or a comparison or an eval with its runs."""

    name: str
    source: object
    started: str
    kind: str = "run"
    folder: Path | None = None
    busy: bool = False
    runs: list[Row] = field(default_factory=list)

    @property
    def newest(self) -> tuple[str, str]:
        return max([(self.started, self.name), *((row["started_at"], row["run_id"]) for row in self.runs)])


def collect(source: str | None, before: datetime | None, keep: int | None, *, dry_run: bool) -> Collected:
    """A run goes only if every given limit lets it. With none given, all stay."""
    rows, _ = list_runs(Filter())
    sweep = _Sweep(dry_run)
    # Read now, since a folder under another TMPDIR is known only to its bundle.
    folders = {_work_dir(row) for row in rows if row["state"] != "finished"}
    for unit in _expired(_units(rows), source, before, keep):
        folders |= {_work_dir(row) for row in unit.runs}
        sweep.remove_unit(unit)
    staying = [row for row in rows if row["run_id"] not in sweep.gone]
    for folder in _left_behind(folders, staying):
        sweep.remove("work_folder", folder)
    for path in _lost_sessions(sweep.gone):
        sweep.remove("editor_session", path)
    for path in _lost_entries(sweep.gone, source, before):
        sweep.remove("served_run", path, hide_first=True)
    for path in _old_drafts():
        sweep.remove("cache", path)
    for path in _old_caches():
        sweep.remove("cache", path)
    for cache in (BASELINES, TREES, ANCESTRIES, REPOSITORIES, DIGESTS, go.CACHE, cargo.CACHE):
        sweep.prune(cache)
    if not dry_run:
        sweep.tidy(staying)
    return Collected(dry_run=dry_run, removed=sweep.removed, running=sweep.running, failures=sweep.failures)


class _Sweep:
    def __init__(self, dry_run: bool) -> None:
        self._dry_run = dry_run
        self.removed: list[Removal] = []
        self.running: list[str] = []
        self.failures: list[str] = []
        self.gone: set[str] = set()

    def remove_unit(self, unit: _Unit) -> None:
        if unit.busy or any(row["state"] == "running" for row in unit.runs):
            self.running.append(unit.name)
            return
        if unit.folder and not self._remove_unheld(unit.kind, unit.folder):
            return
        for row in unit.runs:
            if self._remove_unheld("run", runs_dir() / row["run_id"]):
                self.gone.add(row["run_id"])

    def remove(self, kind: Any, path: Path, *, hide_first: bool = False) -> bool:
        size = _size(path)
        try:
            if not self._dry_run and kind == "work_folder":
                # A `resume` may have taken it over since it was found.
                if not remove_abandoned(path):
                    return False
            elif not self._dry_run:
                remove_tree(path.rename(path.with_name(LEAVING + path.name)) if hide_first else path)
        except FileNotFoundError:
            return True
        except OSError as error:
            self.failures.append(f"Cannot remove {path}: {error.strerror or error}.")
            return False
        self.removed.append(Removal(kind=kind, path=str(path), bytes=size))
        return True

    def prune(self, cache: Cache) -> None:
        for folder in cache.surplus():
            size = _size(folder)
            if self._dry_run or cache.remove(folder):
                self.removed.append(Removal(kind="cache", path=str(folder), bytes=size))

    def tidy(self, staying: list[Row]) -> None:
        """Finish what was cut short: an earlier removal, or a killed run's last write and redaction."""
        if self.gone:
            forget_index()
        for shelf in ("runs", *GROUP_FILES):
            for path in (state_dir() / shelf).glob(f"{LEAVING}*"):
                with suppress(OSError):
                    remove_tree(path)
        for bundle in (runs_dir() / row["run_id"] for row in staying if row["state"] == "killed"):
            with suppress(OSError), ExitStack() as locks:
                _lock(bundle / "events.jsonl", locks)
                repair(bundle)
                redact_logs(bundle / "logs", Secrets(os.environ.items()))

    def _remove_unheld(self, kind: str, folder: Path) -> bool:
        """The locks keep anyone from resuming it meanwhile, and the rename from seeing half of it."""
        held = [folder / "events.jsonl"] if kind == "run" else [Path(each.path) for each in entries(folder)]
        with ExitStack() as locks:
            try:
                for path in (folder, *held):
                    _lock(path, locks)
            except BlockingIOError:
                self.running.append(folder.name)
                return False
            return self.remove(kind, folder, hide_first=True)


def _lock(path: Path, locks: ExitStack) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return
    locks.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)


def _units(rows: list[Row]) -> list[_Unit]:
    groups = {}
    for shelf, file in GROUP_FILES.items():
        for name in ids_on(state_dir() / shelf):
            folder = state_dir() / shelf / name
            record = _record(folder / file)
            # Between two of its runs, only its record says that it is at work. After a day, it was killed.
            busy = record.get("state") == "running" and _age(folder / file) < _DAY
            started = started_at(folder.parent, name)
            groups[name] = _Unit(name, record.get("source"), started, shelf.removesuffix("s"), folder, busy)
    alone = []
    for row in rows:
        if row["group"] in groups:
            groups[row["group"]].runs.append(row)
        else:
            alone.append(_Unit(row["run_id"], row["source"], row["started_at"], runs=[row]))
    return [*groups.values(), *alone]


def _expired(
    units: list[_Unit], source: str | None, before: datetime | None, keep: int | None
) -> list[_Unit]:
    if before is None and keep is None:
        return []
    own = [unit for unit in units if source in (None, unit.source)]
    own.sort(key=lambda unit: unit.newest, reverse=True)
    return [unit for unit in own[keep:] if before is None or unit.newest[0] <= as_stamp(before)]


def _left_behind(named: set[Path], staying: list[Row]) -> list[Path]:
    """A folder that was kept on purpose stays as long as its run does."""
    parents = {Path(parent).resolve() for parent in (tempfile.gettempdir(), "/tmp", "/var/tmp", cache_dir())}
    candidates = named | {Path(entry.path) for parent in parents for entry in entries(parent)}
    found = sorted(folder for folder in candidates if folder.is_absolute() and is_abandoned(folder))
    found = [folder for folder in found if entries(folder) or _age(folder) > _DRAFT_SECONDS]
    wanted = set()
    if any(map(is_kept, found)):
        wanted = {folder for row in staying for folder in (_work_dir(row), *_work_dir(row).parents)}
    return [folder for folder in found if not (is_kept(folder) and folder in wanted)]


def _lost_sessions(gone: set[str]) -> list[Path]:
    """An editor's session lasts as long as the run of its last turn."""
    # Read before the runs are listed, since a session may move on to a new run meanwhile.
    marks = {path: str(_record(path).get("run_id")) for path in editor_sessions_dir().glob("*.json")}
    runs = set(ids_on(runs_dir())) - gone
    return sorted(path for path, run_id in marks.items() if run_id not in runs)


def _lost_entries(gone: set[str], source: str | None, before: datetime | None) -> Iterator[Path]:
    """A served run that has ended lasts as long as any of its bundles. With none, only `before` ends it."""
    for path in sorted(served_dir().glob(f"*/runs/[0-9]*/{ENTRY_FILE}")):
        entry = _record(path)
        if entry.get("state") in ("queued", "running") or entry.get("schema_version") != SCHEMA_VERSION:
            continue
        if bundles := entry.get("bundles"):
            if all(name in gone or not (runs_dir() / name).is_dir() for name in bundles):
                yield path.parent
        elif (
            before
            and source in (None, entry.get("source"))
            and time.time() - _age(path) <= before.timestamp()
        ):
            yield path.parent


def _old_drafts() -> list[Path]:
    """What a killed process had written, and not yet renamed."""
    drafts = [*cache_dir().glob("runs-????????"), *editor_sessions_dir().glob(".*.tmp")]
    for name in ("baselines", "runtimes"):
        drafts += (cache_dir() / name).glob("tmp????????")
    for shelf in ("runs", *GROUP_FILES):
        drafts += (state_dir() / shelf).glob(f"{COMING}*")
    drafts += (state_dir() / "outbox").glob("*/.*")
    for shelf in GROUP_FILES:
        drafts += (state_dir() / shelf).glob("*/.*.tmp")
    for mark in (COMING, LEAVING):
        drafts += served_dir().glob(f"*/runs/{mark}*")
    return [path for path in drafts if _DRAFT_SECONDS < _age(path) < float("inf")]


def _old_caches() -> Iterator[Path]:
    yield from (path for path in sent_dir().glob("*") if _age(path) > _CACHE_DAYS * _DAY)
    for name in _CACHES:
        for path in (Path(entry.path) for entry in entries(cache_dir() / name)):
            if min(_age(path), _age(path / "lock")) > _CACHE_DAYS * _DAY:
                yield path


def _work_dir(row: Row) -> Path:
    return Path(str(_record(runs_dir() / row["run_id"] / "session.json").get("work_dir", "")))


def _record(path: Path) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(read_head(path, 1_000_000_000)), dict):
            return record
    return {}


def _age(path: Path) -> float:
    try:
        return time.time() - path.lstat().st_mtime
    except OSError:
        return float("inf")


def _size(path: Path) -> int:
    total, pending = 0, [path]
    while pending:
        with suppress(OSError):
            if (each := pending.pop()).is_dir() and not each.is_symlink():
                pending += [Path(entry.path) for entry in entries(each)]
            else:
                total += each.lstat().st_size
    return total
