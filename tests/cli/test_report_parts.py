"""The pieces of a report: reading git's patches, laying them out, cells, the chart and the timeline."""

import csv
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from support.judging import ADD, FIXED, SUITE, judged
from verilane.cli.report import chart, diffs, escaping, markdown, page, sheet, timeline, words
from verilane.cli.report.patches import MOST_LINES, read_patch
from verilane.cli.report.subjects import open_subject
from verilane.contracts import events
from verilane.contracts.evaluation import Rate
from verilane.display.text import visible
from verilane.policy.secrets import Secrets

POEM = "".join(f"line {number}\n" for number in range(20))
KEY_BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
KEY = f"-----BEGIN {'PRIVATE'} KEY-----\n{KEY_BODY}\n{KEY_BODY}\n"


def changes(repo, files, secrets=None):
    """As a bundle stores them."""
    repo.write(files)
    repo.git("add", "-A")
    patch = repo.git_bytes("diff", "--cached", "--binary", "--full-index", "--no-renames")
    return {file.path: file for file in read_patch(patch, secrets or Secrets())}


def rows(file):
    blocks = [block for hunk in file.hunks for block in diffs.blocks(hunk)]
    return [row for block in blocks for row in (*block.removed, *block.added)]


def test_every_kind_of_change_is_told_apart(make_repo):
    before = {"moved": "same\n", "edited": POEM, "tool": "x\n", "dos": "a\r\n", "end": "a\n", "gone": "bye\n"}
    repo = make_repo(before)
    (repo.root / "tool").chmod(0o755)
    (repo.root / "link").symlink_to("tool")
    odd = os.fsdecode(b'a b/"\xff\n b/c')
    after = {"moved": None, "here": "same\n", "edited": None, "there": POEM.replace("line 9", "line nine")}
    after |= {"dos": "a\n", "end": "a", "gone": None, "image": b"\0\1\2", "empty": "", "x b/y": "1\n"}
    found = changes(repo, {**after, odd: "diff --git a/x b/x\n@@ -1 +1 @@\nliteral 3\n"})
    assert {path: (f.status, f.old_path, f.added, f.removed, f.remarks) for path, f in found.items()} == {
        "here": ("renamed", "moved", 0, 0, ["same content"]),
        "there": ("renamed", "edited", 1, 1, []),
        "tool": ("modified", None, 0, 0, ["mode 100644 → 100755 (executable)", "same content"]),
        "link": ("added", None, 1, 0, ["symbolic link"]),
        "dos": ("modified", None, 1, 1, []),
        "end": ("modified", None, 1, 1, []),
        "gone": ("deleted", None, 0, 1, []),
        "image": ("added", None, 0, 0, ["binary, 3 bytes"]),
        "empty": ("added", None, 0, 0, ["empty"]),
        "x b/y": ("added", None, 1, 0, []),
        odd: ("added", None, 3, 0, []),
    }
    assert [row.ending for row in rows(found["dos"]) + rows(found["end"])] == [
        "CRLF",
        "",
        "",
        "no newline at end",
    ]
    old, new = rows(found["there"])
    assert (old.old, new.new, new.pieces) == (10, 10, [("line ", False), ("nine", True)])


def test_secrets_go_from_both_sides_and_lines_keep_their_numbers(make_repo):
    repo = make_repo({"old": f"{KEY}.\n", "near": "hunter2-hunter2\none\n"})
    after = {"old": ".\n", "new": f"{KEY}.last\n", "near": "hunter2-hunter2\ntwo\n"}
    found = changes(repo, after, Secrets([("MY_TOKEN", "hunter2-hunter2")]))
    assert KEY_BODY not in repr(found) and "hunter2" not in repr(found)
    assert all("secrets redacted" in file.remarks for file in found.values())
    assert (rows(found["new"])[-1].new, rows(found["new"])[-1].pieces) == (4, [(".last", False)])


def test_a_huge_file_is_cut_and_does_not_crowd_out_a_small_one(make_repo):
    files = {"a.lock": "x\n" * (MOST_LINES + 50), "b.min": "y" * 5000 + "\n", "z.py": POEM}
    lock, wide, small = diffs.within(list(changes(make_repo({}), files).values()), 100)
    assert small.left_out == 0 and lock.file.added == MOST_LINES + 50
    assert 0 < len(lock.hunks[0].lines) == lock.file.added - lock.left_out < 80
    assert rows(wide)[0].ending == "4,000 more characters"


def test_a_terminal_and_a_page_spell_out_the_same_invisible_characters():
    hidden, kept = "a\U000e0041\u2060\u3164\ufeffb", "\u2764\ufe0f \u0645\u06cc\u200c\u0631\u0648\u0645"
    assert visible(hidden) == escaping.spelled(hidden) == r"a\U000e0041\u2060\u3164\ufeffb"
    assert visible(kept) == escaping.spelled(kept) == kept


def test_text_stays_text():
    assert escaping.literal("<b>\u202e\n\udcff").striptags() == r"<b>\u202e\n\xff"
    assert escaping.output("\x1b[31m<i>\x00\r\nb\nc", lines=2).striptags() == r"<i>\x00 b [1 more lines]"
    assert escaping.sentence("`<a>` & co") == "<code>&lt;a&gt;</code> &amp; co"


@pytest.mark.parametrize(
    "text",
    [
        "=1+1",
        "+1",
        "-1+1",
        "@SUM(A1)",
        " =1",
        "\t=1",
        "\r=1",
        "a\n=1",
        "\uff1d1",
        "a;=1",
        'a;"=1',
        "a\t=1",
        "a,=1",
    ],
)
def test_no_cell_starts_a_formula_whatever_the_separator(text):
    for separator in ",;\t":
        cells = [
            cell for row in csv.reader(sheet.cell(text).splitlines(), delimiter=separator) for cell in row
        ]
        assert cells and not any(cell.strip().startswith(tuple("=+-@\uff1d")) for cell in cells)


def test_plain_cells_are_left_alone_and_unknown_is_empty():
    assert list(map(sheet.cell, ["a-b=c", 0.0, None, True, ["a", "b"]])) == [
        "a-b=c",
        "0",
        "",
        "true",
        "a | b",
    ]


def test_an_unknown_cost_is_not_drawn_at_zero_and_equal_points_stand_apart():
    half = Rate(count=1, total=2, rate=0.5, low=0.1, high=0.9)
    free, twin, dear, unknown = points = [chart.Point("", half, cost) for cost in (0, 0, 0.42, None)]
    plot = chart.plot(points)
    assert [label for _, label in plot.ticks] == ["$0.00", "$0.20", "$0.40", "$0.60"]
    assert free.x == plot.ticks[0][0] < plot.ticks[2][0] < dear.x < plot.unknown_from < unknown.x
    assert free.shift < dear.shift == 0 < twin.shift
    assert chart.plot([chart.Point("", half, None)]).ticks == []


def test_figures_are_not_rounded_into_untruths():
    assert list(map(words.percent, (0, 0.001, 0.999, 1))) == ["0%", "1%", "99%", "100%"]
    assert list(map(words.dollars, (None, 0, 0.00001))) == ["unknown", "$0.00", "under $0.0001"]


def test_the_wait_before_a_resume_is_not_on_the_timeline():
    start = datetime(2025, 1, 1, tzinfo=UTC)
    moments = {
        0: events.RunStarted(run_id="1", base_commit="b"),
        1: events.PhaseStarted(phase="agent"),
        3: events.AgentMessage(text="Working."),
        9000: events.RunResumed(),
        9001: events.PhaseStarted(phase="verify"),
        9003: events.RunFinished(verdict="verified", terminal_reason="verified"),
    }
    log = [event.model_copy(update={"time": start + timedelta(seconds=at)}) for at, event in moments.items()]
    spans = [(span.label, span.start, span.end) for span in timeline.spans(log, Secrets())]
    assert spans == [("Prepare", 0, 1), ("Agent", 1, 4), ("Verify", 4, 6)]


@pytest.mark.slow
def test_a_judged_patch_is_told_in_every_format(make_repo):
    result = judged(make_repo(SUITE), {"calc.py": FIXED, "=<u>.txt": "<script>\n"})
    subject = open_subject(Path(result.run_dir), {})
    html = page.render(subject)
    assert ADD in html and "=&lt;u&gt;.txt" in html and "<script>" not in html
    assert "+    return a + b" in markdown.render(subject)
    (row,) = csv.DictReader(sheet.render(subject).splitlines())
    assert (row["verdict"], row["tests_fixed"], row["changed_files"]) == (
        "verified",
        "1",
        "'=<u>.txt | calc.py",
    )
