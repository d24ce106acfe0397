"""Reading installed Python distributions, and matching their files with the tree's."""

import csv
import json
import os
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from verilane.host.files import entries, read_head
from verilane.verify._inspector.shared import Request, canonical, files_under, is_auxiliary, prefix


@dataclass(frozen=True)
class Distribution:
    metadata: Path

    @property
    def name(self) -> str:
        return canonical(self.metadata.stem.partition("-")[0])

    @cached_property
    def origin(self) -> Path | None:
        """The folder that it was installed from."""
        try:
            url = urlsplit(json.loads(read_head(self.metadata / "direct_url.json"))["url"])
        except (ValueError, KeyError, TypeError):
            return None
        return Path(unquote(url.path)) if url.scheme == "file" else None

    @cached_property
    def files(self) -> list[str]:
        """Relative to its site folder."""
        site = self.metadata.parent
        if self.metadata.suffix == ".egg-link":
            return [self.metadata.name]
        rows = csv.reader(os.fsdecode(read_head(self.metadata / "RECORD", 50_000_000)).splitlines())
        names = [row[0] for row in rows if row]
        for top in () if names else os.fsdecode(read_head(self.metadata / "top_level.txt")).split():
            names += [f"{top}.py", *files_under(site / top, f"{top}/")]
        own = self.metadata.name + "/"
        return [n for n in names if not n.startswith(own) and not n.endswith(".pyc") and (site / n).is_file()]


def distributions(site: Path) -> Iterator[Distribution]:
    for entry in entries(site):
        if entry.name.endswith((".dist-info", ".egg-info", ".egg-link")):
            yield Distribution(Path(entry))


def project_of(distribution: Distribution, request: Request, origin: Path | None) -> str | None:
    """The folder of the tree that this is an install of. `origin` has been led into the copy."""
    if origin and origin.is_relative_to(request.root):
        folder = str(origin.relative_to(request.root))
        if any(
            prefix(folder) + name in request.known for name in ("pyproject.toml", "setup.py", "setup.cfg")
        ):
            return folder
    return request.python_projects.get(distribution.name)


def packages(request: Request) -> dict[str, str]:
    """The importable packages in the usual places, and their folders."""
    parents = {
        prefix(folder) + inner
        for folder in (".", *request.python_projects.values())
        for inner in ("", "src/", "lib/", "python/")
    }
    found = {}
    for path in sorted(path for path in request.known if path.endswith("/__init__.py")):
        folder, name = posixpath.split(path)
        if name == "__init__.py" and prefix(posixpath.dirname(folder)) in parents and not is_auxiliary(path):
            found[posixpath.basename(folder)] = folder
    return {name: folder for name, folder in found.items() if name.isidentifier()}


def source_of(top: str, installed: Sequence[str], folder: str, request: Request) -> str | None:
    """The file or folder in the project that was installed as `top`. A build may have renamed a folder."""
    inside = [path for path in request.known if path.startswith(prefix(folder)) and path.endswith(".py")]
    if top.endswith(".py"):
        same = [path for path in inside if posixpath.basename(path) == top and not is_auxiliary(path)]
        return min(same, key=lambda path: (path.count("/"), path), default=None)
    wanted = {name.removeprefix(top + "/") for name in installed if name.endswith(".py")}
    votes: Counter[str] = Counter()
    for path in inside:
        parts = path.split("/")
        votes.update("/".join(parts[:cut]) for cut in range(len(parts)) if "/".join(parts[cut:]) in wanted)
    named = [each for each in votes if posixpath.basename(each) == top]
    likely = [each for each in votes if 2 * votes[each] > len(wanted) and not is_auxiliary(each + "/")]
    return min(named or likely, key=lambda each: (-votes[each], is_auxiliary(each + "/"), each), default=None)


def counterpart(elsewhere: Path, folder: str, request: Request, *, importable: bool) -> Path:
    """Where a path in some other checkout of the project in `folder` is in the tree."""
    project = Path(request.root, folder)
    for length in (3, 2, 1):
        inner = project.joinpath(*elsewhere.parts[1:][-length:])
        is_package = (inner / "__init__.py").exists()
        if (inner.is_dir() and is_package == importable) or (importable and Path(f"{inner}.py").is_file()):
            return inner
    return project
