"""Run Rust's test harness with `--logfile`, which names each result whatever it prints, and wherever.

What a test prints never gets into that log.
"""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from verilane.verify.reporters.hooks.shims import programs

_WARNING = re.compile(rb"warning: `--logfile` is deprecated")  # It ends in no newline.
_WITH_VALUE = ("--logfile", "--test-threads", "--skip", "--color", "--format", "--shuffle-seed", "-Z")
_ENTRY = re.compile(r"^(?=(?:ok|failed|ignored)[ :]| *[\d,.]+ ns/iter)", re.MULTILINE)
_OUTCOMES = {"ok": "passed", "failed": "failed", "ignored": "skipped"}


class Options:
    """The harness's command line."""

    def __init__(self, words: list[str]) -> None:
        self.logfile: str | None = None
        self.words: list[str] = []
        """All but the user's own `--logfile`."""
        self.unfiltered: list[str] = []
        """Nor those that choose tests by name."""
        rest = iter(words)
        for word in rest:
            group = [word, next(rest, "")] if word in _WITH_VALUE else [word]
            name, _, value = "=".join(group).partition("=")
            if name == "--logfile":
                self.logfile = value
                continue
            self.words += group
            if word.startswith("-") and name not in ("--skip", "--exact", "--"):
                self.unfiltered += group

    def exactly(self, titles: list[str]) -> list[str]:
        return [*self.unfiltered, "--exact", *titles]


class Run:
    """One run of the harness. `command` makes the command line from the option that we need."""

    def __init__(
        self, command: Callable[[str], list[str]], env: Mapping[str, str], logfile: str | None
    ) -> None:
        out, err = programs.Tap(1), programs.Tap(2)
        chunks: list[bytes] = []

        def unwarned(tap: programs.Tap) -> programs.Reader:
            return tap if logfile else lambda chunk: tap(_WARNING.sub(b"", chunk))

        shared = programs.one_stream()
        errors = unwarned(out if shared else err)
        # A pipe, since rustdoc starts the harness several times and each would empty a file.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            os.mkfifo(path := os.path.join(folder, "log"))
            pipe = os.open(path, os.O_RDWR)
            if len(path.split()) > 1:  # rustdoc splits its test arguments at white space.
                os.set_inheritable(pipe, True)
                path = f"/dev/fd/{pipe}"
            self.status = programs.run(
                command(f"--logfile={path}"),
                env,
                out=errors if shared else out,
                err=errors,
                beside=[(pipe, chunks.append)],
            )
            os.close(pipe)
        self._log = b"".join(chunks).decode(errors="replace")
        self.output = out.text()
        self.tail = (self.output + err.text())[-2000:]
        self._said = dict(
            re.findall(
                r"^---- ([^\n]+) stdout ----\n(.*?)(?=^---- |^failures:$|\Z)", self.output, re.M | re.S
            )
        )
        if logfile:
            with suppress(OSError), open(logfile, "wb") as file:
                file.writelines(chunks)

    def results(
        self, title: re.Pattern[str], known: Callable[[str], bool] = bool
    ) -> Iterator[tuple[str, str, str]]:
        """Each test's title, outcome and message. `title` finds the title at the end of an entry."""
        for name, outcome, note in read_log(self._log, title, known):
            said = self._said.get(name, "").partition("stack backtrace:")[0]
            said = re.sub(r"note: run with `RUST_BACKTRACE.*", "", said)
            yield name, outcome, f"{said.strip()}\n{note.strip()}".strip()[-2000:]


def read_log(
    log: str, title: re.Pattern[str], known: Callable[[str], bool]
) -> Iterator[tuple[str, str, str]]:
    """Each entry's title, outcome and note."""
    entry = ""
    for part in _ENTRY.split(log):
        entry += part
        # A message may have several lines, and one of those may start like an entry.
        found = title.search(re.sub(r" <[\d.]+s>$", "", entry.rstrip("\n")))
        if found and known(found[1]):
            word, _, note = entry[: found.start()].partition(":")
            yield found[1], _OUTCOMES.get(word.partition(" ")[0], "passed"), note
            entry = ""
