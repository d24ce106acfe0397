"""What the tests of the Python API share."""

import os
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import verilane
from support.command import CHECK, environment
from verilane.runs.history import open_run
from verilane.runs.integrity import confirm_files
from verilane.runs.replay import load_log
from verilane.runs.shelves import is_running
from verilane.runtimes.scripted import ScriptedModel


def endless():
    """A check that runs until it is killed, and that `alive` can tell from all others."""
    return f"python3 -c 'import time; time.sleep(600)' {uuid.uuid4().hex}"


def alive(check):
    table = subprocess.run(["ps", "-Awwo", "args="], capture_output=True, text=True, check=True).stdout
    return f"time.sleep(600) {check.split()[-1]}" in table


def require_cancelled(check, run="last"):
    """The run ended in good order, and left nothing going."""
    bundle = verilane.open_bundle(run)
    confirm_files(open_run(bundle.path))
    assert (bundle.result.verdict, load_log(bundle.path).problems) == ("cancelled", [])
    assert not alive(check) and not is_running(bundle.path)
    assert not [each for each in threading.enumerate() if each.name.startswith("verilane")]


def program(source, *args, cwd, env=None):
    """What a user's program prints, in a process that has imported nothing yet."""
    argv = [sys.executable, "-W", "error", "-c", source, *map(os.fspath, args)]
    done = subprocess.run(
        argv, cwd=Path(cwd), env=environment(env), capture_output=True, text=True, timeout=300
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def ask_here(cli, script, root):
    """For `offline`: a run of a real CLI in which only `sed` is allowed."""
    os.environ.update({f"XDG_{name}_HOME": str(cli.folder / name) for name in ("STATE", "CACHE", "CONFIG")})
    asked, pointing = [], cli.runtime.scripted

    def approve(permission):
        asked.append(permission.summary)
        return "sed" in permission.summary

    with ScriptedModel(script) as model:
        how = {"runtime": cli.name, "model": pointing.model, "pass_env": list(pointing.env), "checks": CHECK}
        return verilane.run(
            "Fix add", approve=approve, directory=root, environ=cli._environ(model), **how
        ), asked
