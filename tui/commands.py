"""The slash commands, and the help page."""

import re
from dataclasses import dataclass

from verilane.tui.projection import Note
from verilane.tui.sheet import Sheet


@dataclass(frozen=True)
class Command:
    name: str
    about: str
    key: str = ""
    takes: str = ""


COMMANDS = (
    Command("help", "This page", "f1"),
    Command("runtime", "Change the runtime, and keep the work", "f2", "[NAME[:MODEL]]"),
    Command("diff", "Review the change so far, and apply it", "f3"),
    Command("runs", "Resume a past run, or open a comparison", "f4"),
    Command("compare", "Give one task to several runtimes", "f5", "[TASK]"),
    Command("verdict", "The last verdict in full"),
    Command("new", "Start another conversation"),
    Command("check", "Name the check, if the project has none", takes="COMMAND"),
    Command("setup", "Runtimes, logins and checks"),
    Command("quit", "Leave. The work is kept", "ctrl+q"),
)
_KEYS = (
    ("Enter", "Send. While the agent works, it is passed on"),
    ("Ctrl+J, or \\ then Enter", "A new line"),
    ("Up", "An earlier message"),
    ("Esc, Ctrl+C", "Cancel the turn. With none, Ctrl+C empties the box"),
    ("Ctrl+G", "Go to a request: y once, r for this run, n deny"),
    ("PgUp, PgDn, the wheel", "Scroll"),
    ("Tab", "To the rows and back: Up, Down, Enter opens one"),
    ("A click, a drag", "Open or close a row; select, for Ctrl+C to copy"),
)


def parse(text: str) -> tuple[str, str] | None:
    """A command's name and argument. A path such as /etc/hosts begins a message."""
    found = re.fullmatch(r"/([A-Za-z?-]*)(?:\s+(.*))?", text, re.S)
    return found and (found[1].lower(), (found[2] or "").strip())


def completions(text: str) -> list[Command]:
    return [each for each in COMMANDS if text.startswith("/") and each.name.startswith(text[1:])]


def help_page() -> Note:
    sheet = Sheet()
    sheet.line("The agent works in a sandboxed copy, and your checks judge each turn.")
    sheet.line("Your files change only when you apply.")
    sheet.line()
    for each in COMMANDS:
        name = f"/{each.name} {each.takes}"
        sheet.line((f"{name:<25}", "bold cyan"), (f"{each.key.title():<8}", "dim"), each.about)
    sheet.line()
    for key, about in _KEYS:
        sheet.line((f"{key:<25}", "bold cyan"), about)
    return sheet.note()
