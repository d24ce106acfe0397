"""What a limit does to the verdict, wherever it is reached."""

import json
import shutil
from pathlib import Path

import pytest

from support.command import CALC, CHECK
from support.judging import BROKEN, FIXED, SUITE, TESTS, UNITTEST, codes, ending, judged
from support.needs import missing
from support.repos import write

pytestmark = pytest.mark.slow
HOG = "import time\nheld = b'x' * 3 * 10**8\ntime.sleep(30)\n"
FLOOD = "print('x' * 3 * 10**6, flush=True)\n"
NOISY = f"def add(a, b):\n    {FLOOD}    return a + b\n\n\ndef neg(a):\n    return -a\n"


def message(result, code):
    return next(finding.message for finding in result.findings if finding.code == code)


def test_a_runaway_fails_with_the_limit_and_its_flag_and_is_not_retried(make_repo):
    result = judged(make_repo(SUITE), {"calc.py": FIXED + HOG}, memory_limit="200M", retry_flaky=2)
    assert ending(result) == ("failed", "checks_over_limit")
    assert message(result, "checks_over_limit") == (
        f"`{UNITTEST}` used more than 200 MB of memory, and was stopped. "
        "If it needs that much, raise --memory-limit."
    )
    executions = json.loads(Path(result.run_dir, "verification.json").read_text())["executions"]
    assert [each["overrun"] for each in executions] == [None, {"resource": "memory", "allowed": 2 * 10**8}]


def test_setup_has_the_same_limits(make_repo):
    result = judged(make_repo(SUITE), {"calc.py": FIXED}, setup=["seq 1000000"], output_limit="1M")
    assert ending(result) == ("error", "setup_failed")
    assert "raise --output-limit" in message(result, "setup_failed")


def test_a_base_that_was_stopped_is_no_evidence_and_is_not_cached(make_repo):
    repo = make_repo(SUITE | {"calc.py": NOISY})
    assert judged(repo, {"calc.py": FIXED}).checks[0].passed_on_base
    for _ in range(2):
        result = judged(repo, {"calc.py": FIXED}, output_limit="1M")
        assert (result.verdict, result.evidence, codes(result)) == ("verified", "none", ["base_over_limit"])
        assert not result.checks[0].baseline_cached


def test_a_cured_hang_is_verified_where_there_are_no_tests_to_lose(make_repo):
    repo = make_repo(CALC | {"calc.py": f"import time\ntime.sleep(600)\n{FIXED}"})
    result = judged(repo, {"calc.py": FIXED}, CHECK, timeout=5)
    assert (result.verdict, result.evidence) == ("verified", "fixed")


def test_a_new_test_that_is_stopped_on_the_base_is_no_evidence(make_repo):
    quiet = "def greet():\n    pass\n"
    files = {"lib.py": quiet.replace("pass", FLOOD), "test.sh": "true\n", ".gitignore": "__pycache__/\n"}
    patch = {"lib.py": quiet, "test.sh": "python3 -c 'import lib; lib.greet()'\n"}
    result = judged(make_repo(files), patch, "sh test.sh", output_limit="1M")
    executions = json.loads(Path(result.run_dir, "verification.json").read_text())["executions"]
    assert [each["stage"] for each in executions if each["overrun"]] == ["new_tests"]
    assert result.evidence == "none"


def test_a_canary_that_was_stopped_has_not_been_caught(make_repo):
    check = f"{UNITTEST} || seq 1000000"
    result = judged(
        make_repo(SUITE | {"calc.py": FIXED}), {"calc.py": FIXED + "\n"}, check, output_limit="1M"
    )
    assert (ending(result), result.checks[0].canary) == (("needs_review", "checks_over_limit"), None)
    assert message(result, "checks_over_limit").startswith("With a planted failure")


def test_a_sealed_run_that_was_stopped_is_not_verified(make_repo):
    repo = make_repo(SUITE | {"test_calc.py": TESTS + "\n\n" + FLOOD})
    result = judged(repo, {"calc.py": FIXED, "test_calc.py": TESTS}, output_limit="1M")
    assert result.verdict == "needs_review"
    assert "raise --output-limit" in message(result, "checks_over_limit")


def test_hidden_tests_that_were_stopped_have_not_passed_and_are_not_retried(make_repo, tmp_path):
    write(tmp_path / "hidden", {"test_more.py": TESTS + "\n\n" + FLOOD})
    options = {"hidden_tests": str(tmp_path / "hidden"), "output_limit": "1M", "retry_flaky": 2}
    result = judged(make_repo(SUITE), {"calc.py": BROKEN.replace("a - b", "b + a")}, **options)
    assert ending(result) == ("failed", "hidden_tests_failed")
    executions = json.loads(Path(result.run_dir, "verification.json").read_text())["executions"]
    assert [each["stage"] for each in executions].count("hidden") == 1
    assert "raise --output-limit" in message(result, "checks_over_limit")


@pytest.mark.real
@pytest.mark.parametrize("sandbox", ["bwrap", "landlock"])
def test_programs_that_reserve_terabytes_pass_under_a_small_limit(make_repo, sandbox):
    for program in ("gcc", "node"):
        if not shutil.which(program):
            missing(f"{program} is not installed")
    files = {
        "a.c": "#include <unistd.h>\nint main(void) { return usleep(300000); }\n",
        "a.js": "const held = new WebAssembly.Memory({initial: 1});\nsetTimeout(() => held, 300);\n",
    }
    check = "gcc -fsanitize=address a.c -o $TMPDIR/a && ASAN_OPTIONS=detect_leaks=0 $TMPDIR/a && node a.js"
    result = judged(
        make_repo(files), {"notes": "x"}, check, memory_limit="150M", process_limit=8, sandbox=sandbox
    )
    assert result.verdict == "verified", result.findings
