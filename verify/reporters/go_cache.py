"""Spare each copy the compiling of Go's standard library.

We build the packages that a project imports in a sandbox of their own, which holds none of its files, and
keep that build cache. Each copy gets a duplicate, and nothing comes back from it. All that a project has a
say in is which toolchain and which of its packages are built.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from verilane.host import places
from verilane.host.files import entries, read_head, real_folder, remove_tree
from verilane.host.overlays import on_host
from verilane.host.process import run
from verilane.host.sandbox import Project, Sandbox, open_sandbox

_CACHE = ".cache/go-build"
_SETTINGS = ("GOROOT", "GOVERSION", "GOOS", "GOARCH", "GOFLAGS", "GOEXPERIMENT", "CGO_ENABLED", "CC")
_STANDARD = "{{if .Standard}}{{.ImportPath}}{{end}}"
_PACKAGE = re.compile(r"(?!.*\b(internal|vendor|cmd)\b)[a-z][a-z0-9]*(/[a-z0-9]+)*")
# Flags that change how every package is compiled, and where a check is likely to get them.
_FLAGS = ("-race", "-trimpath")
_RECIPES = ("verilane.yaml", "Makefile", "GNUmakefile", "justfile", "Taskfile.yml")
_MAX_MODULES = 8
_UNUSED_SECONDS = 30 * 86400
_BUILD_SECONDS = 900


@dataclass(frozen=True)
class _Need:
    settings: dict[str, str]
    packages: frozenset[str]


async def lend_standard_library(sandbox: Sandbox, commands: Sequence[str]) -> None:
    """Whatever goes wrong here, go merely has more to compile."""
    if not (need := await _need(sandbox)):
        return
    text = " ".join([*commands, *(os.fsdecode(read_head(sandbox.tree / name)) for name in _RECIPES)])
    special = [flag for flag in _FLAGS if re.search(rf"(?<![\w-]){flag}\b", text)]
    for flags in [[], special] if special else [[]]:
        key = hashlib.sha256(json.dumps([need.settings, flags]).encode()).hexdigest()[:24]
        store = places.cache_dir() / "go" / key
        with suppress(OSError):
            async with _locked(store):
                built = set(read_head(store / "packages").decode().split())
                if not need.packages <= built:
                    await _build(sandbox, need.settings["GOROOT"], flags, need.packages | built, store)
            await anyio.to_thread.run_sync(_duplicate, store / "cache", sandbox.home)


async def _need(sandbox: Sandbox) -> _Need | None:
    """Neither command runs any of the project's code."""
    found = (path for depth in range(3) for path in sandbox.tree.glob("*/" * depth + "go.mod"))
    modules = sorted(str(path.parent.relative_to(sandbox.tree)) for path in found)[:_MAX_MODULES]
    if not modules:
        return None
    asked = await run(sandbox.command(["go", "env", "-json=false", *_SETTINGS], cwd=modules[0]), timeout=60)
    settings = dict(zip(_SETTINGS, os.fsdecode(asked.stdout).split("\n"), strict=False))
    root = Path(settings["GOROOT"])
    # A toolchain that came with the project, or that setup fetched, is the project's code.
    own = (sandbox.root, on_host(sandbox.tree), sandbox.scratch)
    if asked.exit_code != 0 or not root.is_absolute() or any(map(root.is_relative_to, own)):
        return None
    names = {"testing"}
    for module in modules:
        argv = ["go", "list", "-e", "-deps", "-test", "-json=false", "-f", _STANDARD, "./..."]
        names.update(os.fsdecode((await run(sandbox.command(argv, cwd=module), timeout=120)).stdout).split())
    return _Need(settings, frozenset(filter(_PACKAGE.fullmatch, names)))


@asynccontextmanager
async def _locked(store: Path) -> AsyncIterator[None]:
    store.mkdir(parents=True, exist_ok=True)
    with (store / "lock").open("w") as lock:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await anyio.sleep(0.2)
        yield


async def _build(like: Sandbox, root: str, flags: list[str], packages: frozenset[str], store: Path) -> None:
    """Test a package of ours that imports them, so that what `go vet` learns about them is kept too."""
    work = Path(tempfile.mkdtemp(prefix="go-", dir=like.scratch))
    try:
        tree, module = work / "tree", work.name
        (tree / module).mkdir(parents=True)
        imports = "".join(f'import _ "{name}"\n' for name in sorted(packages))
        (tree / module / "go.mod").write_text("module standard\n")
        (tree / module / "standard_test.go").write_text(f"package standard\n{imports}")
        project = Project(like.project.source, hide=like.project.hide)
        clean = await anyio.to_thread.run_sync(
            lambda: open_sandbox(like.backend, project, tree=tree, scratch=work / "s", environ=like.environ)
        )
        await anyio.to_thread.run_sync(_duplicate, store / "cache", clean.home)
        argv = [f"{root}/bin/go", "test", "-count=1", *flags]
        command = clean.command(argv, cwd=module, env={"GOTOOLCHAIN": "local", "GOWORK": "off"})
        if (await run(command, timeout=_BUILD_SECONDS)).exit_code == 0:
            await anyio.to_thread.run_sync(_keep, clean.home / _CACHE, store, packages)
    finally:
        remove_tree(work)


def _files(cache: Path) -> Iterator[Path]:
    for shard in entries(cache):
        if shard.is_dir(follow_symlinks=False):
            yield from (Path(entry) for entry in entries(Path(shard)) if entry.is_file(follow_symlinks=False))


def _keep(cache: Path, store: Path, packages: frozenset[str]) -> None:
    """Entries are named by their content, and appear whole: others may be copying them."""
    for file in _files(cache):
        target = store / "cache" / file.relative_to(cache)
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, store / "incoming")
            os.replace(store / "incoming", target)
    (store / "packages").write_text("\n".join(sorted(packages)))
    for other in entries(store.parent):
        with suppress(OSError):
            if Path(other, "lock").stat().st_mtime < time.time() - _UNUSED_SECONDS:
                remove_tree(Path(other))


def _duplicate(cache: Path, home: Path) -> None:
    """Copies, since a check could write through a hard link. Setup may have left links in `home`."""
    folders = {shard.name: real_folder(home, f"{_CACHE}/{shard.name}") for shard in entries(cache)}
    for file in _files(cache):
        if (folder := folders.get(file.parent.name)) and not os.path.lexists(folder / file.name):
            shutil.copyfile(file, folder / file.name)
