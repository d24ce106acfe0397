"""Take a row's paired samples, and say what they show."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

from benchmarks.cost.lab import Sample
from benchmarks.cost.row import Row, Sides

Side = Callable[[], Sample]
NAMES = {"wall": "clock", "cpu": "CPU", "memory": "resident", "disk": "disk"}


def pair(first: Side, second: Side, number: int) -> tuple[Sample, Sample]:
    """They take turns at going first, so that a drifting machine favours neither."""
    if number % 2:
        early = second()
        return first(), early
    return first(), second()


def amount(measure: str, value: float) -> str:
    if measure in ("memory", "disk"):
        return f"{value / 1e6:.0f} MB"
    return f"{value:.3f} s" if value < 1 else f"{value:.2f} s"


def spread(ratios: Sequence[float]) -> str:
    """The median, and the least and the greatest."""
    extremes = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
    return f"{statistics.median(ratios):.2f}x{extremes}"


@dataclass(frozen=True)
class Figures:
    row: Row
    ours: Sequence[Sample]
    beside: Sequence[Sample]

    def values(self, measure: str) -> list[float]:
        """The ratio within each pair, or the amounts of a row that has nothing beside it."""
        if not self.beside:
            return [getattr(sample, measure) for sample in self.ours]
        return [
            getattr(a, measure) / getattr(b, measure) for a, b in zip(self.ours, self.beside, strict=True)
        ]

    @property
    def met(self) -> list[str]:
        goal, typical = self.row.goal, statistics.median if self.beside else max
        return [each for each in self.row.measures if goal and typical(self.values(each)) <= goal]

    @property
    def holds(self) -> bool | None:
        return None if self.row.goal is None else len(self.met) == len(self.row.measures)

    def record(self) -> dict[str, object]:
        row = self.row
        values = {measure: self.values(measure) for measure in row.measures}
        return {
            "name": row.name,
            "work": row.work,
            "beside": row.beside or None,
            "goal": row.goal,
            "holds": self.holds,
            **{
                measure: {"median": statistics.median(each), "least": min(each), "greatest": max(each)}
                for measure, each in values.items()
            },
            "samples": {"ours": list(map(asdict, self.ours)), "beside": list(map(asdict, self.beside))},
        }

    def cells(self) -> list[str]:
        row, first = self.row, self.row.measures[0]
        holds = {None: "", True: "yes", False: f"{NAMES[self.met[0]]} only" if self.met else "no"}[self.holds]
        if not self.beside:
            sample = max(self.ours, key=lambda each: each.memory)
            sizes = [amount(each, getattr(sample, each)) for each in ("memory", "disk", "wall")]
            return [f"`{row.name}`", row.work, *sizes, amount(first, row.goal or 0), holds]
        medians = [
            amount(first, statistics.median(getattr(sample, first) for sample in side))
            for side in (self.ours, self.beside)
        ]
        ratios = [spread(self.values(measure)) for measure in row.measures]
        goal = f"{row.goal:g}x" if row.goal else ""
        return [f"`{row.name}`", row.work, row.beside, " / ".join(medians), *ratios, goal, holds]

    def heads(self) -> list[str]:
        if not self.beside:
            return ["Row", "Work", "Resident", "Kept on disk", "Clock", "Goal", "Holds"]
        ratios = [f"Ratio, {NAMES[measure]}" for measure in self.row.measures]
        return ["Row", "Work", "Beside", "Medians", *ratios, "Goal", "Holds"]


def take(row: Row, sides: Sides, rounds: int) -> Figures:
    if sides.beside is None:
        return Figures(row, [sides.ours() for _ in range(rounds)], [])
    if row.warm:
        pair(sides.ours, sides.beside, 0)
    ours, beside = zip(*(pair(sides.ours, sides.beside, number) for number in range(rounds)), strict=True)
    return Figures(row, ours, beside)


def table(heads: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    rows = [f"| {' | '.join(cells)} |" for cells in (heads, *lines)]
    return "\n".join([rows[0], "|---" * len(heads) + "|", *rows[1:]])


def markdown(results: Sequence[Figures]) -> str:
    """One table for each kind of row."""
    tables: dict[tuple[str, ...], list[list[str]]] = {}
    for figures in results:
        tables.setdefault(tuple(figures.heads()), []).append(figures.cells())
    return "\n\n".join(table(heads, lines) for heads, lines in tables.items())
