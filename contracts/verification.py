"""What ran, and how it ended: `verification.json`."""

from typing import Literal

from verilane.contracts.base import SCHEMA_VERSION, Record, Text
from verilane.contracts.events import Stage
from verilane.contracts.resources import Overrun


class Execution(Record):
    kind: Literal["setup", "check"]
    stage: Stage
    command: Text
    cwd: Text
    exit_code: int | None
    """Null when the command ran out of time, or was stopped at another limit."""
    overrun: Overrun | None = None
    seconds: float
    attempt: int | None = None
    """Which of a run's attempts it was run for, from 1."""
    log: str
    """The command's output, relative to the bundle."""
    tail: Text
    """The last lines of that output."""

    @property
    def passed(self) -> bool:
        return self.exit_code == 0


class Verification(Record):
    schema_version: int = SCHEMA_VERSION
    base_tree: str
    patched_tree: str
    patch_sha256: str
    executions: list[Execution] = []
    """Empty when the patch's code was not run."""
