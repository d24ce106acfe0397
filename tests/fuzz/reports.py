"""Test reports: no input raises, and no failure is lost."""

import json
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from fuzz import target
from fuzz.inputs import chunks, sample
from verilane.verify.reporters.hooks.cargo import doctests, runner
from verilane.verify.reporters.hooks.cargo.libtest import read_log
from verilane.verify.reporters.hooks.go.transcript import Transcript
from verilane.verify.reporters.junit_xml import Sources, parse_junit
from verilane.verify.reporters.report import parse_report

_ROOT, _SCRATCH = Path("/work"), Path("/scratch")
_SOURCES = Sources(Path(__file__).parent / "samples", _ROOT, _SCRATCH)
_TWINS = (
    b'<testsuite><testcase name="a"/><testcase name="a"><error/></testcase><testcase name="a 2"/></testsuite>'
)
_XML = [
    *(b"<testsuite>", b"</testsuite>", b"<testcase/>", b"<failure/>", b"<skipped/>", b' line="1e8"', b" #2"),
    *(
        b'<!DOCTYPE a [<!ENTITY b "c">]>',
        b"&b;",
        b"&#27;",
        b"<![CDATA[",
        b"]]>",
        b"\xff\xfe",
        b"utf-16",
        b"utf-7",
    ),
]


def _is_sound(report):
    for key, case in report.cases.items():
        assert key == case.id != ""
        assert case.outcome in ("passed", "failed", "skipped") and 0 <= case.seconds < 1e9
        assert case.file is None or not (case.file.startswith("/") or ".." in case.file.split("/"))


@target(lambda: [sample("pytest.xml"), sample("node.xml"), _TWINS], _XML)
def junit(data):
    report = parse_junit(data, _SOURCES)
    _is_sound(report)
    if not (report.runners and report.complete):
        return
    with suppress(ElementTree.ParseError, LookupError, ValueError):
        listed = list(_testcases(ElementTree.fromstring(data)))
        # Gradle lists each attempt at a test, on a named host.
        if b"hostname" not in data:
            failed = [each for each in listed if {"failure", "error"} & {child.tag for child in each}]
            assert len(report.cases) >= len(listed)
            assert len(report.ids("failed")) >= len(failed) or b"todo" in data


def _testcases(suite):
    for child in suite:
        if child.tag == "testcase":
            yield child
        elif child.tag in ("testsuite", "testsuites"):
            yield from _testcases(child)


def _journals():
    test = {"event": "test", "file": "/work/a.py", "name": "t", "line": 3, "seconds": 0.1, "message": "no"}
    tests = [
        test | {"title": title, "outcome": outcome}
        for title, outcome in [("t", "passed"), ("t", "failed"), ("t 2", "skipped")]
    ]
    records = [{"event": "start", "runner": "pytest"}, *tests, {"event": "end", "complete": True}]
    return ["\n".join(map(json.dumps, records)).encode()]


@target(_journals, [b" #2", b"../", b"\\u0000", b"NaN", b'"id": "x", ', b"[" * 200], json_lines=True)
def journal(data):
    start = b'{"event": "start", "runner": "r"}\n'
    report = parse_report(start + data, _ROOT, _SCRATCH)
    _is_sound(report)
    alone = [parse_report(start + line, _ROOT, _SCRATCH) for line in data.split(b"\n")]
    if all(each.runners for each in alone):
        assert [case.outcome for case in report.cases.values()] == [
            case.outcome for each in alone for case in each.cases.values()
        ]


@target(
    lambda: [sample("go.txt")],
    [b"\x16", b"\x16--- FAIL: TestAdd (.s)\n", b"\x16PASS\n", b"panic: ", b"\x1b\x0e"],
)
def go(data):
    def read(style, pieces):
        shown = []
        transcript = Transcript(style, {"TestAdd", "TestNeg", "Example"}, shown.append)
        for piece in pieces:
            transcript.feed(piece)
        transcript.close()
        tests = {name: vars(test) for name, test in transcript.tests.items()}
        return tests, transcript.verdict, transcript.tail, b"".join(shown)

    for style in ("false", "true", "test2json"):
        tests, *_ = whole = read(style, [data])
        assert read(style, chunks(data)) == whole
    for name, test in tests.items():
        if (
            name.isascii()
            and (began := data.find(b"\x16=== RUN   %s\n" % name.encode())) >= 0
            and "/" not in name
        ):
            failed = b"\x16--- FAIL: %s (0.00s)\n" % name.encode() in data[began:]
            assert test["outcome"] == "failed" or not failed


_DOCTESTS = b"ok src/lib.rs - add (line 3)\nfailed src/lib.rs - (line 1)\n"


@target(
    lambda: [sample("libtest.txt"), _DOCTESTS], [b"\nok ", b"\nfailed: ", b" <0.1s>", b" - ", b"(line 1)"]
)
def libtest(data):
    text = data.decode(errors="replace")
    for entry in read_log(text, doctests._TITLE, bool):
        doctests._record(*entry)
    # Whatever a test's message says, short of another test's name, the results around it stand.
    log = f"ok m::first\nfailed: {text.replace('m::', '?')} m::second\nignored m::third\n"
    found = read_log(log, runner._TITLE, {"m::first", "m::second", "m::third"}.__contains__)
    assert [outcome for _, outcome, _ in found] == ["passed", "failed", "skipped"]
