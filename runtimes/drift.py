"""Telling a stream that changed its meaning from one that only grew."""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from verilane.contracts.json_text import load_json
from verilane.contracts.matrix import Events
from verilane.runtimes.adapter import Json

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


class DriftError(Exception):
    """The CLI broke its declared protocol. The text completes "The CLI ..."."""

    def __init__(self, what: str, *, undeclared: str | None = None) -> None:
        super().__init__(what)
        self.undeclared = undeclared


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def parse_json(text: str) -> Any:
    try:
        return load_json(text, parse_constant=_finite, parse_float=_finite)
    except ValueError as error:
        raise DriftError(f"sent broken JSON ({error}): {text[:120]!r}") from None


def parse_line(line: bytes) -> Json | str:
    """A JSON object, or the text of a banner."""
    text = line.decode("utf-8", "replace").strip().removeprefix("\ufeff")
    try:
        value = parse_json(text)
    except DriftError:
        if text.startswith(("{", "[{")):
            raise
        return text
    if isinstance(value, list):
        raise DriftError(f"sent a JSON list where an event belongs: {text[:120]!r}")
    return value if isinstance(value, dict) else text


def lookup(value: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


class EventChecker:
    def __init__(self, events: Events, harmless: Sequence[str] = ()) -> None:
        self._events = events
        self._skipped = [*events.informational, *harmless]
        self._validators: dict[str, Validator] = {}

    def admit(self, event: Json) -> str | None:
        """The declared name of a valid event, or None for an informational one."""
        first, *rest = (lookup(event, field) for field in self._events.named_by)
        first = self._events.unnamed if first is None else first
        if not isinstance(first, str):
            raise DriftError(f"sent an event with no `{self._events.named_by[0]}`: {str(event)[:120]}")
        parts = [first, *(part for part in rest if isinstance(part, str))]
        names = ["/".join(parts[:length]) for length in range(len(parts), 0, -1)]
        for name in names:
            if name in self._events.declared:
                self.check(name, event)
                return name
        if any(fnmatchcase(name, glob) for name in names for glob in self._skipped):
            return None
        raise DriftError(f"sent the undeclared event `{names[0][:120]}`", undeclared=names[0][:120])

    def check(self, name: str, value: Any) -> None:
        from jsonschema import Draft202012Validator
        from jsonschema.exceptions import best_match

        if name not in self._validators:
            if name not in self._events.declared:
                raise DriftError(f"sent a `{name}`, for which no schema is declared")
            self._validators[name] = Draft202012Validator(self._events.declared[name])
        error = best_match(self._validators[name].iter_errors(value))
        if error is not None:
            raise DriftError(
                f"sent a `{name}` that breaks its schema at {error.json_path}: {error.message[:200]}"
            )
