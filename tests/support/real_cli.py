"""A real coding CLI from `scripts/install-tools`, offline, with a throw-away home and the scripted model."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from support.needs import missing
from support.offline import NoNamespaceError, offline
from support.turns import copy_into_sandbox, take_turns
from verilane.contracts.matrix import Scripted
from verilane.host.backends import select_backend
from verilane.runtimes.registry import find_runtime
from verilane.runtimes.scripted import ScriptedModel, point_at

CHECKOUT = Path(__file__).parents[2]
TOOLS = Path(os.environ.get("VERILANE_TOOLS") or CHECKOUT / ".cache/tools").absolute()
PINS = tomllib.loads((CHECKOUT / "scripts/tools.toml").read_text())["cli"]


@dataclass
class Ran:
    """What a `verilane` command did."""

    exit_code: int
    stdout: str
    stderr: str
    requests: list

    @property
    def result(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)

    @property
    def ending(self):
        return self.result.get("verdict"), self.result.get("terminal_reason")


@dataclass
class RealCli:
    """`folder` holds the home and the work. `settings` is appended to files in the home, once pointed."""

    name: str
    folder: Path
    version: str | None = None
    env: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)
    scripted: Scripted | None = None
    """Takes the place of the matrix's way to point it at the model."""

    def __post_init__(self):
        self.version = self.version or self.runtime.tested_versions[0]
        self.home = self.folder / "home"
        self.home.mkdir(parents=True, exist_ok=True)
        self.bin = TOOLS / "cli" / f"{self.runtime.executable}-{self.version}" / "bin"
        if not (self.bin / self.runtime.executable).exists():
            missing(f"{self.runtime.executable} {self.version} (run scripts/install-tools)")
        folders = [self.bin, TOOLS / "bin", Path(sys.executable).parent, "/usr/bin", "/bin"]
        folders.append(Path(shutil.which("git")).parent)
        self.path = os.pathsep.join(dict.fromkeys(map(str, folders)))

    @property
    def runtime(self):
        runtime = find_runtime(self.name)
        return runtime.model_copy(update={"scripted": self.scripted or runtime.scripted})

    def verilane(self, script, *args, cwd):
        """Run `verilane ARGS` exactly as given."""
        return self._offline(_verilane, script, list(map(str, args)), cwd)

    def run(self, script, repo, *args, task="Fix the failing test."):
        """Run `verilane run TASK -r NAME --json ARGS`, with the model and the dummy key that it needs."""
        scripted = self.runtime.scripted
        options = [word for name in scripted.env for word in ("--pass-env", name)]
        options += ["-m", scripted.model] if scripted.model else []
        return self.verilane(script, "run", task, "-r", self.name, "--json", *options, *args, cwd=repo.root)

    def turns(self, script, repo, turns, sandbox="auto"):
        """Take `turns` in a copy at `folder/tree`. Returns what each did, and the model's requests."""
        return self._offline(turns_here, script, repo.root, turns, sandbox)

    def _offline(self, function, *args):
        try:
            return offline(function, self, *args)
        except NoNamespaceError as error:
            missing(str(error))

    def _environ(self, model):
        pointed = point_at(model.url, self.runtime, self.home)
        for name, text in self.settings.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            with (self.home / name).open("a") as file:
                file.write(text)
        return {"PATH": self.path, "HOME": str(self.home), "LANG": "C.UTF-8", **pointed, **self.env}


def _verilane(cli, script, args, cwd):
    done, requests = run_here(cli, script, [sys.executable, "-m", "verilane", *args], cwd)
    return Ran(done.returncode, done.stdout, done.stderr, requests)


def run_here(cli, script, argv, cwd):
    """For `offline`: any command, with the CLI pointed at the model."""
    with ScriptedModel(script) as model:
        done = subprocess.run(argv, cwd=cwd, env=cli._environ(model), capture_output=True, text=True)
    return done, model.requests


def turns_here(cli, script, source, turns, choice):
    runtime = cli.runtime
    os.environ["XDG_CACHE_HOME"] = str(cli.folder.parent / "shared-cache")  # Each version is asked once.
    turns = [
        replace(
            turn, model=turn.model or runtime.scripted.model, pass_env=[*runtime.scripted.env, *turn.pass_env]
        )
        for turn in turns
    ]

    async def main(environ):
        sandbox = copy_into_sandbox(await select_backend(choice), source, cli.folder, environ)
        return await take_turns(runtime, turns, sandbox, environ)

    with ScriptedModel(script) as model:
        return anyio.run(main, cli._environ(model)), model.requests
