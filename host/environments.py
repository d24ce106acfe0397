"""Giving a copy its own `.venv` and `node_modules`, so that imports reach the copy and writes stay there."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from verilane.host.backends import Backend, Layer
from verilane.host.files import entries, read_head, real_folder
from verilane.host.mirrors import NODE_MODULES, VIRTUALENV, Mirror
from verilane.host.relocation import POINTERS, Moves
from verilane.host.toolchains import Home, secrets_inside

_QUOTED_PATH = re.compile(r"""['"](/[^'"\n]+)['"]""")


@dataclass(frozen=True)
class Environment:
    path: Path
    """As commands see it."""
    python: bool
    activated: bool = False
    named: bool = False
    """Outside the project, and reached only by a command that spells out its path."""

    @property
    def bin(self) -> Path:
        return self.path / ("bin" if self.python else ".bin")


@dataclass(frozen=True)
class Site:
    """The places that a sandbox is made of."""

    backend: Backend
    source: Path
    checkouts: Sequence[Path]  # the project's other worktrees
    tree: Path
    root: Path
    scratch: Path
    home: Path
    installs: bool


@dataclass
class Environments:
    moves: Moves
    found: list[Environment] = field(default_factory=list)
    originals: list[Path] = field(default_factory=list)
    read: list[Path] = field(default_factory=list)
    write: list[Path] = field(default_factory=list)
    hide: list[Path] = field(default_factory=list)
    aliases: list[tuple[Path, Path]] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    sites: list[tuple[Path, str]] = field(default_factory=list)
    """For each `site-packages`: the host's folder that takes its environment's writes, and the path in it."""


@dataclass(frozen=True)
class _Plan:
    original: Path  # with links resolved
    target: Path  # on the host
    environment: Environment
    in_place: bool


def make_environments(
    site: Site, names: Sequence[str], home: Home, named: Iterable[Path] = ()
) -> Environments:
    active = home.named("VIRTUAL_ENV")
    plans = _plan(site, names, active, home)
    plans += _plan_named(site, named, {plan.original for plan in plans}, home)
    folders = dict.fromkeys([*site.checkouts, site.source], site.root)
    for plan in plans:
        if plan.in_place or plan.original not in folders:
            folders[plan.original] = plan.environment.path
        if active and plan.environment.activated:
            folders[active] = plan.environment.path
    made = Environments(Moves(folders))
    for number, plan in enumerate(plans):
        made.found.append(plan.environment)
        made.originals.append(plan.original)
        if plan.in_place and site.backend.overlays:
            _overlay(site, plan, site.scratch / "layers" / str(number), made)
        else:
            _mirror(site, plan, site.scratch / "originals" / str(number) / plan.original.name, made)
        if plan.environment.python and not plan.environment.named:
            top = made.layers[-1].upper if plan.in_place and site.backend.overlays else plan.target
            made.sites += [(top, str(p.relative_to(plan.original))) for p in _site_folders(plan.original)]
        if not plan.target.is_relative_to(site.tree):
            made.write.append(plan.target)
        _show_linked_projects(plan.original, plan.environment.python, home, made)
    _mirror_user_site(site, home, made)
    return made


def _plan(site: Site, names: Sequence[str], active: Path | None, home: Home) -> list[_Plan]:
    active = Path(os.path.realpath(active)) if active else None
    plans = []
    for name in names:
        original = Path(os.path.realpath(site.source / name))
        in_place = original == site.source / name
        if not os.path.isdir(original) or not (
            original.is_relative_to(site.source) or home.may_show(original)
        ):
            continue
        python = Path(name).name != "node_modules"
        if target := real_folder(site.tree, name):
            environment = Environment(site.root / name, python, original == active)
            plans.append(_Plan(original, target, environment, in_place))
    known = {plan.original for plan in plans}
    if active and active not in known and os.path.isfile(active / "pyvenv.cfg") and home.may_show(active):
        target = site.scratch / "activated"
        target.mkdir()
        plans.append(_Plan(active, target, Environment(target, python=True, activated=True), in_place=False))
    return plans


def _plan_named(site: Site, named: Iterable[Path], known: set[Path], home: Home) -> list[_Plan]:
    plans = []
    for number, original in enumerate(dict.fromkeys(Path(os.path.realpath(path)) for path in named)):
        if original not in known and not original.is_relative_to(site.source) and home.may_show(original):
            target = site.scratch / "named" / str(number)
            target.mkdir(parents=True)
            plans.append(_Plan(original, target, Environment(target, python=True, named=True), False))
    return plans


def _overlay(site: Site, plan: _Plan, folder: Path, made: Environments) -> None:
    layer = Layer(lower=plan.original, upper=folder / "upper", work=folder / "work", at=plan.environment.path)
    layer.upper.mkdir(parents=True)
    layer.work.mkdir()
    made.layers.append(layer)
    if site.checkouts and plan.environment.python:
        for pointer in _pointers(plan.original):
            _redirect(pointer, layer.upper / pointer.relative_to(plan.original), made.moves)


def _mirror(site: Site, plan: _Plan, alias: Path, made: Environments) -> None:
    link_to: Path | None = plan.original
    if site.installs:
        link_to = None
    elif site.backend.mounts and plan.original.is_relative_to(site.source):
        # The copy covers the source, so the original needs another address.
        link_to = alias
        made.aliases.append((plan.original, alias))
    else:
        made.read.append(plan.original)
    layout = VIRTUALENV if plan.environment.python else NODE_MODULES
    moves = Moves({**made.moves.folders, plan.original: plan.environment.path})
    Mirror(layout, moves, plan.original, link_to).build(plan.target)


def _mirror_user_site(site: Site, home: Home, made: Environments) -> None:
    """What `pip install --user` put under the real home appears under the scratch one."""
    frameworks = [Path(entry) for entry in entries(home.path / "Library/Python")]
    base = home.named("PYTHONUSERBASE") or max(frameworks, key=os.path.getmtime, default=home.path / ".local")
    private = site.home / ".local"
    for packages in filter(home.may_show, _site_folders(base)):
        parts = packages.relative_to(base).parts
        private.joinpath(*parts).mkdir(parents=True, exist_ok=True)
        Mirror(VIRTUALENV, made.moves, base, base).build(private.joinpath(*parts), parts)
        made.read.append(packages)
    # A conda environment cannot be moved, but the user site outranks it.
    if conda := home.named("CONDA_PREFIX"):
        for pointer in _pointers(conda):
            _redirect(pointer, private / pointer.relative_to(conda), made.moves)
        _show_linked_projects(conda, True, home, made)


def _redirect(pointer: Path, target: Path, moves: Moves) -> None:
    before = read_head(pointer)
    if (after := moves.content(before)) == before:
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    # A finder is started by a path file of the same install, which must come along.
    for starter in pointer.parent.glob("*.pth") if pointer.suffix == ".py" else ():
        if os.fsencode(pointer.stem) in (text := read_head(starter)):
            _replace(target.with_name(starter.name), text)
    _replace(target, after)


def _replace(path: Path, data: bytes) -> None:
    path.unlink(missing_ok=True)
    path.write_bytes(data)


def _show_linked_projects(original: Path, python: bool, home: Home, made: Environments) -> None:
    """Dependencies installed from a folder elsewhere, by `pip install -e` or `npm link`."""
    for path in editable_targets(original) if python else _linked_packages(original):
        real = Path(os.path.realpath(path))
        ours = any(real.is_relative_to(old) or old.is_relative_to(real) for old in made.moves.folders)
        if not ours and home.may_show(path):
            made.read.append(path)
            made.hide += secrets_inside(path)


def editable_targets(prefix: Path) -> Iterable[Path]:
    for pointer in _pointers(prefix):
        text = os.fsdecode(read_head(pointer))
        if pointer.suffix == ".py":
            yield from (Path(p + end) for p in _QUOTED_PATH.findall(text) for end in ("", ".py"))
        else:
            yield from (Path(line.rstrip()) for line in text.splitlines() if line.startswith("/"))


def _linked_packages(folder: Path) -> Iterable[Path]:
    for entry in entries(folder):
        if entry.is_symlink():
            if not os.readlink(entry).removeprefix("../").startswith(".pnpm/"):
                yield Path(os.path.realpath(entry))
        elif entry.name.startswith("@"):
            yield from _linked_packages(Path(entry))


def _site_folders(prefix: Path) -> list[Path]:
    versions = (Path(entry) for entry in entries(prefix / "lib") if not entry.is_symlink())
    return [path / "site-packages" for path in versions if os.path.isdir(path / "site-packages")]


def _pointers(prefix: Path) -> list[Path]:
    return [path for folder in _site_folders(prefix) for name in POINTERS for path in folder.glob(name)]
