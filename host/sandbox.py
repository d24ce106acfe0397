"""A disposable copy of a project, with all that its commands need and nothing else of the user's."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType

from verilane.contracts.config import Settings, Step
from verilane.contracts.errors import VerilaneError
from verilane.contracts.sandbox import Service
from verilane.host import variables
from verilane.host.backends import Backend, Layer, Policy
from verilane.host.caches import Entry
from verilane.host.environments import Environment, Site, make_environments
from verilane.host.files import entries, lineage
from verilane.host.installs import lend_pip, make_spare_virtualenv
from verilane.host.named import Mention, bare_words, mentions, relocated
from verilane.host.overlays import on_host
from verilane.host.process import Command
from verilane.host.resources import Limits, limits_for
from verilane.host.tool_settings import furnish_home, go_modules, network_settings
from verilane.host.toolchains import Home, find_toolchains, follow_programs


@dataclass(frozen=True)
class Project:
    source: Path
    """The root of the user's repository."""
    environments: Sequence[str] = ()
    """Its ignored environment folders, relative to `source`."""
    hide: Sequence[Path] = ()
    """Its git directories and other worktrees."""
    foreign: bool = False
    """Its commands were chosen on another machine, whatever origin they claim."""


@dataclass(frozen=True)
class Access:
    """What one command gets beyond the copy and the toolchains."""

    network: bool = False
    services: Sequence[Service] = ()
    own_home: bool = False
    """For an agent: HOME is the real path, where only toolchains, `read` and `write` are visible."""
    programs: Sequence[Path] = ()
    """Executables that must run, with whatever their links and shebangs lead to."""
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    protect: Sequence[Path] = ()
    onlooker: bool = False
    """It cannot write to the copy, and may stay while other commands come and go."""


_CLOSED = Access()


class Sandbox:
    """Made by `open_sandbox`. What one command writes, the next one sees."""

    def __init__(
        self,
        backend: Backend,
        project: Project,
        tree: Path,
        scratch: Path,
        installs: bool,
        environ: Mapping[str, str],
        steps: Sequence[Step] = (),
    ) -> None:
        self.backend = backend
        self.project = project
        self.installs = installs
        self.environ = environ
        """The user's variables, of which commands get only some."""
        self.tree = tree
        """The copy, on the host."""
        self.root = project.source if backend.mounts else tree
        """The copy as commands see it."""
        self.scratch = scratch
        self.home = scratch / "home"
        self.exchange = scratch / "exchange"
        """Writable from both sides, under the same path."""
        self.shims = scratch / "shims"
        """On PATH between the project's environments and the user's tools. Commands cannot write here."""
        self._tmp = scratch / "tmp"
        for folder in (self.home, self.exchange, self.shims, self._tmp):
            folder.mkdir(parents=True, exist_ok=True)

        self._user = user = Home(environ)
        self._present = {entry.name for entry in entries(tree)}
        checkouts = [path for path in project.hide if os.path.lexists(path / ".git")]
        site = Site(backend, project.source, checkouts, tree, self.root, scratch, self.home, installs)
        self._steps = steps
        named = self._mentions_to_follow()
        virtualenvs = [each.prefix for each in named if each.in_virtualenv]
        self._private = make_environments(site, project.environments, user, virtualenvs)
        self.moves = self._private.moves
        """Leads from the user's folders to their twins in this sandbox."""
        self.site_folders = self._private.sites
        self._toolchains = find_toolchains(environ)
        programs = [path / "bin/python" for path in self._private.originals]
        programs += [each.program for each in named if each.program.name.startswith(("python", "pypy"))]
        interpreters = follow_programs(user, programs)
        self._furniture = furnish_home(user, self.home, installs=installs, rust=_uses_rust(tree))
        self._network = network_settings(user, scratch / "network")
        self._go_modules = go_modules(user)
        self._read = [
            *self._outside([*self._toolchains.read, *interpreters.read]),
            *self._private.read,
            *self._furniture.read,
            *filter(None, [self._go_modules]),
            self.shims,
        ]
        self._hide = [
            *project.hide,
            *user.own,
            *self._outside([*self._toolchains.hide, *interpreters.hide]),
            *self._private.hide,
        ]
        self._borrowed: list[Entry] = []
        self._spare = scratch / "python"
        if installs:
            self._prepare_installs()
        (stamp := scratch / "opened").touch()
        self.opened_ns = stamp.stat().st_ctime_ns
        """By the file system's clock. A file that changed later was written by a command."""

    def command(
        self,
        argv: Sequence[str],
        *,
        cwd: str = ".",
        access: Access = _CLOSED,
        env: Mapping[str, str] = MappingProxyType({}),
    ) -> Command:
        """`argv`, confined, with an allowlisted environment and then `env` on top."""
        programs = follow_programs(self._user, access.programs)
        policy = Policy(
            tree=self.tree,
            source=self.project.source,
            tmp=self._tmp,
            read=[
                *self._read,
                *(self._outside(self._network.read) if access.network else ()),
                *self._outside(programs.read, hidden_too=False),
                *access.read,
            ],
            write=[self.home, self.exchange, *self._private.write, *access.write],
            protect=access.protect,
            hide=[*self._hide, *self._outside(programs.hide)],
            aliases=self._private.aliases,
            layers=self._private.layers,
            network=access.network,
            services=access.services,
            keychain=access.own_home,
            onlooker=access.onlooker,
        )
        complete = {**self.variables(cwd, access), **env}
        return self.backend.confine(Command(argv=list(argv), cwd=self.root / cwd, env=complete), policy)

    def limits(self, settings: Settings) -> Limits:
        """For a command that is about to start here."""
        return limits_for(settings, [self.scratch, on_host(self.tree)])

    def borrow(self, entry: Entry | None, env: Mapping[str, str], layers: Sequence[Layer] = ()) -> None:
        """Give later commands `env` and `layers`, and hold the cache entry behind them until `give_back`."""
        self._borrowed += filter(None, [entry])
        self._furniture.env |= env
        self._private.layers += layers

    def lend(self, folder: Path) -> None:
        """Let later commands read a folder of ours."""
        if folder not in self._read:
            self._read.append(folder)

    def give_back(self) -> None:
        while self._borrowed:
            self._borrowed.pop().release()

    def relocated(self, line: str) -> str:
        """One of the `steps`, with the virtualenvs that it names by path replaced by their twins."""
        return relocated(line, self._user.path, self.moves)

    def named_programs(self) -> list[str]:
        """Whatever the `steps` may start: paths as commands see them, and words to look up on PATH."""
        found = []
        for step in self._steps:
            found += [
                self.moves.path(str(each.program)) if each.in_virtualenv else str(each.program)
                for each in mentions(step.command, self._user.path)
            ]
            found += bare_words(step.command)
        return list(dict.fromkeys(found))

    def environments(self, cwd: str = ".") -> list[Environment]:
        """The environments on PATH, those that setup has created included, nearest to `cwd` first."""
        here = self.root / cwd
        found = {
            environment.path: environment for environment in self._private.found if not environment.named
        }
        if self.installs:
            for folder in map(Path, dict.fromkeys([cwd, *map(str, Path(cwd).parents)])):
                for entry in entries(self.tree / folder):
                    python = os.path.isfile(Path(entry, "pyvenv.cfg"))
                    old = folder == Path() and entry.name in self._present
                    if not old and (python or entry.name == "node_modules"):
                        path = self.root / folder / entry.name
                        found.setdefault(path, Environment(path, python))

        def distance(environment: Environment) -> tuple[bool, bool, int, bool, bool]:
            owner = environment.path.parent
            above = here.is_relative_to(owner)
            beside = not above and not environment.activated
            steps = len({owner, *owner.parents} ^ {here, *here.parents})
            return beside, not above, steps, not environment.activated, environment.path.name != ".venv"

        return sorted((each for each in found.values() if not self._belongs_to_tool(each)), key=distance)

    def variables(self, cwd: str = ".", access: Access = _CLOSED) -> dict[str, str]:
        """The environment that `command` starts from."""
        environ = self._user.environ
        environments = self.environments(cwd)
        env = self._inherited | self._furniture.env
        env |= {
            "HOME": str(self.home),
            "PATH": self._search_path(cwd, environments),
            "PWD": str(self.root / cwd),
            "TMPDIR": "/tmp" if self.backend.mounts else str(self._tmp),
            "PYTHONUSERBASE": str(self.home / ".local"),
            "MISE_TRUSTED_CONFIG_PATHS": str(self.root),
        }
        if virtualenv := next((each for each in environments if each.python), None):
            env["VIRTUAL_ENV"] = str(virtualenv.path)
        if not (self.installs and access.network):
            env |= variables.NO_SYNC
        env |= self._network.env if access.network else {"CARGO_NET_OFFLINE": "true", "GOPROXY": "off"}
        if self._go_modules and (self.installs or access.network):
            # A private cache that is filled from the user's before anything is downloaded.
            upstream = env.get("GOPROXY") or "https://proxy.golang.org,direct"
            env["GOPROXY"] = f"{(self._go_modules / 'cache/download').as_uri()},{upstream}"
        elif self._go_modules:
            env["GOMODCACHE"] = str(self._go_modules)
        if access.own_home:
            kept = variables.XDG | variables.PROXIES if access.network else variables.XDG
            env |= {"HOME": str(self._user.path)} | {name: environ[name] for name in kept & environ.keys()}
        return env

    def _mentions_to_follow(self) -> list[Mention]:
        """A repository's own file, or a job, cannot open a folder that the user's PATH does not lead to."""
        on_path = {os.path.realpath(each) for each in self.environ.get("PATH", "").split(os.pathsep) if each}
        trusted = () if self.project.foreign else ("flag", "user")
        return [
            each
            for step in self._steps
            for each in mentions(step.command, self._user.path)
            if step.origin in trusted or os.path.realpath(each.program.parent) in on_path
        ]

    def _search_path(self, cwd: str, environments: Sequence[Environment]) -> str:
        folders = [*(environment.bin for environment in environments), self.shims]
        if self.installs:
            if ".venv" not in self._present:
                # For one setup line that creates the environment and then uses it.
                folders.append(self.root / cwd / ".venv/bin")
            folders += [
                self._spare / "bin",
                *(self.home / name / "bin" for name in (".local", ".cargo", "go")),
            ]
        return os.pathsep.join(dict.fromkeys([*map(str, folders), *self._inherited_path]))

    @cached_property
    def _inherited(self) -> dict[str, str]:
        homes = {name: self.moves.path(value) for name, value in self._toolchains.env.items()}
        return variables.plain_variables(self._user.environ, self.moves) | homes

    @cached_property
    def _inherited_path(self) -> list[str]:
        inherited = self._user.environ.get("PATH", os.defpath).split(os.pathsep)
        # A relative entry would let a patch supply `pytest` or `make` by adding a file of that name.
        return [self.moves.path(entry) for entry in inherited if os.path.isabs(entry)]

    def _prepare_installs(self) -> None:
        environ = self._user.environ
        folders = [Path(each) for each in environ.get("PATH", os.defpath).split(os.pathsep)]
        path = os.pathsep.join(str(each) for each in self._outside(folders) if each.is_absolute())
        (self._spare / "bin").mkdir(parents=True)
        self._private.write.append(self._spare)
        env = {**self._toolchains.env, **variables.plain_variables(environ, self.moves)}
        env |= {"PATH": path, "HOME": str(self._user.path)}
        if any(environment.python for environment in self.environments()):
            lend_pip(self._spare / "bin", env, cwd=self.project.source)
        else:
            make_spare_virtualenv(self._spare, env, cwd=self.project.source)

    def _belongs_to_tool(self, environment: Environment) -> bool:
        """Those under `.tox` and the like are private too, but their tool decides when to use them."""
        if environment.activated or not environment.path.is_relative_to(self.root):
            return False
        return any(part.startswith(".") for part in environment.path.relative_to(self.root).parts[:-1])

    def _outside(self, paths: Sequence[Path], *, hidden_too: bool = True) -> list[Path]:
        closed = {self.project.source, *(self.project.hide if hidden_too else ())}
        real = (Path(os.path.realpath(path)) for path in paths)
        return [p for p, r in zip(paths, real, strict=True) if closed.isdisjoint((*lineage(p), *lineage(r)))]


def open_sandbox(
    backend: Backend,
    project: Project,
    *,
    tree: Path,
    scratch: Path,
    installs: bool = False,
    environ: Mapping[str, str] | None = None,
    steps: Sequence[Step] = (),
) -> Sandbox:
    """Give the copy at `tree` private environments, which package managers can change if `installs` is set.

    `steps` are the setup commands and checks to come. A virtualenv that they name by path gets a twin too.
    Blocking. The caller removes `tree` and `scratch` afterwards, with `remove_tree`.
    """
    try:
        return Sandbox(
            backend, project, tree, scratch, installs, dict(os.environ if environ is None else environ), steps
        )
    except OSError as error:
        raise VerilaneError(
            "environment_failed",
            f"Could not give the copy its private environments: {error}. "
            f"Check that {scratch} is writable and has free space, or point TMPDIR elsewhere.",
        ) from error


def _uses_rust(tree: Path) -> bool:
    return any(next(tree.glob("*/" * depth + "Cargo.toml"), None) for depth in range(3))
