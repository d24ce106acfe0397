"""What a command may use of the machine, and how to say that it used more."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator

from verilane.contracts.base import Record

Resource = Literal["memory", "processes", "threads", "output", "disk", "free_space"]

_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,9})?) ?(?:([kmgt])(i?))?b?", re.ASCII | re.IGNORECASE)
_EXCESS: dict[Resource, tuple[str, str]] = {
    "memory": ("used more than {size} of memory", "--memory-limit"),
    "processes": ("had more than {count:,} processes at once", "--process-limit"),
    "threads": ("had more than {count:,} threads at once", "--process-limit"),
    "output": ("printed more than {size}", "--output-limit"),
    "disk": ("wrote more than {size} of files", "--disk-limit"),
    "free_space": ("filled the disk until less than {size} was free", ""),
}


def _bytes(value: object) -> int:
    if match := _SIZE.fullmatch(str(value).strip()):
        power = " kmgt".index((match[2] or " ").lower())
        size = int(float(match[1]) * (1024 if match[3] else 1000) ** power)
        if size >= 10**6:  # Less is a number whose unit was forgotten.
            return size
    raise ValueError("give a size from one megabyte up, with its unit, as in 500m or 8g")


Size = Annotated[int, BeforeValidator(_bytes, json_schema_input_type=str | int)]
"""Bytes, written as `500M`, `1.5 GB` or `8GiB`."""


def size_text(size: int) -> str:
    unit, name = (10**9, "GB") if size >= 10**9 else (10**6, "MB")
    return f"{round(size / unit, 1):,g} {name}"


class Overrun(Record):
    """The limit at which a command was stopped."""

    resource: Resource
    allowed: int
    """Bytes, or a count."""

    @property
    def what(self) -> str:
        """Completes "The command ..."."""
        return _EXCESS[self.resource][0].format(size=size_text(self.allowed), count=self.allowed)

    @property
    def remedy(self) -> str:
        flag = _EXCESS[self.resource][1]
        return f"If it needs that much, {f'raise {flag}' if flag else 'point TMPDIR at a larger disk'}."


def stop_text(overrun: Overrun | None) -> str:
    """In a few words, why a command has no exit code."""
    return f"stopped: {overrun.what}" if overrun else "timed out"
