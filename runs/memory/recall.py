"""Which notes go into a prompt."""

from pathlib import Path

from verilane.contracts.memory import Note
from verilane.runs.memory.notes import find_notes
from verilane.runs.memory.words import gist

PROMPT_NOTES = 20
PROMPT_CHARACTERS = 4000

_HEADING = "# Notes from the user\nThey were written for earlier work. The task and the rules come first."


def recall(project: Path, task: str) -> list[Note]:
    """The most relevant first. Then the newest, since a note on style shares no word with most tasks."""
    chosen: dict[str, Note] = {}
    room = PROMPT_CHARACTERS - len(_HEADING)
    for note in (*find_notes(project, task), *find_notes(project)):
        if len(chosen) == PROMPT_NOTES:
            break
        if len(item := _item(note)) <= room and gist(note.text) not in chosen:
            chosen[gist(note.text)] = note
            room -= len(item)
    return list(chosen.values())


def as_section(notes: list[Note]) -> str:
    return _HEADING + "".join(map(_item, notes))


def _item(note: Note) -> str:
    return "\n- " + note.text.replace("\n", "\n  ")
