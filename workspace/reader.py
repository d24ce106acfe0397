"""Reading objects through one `git cat-file` that stays, instead of a process for each question."""

import io
import threading
from collections.abc import Callable, Sequence

from verilane.host.dialogue import Dialogue
from verilane.workspace.git import Git

_AT_ONCE = 60
_Found = dict[str, tuple[int, bytes]]


class Reader:
    """Several threads may share it. It starts git when first asked, and again after `close`."""

    def __init__(self, git: Git, *, content: bool) -> None:
        self._git, self._content = git, content
        self._command = ("cat-file", "--batch" if content else "--batch-check")
        self._lock = threading.Lock()
        self._dialogue: Dialogue | None = None

    def ask(self, ids: Sequence[str]) -> _Found:
        """The size and content of each of these objects that exists."""
        if len(ids) <= 10 * _AT_ONCE:
            with self._lock:
                try:
                    return self._converse(ids)
                except BaseException as error:
                    self._hang_up()  # Half an answer may be left on the line.
                    if not isinstance(error, OSError | EOFError):
                        raise
        # Faster for many, and if git cannot answer, this way says why.
        output = io.BytesIO(self._git(*self._command, "--buffer", stdin=_lines(ids)))
        return self._parse(ids, output.readline, output.read)

    def close(self) -> None:
        with self._lock:
            self._hang_up()

    def _converse(self, ids: Sequence[str]) -> _Found:
        found: _Found = {}
        for start in range(0, len(ids), _AT_ONCE):
            if not self._dialogue:
                self._dialogue = Dialogue(["git", *self._command], cwd=self._git.cwd, env=self._git.env)
            some = ids[start : start + _AT_ONCE]
            self._dialogue.say(_lines(some))
            found |= self._parse(some, self._dialogue.line, self._dialogue.exactly)
        return found

    def _parse(self, ids: Sequence[str], line: Callable[[], bytes], read: Callable[[int], bytes]) -> _Found:
        found = {}
        for oid in ids:
            if (size := line().split()[-1]).isdigit():
                found[oid] = (int(size), read(int(size)) if self._content else b"")
                if self._content:
                    read(1)
        return found

    def _hang_up(self) -> None:
        dialogue, self._dialogue = self._dialogue, None
        if dialogue:
            dialogue.close()


def _lines(ids: Sequence[str]) -> bytes:
    return "".join(f"{oid}\n" for oid in ids).encode()
