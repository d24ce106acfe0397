"""Read what a run left behind."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from verilane.api.settings import Place, as_path, as_word
from verilane.contracts.comparison import Candidate
from verilane.contracts.errors import UsageError
from verilane.contracts.events import Event
from verilane.contracts.request import Request
from verilane.contracts.result import RunResult
from verilane.contracts.verification import Verification
from verilane.runs.history import find_bundle, open_run


class Bundle:
    """A finished run's folder. Get one from `open_bundle`."""

    def __init__(self, path: Path) -> None:
        self._stored = open_run(path)

    def __repr__(self) -> str:
        return f"<Bundle {self.result.run_id}: {self.result.verdict}>"

    @property
    def path(self) -> Path:
        return self._stored.path

    @property
    def request(self) -> Request:
        """What was asked, with the settings as they were merged."""
        return self._stored.request

    @property
    def result(self) -> RunResult:
        return self._stored.result

    @property
    def verification(self) -> Verification:
        """Every setup command and check that ran, on each tree."""
        return self._stored.verification

    @property
    def patch(self) -> bytes:
        """The bytes that the verdict is about. A patch that was changed since then is refused."""
        return self._stored.patch()

    @property
    def logs(self) -> Mapping[str, Path]:
        """Each log's file, by its path from the bundle, which is how `verification` names it."""
        root = self.path.resolve()
        files = (each for each in sorted((root / "logs").rglob("*")) if each.is_file())
        # Someone else's bundle may hold a link to a file of ours.
        return {each.relative_to(root).as_posix(): each for each in files if each.resolve() == each}

    def events(self) -> Iterator[Event]:
        """The stored events, in order. Those of a kind that this version does not know are left out."""
        from verilane.runs.replay import load_log

        return iter(load_log(self.path).events)


RunName = str | os.PathLike[str] | RunResult | Candidate | Bundle


def open_bundle(run: RunName = "last", *, directory: Place = ".") -> Bundle:
    """A run by its id or a unique start or end of it, its folder, its result, or `last`.

    `last` is the newest run of the repository around `directory`. A comparison's id names its winner.
    """
    return Bundle(folder_of(run, as_path("directory", directory).absolute()))


def folder_of(run: RunName, directory: Path, *, anywhere: bool = True) -> Path:
    if isinstance(run, Bundle):
        return run.path
    if isinstance(run, str):
        return find_bundle(as_word("run", run), directory, anywhere=anywhere)
    if not isinstance(run, RunResult | Candidate | os.PathLike):
        message = f"Bad `run`: it takes an id, a folder, a result or a bundle, not {type(run).__name__}."
        raise UsageError("bad_usage", message)
    folder = os.path.abspath(as_path("run", run if isinstance(run, os.PathLike) else run.run_dir))
    if not os.path.isdir(folder):
        raise UsageError("unknown_run", f"There is no folder {folder}.")
    return find_bundle(folder, directory)
