"""Put the hooks into a sandbox, tell them what one run is for, and read what they report."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from verilane.host.sandbox import Sandbox
from verilane.verify.reporters import cargo, go, junit, node, python
from verilane.verify.reporters.launchers import provides
from verilane.verify.reporters.report import Case, Report, read_reports
from verilane.verify.staging import stage_modules

_HOOKS = Path(__file__).parent / "hooks"
_FOLDER = "hooks"


@dataclass(frozen=True)
class Plan:
    """What the hooks do besides report. With the default plan they change nothing about a check."""

    keep_going: bool = False
    """Do not stop at the first failure."""
    lenient: bool = False
    """A runner whose only trouble is failing tests exits 0, so that the rest of the check gets to run."""
    census: bool = False
    """pytest and unittest run no test, and report each as passed unless it is marked to be skipped."""
    only: Sequence[Case] = ()
    """A runner that has any of these tests may leave out the others."""
    plant: Mapping[str, bytes] = field(default_factory=dict)
    """Files to overwrite as a runner starts: after a linter or a compiler in the same check has read them."""
    on_begin: Callable[[Path], None] | None = None
    """Is told the folder in which each runner leaves a file as it starts."""


class Family(Protocol):
    """A module that gets one family of runners to load its hook."""

    async def install(self, sandbox: Sandbox, folder: Path) -> None:
        """Once for each sandbox. `folder` holds a copy of `hooks/`, and its `bin` leads PATH."""

    def variables(self, folder: Path, env: Mapping[str, str]) -> dict[str, str]:
        """What to change in a check's environment `env`."""


_FAMILIES: Sequence[Family] = (python, node, go, cargo)


def prepare_untouched(sandbox: Sandbox) -> None:
    """Do the part of `Rig.install` that is quicker while no command has run in the sandbox. Optional."""
    python.open_doors(sandbox, sandbox.scratch / _FOLDER)


class Rig:
    """The hooks' folder is read-only to checks, so we can safely write there between them."""

    def __init__(self, sandbox: Sandbox, junit_globs: Sequence[str] = ()) -> None:
        self._sandbox = sandbox
        self._junit = junit.Watch(sandbox, junit_globs)
        self.folder = sandbox.scratch / _FOLDER
        self.programs = [Path(os.path.realpath(sys.executable))]
        """Some hooks run on our own interpreter."""
        self._reports = sandbox.exchange

    async def install(self) -> None:
        stage_modules((_HOOKS / "python").glob("[!_]*.py"), self.folder / "python")
        unused = [name for name in ("go", "cargo") if not provides(self._sandbox, name)]
        skipped = shutil.ignore_patterns("__pycache__", "__init__.py", "python", *unused)
        shutil.copytree(_HOOKS, self.folder, ignore=skipped, dirs_exist_ok=True)
        (self.folder / "bin").mkdir()
        for family in _FAMILIES:
            await family.install(self._sandbox, self.folder)

    def begin(self, plan: Plan, env: Mapping[str, str]) -> dict[str, str]:
        """Get ready for one check, whose environment would be `env`. Returns the one to use."""
        root = self._sandbox.root
        self._reports = Path(tempfile.mkdtemp(prefix="", dir=self._sandbox.exchange))
        if plan.on_begin:
            plan.on_begin(self._reports)
        plants = Path(tempfile.mkdtemp(prefix="", dir=self.folder))
        for number, content in enumerate(plan.plant.values()):
            (plants / str(number)).write_bytes(content)
        orders = {
            "root": str(root),
            "reports": str(self._reports),
            "keep_going": plan.keep_going or plan.lenient,
            "lenient": plan.lenient,
            "census": plan.census,
            "only": [
                {"runner": case.runner, "file": str(root / case.file), "title": case.title, "name": case.name}
                for case in plan.only
                if case.file
            ],
            "plant": {str(root / path): str(plants / str(number)) for number, path in enumerate(plan.plant)},
        }
        (self.folder / "plan.json").write_text(json.dumps(orders))
        # So that a hook can tell cheaply, as every process starts, that there is nothing to plant.
        (self.folder / "planting").unlink(missing_ok=True)
        if plan.plant:
            (self.folder / "planting").touch()
        self._junit.begin()
        changed = dict(env)
        if any((self.folder / "bin").iterdir()):
            changed["PATH"] = os.pathsep.join([str(self.folder / "bin"), env["PATH"]])
        for family in _FAMILIES:
            changed |= family.variables(self.folder, changed)
        return changed

    def collect(self) -> list[Report]:
        """JUnit files stand in where no hook reported, so that no test is counted twice."""
        hooked = read_reports(self._reports, self._sandbox.root, self._sandbox.scratch)
        return [*hooked, *self._junit.collect(hooked)]
