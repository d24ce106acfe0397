"""Server-sent events, framed on bytes: text decoders also break lines at U+2028, which JSON may hold."""


class EventStream:
    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[str]:
        """The data of each event that this chunk completes."""
        fresh = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r") if chunk else self._after_cr
        *ends, rest = fresh.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        events = []
        for end in ends:
            line = bytes(self._line + end).removeprefix(b"\xef\xbb\xbf")
            self._line.clear()
            field, _, value = line.partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
            elif field == b"error":  # Older llama.cpp servers.
                self._data.append(b'{"error":' + value + b"}")
            elif not line and self._data:
                events.append(b"\n".join(self._data).decode(errors="replace"))
                self._data = []
        self._line += rest
        return events

    def close(self) -> list[str]:
        """The last event, if the server left it unterminated."""
        return self.feed(b"\n\n")
