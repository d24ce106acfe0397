"""One installed Verilane, a folder to work in, and the means to time a command there."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.gate.tools import CHECKOUT, PINS, TOOLS, must

Argv = Sequence[str | Path]
STOPWATCH = Path(__file__).with_name("stopwatch.py")
LIMIT = 1800


class BenchError(Exception):
    """Something could not be set up, or a timed command did not do its work."""


@dataclass(frozen=True)
class Sample:
    wall: float
    cpu: float
    """Seconds, of all descendants."""
    memory: int
    """Peak resident bytes of the largest process."""
    disk: int = 0


@dataclass(frozen=True)
class Timed:
    sample: Sample
    exit_code: int
    stdout: str
    stderr: str

    def require(self, condition: object, claim: str) -> Sample:
        """The sample counts only if the command did its work."""
        if not condition:
            said = f"{self.stdout[:1500]}\n{self.stderr[-1500:]}"
            raise BenchError(f"Expected {claim}. The exit code was {self.exit_code}:\n{said}")
        return self.sample

    @property
    def json(self) -> Any:
        try:
            return json.loads(self.stdout)
        except ValueError:
            self.require(False, "JSON")


@dataclass
class Lab:
    venv: Path
    folder: Path
    tracer: list[str] = field(default_factory=list)
    """Stands in for the `verilane` program while a row is profiled."""

    def __post_init__(self) -> None:
        for name in ("home", "tmp"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)

    @property
    def python(self) -> Path:
        return self.venv / "bin/python"

    @property
    def verilane(self) -> list[str]:
        return self.tracer or [str(self.venv / "bin/verilane")]

    def environment(self, *first_on_path: Path) -> dict[str, str]:
        """The same for both sides, and nothing of the user's."""
        programs = [Path(found).parent for name in ("git", "bwrap") if (found := shutil.which(name))]
        path = dict.fromkeys(map(str, [*first_on_path, *programs, "/usr/bin", "/bin"]))
        return {
            "PATH": os.pathsep.join(path),
            "HOME": str(self.folder / "home"),
            "TMPDIR": str(self.folder / "tmp"),
            "LANG": "C.UTF-8",
            **{f"XDG_{name.upper()}_HOME": str(self.folder / name) for name in ("state", "cache", "config")},
        }

    def time(
        self, argv: Argv, cwd: Path, env: Mapping[str, str] = {}, run: Callable[..., Any] | None = None
    ) -> Timed:
        """`run` starts the stopwatch somewhere else, and returns what `subprocess.run` would."""
        with tempfile.NamedTemporaryFile("r", dir=self.folder) as figures:
            watched = [sys.executable, "-I", "-S", str(STOPWATCH), figures.name, *map(str, argv)]
            done = (run or _run)(watched, cwd, self.environment(cwd / ".venv/bin") | dict(env))
            if not (written := figures.read()):
                raise BenchError(f"`{shlex.join(map(str, argv))}` did not run:\n{done.stderr[-1500:]}")
        return Timed(Sample(**json.loads(written)), done.returncode, done.stdout, done.stderr)


def _run(argv: Argv, cwd: Path, env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=LIMIT
    )


def disk_use(*folders: Path) -> int:
    """Bytes in use, counting a file with several names once. What vanishes meanwhile is passed over."""
    said = subprocess.run(["du", "-sck", *folders], capture_output=True, text=True).stdout
    return int(said.splitlines()[-1].split()[0]) * 1024


def tool(name: str) -> Path:
    """The pinned program, which is installed if it is missing."""
    kind = next(kind for kind, group in PINS.items() if name in group)
    folder = TOOLS if kind == "tool" else TOOLS / kind / f"{name}-{PINS[kind][name]['versions'][0]}"
    if not (program := folder / "bin" / name).exists():
        needs = () if kind == "tool" else ("node", "npm")
        must(sys.executable, CHECKOUT / "scripts/install-tools", *needs, name)
    return program


def install(venv: Path, *arguments: str | Path) -> Path:
    """A new environment on the interpreter that runs this, with only what `pip install` is told."""
    must(sys.executable, "-m", "venv", "--without-pip", venv)
    must(tool("uv"), "pip", "install", "--quiet", "--python", venv, *arguments)
    return venv


def build(ref: str | None, folder: Path) -> Path:
    """Install a commit, or else the files of the checkout, from a wheel, as a user would."""
    (source := folder / "source").mkdir(parents=True)
    if ref is None:
        listed = must("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT)
        for name in filter(None, os.fsdecode(listed).split("\0")):
            if os.path.lexists(CHECKOUT / name):
                (source / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(CHECKOUT / name, source / name, follow_symlinks=False)
    else:
        must("git", "archive", "--output", folder / "source.tar", ref, cwd=CHECKOUT)
        must("tar", "-xf", folder / "source.tar", cwd=source)
    venv = install(folder / "venv", source)
    # What it imports is compiled by the first run, which is not timed. What runs in a sandbox could not be.
    must(venv / "bin/python", "-m", "compileall", "-q", *venv.glob("lib/*/site-packages/verilane"))
    return venv
