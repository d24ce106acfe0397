"""The command that writes a report."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from verilane.cli import options as flag
from verilane.contracts.errors import UsageError


class Format(StrEnum):
    HTML = "html"
    MARKDOWN = "markdown"
    CSV = "csv"


_ENDINGS = {Format.HTML: (".html",), Format.MARKDOWN: (".md", ".markdown"), Format.CSV: (".csv",)}


def report(
    name: Annotated[
        str,
        Argument(metavar="[ID]", help="A run, comparison or eval: its id, a unique start or end, or `last`."),
    ] = "last",
    output: Annotated[
        str | None,
        Option(
            "-o",
            "--output",
            metavar="FILE",
            help="`-` prints it. Default: verilane-ID.html; Markdown and CSV are printed.",
        ),
    ] = None,
    chosen: Annotated[
        Format | None,
        Option("--format", case_sensitive=False, help="Default: by FILE's ending, or else html."),
    ] = None,
    directory: flag.Directory = Path(),
    as_json: flag.Json = False,
) -> None:
    """Write a run, a comparison or an eval as one HTML page, Markdown or CSV."""
    from verilane.cli import engine
    from verilane.cli.report import markdown, page, sheet
    from verilane.cli.report.subjects import open_subject
    from verilane.contracts.base import SCHEMA_VERSION
    from verilane.runs.history import find_record

    if output is not None and output != "-" and (not output or output.startswith("-")):
        raise UsageError("bad_usage", f"-o takes a file's name, not `{output}`.")
    if as_json and output in ("-", "/dev/stdout"):
        raise UsageError("bad_usage", f"-o {output} is where --json prints. Name a file.")
    if not directory.is_dir():
        raise UsageError("bad_usage", f"-C {directory} is not a folder.")
    by_ending = (each for each, endings in _ENDINGS.items() if (output or "").lower().endswith(endings))
    chosen = chosen or next(by_ending, Format.HTML)
    subject = open_subject(find_record(name, directory), os.environ)
    render = {Format.HTML: page.render, Format.MARKDOWN: markdown.render, Format.CSV: sheet.render}[chosen]
    text = render(subject)
    if output in ("-", "/dev/stdout") or (output is None and chosen is not Format.HTML and not as_json):
        sys.stdout.buffer.write(text.encode())
        return
    path = Path(os.path.abspath(output or f"verilane-{subject.folder.name}{_ENDINGS[chosen][0]}"))
    _write(path, text, subject.folder)
    if as_json:
        fields = {"kind": subject.kind, "id": subject.id, "format": chosen, "path": str(path)}
        engine.print_json({"schema_version": SCHEMA_VERSION, **fields})
    else:
        from verilane.cli.text import one_line

        print(one_line(str(path)))


def _write(path: Path, text: str, record: Path) -> None:
    from verilane.cli.formats.publish import write_report
    from verilane.host.places import state_dir
    from verilane.workspace.reports import tracked_part

    real, ours = Path(os.path.realpath(path)), tuple(each for group in _ENDINGS.values() for each in group)
    stored = any(real.is_relative_to(os.path.realpath(folder)) for folder in (state_dir(), record))
    if stored and not real.name.endswith(ours):
        raise UsageError("report_unwritable", f"{path} is among Verilane's own records. Name another file.")
    if tracked := tracked_part(path):
        advice = "Name another file with -o."
        raise UsageError(
            "report_unwritable", f"The report would replace {tracked}, which git tracks. {advice}"
        )
    try:
        write_report(path, text)
    except OSError as error:
        raise UsageError("report_unwritable", f"Cannot write {path}: {error.strerror}.") from None
