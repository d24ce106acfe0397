"""Restoring the line ends that a patch lost or gained on its way, from the file that it changes."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, zip_longest

from verilane.workspace.objects import object_id
from verilane.workspace.patch_parser import FileDiff, Hunk, cut_short

_Ending = Callable[[bytes, bytes], bytes]
"""Given an added line and a neighbour from the file, the line to add."""


def fit(diff: FileDiff, content: bytes, algorithm: str, repairs: list[str]) -> list[Hunk]:
    """The hunks as their author made them. Those that match the file as they are stay as they are."""
    lines = re.findall(rb"[^\n]*\n|[^\n]+", content)
    hunks = [_without_cr(hunk) for hunk in diff.hunks] if diff.crlf else diff.hunks
    if diff.crlf:
        repairs.append("Undid a conversion to CRLF line endings; files that have them keep them.")
    exact = all(_locate(hunk, lines, bytes.__eq__) is not None for hunk in hunks)
    wanted = diff.headers.get(b"index", b"").partition(b"..")[2].partition(b" ")[0].decode("latin-1")
    places, gained_spaces = [], False
    for hunk in hunks:
        place = _locate(hunk, lines, bytes.__eq__ if exact else _alike)
        if place is None and wanted:
            place, gained_spaces = _locate(hunk, lines, lambda a, b: a.rstrip() == b.rstrip()), True
        if place is None and hunk.padded:
            raise cut_short(hunk)
        if place is None:
            return hunks
        places.append(place)

    # The `index` line names the result, and so settles what the added lines ended with.
    endings: list[_Ending] = [
        _as_neighbour,
        lambda text, _: text,
        lambda text, _: _end(text, b"\r\n"),
        lambda text, _: _end(text, b"\n"),
        lambda text, neighbour: _as_neighbour(re.sub(rb"(?<![ \t])[ \t]+(?=\r?\n?\Z)", b"", text), neighbour),
    ]
    if exact and (not diff.crlf or not lines or any(hunk.side(b" -") for hunk in hunks)):
        endings.insert(0, endings.pop(1))

    def refit(ending: _Ending) -> list[Hunk]:
        return [_refit(hunk, lines, place, ending) for hunk, place in zip(hunks, places, strict=True)]

    def named(choice: list[Hunk]) -> bool:
        result = _result(choice, places, lines)
        return object_id(algorithm, "blob", len(result), [result]).startswith(wanted)

    fitted = next(filter(named, map(refit, endings)), None)
    fitted = fitted or (hunks if gained_spaces else refit(endings[0]))
    if fitted != hunks and not diff.crlf:
        repairs.append("Restored line endings or trailing spaces to match the file that it changes.")
    return fitted


def _without_cr(hunk: Hunk) -> Hunk:
    return replace(hunk, rows=[(sign, re.sub(rb"\r\n\Z", b"\n", text)) for sign, text in hunk.rows])


def _alike(given: bytes, actual: bytes) -> bool:
    same_text = given.rstrip(b"\r\n") in (actual.rstrip(b"\r\n"), actual.rstrip())
    return same_text and given.endswith(b"\n") == actual.endswith(b"\n")


def _locate(hunk: Hunk, lines: list[bytes], same: Callable[[bytes, bytes], bool]) -> int | None:
    """Where the hunk's old lines are, as near as can be to where it says."""
    old = hunk.side(b" -")
    stated = hunk.old_start - bool(old)

    def matches(start: int) -> bool:
        return all(same(text, lines[start + offset]) for offset, text in enumerate(old))

    starts = range(len(lines) - len(old) + 1)
    nearest = min(max(stated, 0), len(starts))
    outwards = chain.from_iterable(zip_longest(starts[nearest:], reversed(starts[:nearest])))
    return next((start for start in outwards if start is not None and matches(start)), None)


def _end(text: bytes, ending: bytes) -> bytes:
    return text.rstrip(b"\r\n") + ending if text.endswith(b"\n") else text


def _as_neighbour(text: bytes, neighbour: bytes) -> bytes:
    return _end(text, b"\r\n" if neighbour.endswith(b"\r\n") else b"\n")


def _refit(hunk: Hunk, lines: list[bytes], place: int, ending: _Ending) -> Hunk:
    rows = []
    neighbour = next((line for line in (*lines[place : place + 1], *lines[:1]) if line.endswith(b"\n")), b"")
    for sign, text in hunk.rows:
        if sign == b"+":
            rows.append((sign, ending(text, neighbour)))
        else:
            rows.append((sign, lines[place]))
            neighbour = lines[place] if lines[place].endswith(b"\n") else neighbour
            place += 1
    return replace(hunk, rows=rows)


def _result(hunks: list[Hunk], places: list[int], lines: list[bytes]) -> bytes:
    result = list(lines)
    for hunk, place in sorted(zip(hunks, places, strict=True), key=lambda pair: -pair[1]):
        result[place : place + len(hunk.side(b" -"))] = hunk.side(b" +")
    return b"".join(result)
