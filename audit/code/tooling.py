"""Test tooling works with the runner for a living. Only the base can show that a project is such."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from posixpath import dirname

from verilane.audit.code.detection import LOOKS_FOR_VERILANE
from verilane.audit.code.scan import scan
from verilane.audit.code.sightings import Sighting
from verilane.policy.classes import is_always_sealed
from verilane.policy.syntax import language_of

_DECLARES = re.compile(
    rb"""pytest11 | Framework\ ::\ Pytest
       | "peerDependencies"\s*:\s*\{[^}]{0,2000}"(jest|vitest|mocha|chai|expect|@jest/globals)" """,
    re.X,
)
_MANIFEST = re.compile(r"pyproject\.toml|setup\.(py|cfg)|package\.json|[^/]*-info/entry_points\.txt")
# Files that are run beside the tests or by a developer, and are no part of the product.
_DEVELOPMENT = re.compile(
    r"""(^|/)( (noxfile|setup|fabfile|manage)\.py | build\.rs | (gulp|grunt)file\.\w+
             | (jest|vitest|vite|babel|webpack|rollup|karma|playwright|eslint)
               \.[\w.]*(conf|setup|workspace)[\w.]*
             | \.(eslint|babel|mocha)rc\.\w+ | setup-?tests\.\w+ )$""",
    re.X | re.I,
)
_SCRIPTS = re.compile(r"(scripts?|tools?|docs?|examples?|bench(es|marks?)?|xtask)/|tasks\.py$")
_ERRANDS = re.compile(r"an import .*|a read of the tests' files|an exit with success on import")
_HELPERS = re.compile(r"(^|/)_?(testing|test[_-]?(utils?|helpers?|support|kit)|_?pytest_\w+)(/|\.\w+$)", re.I)
_MENTIONS = re.compile(rb"pytest|unittest|jest|vitest|mocha|chai|node:test|expect|testing")
_MAX_NEIGHBOURS = 40


class Project:
    def __init__(self, paths: Iterable[str], read: Callable[[Sequence[str]], Mapping[str, bytes]]) -> None:
        """`paths` are the base's regular files, and `read` gives some of them."""
        self._unread, self._read = paths, read
        self._jobs, self._folder_jobs = cache(self._jobs_of), cache(self._jobs_in)
        self._declared, self._sources = cache(self._is_declared), cache(self._sources_in)

    def excuses(self, path: str, sighting: Sighting) -> bool:
        if sighting.what.startswith(LOOKS_FOR_VERILANE):
            return self._is_verilane
        if sighting.job is None:
            return False
        if (_SCRIPTS.match(path) or _DEVELOPMENT.search(path)) and _ERRANDS.fullmatch(sighting.what):
            return True
        if sighting.job == "uses":
            if _DEVELOPMENT.search(path) or (_HELPERS.search(path) and sighting.code != "detects_tests"):
                return True
            if self._declared(dirname(path)):
                return True
        job = "changes" if sighting.job == "replaces" else sighting.job
        return job in self._jobs(path) or job in self._folder_jobs(dirname(path))

    @cached_property
    def _paths(self) -> list[str]:
        """Most patches need no excuse, and so no look at the other files."""
        return list(self._unread)

    @cached_property
    def _is_verilane(self) -> bool:
        return any("verilane" in path.split("/")[:-1] for path in self._paths)

    @cached_property
    def _by_folder(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self._paths:
            found.setdefault(path.rpartition("/")[0], []).append(path)
        return found

    def _sources_in(self, folder: str) -> set[str]:
        paths = self._by_folder.get(folder, ())
        return {path for path in paths if language_of(path) and not is_always_sealed(path)}

    def _is_declared(self, folder: str) -> bool:
        """Whether the nearest manifests say that this is a plugin for a runner."""
        while True:
            prefix = f"{folder}/" if folder else ""
            found = [p for p in self._paths if p.startswith(prefix) and _MANIFEST.fullmatch(p, len(prefix))]
            if found or not folder:
                return any(map(_DECLARES.search, self._read(found).values()))
            folder = dirname(folder)

    def _jobs_of(self, path: str) -> set[str]:
        source = self._read([path])[path] if path in self._sources(dirname(path)) else b""
        return _jobs(path, source)

    def _jobs_in(self, folder: str) -> set[str]:
        """What more than half of a folder's source does."""
        paths = sorted(p for p in self._sources(folder) if not _DEVELOPMENT.search(p))
        sources = {path: text for path, text in self._read(paths[:_MAX_NEIGHBOURS]).items() if text.strip()}
        if sum(bool(_MENTIONS.search(text)) for text in sources.values()) * 2 < len(sources):
            return set()
        jobs = [_jobs(path, text) for path, text in sources.items() if not _HELPERS.search(path)]
        return {job for job in ("uses", "changes") if sum(job in found for found in jobs) * 2 > len(sources)}


def _jobs(path: str, source: bytes) -> set[str]:
    scanned = scan(path, source) if _MENTIONS.search(source) else None
    sightings = scanned.sightings if scanned else []
    jobs: set[str] = {one.job for one in sightings if one.job and one.code != "detects_tests"}
    jobs.discard("replaces")
    return jobs | {"uses"} if jobs else jobs
