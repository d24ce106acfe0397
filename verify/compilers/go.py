"""Go's build cache, with the standard library and the modules that a project imports.

A project has a say only in which toolchain builds which packages. None of them is run, so the cache holds
no test result. One entry for each toolchain has the standard library, and each project's starts from that.
"""

import os
import posixpath
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from verilane.contracts.events import Stage
from verilane.host.backends import Layer
from verilane.host.caches import GIGABYTE, Cache, Entry, cache_key
from verilane.host.files import entries, remove_tree
from verilane.host.overlays import on_host
from verilane.host.process import run
from verilane.host.sandbox import Access, Sandbox
from verilane.verify.compilers import clean_room as room
from verilane.verify.job import Job

CACHE = Cache("go-build", max_bytes=4 * GIGABYTE)

_SETTINGS = ("GOROOT", "GOVERSION", "GOOS", "GOARCH", "GOFLAGS", "GOEXPERIMENT", "CGO_ENABLED", "CC")
# A module with no `Dir` is vendored, and a replacement may be a folder of the project.
_FOREIGN = (
    "{{if .Standard}}{{.ImportPath}}{{else if .Module}}"
    "{{if and .Module.Version .Module.Dir (not .Module.Replace)}}{{.ImportPath}}{{end}}{{end}}"
)
_IMPORTABLE = re.compile(r"(?!(.*/)?(internal|vendor)(/|$)|cmd/)[a-z0-9][\w.~-]*(/[\w.~-]+)*", re.ASCII)
# Flags that change how every package is compiled.
_FLAGS = ("-race", "-trimpath")
_PACKAGE = "verilane-imports"
_MAX_MODULES = 8
_BUILD_SECONDS = 900
# Go touches each file that it uses unless it is recent, and an overlay copies what is touched.
_ALWAYS_RECENT = 2**31 - 1


@dataclass(frozen=True)
class _Need:
    settings: dict[str, str]
    standard: frozenset[str]
    foreign: dict[str, list[str]]
    """By the folder of the module that imports them."""

    @property
    def packages(self) -> frozenset[str]:
        return self.standard.union(*self.foreign.values())


def _cache(job: Job) -> Cache:
    """With `--no-cache`, it lasts for one run, whose benches would each compile the standard library."""
    return CACHE if job.settings.baseline_cache else replace(CACHE, name=str(job.work_dir / CACHE.name))


async def lend(job: Job, stage: Stage, sandbox: Sandbox) -> None:
    program = shutil.which("go", path=job.environ.get("PATH", os.defpath))
    manifests = {
        path: blob
        for path, blob in job.store.files(job.base.tree).items()
        if path.endswith(("go.mod", "go.sum")) and room.is_regular(blob[0])
    }
    if not program or "GOCACHE" in job.check_env:
        return
    text = " ".join([*(step.command for step in job.settings.checks), *room.recipes(job)])
    flags = [flag for flag in _FLAGS if re.search(rf"(?<![\w-]){flag}\b", text)]
    # Go files each result under a hash of its inputs, so this key decides only how much is found.
    toolchain = [os.path.realpath(program), os.stat(program).st_mtime_ns]
    key = cache_key(toolchain, room.variables(job), flags, manifests, sandbox.variables().get("GOMODCACHE"))
    entry = await anyio.to_thread.run_sync(_cache(job).take, key)
    # A new base may import more, and a version manager may lead to another toolchain.
    asks = stage == "base" if entry else stage != "agent"
    need = await _need(job, sandbox, manifests, entry) if asks else None
    if need and not (entry and _meets(need, entry)):
        fill, entry = partial(_fill_for_project, job, need, flags, manifests), None
        entry = await room.obtain(_cache(job), key, partial(_meets, need), fill)
    if entry:
        await anyio.to_thread.run_sync(_show, entry, sandbox)


def _has(packages: frozenset[str], entry: Entry) -> bool:
    return packages.issubset(entry.facts["packages"])


def _meets(need: _Need, entry: Entry) -> bool:
    return entry.facts.get("settings") == need.settings and _has(need.packages, entry)


def _show(entry: Entry, sandbox: Sandbox) -> None:
    if sandbox.backend.overlays:
        # Not in the home, where a command could put a link in the way of the next mount.
        place = sandbox.scratch / "go-build"
        layer = Layer(entry.path, place / "upper", place / "work", at=place / "cache")
        sandbox.borrow(entry, {"GOCACHE": str(layer.at)}, [layer])
        return
    # Copies, since a check could write through a hard link.
    private = Path(sandbox.variables()["GOCACHE"])
    try:
        _add(entry.path, private, link=False)
    except OSError:
        remove_tree(private)
    finally:
        entry.release()


async def _need(job: Job, sandbox: Sandbox, manifests: room.Blobs, entry: Entry | None) -> _Need | None:
    """Neither command runs any of the project's code."""
    found = (path for path in manifests if posixpath.basename(path) == "go.mod" and path.count("/") < 3)
    modules = sorted(posixpath.dirname(path) or "." for path in found)[:_MAX_MODULES]
    if not modules:
        return None
    # With setup, modules are still to be downloaded. Checks must find only those that setup fetches.
    env = {"GOMODCACHE": str(sandbox.home / ".listed")} if sandbox.installs else job.check_env
    go = partial(sandbox.command, access=Access(network=sandbox.installs), env=env)
    asked = await run(go(["go", "env", "-json=false", *_SETTINGS], cwd=modules[0]), timeout=60)
    settings = dict(zip(_SETTINGS, os.fsdecode(asked.stdout).split("\n"), strict=False))
    root = Path(settings["GOROOT"])
    # A toolchain that came with the project, or that was fetched for it, is the project's code.
    own = (sandbox.root, on_host(sandbox.tree), sandbox.scratch)
    if asked.exit_code != 0 or not root.is_absolute() or any(map(root.is_relative_to, own)):
        return None
    if sandbox.installs and entry and entry.facts.get("settings") == settings:
        return None  # A few more packages are not worth a download.
    standard, foreign = {"testing"}, {}
    for module in modules:
        argv = ["go", "list", "-e", "-deps", "-test", "-json=false", "-f", _FOREIGN, "./..."]
        listed = os.fsdecode((await run(go(argv, cwd=module), timeout=120)).stdout).splitlines()
        names = set(filter(_IMPORTABLE.fullmatch, listed))
        others = sorted(name for name in names if "." in name.partition("/")[0])
        standard |= names.difference(others)
        # Setup downloads to another path in each bench, and the path is among go's inputs.
        if others and not sandbox.installs and not room.steered_into_project(job):
            foreign[module] = others
    return _Need(settings, frozenset(standard), foreign)


async def _fill_for_project(
    job: Job, need: _Need, flags: list[str], manifests: room.Blobs, folder: Path, before: Entry | None
) -> dict[str, Any]:
    key = cache_key(need.settings, flags)
    fill = partial(_fill_standard, job, need, flags)
    standard = await room.obtain(_cache(job), key, partial(_has, need.standard), fill)
    if not standard or not _has(need.standard, standard):
        raise OSError("Go's standard library was not built")
    if before and before.facts.get("settings") != need.settings:
        before = None
    for entry in filter(None, [standard, before]):
        await anyio.to_thread.run_sync(_add, entry.path, folder)
    if need.foreign:
        # One that does not build is not tried again, and the rest is still of use.
        await _build(job, need, flags, manifests, {}, need.foreign, folder, job.check_env)
    packages = need.packages.union(before.facts["packages"] if before else ())
    return {"packages": sorted(packages), "settings": need.settings}


async def _fill_standard(
    job: Job, need: _Need, flags: list[str], folder: Path, before: Entry | None
) -> dict[str, Any]:
    packages = sorted(need.standard.union(before.facts["packages"] if before else ()))
    if before:
        await anyio.to_thread.run_sync(_add, before.path, folder)
    # Every project gets this entry, so none has a hand in it but by these.
    env = {name: need.settings[name] for name in ("GOOS", "GOARCH", "GOEXPERIMENT", "CGO_ENABLED")}
    if not await _build(job, need, flags, {}, {"go.mod": "module standard\n"}, {".": packages}, folder, env):
        raise OSError("Go's standard library does not build")
    return {"packages": packages}


async def _build(
    job: Job,
    need: _Need,
    flags: list[str],
    blobs: room.Blobs,
    texts: Mapping[str, str],
    imports: Mapping[str, Sequence[str]],
    folder: Path,
    env: Mapping[str, str],
) -> bool:
    """Build the test of a package that imports them, so that what `go vet` learns about them is kept too."""
    tests = {
        f"{module}/{_PACKAGE}/imports_test.go": "package imports\n"
        + "".join(f'import _ "{n}"\n' for n in names)
        for module, names in imports.items()
    }
    async with room.clean_room(job, blobs, {**texts, **tests}) as clean:
        cache = Path(clean.variables()["GOCACHE"])
        await anyio.to_thread.run_sync(partial(_add, folder, cache, link=False))
        codes = set()
        for module in imports:
            for variant in [[], flags] if flags else [[]]:
                argv = [f"{need.settings['GOROOT']}/bin/go", "test", "-count=1", "-exec=true", *variant]
                own = {**env, "GOTOOLCHAIN": "local", "GOWORK": "off"}
                command = clean.command(argv, cwd=f"{module}/{_PACKAGE}", env=own)
                done = await run(command, timeout=_BUILD_SECONDS, limits=clean.limits(job.settings))
                codes.add(None if done.overrun else done.exit_code)
        if None in codes:
            raise OSError("go was stopped")
        await anyio.to_thread.run_sync(_add, cache, folder)
    return codes == {0}


def _files(cache: Path) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    for shard in entries(cache):
        if shard.is_dir(follow_symlinks=False):
            yield shard.name, [each for each in entries(Path(shard)) if each.is_file(follow_symlinks=False)]


def _add(cache: Path, target: Path, *, link: bool = True) -> None:
    """What `target` lacks. Files are named by their content."""
    for shard, files in _files(cache):
        os.makedirs(f"{target}/{shard}", exist_ok=True)
        for file in files:
            if not os.path.lexists(twin := f"{target}/{shard}/{file.name}") and not (
                link and _linked(file.path, twin)
            ):
                shutil.copyfile(file, twin)
            if os.stat(twin).st_mtime != _ALWAYS_RECENT:
                os.utime(twin, (_ALWAYS_RECENT, _ALWAYS_RECENT))


def _linked(path: str, twin: str) -> bool:
    try:
        os.link(path, twin)
    except OSError:
        return False
    return True
