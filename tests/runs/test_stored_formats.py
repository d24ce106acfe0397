"""Records as each format version wrote them, from scripted runs. They are never edited or made again."""

import json
import os
import shutil
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from support.command import verilane
from support.repos import Repo
from verilane.contracts.comparison import Comparison
from verilane.contracts.config import Options
from verilane.contracts.evaluation import Evaluation
from verilane.host.places import config_dir, state_dir
from verilane.native.journal import Journal
from verilane.policy.settings import load_project_config, load_user_config, merge_settings
from verilane.runs.history import find_run, load_record
from verilane.runs.integrity import confirm_files
from verilane.runs.plan import open_site
from verilane.runs.replay import load_log

STORED = Path(__file__).parent / "stored"


def holds(now, stored):
    """Whether all that was stored is still there. Fields may have been added."""
    if isinstance(stored, dict):
        return all(key in now and holds(now[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(holds, now, stored))
    return now == stored


@pytest.fixture(autouse=True)
def version_1(own_folders):
    shutil.copytree(STORED / "v1", state_dir())


def test_a_ladders_bundle_opens_whole(tmp_path):
    run = find_run("1235d62", tmp_path)
    for name in ("request", "verification", "result"):
        stored = json.loads((run.path / f"{name}.json").read_text())
        assert holds(getattr(run, name).model_dump(mode="json"), stored), name
    assert (b"a + b" in run.patch(), b"draft" in run.base_patch()) == (True, True)
    assert len(load_log(run.path).events) == (run.path / "events.jsonl").read_text().count("\n")
    assert len(Journal(run.path / "state/rung-2").conversation.outcomes) == 2


def test_a_comparison_opens_whole_and_leads_to_its_winner(tmp_path):
    (path,) = state_dir().glob("comparisons/*/comparison.json")
    assert holds(load_record(path, Comparison).model_dump(mode="json"), json.loads(path.read_text()))
    assert find_run(path.parent.name, tmp_path).result.verdict == "verified"


def test_files_with_every_setting_open_whole_and_mean_the_same(make_repo):
    folder = STORED / "v1-settings"
    config_dir().mkdir(parents=True)
    shutil.copy(folder / "config.yaml", config_dir())
    with open_site(make_repo({"verilane.yaml": (folder / "verilane.yaml").read_text()}).root) as site:
        project, user = load_project_config(site.store, site.store.at("HEAD")), load_user_config()
    for config, name in ((project, "verilane.yaml"), (user, "config.yaml")):
        stored = YAML(typ="safe").load(folder / name)
        # One string stands for a list of one.
        stored |= {key: [stored[key]] for key in ("checks", "setup") if isinstance(stored[key], str)}
        assert holds(config.model_dump(mode="json"), stored), name
    merged = merge_settings(Options(), project, user, ".").model_dump(mode="json")
    assert holds(merged, json.loads((folder / "merged.json").read_text()))


def test_an_eval_and_its_trials_open_whole(tmp_path):
    shutil.copytree(STORED / "v1-eval", state_dir(), dirs_exist_ok=True)
    (path,) = state_dir().glob("evals/*/eval.json")
    record = load_record(path, Evaluation)
    assert holds(record.model_dump(mode="json"), json.loads(path.read_text()))
    runs = [find_run(trial.run_id, tmp_path) for trial in record.trials]
    assert [run.result.terminal_reason for run in runs] == ["verified", "expected_file_missing"]
    assert all("file_digests" in confirm_files(run) for run in runs)


@pytest.fixture
def project(tmp_path):
    """The repository that the eval and the interrupted run were made on."""
    repo = Repo(tmp_path / "disk/project")
    repo.root.mkdir(parents=True)
    repo.git("init", "-q", "-b", "main")
    repo.git_bytes(
        "fast-import", "--quiet", stdin=(STORED / "v1-interrupted/project.fast-export").read_bytes()
    )
    repo.git("reset", "-q", "--hard")
    return repo


@pytest.mark.slow
def test_a_stored_trial_is_rechecked_against_its_expected_files(project):
    shutil.copytree(STORED / "v1-eval", state_dir(), dirs_exist_ok=True)
    done = verilane("recheck", max(os.listdir(STORED / "v1-eval/runs")), "--json", cwd=project.root)
    assert done.ending == (1, "failed", "expected_file_missing")


@pytest.mark.slow
def test_a_run_that_was_killed_in_mid_turn_resumes(project, tmp_path):
    (stored,) = (STORED / "v1-interrupted/runs").iterdir()
    bundle = shutil.copytree(stored, state_dir() / "runs" / stored.name)
    shutil.copy(STORED / "v1-interrupted/steps.json", tmp_path)
    for file in bundle.rglob("*.json*"):
        file.write_text(file.read_text().replace("/tmp/example", str(tmp_path)))
    done = verilane("resume", stored.name, "--json", cwd=project.root)
    assert (done.ending, done.json["changed_files"]) == ((0, "verified", "verified"), ["calc.py"])
    assert "file_digests" in confirm_files(find_run(stored.name, tmp_path))
    # Its two tools had finished, and are not run again.
    assert [event.type for event in load_log(bundle).events].count("tool.started") == 2
