"""What fuzzing, or writing its properties and seeds, has turned up, each with its right result."""

from pathlib import Path

import pytest

from fuzz.inputs import sample
from support.workspaces import Bench, changed, codes
from verilane.contracts.config import ProjectConfig
from verilane.contracts.errors import UsageError
from verilane.native.providers.sse import EventStream
from verilane.policy.yaml_files import load_model, load_values
from verilane.verify.reporters.hooks.cargo import doctests
from verilane.verify.reporters.hooks.cargo.libtest import read_log
from verilane.verify.reporters.hooks.go.transcript import Transcript
from verilane.verify.reporters.junit_xml import Sources, parse_junit
from verilane.workspace.intake import take_patch


@pytest.fixture
def outcomes(tmp_path):
    sources = Sources(tmp_path, Path("/work"), Path("/scratch"))
    return lambda data: {key: case.outcome for key, case in parse_junit(data, sources).cases.items()}


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_server_sent_events_may_end_their_lines_in_three_ways(end):
    data, stream = b"data: a\ndata: b\n\ndata: c\n\n".replace(b"\n", end), EventStream()
    assert [event for byte in data for event in stream.feed(bytes([byte]))] == ["a\nb", "c"]


def test_two_names_without_a_rename_are_not_read_otherwise_than_by_git_in_silence(make_repo):
    bench = Bench(make_repo({"a": "x\n"}))
    patch = b"diff --git a/a b/a.new\n--- a/a\n+++ b/a.new\n@@ -1 +1 @@\n-x\n+y\n"
    taken = take_patch(bench.store, bench.base, patch)
    assert (changed(taken), codes(taken)) == (["a"], ["patch_repaired"])
    assert "`git apply` would rename it" in taken.findings[0].message


def test_a_test_without_any_name_counts(outcomes):
    assert outcomes(b"<testsuite><testcase><error/></testcase></testsuite>") == {"junit": "failed"}


@pytest.mark.parametrize("names", [("a", "a", "a #2"), ("a", "a #2", "a"), ("a #2", "a", "a")])
def test_a_title_that_looks_numbered_hides_no_failure(outcomes, names):
    case = '<testcase name="{}">{}</testcase>'.format
    found = outcomes(
        f"<testsuite>{''.join(map(case, names, ['<error/>', '<error/>', '']))}</testsuite>".encode()
    )
    assert list(found.values()) == ["failed", "failed", "passed"]


def test_two_of_nodes_tests_with_one_title_are_no_retry(outcomes):
    swapped = sample("node.xml").replace(b'name="waits"', b'name="adds"').replace(b"<skipped", b"<other")
    assert list(outcomes(swapped).values()) == ["passed", "failed", "passed"]


@pytest.mark.parametrize("seconds", [b".", b"1.2.3", b"9" * 400])
def test_a_go_result_with_no_real_time_is_mere_output(seconds):
    transcript = Transcript("false", {"TestA"}, lambda _: None)
    transcript.feed(b"\x16=== RUN   TestA\n\x16--- PASS: TestA (%ss)\n" % seconds)
    assert transcript.tests["TestA"].outcome == ""


@pytest.mark.parametrize(
    "title", ["a\0.rs - f (line 1)", f"a.rs - f (line {'9' * 5000})"], ids=["nul", "long"]
)
def test_an_impossible_doctest_is_passed_over(title):
    assert list(read_log(f"ok {title}\n", doctests._TITLE, bool)) == []


@pytest.mark.parametrize(
    "text",
    ["%YAML 1.9\n---\n", 'checks: "\\U7fffffff"', 'checks: "\\Uffffffff"', f"version: {'9' * 5000}"],
    ids=range(4),
)
def test_settings_that_trip_the_yaml_library_are_refused(text):
    with pytest.raises(UsageError, match=r"^verilane\.yaml"):
        load_model(text.encode(), ProjectConfig, "verilane.yaml")


@pytest.mark.parametrize(
    "text", ["!!bool maybe", "!!int ''", "2020-13-45", "!!timestamp x", "? {a: []}\n: 1"]
)
def test_values_that_trip_the_yaml_library_are_refused(text):
    with pytest.raises(UsageError, match=r"^script.*not valid YAML"):
        load_values(text, "script", "bad_script")
