"""Where reports go, and what they say when a command ends badly."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from junitparser import JUnitXml

from support.command import CALC, CHECK, FIXED, VERILANE, WRONG, environment, gate, verilane
from support.fake_cli import install_fake_codex
from support.made_up import GITHUB_TOKEN
from verilane.cli.formats.publish import reserve
from verilane.contracts.errors import UsageError
from verilane.runs.plan import open_site

REPORTS = ["--sarif", "out/r.sarif", "--junit=r.xml", "--markdown", "r.md"]


@pytest.fixture
def repo(make_repo):
    return make_repo(CALC)


def told(repo):
    """The verdict and its reason, if all three reports agree on them."""
    facts = json.loads(repo.read("out/r.sarif"))["runs"][0]["properties"]
    verdict, reason = facts["verdict"], facts["terminal_reason"]
    suite = next(iter(JUnitXml.fromfile(str(repo.root / "r.xml"))))
    assert {("verdict", verdict), ("terminal_reason", reason)} <= {
        (p.name, p.value) for p in suite.properties()
    }
    assert f"## Verilane: `{verdict}`" in repo.read("r.md")
    return verdict, reason


@pytest.mark.slow
def test_reports_in_the_repository_are_no_change_and_never_outlive_their_run(repo, tmp_path):
    repo.write({"calc.py": FIXED})
    actions = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary.md")}
    done = verilane("gate", "--worktree", "--check", CHECK, "--json", *REPORTS, cwd=repo.root, env=actions)
    assert done.ending == (0, "verified", "verified")
    assert done.json["changed_files"] == ["calc.py"]
    assert told(repo) == ("verified", "verified")
    assert "\n::notice title=Verilane%3A verified::" in done.err
    assert (tmp_path / "summary.md").read_text().strip() == repo.read("r.md").strip()

    done = verilane("gate", "--no-such-flag", "--json", *REPORTS, cwd=repo.root, env=actions)
    assert (done.code, done.json["error"]["code"]) == (2, "bad_usage")
    assert told(repo) == ("error", "bad_usage")
    assert "\n::error " in done.err


def test_only_a_report_as_it_was_written_is_left_out_of_a_snapshot(repo):
    reserve({"markdown": repo.root / "r.md", "junit": repo.root / "r.xml"}, as_json=False)
    repo.write({"copy.md": repo.read("r.md"), "r.xml": repo.read("r.xml") + "mine"})
    with open_site(repo.root) as site:
        assert site.store.files(site.store.snapshot().tree).keys() - CALC.keys() == {"copy.md", "r.xml"}


def test_a_path_that_cannot_take_a_report_is_refused_and_left_alone(repo, tmp_path):
    (tmp_path / "outside").mkdir()
    (repo.root / "link.md").symlink_to(tmp_path / "outside/file")
    (repo.root / "linked").symlink_to(tmp_path / "outside")
    repo.commit()
    for name in ("notes.txt", "link.md", "linked/r.md", "notes.txt/r.md", "."):
        with pytest.raises(UsageError) as refused:
            reserve({"markdown": repo.root / name}, as_json=False)
        assert refused.value.code == "report_unwritable", name
    same = tmp_path / "outside/same"
    for files, inputs in [
        ({"junit": same, "sarif": same}, []),
        ({"junit": same}, [str(same)]),
        ({"junit": Path("--json")}, []),
    ]:
        with pytest.raises(UsageError, match="--"):
            reserve(files, as_json=False, inputs=inputs)
    assert repo.git("status", "--porcelain") == ""
    assert not os.listdir(tmp_path / "outside")


@pytest.mark.real
def test_an_unwritable_report_stops_the_gate_before_it_runs(repo):
    for flags in (["--sarif", "notes.txt/r.sarif"], ["--markdown", "/dev/stdout"]):
        done = gate(repo, {"calc.py": FIXED}, *flags)
        assert (done.code, list(done.json)) == (2, ["error"])
    assert not Path(os.environ["XDG_STATE_HOME"], "verilane/runs").exists()


@pytest.mark.real
def test_a_misread_command_line_overwrites_nothing_of_the_users(repo):
    repo.write({"mine.md": "mine"})
    assert verilane("gate", "--markdown", "mine.md", "--no-such-flag", cwd=repo.root).code == 2
    assert repo.read("mine.md") == "mine"


@pytest.mark.real
@pytest.mark.parametrize(
    ("files", "flags", "ending"),
    [
        ({"calc.py": WRONG}, [], ("failed", "checks_failed")),
        ({"calc.py": f"TOKEN = '{GITHUB_TOKEN}'\n"}, [], ("rejected", "secret")),
        ({"calc.py": FIXED, "verilane.yaml": "{}\n"}, [], ("needs_review", "protected_path")),
        ({"calc.py": FIXED}, ["--sandbox", "seatbelt"], ("error", "sandbox_unavailable")),
        ({"calc.py": FIXED}, ["--base", "nowhere"], ("error", "unknown_ref")),
        ({"calc.py": CALC["calc.py"]}, [], ("no_changes", "no_changes")),
        ({os.fsdecode(b"a\n::error::`|\xff"): "x"}, ["--allow", "*.py"], ("rejected", "path_denied")),
    ],
)
def test_every_ending_is_reported(repo, files, flags, ending):
    done = gate(repo, files, *flags, *REPORTS, env={"GITHUB_ACTIONS": "true"})
    assert told(repo) == ending
    assert done.json
    assert "::error::" not in [line.strip()[:9] for line in done.err.splitlines()]
    assert GITHUB_TOKEN not in done.err + "".join(map(repo.read, ("r.md", "r.xml", "out/r.sarif")))


@pytest.mark.real
def test_a_killed_gate_leaves_no_pass_behind(repo):
    assert gate(repo, {"calc.py": FIXED}, *REPORTS).code == 0
    repo.write({"calc.py": WRONG})
    command = [*VERILANE, "gate", "--worktree", "--check", "sleep 60", *REPORTS]
    env = environment({"TMPDIR": str(repo.root.parent)})
    with subprocess.Popen(command, cwd=repo.root, env=env, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline().startswith("Sandbox")
        process.kill()
    assert told(repo) == ("error", "unfinished")


@pytest.mark.real
def test_show_exports_a_stored_run_with_its_approval(repo):
    run = gate(repo, {"calc.py": FIXED, "verilane.yaml": "{}\n"}).json["run_id"]
    verilane("approve", run, cwd=repo.root)
    done = verilane("show", run, *REPORTS, cwd=repo.root, env={"GITHUB_ACTIONS": "true"})
    assert told(repo) == ("verified", "approved")
    assert "::notice" not in done.out + done.err
    assert verilane("show", "--markdown", "/dev/stdout", cwd=repo.root).out.count("## Verilane") == 1


@pytest.mark.real
def test_run_reports_and_applies_without_judging_its_own_reports(repo, tmp_path):
    install_fake_codex(tmp_path / "tools/bin", "test ! -e r.md && sed -i 's/a - b/a + b/' calc.py")
    (tmp_path / "home").mkdir()
    env = {"PATH": f"{tmp_path}/tools/bin:{environment()['PATH']}", "HOME": str(tmp_path / "home")}
    task = ["run", "fix add", "-r", "codex", "--check", CHECK, "--apply", "--json"]
    done = verilane(*task, *REPORTS, cwd=repo.root, env=env)
    assert told(repo) == ("verified", "verified")
    assert (done.json["applied"]["status"], done.json["applied"]["recheck"]) == ("applied", None)
