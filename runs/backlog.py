"""Events that wait for a reader."""

import os
import tempfile
import threading
from collections import deque
from typing import IO, Generic, TypeVar

_Item = TypeVar("_Item")

IN_MEMORY = 256


class Backlog(Generic[_Item]):
    """A queue whose overflow goes to a nameless file.

    To make the engine wait for a slow reader would stall its checks while their clocks run.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._near: deque[_Item] = deque()
        self._file: IO[bytes] | None = None
        self._filed = self._read_to = 0
        self._closed = False

    def put(self, item: _Item) -> None:
        with self._lock:
            if self._closed:
                return
            if not self._filed and len(self._near) < IN_MEMORY:
                self._near.append(item)
                return
            import pickle

            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._file.seek(0, os.SEEK_END)
            self._file.write(pickle.dumps(item))
            self._filed += 1

    def take(self) -> _Item | None:
        with self._lock:
            if self._near or not (self._file and self._filed):
                return self._near.popleft() if self._near else None
            import pickle

            self._file.seek(self._read_to)
            item: _Item = pickle.load(self._file)
            self._filed, self._read_to = self._filed - 1, self._file.tell()
            if not self._filed:
                self._read_to = self._file.truncate(0)
            return item

    def close(self) -> None:
        """Drops what waits, and whatever is put from here on."""
        with self._lock:
            self._closed, self._filed = True, 0
            self._near.clear()
            if self._file:
                self._file.close()
