"""Read a patch or a task, up to the limit on input."""

from pathlib import Path

from verilane.contracts import limits
from verilane.contracts.errors import UsageError


def read_bounded(source: str | Path | int, name: str, what: str) -> bytes:
    """`source` is a path, or a descriptor that stays open. Errors call it `name`."""
    try:
        with open(source, "rb", closefd=not isinstance(source, int)) as file:
            return bounded(file.read(limits.INPUT_BYTES + 1), what)
    except OSError as error:
        raise UsageError(f"unreadable_{what}", f"Cannot read the {what} {name}: {error.strerror}.") from None


def bounded(data: bytes, what: str) -> bytes:
    if len(data) > limits.INPUT_BYTES:
        raise UsageError(f"unreadable_{what}", f"The {what} is over {limits.INPUT_BYTES:,} bytes. Split it.")
    return data
