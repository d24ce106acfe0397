"""Write the reports that were asked for. From the start of a command, each tells only of that command."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from verilane.cli.formats.report import Report
from verilane.cli.screen import Screen
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.result import RunResult
from verilane.host.files import read_head
from verilane.runs.history import open_run
from verilane.workspace.reports import remember_report, tracked_part

_KINDS = ("sarif", "junit", "markdown")
_OURS = re.compile(
    rb'<!-- verilane report -->|<\?xml[^>]*>\s*<testsuites name="verilane"|\{.*"name": "Verilane"', re.DOTALL
)
_UNFINISHED = VerilaneError("unfinished", "Verilane has no verdict yet: it is still going, or was stopped.")


def reserve(files: Mapping[str, Path], *, as_json: bool, inputs: Sequence[str | None] = ()) -> None:
    """Prove each file writable before anything runs, by writing a report that is no pass."""
    taken = {os.path.realpath(name): "the input" for name in inputs if name and name != "-"}
    for kind, path in files.items():
        flag, real = f"--{kind}", os.path.realpath(path)
        if str(path).startswith("-"):
            raise UsageError("bad_usage", f"{flag} takes a file's name, not `{path}`.")
        if as_json and _is_stdout(path):
            raise UsageError("bad_usage", f"{flag} {path} is where --json prints. Name a file.")
        if real != os.devnull and taken.setdefault(real, flag) != flag:
            raise UsageError("bad_usage", f"{flag} {path} would overwrite {taken[real]}. Name another file.")
        if tracked := tracked_part(path):
            advice = "Name another file, or stop tracking this one with `git rm --cached`."
            raise UsageError(
                "report_unwritable", f"{flag} would write to {tracked}, which git tracks. {advice}"
            )
    for kind, path in files.items():
        try:
            if not _is_stream(path):
                write_report(path, _render(kind, Report.of_error(_UNFINISHED)))
            elif not os.access(path, os.W_OK):
                raise OSError(0, "it is not open for writing")
        except OSError as error:
            raise UsageError("report_unwritable", _cannot(kind, path, error)) from None


def export(files: Mapping[str, Path], result: RunResult) -> Report:
    executions = open_run(Path(result.run_dir)).verification.executions
    report = Report.of_run(result, executions, os.environ.get("VERILANE_REVIEWED_COMMIT", ""))
    for kind, path in files.items():
        try:
            write_report(path, _render(kind, report))
        except OSError as error:
            kept = f"Run {result.run_id} ended {result.verdict}, and `verilane show` can export it."
            raise VerilaneError("report_unwritable", f"{_cannot(kind, path, error)} {kept}") from None
    return report


def publish(files: Mapping[str, Path], result: RunResult, *, as_json: bool) -> None:
    """Export a run that has just ended, and tell the CI system that we are in."""
    _tell_github(export(files, result), list(files.values()), as_json)


def publish_error(arguments: Sequence[str], error: VerilaneError) -> None:
    """Put a failure in place of each report that the command line names, though it may not even parse.

    Such a line may be misread, so a file is replaced only if it is one of our reports.
    """
    report, named = Report.of_error(error), list(_named(arguments))
    for kind, path in named:
        with suppress(OSError, VerilaneError):
            if not _is_stream(path) and _OURS.match(read_head(path, 300)):
                write_report(path, _render(kind, report))
    if arguments[0] != "show":
        _tell_github(report, [path for _, path in named], "--json" in arguments)


def _render(kind: str, report: Report) -> str:
    text: str = import_module(f"verilane.cli.formats.{kind}").render(report)
    return text


def _named(arguments: Sequence[str]) -> Iterator[tuple[str, Path]]:
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        flag, joined, value = argument.partition("=")
        if flag.startswith("--") and flag[2:] in _KINDS:
            yield flag[2:], Path(value if joined else following)


def _tell_github(report: Report, written: Sequence[Path], as_json: bool) -> None:
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return
    from verilane.cli.formats import github

    # The runner reads its commands from both streams.
    stream = sys.stderr if as_json or any(map(_is_stdout, written)) else sys.stdout
    with suppress(OSError):
        print(*github.annotations(report), sep="\n", file=stream, flush=True)
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if summary and os.path.realpath(summary) not in map(os.path.realpath, written):
        try:
            github.append_summary(report, Path(summary))
        except OSError as error:
            Screen(sys.stderr).line(f"The step summary was not written: {error.strerror}.")


def write_report(path: Path, text: str) -> None:
    data = text.encode()
    if _is_stream(path):
        sys.stdout.flush()
        with open(os.dup(1) if _is_stdout(path) else path, "ab") as stream:
            stream.write(data)
        return
    with suppress(FileExistsError):
        path.parent.mkdir(parents=True)
    remember_report(path, data)
    path.write_bytes(data)


def _is_stream(path: Path) -> bool:
    """A pipe or a device, which can be written only once."""
    special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return special or _is_stdout(path) or str(path).startswith(("/dev/std", "/dev/fd/"))


def _is_stdout(path: Path) -> bool:
    with suppress(OSError):
        return str(path) != os.devnull and os.path.samestat(os.stat(path), os.fstat(1))
    return False


def _cannot(kind: str, path: Path, error: OSError) -> str:
    return f"Cannot write --{kind} {path}: {error.strerror}."
