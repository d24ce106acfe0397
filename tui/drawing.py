"""Turn each item into lines of a given width."""

import io
from collections.abc import Iterable, Sequence
from functools import lru_cache

from rich.cells import chop_cells
from rich.console import Console
from rich.text import Text

from verilane.contracts.findings import Severity
from verilane.contracts.verdicts import Verdict
from verilane.display.live_result import VERDICT_STYLES
from verilane.display.screen import Span
from verilane.display.steps import STAGES, command_state
from verilane.display.summary import listed, print_finding
from verilane.display.text import one_line, plain
from verilane.tui.projection import Call, Checks, Item, Judged, Note, Said, Thought
from verilane.tui.sheet import Sheet, text_of

_CONSOLE = Console(file=io.StringIO())
_MARKS = {"running": ("…", "cyan"), "ok": ("✓", "green"), "failed": ("✗", "red"), "stopped": ("■", "yellow")}
_MAX_FINDINGS = 12
_NEXT = {
    Verdict.VERIFIED: "F3 to review and apply",
    Verdict.NEEDS_REVIEW: "F3 to review and approve",
    Verdict.CANCELLED: "the work so far is kept",
}


def opens(item: Item) -> bool:
    return isinstance(item, Call | Thought | Checks)


def draw(item: Item, width: int, is_open: bool = False) -> list[Text]:
    match item:
        case Said(who="user"):
            return [Text(), *_quoted(item.text, width, ("> ", "bold cyan"), "bold"), Text()]
        case Said():
            return _quoted(item.text, width, ("│ ", "#5f87af"))
        case Thought():
            head = _row(
                width, is_open, (f"{item.kind}  ", "dim"), (" ".join(item.text[:400].split()), "dim italic")
            )
            return [head, *(_inside(item.text, width) if is_open else ())]
        case Call():
            summary = " ".join(item.summary[:400].split())
            tool = (f" {one_line(item.tool, 40)}  ", "cyan")
            head = _row(width, is_open, _MARKS[item.state], tool, summary)
            if not is_open:
                return [head]
            whole = item.summary if summary != item.summary or head.plain.endswith("…") else ""
            return [head, *_inside("\n".join(filter(None, [whole, item.output])) or "(no output)", width)]
        case Checks():
            return _checks(item, width, is_open)
        case Judged():
            return [Text(), *_judged(item, width)]
        case Note():
            return [each for spans in item.lines for each in hanging(text_of(*spans), width)]


def hanging(text: Text, width: int) -> list[Text]:
    """Wrapped. What is carried over is indented, so that it cannot pass for a line of its own."""
    if text.cell_len <= width:
        return [text]
    indent = min(len(text.plain) - len(text.plain.lstrip()) + 2, width // 4)
    first, *rest = text.wrap(_CONSOLE, max(width - indent, 2))
    return [first, *(Text(" " * indent) + line for line in rest)]


def cut(text: Text, width: int) -> list[Text]:
    """Split anywhere, with every space kept, as code and commands need."""
    if text.cell_len <= width:
        return [text]
    ends, end = [], 0
    for piece in chop_cells(text.plain, max(width - 2, 2))[:-1]:
        ends.append(end := end + len(piece))
    first, *rest = text.divide(ends)
    return [first, *(Text.assemble(("↪ ", "dim"), line) for line in rest)]


def _row(width: int, is_open: bool, *spans: Span) -> Text:
    text = text_of(("▾ " if is_open else "▸ ", "dim"), *spans)
    text.truncate(width, overflow="ellipsis")
    return text


def _inside(text: str, width: int) -> list[Text]:
    return _quoted(text, width, ("  │ ", "dim"), "dim")


def _quoted(text: str, width: int, bar: tuple[str, str], style: str = "") -> list[Text]:
    """Behind a bar on every line, so that nobody's words can pass for a verdict."""
    lines = plain(text).strip("\n").split("\n")
    return [each for line in lines for each in _paragraph(line, width, bar, style)]


@lru_cache(4096)
def _paragraph(line: str, width: int, bar: tuple[str, str], style: str) -> Sequence[Text]:
    """Cached, since a message that streams is drawn again for each piece."""
    text, room = Text(line.expandtabs(4), style), max(width - len(bar[0]), 2)
    parts: Iterable[Text] = [text] if text.cell_len <= room else text.wrap(_CONSOLE, room)
    return [Text.assemble(bar, part) for part in parts]


def _checks(item: Checks, width: int, is_open: bool) -> list[Text]:
    on_patch = [each for each in item.commands if each.stage in ("patch", "sealed", "hidden")]
    failed = [each for each in on_patch if command_state(each)[1] == "red"]
    shown = (failed or on_patch or item.commands)[-1]
    state, style = command_state(shown)
    mark = _MARKS["failed" if failed else "ok"] if on_patch else ("·", "dim")
    where = f" on the {STAGES['base']}" if shown.stage == "base" else ""
    name = (f" {shown.kind}{where}  ", "cyan")
    lines = [_row(width, is_open, mark, name, one_line(shown.command, width // 2), (f"  {state}", style))]
    for each in item.commands if is_open else ():
        stage = f" ({STAGES[each.stage]})" if each.stage in STAGES else ""
        took = (f"  {each.seconds:.1f} s", "dim")
        lines += hanging(
            text_of(f"    {each.kind}{stage}: {each.command}  ", command_state(each), took), width
        )
    return lines


def _judged(item: Judged, width: int) -> list[Text]:
    colour, sheet = VERDICT_STYLES.get(item.verdict, "yellow"), Sheet()
    reason = "" if item.reason == item.verdict else f" {item.reason}"
    hint = _NEXT.get(item.verdict, "/verdict for details") if item.changed else ""
    sheet.line((f" {item.verdict} ", f"bold reverse {colour}"), (reason, colour), (f"  {hint}", "dim"))
    findings = sorted(item.findings, key=lambda finding: -list(Severity).index(finding.severity))
    for finding in findings[:_MAX_FINDINGS]:
        print_finding(sheet, finding)
    if len(findings) > _MAX_FINDINGS:
        sheet.line(f"  and {len(findings) - _MAX_FINDINGS} more findings, in /verdict")
    if item.changed:
        sheet.line(("  changed  ", "dim"), listed(list(item.changed)))
    for gap in item.gaps:
        sheet.line(("  gap      ", "dim"), gap)
    return [Text.assemble(("┃ ", colour), line) for line in draw(sheet.note(), width - 2)]
