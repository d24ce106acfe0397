"""For `offline`: Temporal, a worker with a real CLI, the scripted model, and a sender with no CLI or key."""

import os
import subprocess

from support.command import VERILANE
from support.fleets import cluster
from support.real_cli import Ran
from verilane.runtimes.scripted import ScriptedModel


def run_on_a_worker(cli, script, flags, args, cwd):
    """What `verilane run ARGS` did, and the variables that the worker had."""
    os.environ["PATH"] = cli.path
    scripted, sender = cli.runtime.scripted, {"PATH": "/usr/bin:/bin", "HOME": str(cli.folder / "sender")}
    passed = [word for name in scripted.env for word in ("--pass-env", name)]
    model_flags = ["-m", scripted.model] if scripted.model else []
    with ScriptedModel(script) as model, cluster(cli.folder / "fleet") as fleet:
        fleet.worker("--offer", cli.name, *flags, *passed, env=(environ := cli._environ(model)))
        argv = [*VERILANE, "run", *args, "-r", cli.name, "--json", *passed, *model_flags, *fleet.flags]
        done = subprocess.run(argv, cwd=cwd, env=sender, capture_output=True, text=True, timeout=400)
    return Ran(done.returncode, done.stdout, done.stderr, model.requests), environ
