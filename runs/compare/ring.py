"""What a comparison asks of the place where its candidates work and are cross-examined."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from verilane.contracts.comparison import CrossCell
from verilane.contracts.config import Settings
from verilane.contracts.events import Emit
from verilane.contracts.findings import Finding
from verilane.contracts.request import Request
from verilane.policy.secrets import Secrets
from verilane.runs.compare.lineup import Entry
from verilane.runs.compare.ranking import Score
from verilane.runs.plan import Caller, Site, new_request
from verilane.workspace.store import Base

Progress = Callable[[int, int], None]
"""Takes how many cells are done, of how many."""


@dataclass(frozen=True)
class Stage:
    """All that is settled before the first candidate starts."""

    site: Site
    base: Base
    settings: Settings
    notes: Sequence[Finding]
    entries: Sequence[Entry]
    jobs: int
    caller: Caller

    def request(self, entry: Entry, group: str) -> Request:
        return new_request(self.site, self.base, self.settings, entry.task).model_copy(
            update={"group": group}
        )


@dataclass(frozen=True)
class Showing:
    """How one candidate did on its own."""

    score: Score
    remarks: Sequence[str] = ()
    examined: bool = False
    """It takes part in cross-examination."""
    has_tests: bool = False


@dataclass
class Minutes:
    """Of a cross-examination. They are filled in as it goes, so a cancelled one has them too."""

    matrix: list[CrossCell] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    spoilt: bool = False
    """The user's repository changed, and a test may have done it."""


class Ring(Protocol):
    secrets: Secrets

    def hazard(self, entry: Entry) -> str | None:
        """What an earlier candidate has left behind that this one would run, or be blamed for."""

    async def compete(
        self, entry: Entry, group: str, observe: Emit, ended: Callable[[Showing], None]
    ) -> None:
        """Calls `ended` after a run, even a cancelled one. A VerilaneError says why there was none."""

    async def examine(
        self, runs: Sequence[str], logs: Path, progress: Progress, minutes: Minutes
    ) -> None: ...


Grounds = Callable[[Stage, ExitStack], Ring]
"""Refuses bad input, when there is no record yet."""
