"""Keep baselines for a day. Of several runs that want the same one, the first takes it and the rest wait."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import anyio

from verilane.host.caches import DAY, Cache, Entry

# Setup may install newer releases tomorrow, and nothing that we can look at would show it.
_MAX_AGE_SECONDS = DAY
_FILE = "baseline.json"
_POLL_SECONDS = 0.1

BASELINES = Cache("baselines", max_bytes=256 << 20, max_idle_seconds=_MAX_AGE_SECONDS, max_entries=256)


class Slot:
    """One key's place in the cache. A cache that cannot be read or written costs only time."""

    def __init__(self, key: str, stack: ExitStack) -> None:
        self._key, self._stack = key, stack
        self._draft: Entry | None = None

    def load(self) -> Any:
        if not (entry := BASELINES.take(self._key)):
            return None
        try:
            fresh = 0 <= time.time() - entry.facts["taken"] < _MAX_AGE_SECONDS
            return json.loads((entry.path / _FILE).read_bytes()) if fresh else None
        except (OSError, ValueError):
            return None
        finally:
            entry.release()

    def claim(self) -> bool:
        """False while another run is taking this baseline."""
        try:
            self._draft = self._draft or self._stack.enter_context(BASELINES.draft(self._key))
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def store(self, value: Any) -> None:
        with suppress(OSError, ValueError):
            if self.claim() and self._draft:
                (self._draft.path / _FILE).write_text(json.dumps(value))
                BASELINES.publish(self._draft, {"taken": time.time()}).release()

    async def stored_or_claimed(self, patience: float) -> Any:
        """What is stored, or soon will be. With None, taking it is up to the caller."""
        if (found := self.load()) is not None:
            return found
        if not self.claim():
            with anyio.move_on_after(patience):
                while not self.claim():
                    await anyio.sleep(_POLL_SECONDS)
            # What the first run could not store, the rest must not take one after the other.
            self._stack.close()
            self._draft = None
        return self.load()


@contextmanager
def open_slot(key: str) -> Iterator[Slot]:
    with ExitStack() as stack:
        yield Slot(key, stack)
