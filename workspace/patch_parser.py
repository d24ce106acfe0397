"""A strict reader of unified diffs.

Git passes over whatever it does not recognise, so a wrong hunk count can drop lines without a word.
Here every line is part of a change, or plainly not; anything between is refused.
"""

import codecs
import re
from dataclasses import dataclass, field

from verilane.contracts import limits
from verilane.workspace.patch_text import MAIL_START, TooLargeError, unreadable

_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_GIT_HEADER = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|(?:rename|copy) (?:from|to)"
    rb"|(?:dis)?similarity index|index) (.+)"
)
_QUOTED = rb'"(?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*"'
_DATE = rb"\d{4}-\d\d-\d\d[ T]\d\d:\d\d.*"
_FENCE = re.compile(rb"(```|~~~)")
_COMMIT = re.compile(MAIL_START + rb"|commit [0-9a-f]{7,64}\b|Subject: ")
_REMAKE = "Make it again with `git diff --binary`."
_UNSUPPORTED = (
    (rb"(Binary files|Files) .* differ$", "names a binary change without its content."),
    (rb"Only in .*: ", "names a file without its content (`diff -r` needs -N)."),
    (rb"(File .* is a .* while file|Symbolic links .* differ$)", "names a change that `diff` cannot show."),
    (rb"Submodule \S+ [0-9a-f]+\.\.", "sums up a submodule's change without giving it."),
    (rb"diff --(cc|combined) |@@@ ", "starts the combined diff of a merge, which cannot be applied."),
    (rb"\*\*\* \d+(,\d+)? \*\*\*\*", "is part of a context diff; only unified diffs are read."),
    (rb"\*\*\* Begin Patch", "starts an agent's own edit format, which is not a diff."),
    (rb"@@ -\d|GIT binary patch$", "starts a hunk that has no file header right above it."),
)
_PROBLEMS = [(re.compile(pattern), problem) for pattern, problem in _UNSUPPORTED]
_MOST_CONTEXT = 3


@dataclass
class Hunk:
    line: int
    old_start: int
    new_start: int
    rows: list[tuple[bytes, bytes]] = field(default_factory=list)
    """Each line's sign, and its text with its line ending."""
    padded: bool = False
    """It ended early, and blank context was assumed. The base has to bear that out."""

    def side(self, signs: bytes) -> list[bytes]:
        return [text for sign, text in self.rows if sign in signs]


@dataclass
class FileDiff:
    line: int
    commit: int
    block: int
    """Which commit of a series, and which fenced block, it is in."""
    old: bytes = b""
    new: bytes = b""
    created: bool = False
    deleted: bool = False
    headers: dict[bytes, bytes] = field(default_factory=dict)
    hunks: list[Hunk] = field(default_factory=list)
    binary: list[bytes] = field(default_factory=list)
    git: bool = False
    crlf: bool = False
    """Its own header lines end in CR, which no diff program writes."""


def parse(lines: list[bytes], repairs: list[str]) -> list[FileDiff]:
    return _Parser(lines, repairs).parse()


class _Parser:
    def __init__(self, lines: list[bytes], repairs: list[str]) -> None:
        self.unterminated = bool(lines[-1])
        self.lines = lines if self.unterminated else lines[:-1]
        self.repairs = repairs
        self.at = self.commit = self.block = 0

    def peek(self, ahead: int = 0) -> bytes:
        at = self.at + ahead
        return self.lines[at].rstrip(b"\r").removeprefix(codecs.BOM_UTF8) if at < len(self.lines) else b""

    def header(self, ahead: int = 0) -> bytes:
        if len(line := self.peek(ahead)) > limits.PATCH_HEADER_BYTES:
            problem = f"is a header of more than {limits.PATCH_HEADER_BYTES:,} bytes. {_REMAKE}"
            raise unreadable(problem, self.at + ahead + 1)
        return line

    def parse(self) -> list[FileDiff]:
        diffs: list[FileDiff] = []
        named: set[tuple[bytes, bytes]] = set()
        after_diff = False
        while self.at < len(self.lines):
            line = self.peek()
            if self.starts_file():
                diffs.append(diff := self.file())
                named.add((diff.old, diff.new or diff.headers.get(b"rename to", b"")))
                if len(named) > limits.PATCH_FILES:
                    raise TooLargeError(f"changes more than {limits.PATCH_FILES:,} files")
                after_diff = True
                if self.at >= len(self.lines) and self.unterminated:
                    self.repairs.append("Added the missing last newline.")
                continue
            if _COMMIT.match(line):
                self.repairs.append("Took the changes out of mail or log messages, in order.")
                self.commit, after_diff = self.commit + 1, False
            elif _FENCE.match(line) and (after_diff or not self.commit):
                self.repairs.append("Took it out of a markdown fence.")
                self.block, after_diff = self.block + 1, False
            else:
                self.pass_over(line, after_diff)
            self.at += 1
        if not diffs:
            raise unreadable(f"holds no diff: no line starts with `diff --git` or `---`. {_REMAKE}")
        return diffs

    def pass_over(self, line: bytes, after_diff: bool) -> None:
        for pattern, problem in _PROBLEMS:
            if pattern.match(line, 0, limits.PATCH_HEADER_BYTES):
                raise unreadable(f"{problem} {_REMAKE}", self.at + 1)
        if after_diff and re.match(rb"\+|-[^- ]|@@|--- \S", line):
            raise unreadable(f"looks like part of a change, but belongs to no hunk. {_REMAKE}", self.at + 1)
        if self.commit:
            return
        if re.match(rb"[ \t>]+(@@ -\d+(,\d+)? \+\d|diff --git )", line):
            raise unreadable("is indented, unlike the rest. Give every line the same margin.", self.at + 1)
        if line.strip() and not self.block and not re.match(rb"diff |Index: |={10}", line):
            self.repairs.append("Ignored the text around the diff.")

    def starts_file(self) -> bool:
        return self.peek().startswith(b"diff --git ") or self.starts_names()

    def starts_names(self) -> bool:
        return self.peek().startswith(b"--- ") and self.peek(1).startswith(b"+++ ")

    def file(self) -> FileDiff:
        diff, start = FileDiff(self.at + 1, self.commit, self.block), self.at
        if self.peek().startswith(b"diff --git "):
            self.git_header(diff)
        named = self.starts_names()
        if named:
            self.names(diff)
        diff.crlf = any(line.endswith(b"\r") for line in self.lines[start : self.at])
        if not named and self.peek().rstrip() == b"GIT binary patch":
            self.binary(diff)
        while named and self.peek().startswith(b"@@"):
            diff.hunks.append(self.hunk())
            self.end_hunk(diff.hunks[-1])
        if not (diff.hunks or diff.binary):
            self.pass_over(self.peek(), after_diff=True)
            if named or not _complete_without_content(diff):
                raise unreadable(f"names a file, but its changes do not follow. {_REMAKE}", diff.line)
        return diff

    def git_header(self, diff: FileDiff) -> None:
        diff.git = True
        names = self.header().removeprefix(b"diff --git ")
        if self.peek(1).endswith(b" ") and not self.peek(1).startswith(b"--- "):
            names = names.rstrip()
        diff.old, diff.new = _split_names(names)
        self.at += 1
        while header := _GIT_HEADER.match(self.peek()) and _GIT_HEADER.fullmatch(self.header()):
            key, value = header[1], header[2] if header[1].endswith((b"from", b"to")) else header[2].strip()
            mode = value if key.endswith(b"mode") else value.partition(b" ")[2] if key == b"index" else b""
            if mode and not re.fullmatch(rb"100[0-7]{3}|120000|160000", mode):
                raise unreadable(f"has a file mode that git does not know. {_REMAKE}", self.at + 1)
            diff.headers[key] = _unquote(value)
            self.at += 1
        diff.created, diff.deleted = b"new file mode" in diff.headers, b"deleted file mode" in diff.headers

    def names(self, diff: FileDiff) -> None:
        (old, old_absent), (new, new_absent) = _name(self.header()), _name(self.header(1))
        stated = {diff.old, diff.new, b"/dev/null"}
        if diff.git and diff.old and not {old, new} <= stated:
            raise unreadable(f"names another file than its `diff --git` line. {_REMAKE}", self.at + 1)
        diff.created |= old_absent and self.peek(2).startswith(b"@@ -0,0 ")
        diff.deleted |= new_absent and b" +0,0 " in self.peek(2)
        if not diff.old:
            diff.old, diff.new = (b"" if name == b"/dev/null" else name for name in (old, new))
        self.at += 2

    def binary(self, diff: FileDiff) -> None:
        self.at += 1
        while re.fullmatch(rb"(literal|delta) \d+", self.peek().rstrip()):
            while self.peek().strip() and not re.match(rb"(```|~~~)+$|diff --git ", self.peek()):
                diff.binary.append(self.peek().strip())
                self.at += 1
            diff.binary.append(b"")
            self.at += not self.peek().strip()

    def hunk(self) -> Hunk:
        numbers = _HUNK.match(self.peek())
        if not numbers:
            raise unreadable(f"is a hunk header without line numbers. {_REMAKE}", self.at + 1)
        hunk = Hunk(self.at + 1, int(numbers[1]), int(numbers[3]))
        old, new = int(numbers[2] or 1), int(numbers[4] or 1)
        self.at += 1
        while self.at < len(self.lines) and (old or new or self.peek().startswith(b"\\ ")):
            line = self.lines[self.at]
            if not line.strip(b"\r"):
                self.repairs.append("Restored blank context lines that had been trimmed.")
                line = b" " + line
            sign = line[:1]
            if sign == b"\\" and hunk.rows:
                # No newline at the end of the file, and so no CR that came with one.
                sign, text = hunk.rows[-1]
                converted = line.endswith(b"\r") or self.lines[hunk.line - 1].endswith(b"\r")
                hunk.rows[-1] = (sign, text.removesuffix(b"\n").removesuffix(b"\r" if converted else b""))
            elif sign not in b" +-" or (self.starts_names() and _HUNK.match(self.peek(2)) and old + new > 2):
                break
            else:
                old, new = old - (sign != b"+"), new - (sign != b"-")
                if old < 0 or new < 0:
                    raise self.too_low(hunk)
                hunk.rows.append((sign, line[1:] + b"\n"))
            self.at += 1
        if old != new or old > _MOST_CONTEXT:
            raise cut_short(hunk)
        if old:
            self.repairs.append("Restored blank context lines that had been trimmed.")
            hunk.rows += [(b" ", b"\n")] * old
            hunk.padded = True
        return hunk

    def end_hunk(self, hunk: Hunk) -> None:
        """Move past blank lines, and make sure that the hunk does not go on."""
        while self.at < len(self.lines) and not self.peek().strip():
            self.at += 1
        line = self.peek()
        signature = line.rstrip() == b"--" and (self.commit or self.peek(1)[:1].isdigit())
        boundary = self.commit and line.startswith(b"-" * 10)
        if line.startswith((b" ", b"+", b"-")) and not (self.starts_file() or signature or boundary):
            raise self.too_low(hunk)

    def too_low(self, hunk: Hunk) -> Exception:
        problem = f"has hunk counts that are too low: the hunk seems to go on at line {self.at + 1}."
        return unreadable(f"{problem} {_REMAKE}", hunk.line)


def cut_short(hunk: Hunk) -> Exception:
    problem = "has hunk counts that are too high: the patch was cut short, wrapped or edited."
    return unreadable(f"{problem} {_REMAKE}", hunk.line)


def _complete_without_content(diff: FileDiff) -> bool:
    """A rename, a mode change or an empty file needs no hunk, unless its `index` line says otherwise."""
    ids = diff.headers.get(b"index", b"").partition(b" ")[0].split(b"..")
    empty = (b"e69d", b"473a")  # how the empty blob's id starts, in SHA-1 and SHA-256
    if diff.created or diff.deleted:
        return all(not oid.strip(b"0") or oid.startswith(empty) for oid in ids)
    return len(set(ids)) == 1 and not diff.headers.keys().isdisjoint((b"new mode", b"rename to", b"copy to"))


def _unquote(name: bytes) -> bytes:
    if not re.fullmatch(_QUOTED, name):
        return name
    return name[1:-1].decode("unicode_escape").encode("latin-1")


def _name(line: bytes) -> tuple[bytes, bool]:
    """The name on a `---` or `+++` line, and whether the line says that there is no such file."""
    name, tab, date = line[4:].partition(b"\t")
    if not tab and (spaced := re.fullmatch(rb"(.*?)(?<! ) +(%s)" % _DATE, name)):
        name, date = spaced[1], spaced[2]
    name = _unquote(name if tab else name.rstrip())
    return name, name == b"/dev/null" or bool(re.search(rb"1970-01-01|1969-12-31|Jan  1 .* 1970", date))


def _split_names(names: bytes) -> tuple[bytes, bytes]:
    """The two names of a `diff --git` line, or nothing if only later lines can tell them apart."""
    if quoted := re.fullmatch(rb"(%s) (.+)" % _QUOTED, names) or re.fullmatch(rb"(.+) (%s)" % _QUOTED, names):
        return _unquote(quoted[1]), _unquote(quoted[2])
    spaces = [space.start() for space in re.finditer(b" ", names)]
    for old, new in ((names[:at], names[at + 1 :]) for at in spaces):
        if len(spaces) == 1 or old == new or old.partition(b"/")[2] == new.partition(b"/")[2] != b"":
            return old, new
    return b"", b""
