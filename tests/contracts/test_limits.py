"""At each stated limit input is taken, and one past it is refused by name.

Where the real figure would cost seconds or gigabytes, a test lowers it.
"""

import json
import re
from pathlib import Path

import pytest

from support.judging import FIXED, SUITE, ending, judged
from support.workspaces import Bench, codes
from verilane.cli.engine import read_input
from verilane.contracts import limits
from verilane.contracts.config import ProjectConfig
from verilane.contracts.errors import UsageError
from verilane.contracts.resources import size_text
from verilane.host import resources
from verilane.native.providers import transport
from verilane.native.providers.faults import CallError
from verilane.native.providers.scripted import load_script
from verilane.policy.yaml_files import load_model, load_values
from verilane.runtimes.drift import DriftError, parse_line
from verilane.runtimes.transport import LineSplitter
from verilane.verify.reporters.junit_xml import Sources, parse_junit
from verilane.workspace.intake import take_patch
from verilane.workspace.patch_parser import parse

MANUAL = (Path(__file__).parents[2] / "docs/reliability.md").read_text()
NEW = "--- /dev/null\n+++ b/{}\n@@ -0,0 +1 @@\n+x\n".format


@pytest.fixture
def bench(make_repo):
    return Bench(make_repo({"a": "a\n", ".gitignore": "build/\n"}))


def test_the_manual_states_every_limit_on_input():
    rows = re.findall(r"^\|[^|]+\| ([\d,]+) \|.*\| `([A-Z_]+)` \|$", MANUAL, re.MULTILINE)
    stated = {name: int(figure.replace(",", "")) for figure, name in rows}
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}


def test_the_manual_states_the_default_limits_on_checks():
    defaults = dict(re.findall(r"^\| (\w+) \| [^|]* \| ([^|]*) \|", MANUAL, re.MULTILINE))
    assert f"{resources.MEMORY_SHARE:.0%}" in defaults["Memory"]
    assert f"{resources.PROCESSES:,}" in defaults["Processes"]
    assert f"{resources.THREADS:,}" in defaults["Threads"]
    assert size_text(resources.OUTPUT_BYTES) in defaults["Output"]
    assert size_text(resources.FREE_BYTES) in defaults["Disk"]


def test_input_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "INPUT_BYTES", 1000)
    (tmp_path / "patch").write_bytes(bytes(1000))
    assert len(read_input(str(tmp_path / "patch"), "patch")) == 1000
    with pytest.raises(UsageError, match="over 1,000 bytes"):
        read_input("/dev/zero", "patch")


@pytest.mark.slow
def test_files_in_a_patch(bench):
    patch = "".join(map(NEW, range(limits.PATCH_FILES)))
    assert len(take_patch(bench.store, bench.base, patch.encode()).changes) == limits.PATCH_FILES
    refused = take_patch(bench.store, bench.base, f"{patch}{NEW('more')}Only in a: never read".encode())
    assert (codes(refused), refused.tree) == (["patch_too_large"], bench.base.tree)
    assert "more than 10,000 files" in refused.findings[0].message


def test_lines_in_a_patch(bench, monkeypatch):
    refused = take_patch(bench.store, bench.base, b"\r" * (limits.PATCH_LINES + 1))
    assert "more than 5,000,000 lines" in refused.findings[0].message
    monkeypatch.setattr(limits, "PATCH_LINES", 4)
    assert len(take_patch(bench.store, bench.base, NEW("b").encode()).changes) == 1


@pytest.mark.parametrize("header", ["diff --git a/{}", "--- a/{}", "+++ b/{}", "rename to {}"])
def test_a_header_of_a_patch(header):
    lines = [
        "diff --git a/x b/y z",
        "rename from x",
        "rename to y z",
        "--- a/x",
        "+++ b/y z",
        "@@ -1 +1 @@",
        "-a",
        "+b",
    ]
    at = next(at for at, line in enumerate(lines) if line.startswith(header[:-2]))
    lines[at] = header.format("x").ljust(limits.PATCH_HEADER_BYTES, "x")
    assert parse([line.encode() for line in lines], [])
    lines[at] += "x"
    with pytest.raises(UsageError, match=f"Line {at + 1} .* header of more than 40,000 bytes"):
        parse([line.encode() for line in lines], [])


@pytest.mark.slow
def test_new_files_in_a_copy(bench, monkeypatch):
    monkeypatch.setattr(limits, "COPY_NEW_FILES", 3)
    bench.copy.write({f"{folder}/{n}": "x" for folder in ("out", "build") for n in range(3)})
    assert len(bench.capture().changes) == 3
    bench.copy.write({"more": "x"})
    (finding,) = bench.capture().findings
    assert (finding.code, finding.path) == ("patch_too_large", "out")
    assert "4 new files, over the limit of 3" in finding.message


@pytest.mark.slow
def test_an_event_line():
    splitter = LineSplitter()
    assert not splitter.feed(b"x" * limits.EVENT_LINE_BYTES)
    assert [len(line) for line in splitter.feed(b"\n")] == [limits.EVENT_LINE_BYTES]
    with pytest.raises(DriftError, match="line of more than"):
        splitter.feed(b"x" * (limits.EVENT_LINE_BYTES + 1))


@pytest.mark.parametrize("excess", [1, 100_000])
@pytest.mark.parametrize(("read", "error"), [(parse_line, DriftError), (transport._parse, CallError)])
def test_json_nesting(read, error, excess):
    def nested(depth):
        return b'{"a":%s"[[["%s}' % (b"[" * (depth - 1), b"]" * (depth - 1))

    assert read(nested(limits.JSON_DEPTH)) == json.loads(nested(limits.JSON_DEPTH))
    with pytest.raises(error, match="nested deeper than 128 levels"):
        read(nested(limits.JSON_DEPTH + excess))


def _repeats(count, item):
    return f"[&a {item}{', *a' * (count - 1)}]"


_HUNDRED = f"[{', '.join('x' * 99)}]"
YAML = {
    "longer than 1,000,000 characters": lambda more: "a: b #".ljust(limits.YAML_CHARACTERS + more, "x"),
    "nested deeper than 32 levels": lambda more: "[" * (32 + more) + "]" * (32 + more),
    "nested deeper than 32 levels, aliases": lambda more: (
        f"[&a {'[' * 20}{']' * 20}, {'[' * (11 + more)}*a{']' * (11 + more)}]"
    ),
    "more than 50,000 values": lambda more: f"{_repeats(499, _HUNDRED)[:-1]}{', x' * (99 + more)}]",
    "more than 10,000,000 characters": lambda more: f"{_repeats(1000, 'x' * 10_000)[:-1]}{', x' * more}]",
}


@pytest.mark.slow
@pytest.mark.parametrize("refusal", YAML)
def test_yaml(refusal, tmp_path):
    assert load_values(YAML[refusal](0), "file", "bad")
    over = YAML[refusal](1)
    with pytest.raises(UsageError, match=refusal):
        load_model(over.encode(), ProjectConfig, "verilane.yaml")
    (tmp_path / "script.yaml").write_text(f"#\n{over}"[: max(len(over), 100_000)])
    with pytest.raises(UsageError, match=refusal):
        load_script(str(tmp_path / "script.yaml"))


def test_merged_aliases_are_refused_before_they_are_expanded():
    levels = [f"k{n + 1}: &a{n + 1} {{<<: [{', '.join([f'*a{n}'] * 9)}]}}" for n in range(12)]
    with pytest.raises(UsageError, match="line 6: more than 50,000 values"):
        load_values("\n".join(["k0: &a0 {a: b}", *levels]), "file", "bad")


def test_xml_depth_elements_and_entities(tmp_path, monkeypatch):
    def read(text):
        report = parse_junit(text.encode(), Sources(tmp_path, tmp_path, tmp_path))
        return len(report.cases), report.complete, report.refused

    def nested(depth):
        return f"{'<testsuite>' * (depth - 1)}<testcase name='a'/>{'</testsuite>' * (depth - 1)}"

    assert read(nested(limits.XML_DEPTH)) == (1, True, "")
    assert read(nested(limits.XML_DEPTH + 1)) == (0, False, "is nested deeper than 100 levels")
    assert read(f'<!DOCTYPE a [<!ENTITY b "c">]>{nested(2)}') == (
        0,
        False,
        "declares XML entities or defaults",
    )
    monkeypatch.setattr(limits, "XML_ELEMENTS", 5)
    assert read(nested(5)) == (1, True, "")
    assert read(nested(6)) == (0, False, "has more than 5 elements")


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["JOURNAL_BYTES", "XML_FILE_BYTES", "XML_TOTAL_BYTES"])
def test_a_report_that_is_too_large_is_named_and_proves_nothing(make_repo, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 40)
    xml = {
        "check": "echo '<testsuite><testcase name=\"a\"/></testsuite>' > r.xml; grep -q + calc.py",
        "junit": ["r.xml"],
    }
    result = judged(make_repo(SUITE), {"calc.py": FIXED}, **(xml if "XML" in limit else {}))
    assert ending(result) == ("needs_review", "evidence_missing")
    assert re.search("wrote a test report that is over .*40 ", result.findings[0].message)
