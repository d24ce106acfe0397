from pathlib import Path

import pytest

from support.command import BROKEN, CALC, CHECK, FIXED, WRONG, gate, verilane


@pytest.fixture
def repo(make_repo):
    return make_repo(CALC)


def apply(repo, *args):
    return verilane("apply", "--json", *args, cwd=repo.root)


def test_applies_once_and_leaves_the_index_alone(repo):
    run_id = gate(repo, {"calc.py": FIXED, "new.txt": "x"}).json["run_id"]
    repo.git_bytes("apply", "--check", stdin=verilane("diff", run_id[-6:], cwd=repo.root).out.encode())
    done = apply(repo, run_id)
    assert (done.code, done.json["status"], done.json["recheck"]) == (0, "applied", None)
    assert repo.git("status", "--porcelain").splitlines() == ["M calc.py", "?? new.txt"]
    assert apply(repo).json["status"] == "already_applied"


@pytest.mark.slow
def test_an_unverified_patch_takes_force(repo):
    gate(repo, {"calc.py": WRONG})
    refused = apply(repo)
    assert (refused.code, refused.json["error"]["code"], repo.read("calc.py")) == (2, "not_verified", BROKEN)
    assert (apply(repo, "--force").code, repo.read("calc.py")) == (0, WRONG)


@pytest.mark.slow
def test_a_conflict_changes_nothing(repo):
    gate(repo, {"calc.py": FIXED, "notes.txt": "patched\n"})
    repo.write({"notes.txt": "mine\n"})
    done = apply(repo, "--force")
    assert (done.code, done.json["conflicts"]) == (1, ["notes.txt"])
    assert (repo.read("calc.py"), repo.read("notes.txt")) == (BROKEN, "mine\n")


@pytest.mark.slow
def test_a_moved_tree_is_verified_again(repo):
    run_id = gate(repo, {"calc.py": FIXED}).json["run_id"]
    repo.commit({"check.py": CALC["check.py"] + "assert add(1, 1) == 3\n"})
    done = apply(repo)
    assert (done.code, done.json["status"], repo.read("calc.py")) == (1, "not_verified", BROKEN)
    repo.write({"check.py": CALC["check.py"] + "assert add(1, 1) == 2\n"})
    assert (apply(repo, run_id).code, repo.read("calc.py")) == (0, FIXED)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "flags", "reason"),
    [
        (f"checks: [{CHECK}, grep -q documented calc.py]", [], "checks_failed"),
        (f"checks: {CHECK}\ndeny: calc.py", ["--check", CHECK], "path_denied"),
        (f"checks: {CHECK}\nallow: notes.txt", [], "path_denied"),
        ("checks: exit 1\nallow: notes.txt", ["--check", CHECK, "--allow", "*.py"], "verified"),
        ("timeout: 600", [], "verified"),
    ],
)
def test_a_moved_tree_is_judged_by_its_own_settings_and_the_runs_flags(repo, settings, flags, reason):
    repo.commit({"verilane.yaml": f"checks: {CHECK}\n"})
    repo.write({"calc.py": FIXED})
    assert verilane("gate", "--worktree", *flags, cwd=repo.root).code == 0
    repo.commit({"calc.py": BROKEN, "verilane.yaml": settings})
    assert apply(repo).json["recheck"]["terminal_reason"] == reason
    assert repo.read("calc.py") == (FIXED if reason == "verified" else BROKEN)


@pytest.mark.slow
def test_a_patch_edited_after_its_verdict_is_refused(repo):
    patch = Path(gate(repo, {"calc.py": FIXED}).json["run_dir"], "changes.patch")
    patch.write_text(patch.read_text().replace("a + b", "a * b"))
    assert apply(repo, "--force").json["error"]["code"] == "bundle_damaged"


@pytest.mark.slow
def test_a_bundle_that_lacks_a_file_is_incomplete(repo):
    Path(gate(repo, {"calc.py": FIXED}).json["run_dir"], "events.jsonl").unlink()
    assert apply(repo).json["error"]["code"] == "bundle_incomplete"


@pytest.mark.slow
def test_last_never_reaches_into_another_repository(repo, make_repo):
    gate(repo, {"calc.py": FIXED})
    assert apply(make_repo(CALC, "other")).json["error"]["code"] == "unknown_run"
    assert repo.read("calc.py") == BROKEN
