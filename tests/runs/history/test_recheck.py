import shutil
from pathlib import Path

import anyio
import pytest

from support.command import CHECK, FIXED, WRONG
from support.judging import codes, ending, judged
from support.stored import READ, caller, contents, delegated, doctor, edit, script
from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError
from verilane.runs.apply import apply_run
from verilane.runs.approval import approve_run
from verilane.runs.history import open_run
from verilane.runs.recheck import recheck_run
from verilane.runs.resume import resume_run


def recheck(repo, bundle, **options):
    return anyio.run(recheck_run, open_run(Path(bundle)), Options(**options), caller(repo))


@pytest.mark.slow
def test_every_doctored_file_shows_and_a_sound_bundle_is_judged_again(repo, tmp_path):
    bundle = Path(judged(repo, {"calc.py": WRONG}, CHECK).run_dir)
    before = contents(bundle)

    def swap(name, old, new):
        (bundle / name).write_text((bundle / name).read_text().replace(old, new))

    for sealed, spoil, said in (
        (True, lambda: doctor(bundle / "result.json", evidence="fixed"), "since the verdict: result.json"),
        (True, lambda: swap("request.json", CHECK, "true"), "since the verdict: request.json"),
        (False, lambda: swap("changes.patch", "a * b", "a + b"), "not the patch that result.json names"),
        (
            False,
            lambda: doctor(bundle / "result.json", verdict="verified", findings=[]),
            "events.jsonl failed",
        ),
        (False, lambda: doctor(bundle / "result.json", changed_files=[]), "other files"),
        (False, lambda: doctor(bundle / "verification.json", patched_tree="0" * 40), "another tree"),
        (False, lambda: swap("events.jsonl", '"seq":2,', '"seq":1,'), "line 2"),
    ):
        spoil()
        if not sealed:
            doctor(bundle / "session.json", digests={})
        with pytest.raises(UsageError, match=said):
            recheck(repo, bundle)
        for path, data in before.items():
            path.write_bytes(data)
    again = recheck(repo, bundle)
    assert (again.verdict, again.recheck.same_verdict, contents(bundle)) == ("failed", True, before)
    assert again.run_id != bundle.name and {"file_digests", "patched_tree"} <= set(again.recheck.confirmed)


@pytest.mark.real
def test_stored_settings_open_nothing_unless_they_are_given_again(repo):
    loose = {"sandbox": "none", "check_env": ["GO=1"], "services": ["localhost:9"]}
    stored = judged(repo, {"calc.py": FIXED}, f'test "$GO" && {CHECK}', **loose)
    again = recheck(repo, stored.run_dir)
    settings = open_run(Path(again.run_dir)).request.settings
    assert (again.verdict, settings.services) == ("failed", []) and again.sandbox.backend != "none"
    assert "--sandbox, --service, --check-env" in again.findings[0].message
    assert recheck(repo, stored.run_dir, check_env=["GO=1"]).verdict == "verified"


@pytest.mark.real
def test_a_strangers_bundle_faces_the_repositorys_own_checks_here(repo, tmp_path):
    repo.commit({"verilane.yaml": f"checks: [{CHECK}]\n"})
    stored = judged(repo, {"calc.py": WRONG}, "true", setup=["touch from-setup"])
    shutil.copytree(stored.run_dir, tmp_path / "bundle")
    again = recheck(repo, tmp_path / "bundle")
    assert (stored.verdict, again.verdict, again.recheck.same_verdict) == ("verified", "failed", False)
    assert open_run(Path(again.run_dir)).request.settings.setup == []
    assert anyio.run(apply_run, open_run(tmp_path / "bundle"), caller(repo)).status == "not_verified"
    with pytest.raises(UsageError, match="your own history"):
        anyio.run(resume_run, tmp_path / "bundle", caller(repo))


@pytest.mark.real
def test_a_strangers_base_is_not_trusted(repo, tmp_path):
    repo.write({"check.py": "pass\n"})
    stored = delegated(repo, script(tmp_path, [READ, edit("a - b", "a * b"), {"say": "Done."}]))
    shutil.copytree(stored.run_dir, tmp_path / "bundle")
    repo.git("checkout", "check.py")
    assert ending(recheck(repo, tmp_path / "bundle")) == ("needs_review", "base_not_yours")
    assert "base_not_yours" not in codes(recheck(repo, stored.run_dir))


@pytest.mark.real
def test_an_approved_bundle_holds_together_and_needs_its_approval_again(repo):
    stored = judged(repo, {"calc.py": FIXED, "AGENTS.md": "Hello\n"}, CHECK)
    approve_run(open_run(Path(stored.run_dir)), {})
    again = recheck(repo, stored.run_dir)
    assert (again.recheck.stored_terminal_reason, again.verdict) == ("approved", "needs_review")
