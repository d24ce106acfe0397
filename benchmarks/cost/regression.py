"""Decide from paired runs of two builds whether one is more than 10% worse."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from benchmarks.cost.figures import NAMES, Side, pair, spread
from benchmarks.cost.row import Row

Finding = Literal["regression", "unclear", "fine"]
TOLERANCE = 1.10
DOUBT = 0.01
MOST_ROUNDS = 30


def bounds(ratios: Sequence[float]) -> tuple[float, float]:
    """The true median lies beyond each with a chance of at most `DOUBT`, whatever the noise is like.

    This is the sign test. It needs seven pairs to say anything.
    """
    count, outside = len(ratios), 0
    while sum(math.comb(count, below) for below in range(outside + 1)) / 2**count <= DOUBT:
        outside += 1
    ordered = sorted(ratios)
    return (ordered[outside - 1], ordered[-outside]) if outside else (0, math.inf)


def decide(ratios: Sequence[float]) -> Finding:
    """A regression is above the tolerance, and too steady to be noise."""
    low, high = bounds(ratios)
    if statistics.median(ratios) > TOLERANCE and low > 1:
        return "regression"
    return "fine" if high <= TOLERANCE else "unclear"


def settled(ratios: Sequence[float]) -> bool:
    low, high = bounds(ratios)
    return low > TOLERANCE or high <= TOLERANCE


@dataclass(frozen=True)
class Change:
    row: Row
    ratios: dict[str, list[float]]
    """For each measure, this build's amount over the other's, pair by pair."""

    @property
    def finding(self) -> Finding:
        found = set(map(decide, self.ratios.values()))
        return "regression" if "regression" in found else "unclear" if "unclear" in found else "fine"

    def record(self) -> dict[str, object]:
        return {"name": self.row.name, "finding": self.finding, "ratios": self.ratios}

    def cells(self) -> list[str]:
        shown = "; ".join(f"{NAMES[measure]} {spread(each)}" for measure, each in self.ratios.items())
        pairs = len(self.ratios[self.row.measures[0]])
        return [f"`{self.row.name}`", self.row.work, str(pairs), shown, self.finding]


def compare(row: Row, this: Side, other: Side, most_rounds: int = MOST_ROUNDS) -> Change:
    """Takes pairs until more would not change the finding."""
    pair(this, other, 0)
    ratios: dict[str, list[float]] = {measure: [] for measure in row.measures}
    for number in range(most_rounds):
        new, old = pair(this, other, number)
        for measure, each in ratios.items():
            each.append(getattr(new, measure) / getattr(old, measure))
        proven = any(bounds(each)[0] > TOLERANCE for each in ratios.values())
        if proven or all(map(settled, ratios.values())):
            break
    return Change(row, ratios)
