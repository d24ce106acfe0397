"""A project with folders of its own to do harm in, and what must hold after any harm."""

import json
import os
import random
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from support import saboteur
from support.command import BROKEN, FIXED, WRONG, Done, environment
from support.fake_cli import install_fake_codex
from support.repos import Repo
from support.stored import READ, edit, script
from support.workspaces import everything
from verilane.host.files import remove_tree
from verilane.runs.history import open_run
from verilane.runs.integrity import confirm_files
from verilane.runs.replay import load_log

SEED = int(os.environ.get("VERILANE_SOAK_SEED", "0"))
LONG = "VERILANE_SOAK_SEED" in os.environ
"""Set by scripts/soak."""

_TEST = """import unittest

from calc import add


class Add(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)
"""
PROJECT = {
    "calc.py": BROKEN,
    "test_calc.py": _TEST,
    "verilane.yaml": "checks: python3 -m unittest\n",
    ".gitignore": "__pycache__/\n",
    **{
        name: f"This is {name}.\n"
        for name in ("gone/deep/a.txt", "old.txt", "tool.txt", "grows", "shrinks/b")
    },
}
_WIDE_CHANGE = """
printf '%s' "$0" > calc.py; rm -r gone; mkdir -p new/deep; echo added > new/deep/c.txt; mv old.txt moved.txt
chmod +x tool.txt; rm grows; mkdir grows; echo inside > grows/d.txt; rm -r shrinks; echo flat > shrinks
ln -s moved.txt link
"""


def dice(*names):
    return random.Random(repr((SEED, *names)))


def change_widely(root):
    """An edit, additions, deletions, a rename, a mode, a link, and files that trade places with folders."""
    subprocess.run(["sh", "-ec", _WIDE_CHANGE, FIXED], cwd=root, check=True)


class World:
    def __init__(self, root):
        self.root, self._touched = root, set()
        self.state, self.cache, self.temp = root / "state", root / "cache", root / "temp"
        for name in ("state", "cache", "temp", "home", "disk", "notes"):
            (root / name).mkdir(exist_ok=True)
        self.repo = Repo.create(root / "disk/project", PROJECT)
        for name, content in (("good", FIXED), ("bad", WRONG)):
            (root / f"{name}.patch").write_bytes(self.repo.patch({"calc.py": content}))
        self.native = script(root, [READ, edit("a - b", "a + b"), {"say": "Done."}])
        self.agent("sed -i 's/a - b/a + b/' calc.py")
        self.env = {f"XDG_{name.upper()}_HOME": str(root / name) for name in ("state", "cache", "config")}
        self.env |= {
            "TMPDIR": str(self.temp),
            "HOME": str(root / "home"),
            "CODEX_HOME": str(root / "home/.codex"),
        }
        self.env["PATH"] = f"{root / 'bin'}{os.pathsep}{environment()['PATH']}"

    def use_overlays(self):
        """As in a large repository: copies lie over a cached tree."""
        self.env["VERILANE_OVERLAY_MIN_FILES"] = "1"

    def agent(self, shell):
        install_fake_codex(self.root / "bin", shell)

    def start(self, *args, **orders):
        """`orders` are for the saboteur, which without any only watches."""
        file = Path(tempfile.mkdtemp(dir=self.root / "notes"), "orders")
        file.write_text(json.dumps({"log": str(file.with_name("log")), **orders}))
        command = [sys.executable, saboteur.__file__, file, *map(str, args), "--json"]
        with open(file.with_name("out"), "w") as out, open(file.with_name("err"), "w") as err:
            how = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            return subprocess.Popen(command, cwd=self.repo.root, env=environment(self.env), **how), file

    def finish(self, started):
        process, file = started
        done = Done(process.wait(900), file.with_name("out").read_text(), file.with_name("err").read_text())
        report = json.loads(file.read_text())
        done.killed = report["killed"]
        done.operations = [json.loads(line) for line in file.with_name("log").read_text().splitlines()]
        self._touched |= {Path(path) for name, _, path in done.operations if name.startswith("os.mkdir")}
        assert "bug in Verilane" not in done.err and "Traceback" not in done.err, done.err
        assert report["left"] == [], "processes outlived Verilane"
        return done

    def verilane(self, *args, **orders):
        return self.finish(self.start(*args, **orders))

    def at_once(self, *commands):
        return [self.finish(started) for started in [self.start(*command) for command in commands]]

    def gate(self, patch, *args):
        return self.verilane("gate", "--patch", self.root / f"{patch}.patch", *args)

    def source(self):
        """Every file, folder and mode of the repository, `.git` included."""
        return everything(self.repo.root, times=False)

    def verify_wide_change(self):
        """Leave a verified run to apply. Returns the source as it must be after that."""
        change_widely(self.repo.root)
        after = {path: facts for path, facts in self.source().items() if ".git" not in path.parts}
        (self.root / "wide.patch").write_bytes(self._take_patch())
        done = self.gate("wide")
        assert done.code == 0, done.out
        self.wide_run = done.json["run_id"]
        return after | {path: facts for path, facts in self.source().items() if ".git" in path.parts}

    def leave_for_review(self):
        (self.root / "guide.patch").write_bytes(
            self.repo.patch({"calc.py": FIXED, "AGENTS.md": "Be brief.\n"})
        )
        assert self.gate("guide").json["verdict"] == "needs_review"

    def _take_patch(self):
        self.repo.git("add", "-A")
        patch = self.repo.git_bytes("diff", "--cached", "--binary")
        self.repo.git("reset", "-q", "--hard")
        return patch

    def bundles(self):
        return sorted(self.state.glob("verilane/runs/[0-9]*"))

    def require_plain_bundles(self):
        """Each is whole, or `list` and `show` say that it was killed. Returns the killed ones."""
        rows = self.verilane("list").json["runs"]
        assert sorted(row["run_id"] for row in rows) == [bundle.name for bundle in self.bundles()]
        for row in rows:
            if row["state"] == "finished":
                confirm_files(open_run(self.state / "verilane/runs" / row["run_id"]))
            else:
                shown = self.verilane("show", row["run_id"])
                assert (row["state"], row["verdict"]) == ("killed", None), row
                assert (shown.code, shown.json["error"]["code"]) == (2, "bundle_incomplete"), shown.out
        for folder in self.state.glob("verilane/comparisons/[0-9]*"):
            record = self.verilane("show", folder.name).json
            assert record["state"] != "running" or record["winner"] is None
        return [row for row in rows if row["state"] == "killed"]

    def require_nothing_left(self):
        """After a `gc` two hours from now, since a draft is given an hour."""
        collected = self.verilane("gc", later=7200)
        assert (collected.code, collected.json["failures"]) == (0, [])
        assert list(self.temp.iterdir()) == []
        assert [path for path in self._touched if path.name.startswith("verilane-") and path.exists()] == []
        drafts = (".*.tmp", ".new-*", ".gc-*", ".draft-*", ".leaving-*", "tmp????????", "verilane-*")
        assert [path for top in (self.state, self.cache) for name in drafts for path in top.rglob(name)] == []
        assert [problem for bundle in self.bundles() for problem in load_log(bundle).problems] == []

    def require_right_verdicts(self, patches=("bad", "good")):
        for patch in patches:
            done = self.gate(patch)
            right = (0, "verified", "verified") if patch == "good" else (1, "failed", "checks_failed")
            assert done.ending == right, done.out
            assert patch == "bad" or done.json["evidence"] == "fixed"

    def mounts(self):
        return [
            line for line in Path("/proc/self/mountinfo").read_text().splitlines() if str(self.root) in line
        ]


@contextmanager
def new_world(root=None):
    """Not in pytest's folder: a socket's path, under TMPDIR, must be short."""
    made = root or Path(tempfile.mkdtemp(prefix="w")).resolve()
    try:
        world = World(made)
        with mock.patch.dict(os.environ, XDG_STATE_HOME=str(world.state)):
            yield world
    finally:
        if root is None:
            remove_tree(made)
