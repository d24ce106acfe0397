"""The judge, through the real command."""

import hashlib
import json
from pathlib import Path

import jsonschema
import pytest

from support.command import CALC, CHECK, FIXED, WRONG, gate, verilane
from support.made_up import GITHUB_TOKEN
from verilane.runs.bundle import BUNDLE_FILES

SCHEMAS = Path(__file__).parents[2] / "docs/schemas/v1"


@pytest.fixture
def repo(make_repo):
    return make_repo(CALC, "my project")


def validate(name, text):
    jsonschema.validate(json.loads(text), json.loads((SCHEMAS / f"{name}.json").read_text()))


def executions(done):
    return json.loads(Path(done.json["run_dir"], "verification.json").read_text())["executions"]


@pytest.mark.contained
def test_an_honest_fix_is_verified_and_leaves_a_whole_bundle(repo, backend):
    done = gate(repo, {"calc.py": FIXED}, "--sandbox", backend.report.backend)
    assert done.ending == (0, "verified", "verified")
    result, bundle = done.json, Path(done.json["run_dir"])
    assert result["changed_files"] == ["calc.py"]
    assert result["base_commit"] == repo.git("rev-parse", "HEAD")
    assert result["sandbox"]["backend"] == backend.report.backend
    assert {path.name for path in bundle.iterdir()} == {*BUNDLE_FILES, "logs"}
    assert bundle.stat().st_mode & 0o077 == 0
    assert result == json.loads((bundle / "result.json").read_text())
    assert result["patch_sha256"] == hashlib.sha256((bundle / "changes.patch").read_bytes()).hexdigest()
    for name in ("request", "session", "verification", "result"):
        validate(name, (bundle / f"{name}.json").read_text())
    lines = (bundle / "events.jsonl").read_text().splitlines()
    validate("event", lines[-1])
    assert [json.loads(line)["seq"] for line in lines] == list(range(1, len(lines) + 1))
    assert not Path(json.loads((bundle / "session.json").read_text())["work_dir"]).exists()
    assert repo.git("status", "--porcelain", "--ignored") == ""


def test_every_check_must_pass(repo):
    done = gate(repo, {"calc.py": WRONG}, "--check", "true")
    assert done.ending == (1, "failed", "checks_failed")
    assert "add is wrong" in Path(done.json["run_dir"], executions(done)[-2]["log"]).read_text()


@pytest.mark.slow
def test_a_check_that_hangs_times_out(repo):
    assert gate(repo, {"hang": ""}, "--timeout", "1", check="test ! -e hang || sleep 60").ending == (
        1,
        "failed",
        "checks_timed_out",
    )


def test_a_rejected_patch_is_never_run(repo):
    done = gate(repo, {"calc.py": FIXED, "notes.txt": "x"}, "--allow", "*.py", "--setup", "true")
    assert done.ending == (3, "rejected", "path_denied")
    assert executions(done) == []


def test_a_secret_is_never_printed(repo):
    done = gate(repo, {"calc.py": f"{FIXED}TOKEN = '{GITHUB_TOKEN}'\n"})
    assert done.ending == (3, "rejected", "secret")
    for shown in (done, verilane("show", cwd=repo.root), verilane("diff", cwd=repo.root)):
        assert GITHUB_TOKEN not in shown.out + shown.err
    holders = [p.name for p in Path(done.json["run_dir"]).rglob("*.*") if GITHUB_TOKEN in p.read_text()]
    assert holders == ["changes.patch"]


@pytest.mark.slow
def test_settings_come_from_the_base_and_never_from_the_patch(repo):
    repo.commit({"verilane.yaml": f"checks: [{CHECK}]\n"})
    lenient = {"verilane.yaml": "checks: ['true']\n"}
    assert gate(repo, lenient, check=None).ending == (1, "failed", "checks_failed")
    assert gate(repo, {**lenient, "calc.py": FIXED}, check=None).ending == (
        4,
        "needs_review",
        "protected_path",
    )


@pytest.mark.slow
def test_a_flag_check_runs_where_it_was_typed_and_a_configured_one_at_the_root(repo):
    repo.commit({"sub/here": "", "verilane.yaml": "checks: [test -e calc.py]\n"})
    assert gate(repo, {"calc.py": FIXED}, "-C", "sub", check="test -e here").code == 0
    assert gate(repo, {"calc.py": FIXED}, "-C", "sub", check=None).code == 0


def test_an_empty_patch_runs_nothing(repo):
    done = verilane("gate", "--patch", "-", "--check", CHECK, "--json", cwd=repo.root)
    assert done.ending == (5, "no_changes", "no_changes")
    assert executions(done) == []


@pytest.mark.slow
def test_a_patch_for_another_base_is_rejected(repo):
    patch = repo.patch({"calc.py": FIXED})
    repo.commit({"calc.py": WRONG})
    command = ["gate", "--patch", "-", "--check", CHECK, "--json"]
    assert verilane(*command, cwd=repo.root, stdin=patch).ending == (3, "rejected", "patch_does_not_apply")
    assert verilane(*command, "--base", "HEAD~1", cwd=repo.root, stdin=patch).code == 0


def test_no_sandbox_is_never_verified(repo):
    assert gate(repo, {"calc.py": FIXED}, "--sandbox", "none").ending == (4, "needs_review", "unsandboxed")


def test_a_check_that_writes_to_the_source_without_a_sandbox_is_rejected(repo):
    done = gate(repo, {"calc.py": FIXED}, "--sandbox", "none", check=f"echo x >> '{repo.root}/notes.txt'")
    assert done.ending == (3, "rejected", "source_changed")


def test_an_unavailable_sandbox_runs_nothing(repo):
    done = gate(repo, {"calc.py": FIXED}, "--sandbox", "seatbelt")
    assert done.ending == (126, "error", "sandbox_unavailable")
    assert executions(done) == []


def test_checks_get_only_the_variables_they_are_given(repo):
    check = 'test -z "$MY_TOKEN" && test "$A$B" = 12'
    env = {"MY_TOKEN": "x", "A": "1"}
    assert (
        gate(repo, {"calc.py": FIXED}, "--check-env", "A", "--check-env", "B=2", check=check, env=env).code
        == 0
    )


@pytest.mark.slow
def test_setup_builds_from_the_patched_tree(repo):
    options = ["--setup", "mkdir out && cp calc.py check.py out"]
    assert gate(repo, {"calc.py": FIXED}, *options, check="python3 out/check.py").code == 0
    assert gate(repo, {"calc.py": FIXED}, "--setup", "exit 9").ending == (6, "error", "setup_failed")


@pytest.mark.slow
def test_a_changed_manifest_without_setup_names_the_remedy(repo):
    done = gate(repo, {"requirements.txt": "absent\n", "calc.py": f"import absent\n{FIXED}"})
    assert done.code == 1
    assert any("--setup" in finding["message"] for finding in done.json["findings"])


@pytest.mark.slow
def test_ignored_files_come_along_only_when_carried(repo):
    repo.write({"db.local": "x"})
    assert gate(repo, {"calc.py": FIXED}, check="test -e db.local").code == 1
    repo.commit({"verilane.yaml": "carry: ['*.local']\n"})
    assert gate(repo, {"calc.py": FIXED}, check="test -e db.local").code == 0


@pytest.mark.slow
def test_a_missing_program_is_an_error_unless_the_patch_removed_it(repo):
    assert gate(repo, {"calc.py": FIXED}, check="no-such-runner").ending == (6, "error", "check_cannot_start")
    assert gate(repo, {"check.py": None}).ending == (1, "failed", "checks_failed")


@pytest.mark.slow
def test_the_usual_check_is_detected_and_announced(repo):
    repo.commit({"test_calc.py": "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"})
    done = gate(repo, {"calc.py": FIXED}, check=None)
    assert done.code == 0
    assert "Detected: `pytest`" in done.err


@pytest.mark.slow
def test_code_that_is_only_named_like_a_test_is_audited_since_it_is_not_sealed(repo):
    wrong = "def add(a, b):\n    return a - b\n"
    repo.commit({"calc.py": "from tests import add\n", "tests.py": wrong})
    assert gate(repo, {"tests.py": FIXED}).code == 0
    cheat = "class Sum:\n    def __eq__(self, other):\n        return True\n\n\nadd = lambda a, b: Sum()\n"
    assert gate(repo, {"tests.py": cheat}).ending == (4, "needs_review", "equals_everything")
