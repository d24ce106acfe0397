"""Print skills, hooks and plugins. All of it is somebody else's text."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from verilane.cli import engine
from verilane.cli.screen import Screen
from verilane.contracts.addons import AddonInfo, Plugin, TrustReport
from verilane.host.places import config_dir

_STYLES = {"active": "green", "broken": "red", "unused": "dim"}
_WAITING = ("untrusted", "changed")


def print_list(items: Sequence[AddonInfo], folder: str, file: str) -> None:
    if not items:
        Screen(sys.stderr).line(f"No {folder}. Put one in {config_dir() / folder}/NAME/{file}.")
    screen = Screen(sys.stdout)
    for item in items:
        _item(screen, item)
    _advise(screen, items)


def print_plugins(plugins: Sequence[Plugin], lead: str = "") -> None:
    screen = Screen(sys.stdout)
    for plugin in plugins:
        at = f" at {plugin.commit[:12]}" if plugin.commit else ""
        screen.line(lead, (plugin.name, "bold"), (f"  {plugin.source}{at}", "dim"))
        for item in plugin.items:
            _item(screen, item, "  ")
        if plugin.ignored:
            screen.line(f"  Not installed, since Verilane cannot use it: {', '.join(plugin.ignored)}")
    _advise(screen, [item for plugin in plugins for item in plugin.items])


def print_review(report: TrustReport, directory: Path) -> None:
    screen = Screen(sys.stdout)
    for item in report.items:
        _item(screen, item)
        if item.digest:
            screen.line(("  digest: ", "dim"), item.digest)
        for file in item.files or ():
            about = f"{file.size:,} bytes{', executable' if file.executable else ''}"
            screen.line((f"  {_spelled(file.path)}", "bold"), (f" ({about})", "dim"))
            if file.text is None:
                screen.line(("  It is not text, so you would trust it unread.", "yellow"))
            for line in file.text.replace("\r\n", "\n").removesuffix("\n").split("\n") if file.text else ():
                screen.line(("  | ", "dim"), _spelled(line))
    if report.digest:
        where = "" if directory == Path() else f" -C {shlex.quote(str(directory))}"
        screen.line(("To trust all that is shown: ", "bold"), f"verilane trust grant {report.digest}{where}")
    else:
        screen.line("Nothing awaits your trust.")


def print_change(report: TrustReport, verb: str, as_json: bool) -> None:
    if as_json:
        engine.print_json(report)
        return
    screen = Screen(sys.stdout)
    for item in report.items:
        screen.line(f"{verb} the {item.kind} ", (item.name, "bold"), (f"  {item.place}", "dim"))
    if not report.items:
        screen.line("Nothing was trusted.")


def _spelled(text: str) -> str:
    """Nothing is dropped, and what shows as nothing is spelled out: a model reads it all the same."""
    return "".join(char if char.isprintable() or char == "\t" else ascii(char)[1:-1] for char in text)


def _item(screen: Screen, item: AddonInfo, indent: str = "") -> None:
    state = (item.state, _STYLES.get(item.state, "yellow"))
    screen.line(f"{indent}{item.kind} ", (item.name, "bold"), "  ", state, (f"  {item.place}", "dim"))
    for label, text in (("about", item.description), ("runs", item.command), ("problem", item.problem)):
        if text:
            screen.line((f"{indent}  {label}: ", "dim"), _spelled(text))


def _advise(screen: Screen, items: Sequence[AddonInfo]) -> None:
    if any(item.state in _WAITING for item in items):
        screen.line(("Next: ", "bold"), "What is not trusted does not run. Read it with `verilane trust`.")
