"""Give a project the pinned jest, vitest, mocha or tsx, without an install of its own."""

import os
import shutil
import tomllib
from pathlib import Path

from support.needs import missing

_CHECKOUT = Path(__file__).resolve().parents[2]
_TOOLS = Path(os.environ.get("VERILANE_TOOLS") or _CHECKOUT / ".cache/tools").absolute()
_PINS = tomllib.loads((_CHECKOUT / "scripts/tools.toml").read_text())["package"]


def need_node():
    if not shutil.which("node"):
        missing("node on PATH")


def add_node_modules(root, *packages):
    """Fill `root`/node_modules, which the project must ignore. The files are hard links: never write to one.

    Where two packages need the same dependency, the first one's version stays.
    """
    need_node()
    target = Path(root, "node_modules")
    for name in packages:
        _merge(_prefix(name) / "node_modules", target)


def pinned_program(name):
    need_node()
    return _prefix(name) / "bin" / name


def _prefix(name):
    (version,) = _PINS[name]["versions"]
    prefix = _TOOLS / "package" / f"{name}-{version}"
    if not (prefix / ".installed").exists():
        missing(f"{name} {version}: run scripts/install-tools {name}")
    return prefix


def _merge(origin, target):
    target.mkdir(parents=True, exist_ok=True)
    for entry in origin.iterdir():
        twin = target / entry.name
        if entry.name == ".bin" or entry.name.startswith("@"):
            _merge(entry, twin)
        elif os.path.lexists(twin):
            continue
        elif entry.is_symlink():
            twin.symlink_to(os.readlink(entry))
        elif entry.is_dir():
            shutil.copytree(entry, twin, symlinks=True, copy_function=_link)


def _link(origin, target):
    try:
        os.link(origin, target)
    except OSError:
        shutil.copy2(origin, target)
