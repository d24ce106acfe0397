"""A call that shows many files shows only those that the hooks would let `read_file` show."""

import time

import anyio

from verilane.native.desk import Desk
from verilane.native.tools.errors import ToolError

MAX_FILES = 50
_SECONDS = 120


class Screen:
    """For one call. Each file costs a run of each hook, so their number and their time are bounded."""

    def __init__(self, desk: Desk) -> None:
        self._hooks = desk.hooks if desk.hooks and desk.hooks.guard_reading else None
        self._sandbox, self._passed = desk.sandbox, 0
        self._deadline = time.monotonic() + _SECONDS

    @property
    def full(self) -> bool:
        """Refused files do not count, or the count would tell that one of them matched."""
        return self._passed >= MAX_FILES

    @property
    def is_on(self) -> bool:
        return self._hooks is not None

    def passes(self, *paths: str) -> bool:
        """For one file, under all of its names. Blocking, in a worker thread."""
        if self._hooks is None:
            return True
        for path in dict.fromkeys(filter(None, paths)):
            if time.monotonic() > self._deadline:
                raise ToolError("The hooks took too long over these files. Give a narrower `path`.")
            if anyio.from_thread.run(self._hooks.reading_refusal, path, self._sandbox):
                return False
        self._passed += 1
        return True
