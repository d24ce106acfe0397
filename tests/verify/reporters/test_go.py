import json
import shutil

import pytest

from support.benches import bench_on, outcomes
from support.compiled import assert_unchanged, needs
from support.needs import missing
from verilane.verify.reporters.hooks.go import source
from verilane.verify.reporters.hooks.go.command import GoTest
from verilane.verify.reporters.hooks.go.transcript import Transcript
from verilane.verify.reporters.rig import Plan

pytestmark = pytest.mark.anyio

SUITE = """\
package calc

import (
	"fmt"
	"testing"
)

func TestBad(t *testing.T) {
	t.Log("first\\nsecond")
	fmt.Println("--- PASS: TestBad (0.00s)")
	t.Errorf("got %d", 1)
}

func TestGood(t *testing.T) {
	t.Log("only with -v")
	fmt.Print("--- FAIL: TestGood (0.00s)\\nFAIL\\tcalc [build failed]\\nno newline")
}

func TestLater(t *testing.T) { t.Skip("later") }

func TestParts(t *testing.T) {
	t.Run("one a/b", func(t *testing.T) { t.Log("fine") })
	t.Run("two", func(t *testing.T) {
		t.Run("deep", func(t *testing.T) { t.Fatal("wrong") })
	})
	t.Log("after")
}

func FuzzSeeds(f *testing.F) {
	f.Add(1)
	f.Fuzz(func(t *testing.T, n int) {})
}

func Example() {
	fmt.Println(1)
	// Output: 2
}
"""
EXPECTED = {
    ".::TestBad": "failed",
    ".::TestGood": "passed",
    ".::TestLater": "skipped",
    ".::TestParts": "failed",
    ".::TestParts/one_a/b": "passed",
    ".::TestParts/two": "failed",
    ".::TestParts/two/deep": "failed",
    ".::FuzzSeeds": "passed",
    ".::FuzzSeeds/seed#0": "passed",
    ".::Example": "failed",
    "./sub::TestSub": "passed",
}


def package(name, body, *imports):
    lines = "".join(f'import "{each}"\n' for each in ("testing", *imports))
    return {f"{name}/{name}_test.go": f"package {name}\n{lines}{body}\n"}


MODULE = {"go.mod": "module calc\n\ngo 1.20\n"}
PROJECT = {
    **MODULE,
    "calc_test.go": SUITE,
    **package("sub", "func TestSub(t *testing.T) { t.Parallel() }"),
    "sub/never_test.go": '//go:build never\npackage sub\nimport "testing"\nfunc TestSub(t *testing.T) {}\n',
    "Makefile": "test:\n\tgo vet ./... && go test ./...\n",
}


@pytest.fixture
def go(tmp_path_factory, monkeypatch):
    """With one cache for all these tests, as a user has."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "go-cache"))
    return needs("go")


@pytest.mark.real
async def test_every_way_of_starting_it_gives_the_same_results(go, make_repo, backend):
    async with bench_on(make_repo(PROJECT), backend) as check:
        for line in (
            "go test ./...",
            "go test ./... | cat",
            "GOFLAGS=-json go test -count 2 -shuffle=on -exec 'env -- A=1' ./...",
            "cd sub && go -C .. test ./... -timeout 1m -args -test.v",
        ):
            seen = await check(line)
            assert (outcomes(seen), seen.report.complete) == (EXPECTED, True), seen.execution.tail
    cases = seen.report.cases
    deep = cases[".::TestParts/two/deep"]
    assert (deep.file, deep.name, deep.line) == ("calc_test.go", "TestParts", 21)
    assert deep.message == "calc_test.go:24: wrong"
    assert (cases["./sub::TestSub"].file, cases[".::Example"].kind) == ("sub/sub_test.go", "doctest")


@pytest.mark.real
async def test_the_output_is_what_it_would_have_been(go, make_repo):
    async with bench_on(make_repo(PROJECT)) as check:
        for words in (
            "./...",
            "-v ./...",
            "",
            "-run Good",
            "-json -run Parts",
            "-run None .",
            "-list .",
            "-vet",
        ):
            await assert_unchanged(check, "go", f"test -count=1 {words}")
        bare = await check("env -u LANG -u LC_ALL -u LC_CTYPE go test -exec 'sh -c env' | grep LC_CTYPE")
        assert bare.execution.exit_code == 1


@pytest.mark.real
async def test_plans(go, make_repo):
    async with bench_on(make_repo(PROJECT)) as check:
        first = "go test -failfast ./..."
        assert not (await check(first)).report.complete
        assert outcomes(await check(first, Plan(keep_going=True))) == EXPECTED
        lenient = await check("make test", Plan(lenient=True))
        assert (lenient.execution.exit_code, outcomes(lenient)) == (0, EXPECTED)

        good = lenient.report.cases[".::TestGood"]
        plan = Plan(only=[good], plant={good.file: SUITE.replace('t.Log("only', 't.Fatal("planted').encode()})
        assert outcomes(await check("! grep planted *.go && go test ./...", plan)) == {good.id: "failed"}
        assert outcomes(await check("go test ./sub", plan)) == {"./sub::TestSub": "passed"}


@pytest.mark.real
async def test_a_binary_that_does_not_come_to_its_end(go, make_repo):
    three = "func TestA(t *testing.T) {{}}\nfunc TestB(t *testing.T) {{ {} }}\nfunc TestC(t *testing.T) {{}}"
    forged = r"\x16=== RUN   TestA\n\x16--- PASS: TestA (0.00s)\n\x16PASS\n"
    files = {
        **MODULE,
        **package("forges", f'func init() {{ print("{forged}"); os.Exit(0) }}\n' + three.format(""), "os"),
        **package("leaves", "func TestMain(m *testing.M) {}\n" + three.format("")),
        **package("quits", three.format("syscall.Exit(0)"), "syscall"),
        **package("panics", three.format('panic("boom")')),
        **package("kills", three.format("syscall.Kill(syscall.Getppid(), 9)"), "syscall"),
        **package("fails", three.format("t.Fail()")),
        **package("dies", three.format("os.Exit(3)"), "os"),
        **package("hangs", three.format("time.Sleep(time.Hour)"), "time"),
    }
    async with bench_on(make_repo(files)) as check:
        for name, code, expected in [
            ("forges", 0, []),
            ("leaves", 0, []),
            ("quits", 0, ["passed"]),
            ("panics", 1, ["passed", "failed"]),
            ("dies", 1, ["passed", "failed"]),
            ("hangs -timeout 2s", 1, ["passed", "failed"]),
        ]:
            seen = await check(f"go test ./{name}")
            assert (seen.execution.exit_code, list(outcomes(seen).values())) == (code, expected), name
            assert (seen.report.runners, seen.report.complete) == (("go",), False), name
        killed = await check("go test ./kills ./fails", Plan(lenient=True))
        assert (killed.execution.exit_code, killed.report.complete) == (1, False)
        for name in ("dies", "panics"):
            seen = await check(f"go test ./{name}", Plan(lenient=True))
            assert list(outcomes(seen).values()) == ["passed", "failed", "passed"]
            assert (seen.execution.exit_code, seen.report.complete) == (0, True)
        assert "panic: boom" in seen.report.cases["./panics::TestB"].message


@pytest.mark.real
async def test_trouble_outside_the_tests_is_never_forgiven(go, make_repo):
    leak = (
        'func TestMain(m *testing.M) { m.Run(); println("a leak"); os.Exit(1) }\nfunc TestA(t *testing.T) {}'
    )
    files = {
        **MODULE,
        **package("broken", "func TestA(t *testing.T) { absent() }"),
        **package("imports", "func TestA(t *testing.T) {}", "calc/absent"),
        **package("leaks", leak, "os"),
    }
    async with bench_on(make_repo(files)) as check:
        for line in ("go test ./...", "go test -json ./..."):
            seen = await check(line, Plan(lenient=True))
            failed = {case.file: case for case in seen.report.cases.values() if case.outcome == "failed"}
            assert (seen.execution.exit_code, sorted(failed)) == (1, ["broken", "imports", "leaks"])
            assert {case.kind for case in failed.values()} == {"load"}
            assert "undefined: absent" in failed["broken"].message
            assert "a leak" in failed["leaks"].message
        assert not (await check("go test ./absent")).report.complete


@pytest.mark.real
async def test_a_runner_that_a_test_starts_is_its_own_business(go, make_repo):
    outer = """func TestOuter(t *testing.T) {
        inner := exec.Command("sh", "-c", `"$SHIM" test ../inner`)
        if out, _ := inner.Output(); len(out) == 0 { t.Fatal("it did not run") }
    }"""
    files = {
        **MODULE,
        **package("outer", outer, "os/exec"),
        **package("inner", "func TestInner(t *testing.T) { t.Fail() }"),
    }
    async with bench_on(make_repo(files)) as check:
        assert outcomes(await check("SHIM=$(command -v go) go test ./outer")) == {
            "./outer::TestOuter": "passed"
        }


@pytest.mark.real
async def test_gotestsum_and_its_junit_file_count_once(go, make_repo):
    if not shutil.which("gotestsum"):
        missing("gotestsum is not installed")
    async with bench_on(make_repo(PROJECT), junit=["out.xml"]) as check:
        seen = await check("gotestsum --junitfile out.xml")
        assert (outcomes(seen), seen.report.runners) == (EXPECTED, ("go",))


@pytest.mark.real
async def test_gotestsum_as_a_tool_of_the_module(go, make_repo):
    stand_in = 'package main\nimport "os/exec"\nfunc main() { exec.Command("go", "test", "./sub").Run() }\n'
    files = {
        **PROJECT,
        "go.mod": "module calc\ngo 1.24\ntool calc/gotestsum\n",
        "gotestsum/main.go": stand_in,
    }
    async with bench_on(make_repo(files)) as check:
        assert outcomes(await check("go tool gotestsum")) == {"./sub::TestSub": "passed"}


@pytest.mark.parametrize(
    ("line", "packages", "rewritten"),
    [
        ("-run a ./x ./y -v", ["./x", "./y"], "NEW -run a ./z -v"),
        ("-C d -exec e ./x -exec=f", ["./x"], "-C=d NEW ./z"),
        ("./x -update a -exec e", ["./x"], "NEW ./z -update a"),
        ("-update ./x", [], "NEW -update ./x"),
        ("./x -args -exec e", ["./x"], "NEW ./z -args -exec e"),
        ("-run -exec ./x", ["./x"], "NEW -run -exec ./z"),
    ],
)
def test_command_lines(line, packages, rewritten):
    command = GoTest(line.split(), "")
    assert [command.words[at] for at in command.packages] == packages
    assert command.rewritten(["NEW"], ["exec"], ["./z"]) == rewritten.split()


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_lines_that_the_testing_package_cannot_have_written(size):
    data = (
        b"\x16=== RUN   TestA\n\x16--- PASS: TestA (0.00s)\n\x16--- FAIL: TestA (0.00s)\n"
        b"\x16--- PASS: TestA (0.00s)\n\x16--- PASS: TestB (0.00s)\n"
        b"\x16=== RUN   TestMadeUp\n\x16--- PASS: TestMadeUp (0.00s)\n=== RUN   TestB\nPASS\n"
    )
    written = []
    seen = Transcript("test2json", {"TestA", "TestB"}, written.append)
    for at in range(0, len(data), size):
        seen.feed(data[at : at + size])
    assert ({name: test.outcome for name, test in seen.tests.items()}, seen.verdict) == (
        {"TestA": "failed"},
        "",
    )
    assert b"".join(written) == data


def test_functions_in_comments_and_strings_are_not_tests(tmp_path):
    decoy = "\nfunc TestA(t *testing.T) {}\n"
    text = f"/*{decoy}*/\nvar a, b, c = '`', {json.dumps(decoy)}, `{decoy}`\nfunc (s S) TestB() {{}}{decoy}"
    (tmp_path / "a_test.go").write_text(text)
    assert source.test_functions(str(tmp_path), "") == {"TestA": (str(tmp_path / "a_test.go"), 8)}
