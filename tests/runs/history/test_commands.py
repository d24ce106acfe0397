"""The history as a user meets it."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.command import CHECK, FIXED, VERILANE, environment, gate, verilane
from support.stored import READ, edit, script
from verilane.runs.shelves import runs_dir

pytestmark = pytest.mark.real


def test_a_workspace_is_kept_on_request_until_its_run_goes(repo, tmp_path):
    env = {"TMPDIR": str(temp := tmp_path / "t")}
    temp.mkdir()
    agent = script(tmp_path, [READ, edit("a - b", "a + b"), {"say": "Done."}])
    ran = verilane(
        "run", "Fix.", "-r", agent, "--check", CHECK, "--keep-workspace", "--json", cwd=repo.root, env=env
    )
    for done in (ran, gate(repo, {"calc.py": FIXED}, "--keep-workspace", env=env)):
        assert Path(done.json["workspace"], "calc.py").read_text() == FIXED
    assert done.json["workspace"] in verilane("show", cwd=repo.root).out
    assert verilane("recheck", "--json", cwd=repo.root, env=env).json["workspace"] is None
    assert not any(path.stat().st_mode & 0o077 for path in runs_dir().rglob("*"))
    replays = {
        verilane("replay", ran.json["run_id"], "--json", cwd=repo.root, env={"TZ": tz}).out
        for tz in ("A", "B-9")
    }
    assert len(replays) == 1
    verilane("gc", cwd=repo.root, env=env)
    assert len(os.listdir(temp)) == 2
    verilane("gc", "--keep", "0", cwd=repo.root, env=env)
    assert os.listdir(temp) == os.listdir(runs_dir()) == []


def test_a_run_is_shown_while_it_runs_and_after_it_is_killed(repo, tmp_path):
    env = {"TMPDIR": str(temp := tmp_path / "t")}
    temp.mkdir()
    argv = [
        *VERILANE,
        "run",
        "Fix \x1b[2J",
        "-r",
        script(tmp_path, [{"say": "Done."}]),
        "--check",
        "sleep 600",
    ]
    with subprocess.Popen(argv, cwd=repo.root, env=environment(env), stderr=subprocess.DEVNULL) as process:
        try:
            while not any(
                b"command.started" in log.read_bytes() for log in runs_dir().glob("*/events.jsonl")
            ):
                assert process.poll() is None
                time.sleep(0.1)
            assert verilane("show", "--json", cwd=repo.root).json["state"] == "running"
            assert verilane("gc", "--keep", "0", "--json", cwd=repo.root, env=env).json["removed"] == []
        finally:
            process.send_signal(signal.SIGKILL)
    for command in ("list", "show"):
        out = verilane(command, cwd=repo.root).out
        assert "killed" in out and "\x1b" not in out
    removed = verilane("gc", "--json", cwd=repo.root, env=env).json["removed"]
    # The cache entry is the baseline that it was taking.
    assert ([each["kind"] for each in removed], os.listdir(temp)) == (["work_folder", "cache"], [])
