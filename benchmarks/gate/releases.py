"""Cases made of two consecutive source releases of a PyPI project."""

import tarfile
import tempfile
import tomllib
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path, PurePosixPath

from benchmarks.gate.case import Case, Tree
from benchmarks.gate.tools import CACHE, PIP, must

LIST = Path(__file__).parent / "corpus/releases.toml"


def release_cases(wanted: Callable[[str], bool]) -> Iterator[Case]:
    """Fetch only the pairs whose name is wanted. Validation decides which of them change expectations."""
    for project, entry in tomllib.loads(LIST.read_text()).items():
        for old, new in pairwise(entry["versions"]):
            if wanted(name := f"{project}/{old}..{new}"):
                check = " ".join(["python -m", entry.get("runner", "pytest -q"), *entry["tests"]])
                yield Case(
                    name=name,
                    language="python",
                    group="release",
                    kind="release",
                    checks=(check,),
                    base=release(project, old),
                    patched=release(project, new),
                    source=entry["source"],
                    tests=tuple(entry["tests"]),
                )


@cache
def release(project: str, version: str) -> Tree:
    archive = CACHE / "sdists" / f"{project}-{version}.tar.gz"
    if not archive.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=archive.parent) as folder:
            must(*PIP, "download", "--no-deps", "--no-binary", project, "-d", folder, f"{project}=={version}")
            (fetched,) = Path(folder).iterdir()
            fetched.rename(archive)
    return unpack(archive)


def unpack(archive: Path) -> Tree:
    """An sdist's files, without what packaging added."""
    tree = {}
    with tarfile.open(archive) as tar:
        for member in tar:
            parts = PurePosixPath(member.name).parts[1:]
            packaging = parts == ("PKG-INFO",) or any(part.endswith(".egg-info") for part in parts)
            if member.isfile() and not packaging and ".." not in parts and (file := tar.extractfile(member)):
                tree["/".join(parts)] = file.read()
    return tree
