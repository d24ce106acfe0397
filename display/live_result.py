"""Print how a comparison ended: the ranking, the matrix, and why the winner won."""

from collections.abc import Sequence

from verilane.contracts.comparison import Candidate, Comparison, CrossCell
from verilane.contracts.findings import Severity
from verilane.contracts.verdicts import Verdict
from verilane.display.screen import Screen, Span
from verilane.display.text import one_line

VERDICT_STYLES = {
    Verdict.VERIFIED: "green",
    Verdict.FAILED: "red",
    Verdict.REJECTED: "red",
    Verdict.ERROR: "red",
}
_CELL_STYLES = {"passed": "green", "failed": "red", "not_applicable": "dim"}
_MAX_TESTS = 12

_Cell = tuple[str, str]


def print_comparison(screen: Screen, comparison: Comparison, width: int = 0) -> None:
    """A `width` is kept to, as far as leaving out columns can."""
    places = {each.run_id: place for place, each in enumerate(comparison.candidates, 1)}
    if places:
        screen.line()
        heads = ("", "candidate", "verdict", "fixed", "broken", "patch", "time", "tokens", "cost", "run")
        rows = [_row(places[each.run_id], each) for each in comparison.candidates]
        _print_table(screen, *_fitted(heads, rows, width))
        _print_remarks(screen, comparison, places)
    if comparison.matrix:
        _print_matrix(screen, comparison, places)
    screen.line()
    for note in comparison.notes:
        screen.line(note)
    if comparison.not_started:
        screen.line(f"Not started: {', '.join(comparison.not_started)}")
    for gap in dict.fromkeys(gap for each in comparison.candidates for gap in each.sandbox.gaps):
        screen.line(("Gap: ", "dim"), gap)
    screen.line(("Record: ", "dim"), comparison.comparison_dir)
    screen.line()
    if winner := comparison.winner:
        screen.line((f"Winner: {comparison.candidates[0].label}", "bold green"))
        advice = f"Read the patch with `verilane diff {winner}`, and take it with `verilane apply {winner}`."
    else:
        screen.line(("No winner", "bold red"))
        advice = "`verilane show RUN` says what went wrong with each, and what to do."
    screen.line(comparison.why)
    if places:
        screen.line(("Next: ", "bold"), advice)


def ending(each: Candidate) -> str:
    return (
        each.verdict if each.verdict == each.terminal_reason else f"{each.verdict} ({each.terminal_reason})"
    )


def tokens(count: int | None) -> str:
    return "?" if count is None else f"{count:,}"


def cost(usd: float | None) -> str:
    return "?" if usd is None else f"${usd:.4f}"


def _row(place: int, each: Candidate) -> list[_Cell]:
    size = each.patch_size
    figures = [
        f"{each.tests_fixed:,}",
        f"{each.tests_broken:,}",
        f"+{size.added:,} -{size.removed:,}",
        f"{each.seconds:.1f} s",
        tokens(each.tokens),
        cost(each.cost_usd),
    ]
    return [
        (str(place), "dim"),
        (each.label, "bold"),
        (each.verdict.value, VERDICT_STYLES.get(each.verdict, "yellow")),
        *((figure, "") for figure in figures),
        (each.run_id.rpartition("-")[2], "dim"),
    ]


def _fitted(heads: Sequence[str], rows: list[list[_Cell]], width: int) -> tuple[list[str], list[list[_Cell]]]:
    from rich.cells import cell_len

    columns = dict(zip(heads, zip(*rows, strict=True), strict=True))

    def over() -> int:
        cells = ([head, *(text for text, _ in column)] for head, column in columns.items())
        return sum(max(map(cell_len, texts)) + 2 for texts in cells) - width if width else 0

    for spare in ("run", "tokens"):
        if over() > 0:
            del columns[spare]
    if over() > 0:
        # A label's end tells it from its neighbours: the model, or the sample's number.
        room = max(max(len(text) for text, _ in columns["candidate"]) - over(), 12)
        columns["candidate"] = tuple(
            (text if len(text) <= room else f"…{text[1 - room :]}", style)
            for text, style in columns["candidate"]
        )
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def _print_remarks(screen: Screen, comparison: Comparison, places: dict[str, int]) -> None:
    remarks = []
    for each in comparison.candidates:
        name = f"{places[each.run_id]} {each.label}"
        deciding = (
            f for f in each.findings if f.code == each.terminal_reason and f.severity != Severity.NOTE
        )
        if each.same_patch_as in places:
            remarks.append(f"{name}: the same patch as {places[each.same_patch_as]}")
        if finding := next(deciding, None):
            where, summary = f"{finding.path}: " if finding.path else "", finding.message.partition("\n")[0]
            remarks.append(f"{name}: {finding.code}: {where}{summary}")
    if remarks:
        screen.line()
    for remark in remarks:
        screen.line("  ", one_line(remark, 400))


def _print_matrix(screen: Screen, comparison: Comparison, places: dict[str, int]) -> None:
    cells = {(cell.tests_of, cell.code_of): cell for cell in comparison.matrix}
    labels = {each.run_id: each.label for each in comparison.candidates}
    authors = [run for run in places if any(run == author for author, _ in cells)]
    codes = [each for each in comparison.candidates if any(each.run_id in pair for pair in cells)]
    rows = [
        [(f"{places[run]} {labels[run]}", "bold"), *(_cell(cells.get((run, c.run_id))) for c in codes)]
        for run in authors
    ]
    rows.append([("penalty", "dim"), *((f"{each.cross_penalty:g}", "") for each in codes)])
    screen.line()
    screen.line(("Cross-examination", "bold"))
    _print_table(screen, ["tests of", *(f"code of {places[each.run_id]}" for each in codes)], rows)
    failures = [(cell, test) for cell in comparison.matrix for test in cell.failed]
    for cell, test in failures[:_MAX_TESTS]:
        screen.line(f"  {labels[cell.code_of]} fails {test.id}, of {labels[cell.tests_of]}")
        if test.message.strip():
            screen.quote(test.message, 3, "dim")
    if len(failures) > _MAX_TESTS:
        screen.line(f"  and {len(failures) - _MAX_TESTS:,} more failures, in comparison.json")


def _cell(cell: CrossCell | None) -> _Cell:
    if cell is None:
        return "-", "dim"
    counts = {"failed": len(cell.failed), "passed": len(cell.passed), "n/a": len(cell.not_applicable)}
    text = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    return text, _CELL_STYLES[cell.status]


def _print_table(screen: Screen, heads: Sequence[str], rows: Sequence[Sequence[_Cell]]) -> None:
    from rich.cells import cell_len

    table = [[(one_line(text), style) for text, style in row] for row in ([(h, "dim") for h in heads], *rows)]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*table, strict=True)]
    for *row, last in table:
        spans: list[Span] = [
            (f"{text}{' ' * (width - cell_len(text))}  ", style)
            for (text, style), width in zip(row, widths, strict=False)
        ]
        screen.line("  ", *spans, last)
