"""Output of any length, kept in bounded memory."""


class BoundedOutput:
    """Keeps the first and the last half of `limit` bytes, and says how much lay between."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._head = bytearray()
        self._tail = bytearray()
        self._seen = 0

    @property
    def truncated(self) -> bool:
        return self._seen > self._limit

    @property
    def seen(self) -> int:
        return self._seen

    def add(self, chunk: bytes) -> None:
        self._seen += len(chunk)
        room = self._limit // 2 - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: max(0, len(self._head) + len(self._tail) - self._limit)]

    def __bytes__(self) -> bytes:
        gap = b"\n[... %d bytes left out ...]\n" % (self._seen - self._limit) if self.truncated else b""
        return bytes(self._head) + gap + bytes(self._tail)
