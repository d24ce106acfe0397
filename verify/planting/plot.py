"""The files of one planting, and the edits made to them so far."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import NamedTuple, TypeVar, cast

from verilane.verify.planting.values import Values
from verilane.verify.source import Edit, Source, splice

T = TypeVar("T")

# Paths of files whose assertions a test may be said to use.
SUPPORT = re.compile(r"test|spec|helper|support|assert|check")


class Spot(NamedTuple):
    """The edits for one test's code, which starts at `at`. Several cases may share it."""

    path: str
    at: int
    edits: Sequence[Edit]


class Plot:
    def __init__(self, read: Callable[[str], bytes | None], values: Values) -> None:
        self.values = values
        self.read = cache(read)
        self.source = cache(lambda path: Source.of(path, self.read(path)))
        self._spots: dict[tuple[str, int], Spot] = {}
        self._made: dict[Hashable, list[Spot]] = {}
        self._studies: dict[tuple[object, Source], object] = {}

    def study(self, make: Callable[[Source], T], source: Source) -> T:
        """`make(source)`, worked out once for all the cases of a file."""
        if (make, source) not in self._studies:
            self._studies[make, source] = make(source)
        return cast(T, self._studies[make, source])

    def once(self, key: Hashable, make: Callable[[], list[Spot]]) -> list[Spot]:
        """`make()`, worked out once for all the cases of one function, whose table may be as long as they."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def take(self, spots: Iterable[Spot]) -> None:
        for spot in spots:
            self._spots.setdefault((spot.path, spot.at), spot)

    def files(self) -> dict[str, bytes]:
        edits: dict[str, list[Edit]] = {}
        # Where a test ends together with the one around it, its failure comes first.
        for _, spot in sorted(self._spots.items(), reverse=True):
            edits.setdefault(spot.path, []).extend(spot.edits)
        return {path: splice(self.read(path) or b"", edits[path]) for path in sorted(edits)}
