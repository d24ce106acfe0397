"""One of our own trusted tools, kept running to answer many questions."""

import io
import socket
import subprocess
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

from verilane.host.children import socket_pair


class Dialogue:
    """The tool must leave at the end of its input, which is how it dies with us."""

    def __init__(
        self, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], timeout: float = 600
    ) -> None:
        self._line, theirs = socket_pair()
        with theirs:
            try:
                child = subprocess.Popen(
                    argv,
                    cwd=cwd,
                    env=env,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            except BaseException:
                self._line.close()
                raise
        self._line.settimeout(timeout)
        self._answers = self._line.makefile("rb")
        self.close = weakref.finalize(self, _end, child, self._line, self._answers)

    def say(self, data: bytes) -> None:
        """At most a few thousand bytes at a time, or both sides may wait for the other to read."""
        self._line.sendall(data)

    def line(self) -> bytes:
        if not (line := self._answers.readline()).endswith(b"\n"):
            raise EOFError
        return line[:-1]

    def exactly(self, size: int) -> bytes:
        if len(data := self._answers.read(size)) < size:
            raise EOFError
        return data


def _end(child: subprocess.Popen[bytes], line: socket.socket, answers: io.BufferedReader) -> None:
    answers.close()
    line.close()
    child.kill()
    child.wait()
