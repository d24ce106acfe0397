"""A row of the table: two ways to do one piece of work, and the goal for their ratio."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.cost.lab import Lab, Sample


@dataclass(frozen=True)
class Sides:
    """Each does the work once, and raises if it was not done."""

    ours: Callable[[], Sample]
    beside: Callable[[], Sample] | None = None


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    beside: str
    goal: float | None
    """The highest ratio. With nothing beside it, the most bytes."""
    rounds: int
    prepare: Callable[[Lab], Sides]
    measures: tuple[str, ...] = ("wall", "cpu")
    """Fields of `Sample`."""
    warm: bool = True
    """Whether each side runs once before it is timed."""
