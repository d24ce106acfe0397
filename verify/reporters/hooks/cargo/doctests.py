"""`rustdoc`, as `cargo test` starts it for a library's documentation tests."""

import os
import re

from verilane.verify.reporters.hooks.cargo.handover import take_over
from verilane.verify.reporters.hooks.cargo.libtest import Options, Run
from verilane.verify.reporters.hooks.shims import programs
from verilane.verify.reporters.hooks.shims.ledger import DOCTEST, Ledger, Record, load_failure

# The log puts "failed: MESSAGE" and the title on one line, and both can have spaces.
_TITLE = re.compile(
    r"(?:(?<=\Aok)|(?<=\Afailed)|(?<=\Aignored)|(?= \S+ - )) ([^\0\n]+ - [^\0\n]*\(line \d{1,9}\))\Z"
)
_PARTS = re.compile(r"(.+?) - (.*?) ?\(line (\d+)\)")


def main(words: list[str]) -> None:
    facts, env = take_over()
    rustdoc = facts.get("rustdoc", "rustdoc")
    if not facts or "--test" not in words:
        programs.become([rustdoc, *words], env)
    own, for_harness, rest = [], [], iter(words)
    for word in rest:
        if word == "--test-args":
            for_harness.append(next(rest, ""))
        elif word in ("--test-runtool", "--runtool"):
            next(rest, None)  # Our runner. Any runner changes how doctests are run.
        else:
            own.append(word)
    options = Options(for_harness)

    def command(log: str) -> list[str]:
        return [rustdoc, *own, *(each for word in (log, *options.words) for each in ("--test-args", word))]

    root = os.path.realpath(next((word for word in own if word.endswith(".rs")), "."))
    ledger = Ledger("cargo", facts["journal"])
    if ledger.has_all_wanted():
        programs.leave(0)
    ledger.expect(key := f"{root} (doc)")
    run = Run(command, env, options.logfile)
    # Those of one item share an id, and are then numbered in this order.
    records = sorted((_record(*each) for each in run.results(_TITLE)), key=lambda r: (r["file"], r["line"]))
    announced = sum(map(int, re.findall(r"^running (\d+) tests?$", _outside_failures(run.output), re.M)))
    complete = len(records) >= announced
    explained = not run.status or any(record["outcome"] == "failed" for record in records)
    if not explained:
        records.append(load_failure(key, root, run.tail))
    ledger.binary(key, records, complete=complete and explained, explained=explained)
    programs.leave(run.status)


def _outside_failures(output: str) -> str:
    return re.sub(r"^failures:$.*?^test result: ", "", output, flags=re.MULTILINE | re.DOTALL)


def _record(title: str, outcome: str, message: str) -> Record:
    parts = _PARTS.fullmatch(title)
    assert parts
    return {
        "outcome": outcome,
        "file": os.path.realpath(parts[1]),
        "title": DOCTEST + (parts[2] or "the crate"),
        "name": parts[2].rpartition("::")[2],
        "line": int(parts[3]),
        "message": message,
        "kind": "doctest",
    }
