"""Read what a test binary prints under `-test.v=test2json`, and print what it would have without that.

In that mode the testing package starts each of its own lines with ^V, so a test that prints
"--- PASS" is not believed. Results come as they happen, where otherwise they nest under their parent.
"""

import re
from collections.abc import Callable, Container

_MARK = b"\x16"
_EVENT = re.compile(rb"\x16=== (RUN|PAUSE|CONT|NAME|ATTR|ARTIFACTS) +(\S*).*\n")
_RESULT = re.compile(rb"\x16 *--- (PASS|FAIL|SKIP): (\S+) \((\d{1,9}(?:\.\d+)?)s\)\n")
_LOG = re.compile(rb"    (\S.*\.\w+|\?\?\?):\d+: ")
_PIECES = re.compile(rb"\x16?[^\x16\n]*\n?")
# Newer releases bracket an error's text with two of these, and escape them with the third.
_ESCAPES = re.compile(rb"\x1b([\x0e\x0f\x16\x1b])|[\x0e\x0f]")
_OUTCOMES = {b"PASS": "passed", b"FAIL": "failed", b"SKIP": "skipped"}
_RANK = {"": 0, "skipped": 1, "passed": 2, "failed": 3}
_MESSAGE = 2000
_LONGEST_LINE = 1_000_000


class Test:
    """All the runs of one test: -count and -cpu repeat it."""

    def __init__(self) -> None:
        self.outcome = ""
        self.seconds = 0.0
        self.message = b""
        self.running = self.paused = False
        self.held: list[bytes] = []
        """What is printed below its result."""


class Transcript:
    """`style` is the value of -test.v that was asked for. `functions` are the tests in the source."""

    def __init__(self, style: str, functions: Container[str], write: Callable[[bytes], object]) -> None:
        self.tests: dict[str, Test] = {}
        self.verdict = ""
        """PASS or FAIL, once the testing package has come to its end."""
        self.other_trouble = False
        self.last = ""
        """The test that spoke last."""
        self.tail = b""
        """What was printed outside the tests' logs: from a crash on, or else the end of it."""
        self.crashed = False
        self._style, self._functions, self._write = style, functions, write
        self._shown = ""
        self._in_log = False
        self._rest = b""
        self._out: list[bytes] = []

    def feed(self, chunk: bytes) -> None:
        if self._style == "test2json":
            self._write(chunk)
        data = self._rest + chunk
        end = data.rfind(b"\n") + 1 if len(data) < _LONGEST_LINE else len(data)
        self._rest = data[end:]
        self._read(data[:end])

    def close(self) -> None:
        self._read(self._rest)

    def _read(self, data: bytes) -> None:
        for piece in filter(None, _PIECES.findall(data)):
            if not (piece.startswith(_MARK) and self._frame(piece)):
                self._text(piece)
        if self._style != "test2json":
            self._write(b"".join(self._out))
        self._out.clear()

    def _frame(self, line: bytes) -> bool:
        """False for a line that the testing package cannot have written."""
        self._in_log = False
        if event := _EVENT.fullmatch(line):
            return self._event(event[1], event[2].decode(errors="replace"), line[1:])
        if result := _RESULT.fullmatch(line):
            return self._result(result, result[2].decode(errors="replace"))
        if line[1:] in (b"PASS\n", b"FAIL\n"):
            self.verdict = line[1:5].decode()
        elif line[1:].startswith((b"testing: race", b"FAIL: ", b"--- FAIL: Benchmark")):
            self.other_trouble = True
        elif not line[1:].startswith((b"--- BENCH", b"--- SKIP: Benchmark")):
            return False
        self._out.append(line[1:])
        return True

    def _event(self, action: bytes, name: str, line: bytes) -> bool:
        if action == b"NAME" or name.startswith("Benchmark"):
            self.last = name
            return True
        if action == b"RUN" and (self._parent(name) if "/" in name else name in self._functions):
            self.tests.setdefault(name, Test()).running = True
            self.verdict = ""
        if name not in self.tests:
            return False
        self.tests[name].paused = action == b"PAUSE"
        self.last = self._shown = name
        if self._style == "true":
            self._out.append(line)
        return True

    def _result(self, line: re.Match[bytes], name: str) -> bool:
        test, outcome = self.tests.get(name), _OUTCOMES[line[1]]
        # Whatever was said before, a failure counts.
        if not test or not (test.running or outcome == "failed"):
            return False
        test.running = False
        test.outcome = max(test.outcome, outcome, key=_RANK.__getitem__)
        test.seconds += float(line[3])
        block, test.held = [line[0][1:].lstrip(), *test.held], []
        self.last = name
        if self._style == "true" or outcome == "failed":
            if parent := self._parent(name):
                parent.held += [b"    " + each for each in block]
            else:
                self._out += block
                self._shown = name
        return True

    def _parent(self, name: str) -> Test | None:
        while "/" in name:
            name = name.rpartition("/")[0]
            if name in self.tests and self.tests[name].running:
                return self.tests[name]
        return None

    def _text(self, line: bytes) -> None:
        test = self.tests.get(self.last)
        bare = _ESCAPES.sub(rb"\1", line) if b"\x0e" in line or b"\x0f" in line else line
        self._in_log = bool(_LOG.match(bare)) or (self._in_log and bare.startswith(b" " * 8))
        if test and test.running and self._in_log:
            test.message += bare[4:] if len(test.message) < _MESSAGE else b""
            if self._style != "true":
                test.held.append(bare)
                return
            if self._shown != self.last:
                self._out.append(f"=== NAME  {self.last}\n".encode())
                self._shown = self.last
            self._out.append(bare)
            return
        if self._style == "false" and self.last.startswith("Benchmark") and line == f"{self.last}\n".encode():
            return
        if test and test.outcome == "failed" and self.last.startswith("Example"):
            test.message = (test.message + line)[:_MESSAGE]
        if line.startswith((b"panic: ", b"fatal error: ")):
            self.crashed, self.tail = True, b""
        self.tail = (self.tail + line)[:_MESSAGE] if self.crashed else (self.tail + line)[-_MESSAGE:]
        self._out.append(line)
