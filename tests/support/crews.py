"""A fleet whose two workers have different runtimes, and a client that has nothing but git."""

import json
import shutil
import subprocess
from contextlib import contextmanager

from support.command import VERILANE, environment, verilane
from support.contests import fake_agents
from support.fleets import cluster


class Crew:
    """`w1` offers a stand-in for Codex, and `w2` the native loop with scripted models."""

    def __init__(self, made, *rules):
        self._rules = ["--jobs=2", "--heartbeat=0.2", *rules]
        self.cluster, self.folder, self.flags = made, made.folder, made.flags
        self.codex_home = self.folder / "home/.codex"
        self.codex_home.mkdir(parents=True)
        self.packages = self.folder / "packages"
        """On the PYTHONPATH of `w1`, so its sandboxes show it."""
        self.packages.mkdir()
        self.env = {**self.agents(), "PYTHONPATH": str(self.packages)}
        self.hire()
        made.worker("--offer=native:scripted", *self._rules)
        (tools := self.folder / "laptop").mkdir()
        for name in ("git", "env"):
            (tools / name).symlink_to(shutil.which(name))
        self._laptop = {"PATH": str(tools), "HOME": str(tools)}

    def hire(self):
        """Another worker with Codex."""
        self.codex = self.cluster.worker("--offer=codex", "--share-login=codex", *self._rules, env=self.env)

    def agents(self, **scripts):
        """What Codex does for each model from here on. Each start is noted in `paid`."""
        for path in self.codex_home.iterdir():
            path.unlink()
        noted = {name: f'echo {name} >> "$HOME/.codex/paid"\n{text}' for name, text in scripts.items()}
        return fake_agents(self.folder, **noted)

    @property
    def paid(self):
        path = self.codex_home / "paid"
        return sorted(path.read_text().split()) if path.exists() else []

    def at_home(self, *args, cwd):
        return verilane(*args, "--json", cwd=cwd, env=self.env)

    def on_laptop(self, *args, cwd):
        return verilane(*args, cwd=cwd, env=self._laptop)

    def remote(self, *args, cwd):
        return self.on_laptop(*args, *self.flags, "--json", cwd=cwd)

    @contextmanager
    def started(self, *args, cwd, **how):
        argv = [*VERILANE, *map(str, args), *self.flags, "--json"]
        with subprocess.Popen(
            argv, cwd=cwd, env=environment(self._laptop), stdout=subprocess.PIPE, **how
        ) as client:
            try:
                yield client
            finally:
                client.kill()


@contextmanager
def crew_in(folder, *rules, store=None):
    with cluster(folder, store) as made:
        yield Crew(made, *rules)


def scripted(path, files):
    """The runtime whose model writes these files."""
    steps = [{"tool": "write_file", "args": {"path": name, "content": text}} for name, text in files.items()]
    reads = [{"tool": "read_file", "args": {"path": name}} for name in files]
    path.write_text(json.dumps([*reads, *steps, {"say": "Done."}]))
    return f"native:scripted/{path}"
