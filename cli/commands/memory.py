"""The commands for notes that outlast a run."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from verilane.cli import options as flag
from verilane.cli.screen import Screen

if TYPE_CHECKING:
    from verilane.contracts.memory import Note

memory = Typer(help="Keep notes that agents get in later runs.", rich_markup_mode=None, add_completion=False)


@memory.command()
def add(
    text: Annotated[list[str], Argument(metavar="TEXT", help="The note, or - to read it from stdin.")],
    user: Annotated[bool, Option("--user", help="For all your projects. Default: this one.")] = False,
    directory: flag.Directory = Path(),
    as_json: flag.Json = False,
) -> None:
    """Add a note, unless it is already there."""
    from verilane.cli import engine
    from verilane.contracts.errors import UsageError
    from verilane.policy.yaml_files import decode_text
    from verilane.runs.memory.notes import add_note

    project = None if user else _project(directory)
    if not (user or project):
        message = f"{directory.absolute()} is not in a git repository. Name one with -C, or add --user."
        raise UsageError("not_a_repository", message)
    said = decode_text(engine.read_input("-", "note"), "The note") if text == ["-"] else " ".join(text)
    added = add_note(said, project)
    if as_json:
        engine.print_json(added)
    else:
        _show([added.note], "Already there: " if added.duplicate else "Added ")


@memory.command("list")
def list_(
    words: Annotated[
        list[str] | None, Argument(metavar="[WORDS]", help="Only notes on this, the most relevant first.")
    ] = None,
    everywhere: Annotated[bool, Option("--all", help="Those of other projects too.")] = False,
    directory: flag.Directory = Path(),
    as_json: flag.Json = False,
) -> None:
    """List your notes and this project's, the newest first."""
    from verilane.cli import engine
    from verilane.contracts.memory import NoteList
    from verilane.runs.memory.notes import find_notes

    notes = find_notes(_project(directory), " ".join(words) if words else None, everywhere=everywhere)
    if as_json:
        engine.print_json(NoteList(notes=notes))
    elif notes:
        _show(notes, places=everywhere)
    else:
        advice = (
            "No note has those words." if words else 'No notes. Add one with `verilane memory add "TEXT"`.'
        )
        Screen(sys.stderr).line(advice)


@memory.command()
def forget(
    ids: Annotated[list[int], Argument(metavar="ID...", help="As `memory list` shows them.")],
    as_json: flag.Json = False,
) -> None:
    """Remove notes, and print them one last time."""
    from verilane.cli import engine
    from verilane.contracts.memory import NoteList
    from verilane.runs.memory.notes import forget_notes

    notes = forget_notes(ids)
    if as_json:
        engine.print_json(NoteList(notes=notes))
    else:
        _show(notes, "Forgot ")


def _project(directory: Path) -> Path | None:
    from verilane.contracts.errors import UsageError
    from verilane.runs.shelves import repository_around
    from verilane.workspace.source import open_source

    root = repository_around(directory)
    if root is None and directory.is_dir():
        return None
    try:
        return open_source(directory).common_dir
    except UsageError as error:
        if error.code == "no_commits" and root and (own := Path(root, ".git")).is_dir():
            return own.resolve()
        raise


def _show(notes: "list[Note]", lead: str = "", *, places: bool = False) -> None:
    screen = Screen(sys.stdout)
    for note in notes:
        scope = note.project.removesuffix("/.git") if places and note.project else note.scope
        screen.line(lead, (str(note.id), "bold"), (f"  {scope:7}  ", "dim"), note.text)
