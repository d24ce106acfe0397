"""Cargo's `target`, with the crates from registries and git, and never one of the project's own.

Cargo judges by mtimes, which say nothing in a copy. So what could go stale is not kept at all. Dependencies
are built from the manifests alone, and only a tree with the very same manifests gets the result: their build
scripts, which could write anything there, would run in its bench anyway.
"""

import json
import os
import posixpath
import re
import shutil
import time
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import anyio

from verilane.contracts.events import Stage
from verilane.host.caches import DAY, GIGABYTE, Cache, Entry, cache_key
from verilane.host.files import entries, read_head
from verilane.host.process import run
from verilane.host.sandbox import Access, Sandbox
from verilane.verify.compilers import clean_room as room
from verilane.verify.compilers.cargo_builds import Build, builds_for
from verilane.verify.job import Job
from verilane.workspace.copies import ignored_files

CACHE = Cache("cargo", max_bytes=8 * GIGABYTE)

_CONFIG = re.compile(r"(.*/)?\.cargo/config(\.toml)?")
# Some dependencies read a file such as `cfg.toml` at the root.
_INPUT = re.compile(rf"(.*/)?(Cargo\.(toml|lock)|rust-toolchain(\.toml)?)|[^/]*\.toml|{_CONFIG.pattern}")
_VENDORED = "/.cargo-checksum.json"
# Whatever is built from the project's code fails, and so is not kept.
_STUB = 'compile_error!("The project is not built here.");\n'
_ASSIGNMENT = re.compile(r"\b(?!RUST_(BACKTRACE|LOG|TEST_THREADS)=)[A-Z][A-Z\d_]+=")
_TASK_RUNNER = re.compile(r"\b(make|just|task)\b")
_FOREIGN = re.compile(r"(^|\()(registry|sparse|git)\+")
_UNIT = re.compile(r"(.*)/(?:deps|build)/[^/]*(-[0-9a-f]{16})(?:[./].*)?")
_TAG = "CACHEDIR.TAG"
# Nothing tells us of an upgraded system library, or of crates that have since been downloaded.
_FRESH_SECONDS, _RETRY_SECONDS = 7 * DAY, 600
# The path of a crate's source is part of its fingerprint, so it must be the same in every sandbox.
_HOME = "/tmp/.cargo-home"
_LINK_HOME = f'mkdir -p "$CARGO_HOME" && ln -s "$CARGO_HOME" {_HOME}'
# No overlay, since `cargo clean` fails on a mount point. One mtime for all: none is older than a source.
_RESTORE = f"""
cache=$1; shift
for target; do if [ -e "$target" ] || [ -L "$target" ]; then exit 1; fi; done
{_LINK_HOME} && : > /tmp/.restored || exit
for target; do
    cp -RPp "$cache/$target" "$target" && find "$target" -type f -exec touch -r /tmp/.restored {{}} + ||
        {{ rm -rf "$@"; exit 1; }}
done
"""


async def lend(job: Job, stage: Stage, tree: str, sandbox: Sandbox) -> None:
    if not sandbox.backend.mounts or not (builds := _builds(job)) or room.steered_into_project(job):
        return
    inputs = _inputs(job.store.files(tree))
    if not _is_self_contained(job, inputs):
        return
    toolchain = await run(sandbox.command(["rustc", "-vV"], cwd=builds[0].cwd), timeout=60)
    if toolchain.exit_code != 0:
        return
    settings = os.fsdecode(read_head(sandbox.home / ".cargo/config.toml"))
    machine = [os.fsdecode(toolchain.stdout), settings, room.variables(job), sandbox.installs]
    key = cache_key(str(job.project.source), inputs, builds, machine)
    if stage != "agent" and inputs == _inputs(job.store.files(job.base.tree)):
        entry = await room.obtain(CACHE, key, _is_fresh, partial(_fill, job, inputs, builds))
    else:
        entry = await anyio.to_thread.run_sync(CACHE.take, key)
    if entry and entry.facts["targets"] and _is_fresh(entry):
        targets = [f"./{target}" for target in entry.facts["targets"]]
        argv = ["/bin/sh", "-c", _RESTORE, "sh", str(entry.path), *targets]
        if (await run(sandbox.command(argv, access=Access(read=[entry.path])), timeout=DAY)).exit_code == 0:
            sandbox.borrow(None, {"CARGO_HOME": _HOME})
    if entry:
        entry.release()


def _is_fresh(entry: Entry) -> bool:
    age = time.time() - float(entry.facts["built"])
    return 0 <= age < (_FRESH_SECONDS if entry.facts["targets"] else _RETRY_SECONDS)


def _builds(job: Job) -> list[Build]:
    scripts = [(step.cwd, step.command) for step in (*job.settings.checks, *job.settings.setup)]
    if any(_TASK_RUNNER.search(text) for _, text in scripts):
        scripts += [(".", text) for text in room.recipes(job)]
    # A build script need not tell cargo which variables it reads.
    if any("cargo" in text and _ASSIGNMENT.search(text) for _, text in scripts):
        return []
    return builds_for(scripts)


def _inputs(files: room.Blobs) -> dict[str, tuple[str, str]]:
    """All of a tree that the clean room gets, and so all that its dependencies are built from."""
    vendored = _vendored(files)

    def counts(path: str) -> bool:
        if vendored and any(path[: slash.start()] in vendored for slash in re.finditer("/", path)):
            return True
        return path.endswith(("toml", ".lock", "toolchain", "config")) and bool(_INPUT.fullmatch(path))

    return {path: blob for path, blob in files.items() if counts(path)}


def _vendored(files: room.Blobs) -> set[str]:
    return {path.removesuffix(_VENDORED) for path in files if path.endswith(_VENDORED)}


def _is_self_contained(job: Job, inputs: room.Blobs) -> bool:
    """Whether there are dependencies, and nothing but `inputs` bears on how they are built."""
    if not all(room.is_regular(mode) for mode, _ in inputs.values()):
        return False
    if any(
        path not in inputs and _INPUT.fullmatch(path) for path in ignored_files(job.store, job.settings.carry)
    ):
        return False
    configs = [blob for path, (_, blob) in inputs.items() if _CONFIG.fullmatch(path)]
    manifests = [blob for path, (_, blob) in inputs.items() if path.endswith("Cargo.toml")]
    contents = job.store.blobs([*configs, *manifests])
    for blob in configs:
        try:
            table = tomllib.loads(contents[blob].decode("utf-8-sig"))
        except (ValueError, RecursionError):
            return False
        if table.keys() & {"env", "include", "paths"} or b"wrapper" in contents[blob]:
            return False
    return any(b"dependencies" in contents[blob] for blob in manifests)


async def _fill(
    job: Job, inputs: room.Blobs, builds: Sequence[Build], folder: Path, before: Entry | None
) -> dict[str, Any]:
    # Cargo finds a package's targets by their files.
    own = (path for path in job.store.files(job.base.tree) if path.endswith(".rs") and path not in inputs)
    installs = bool(job.settings.setup)
    async with room.clean_room(job, inputs, dict.fromkeys(own, _STUB), installs=installs) as clean:
        await run(clean.command(["/bin/sh", "-c", _LINK_HOME]), timeout=60)
        clean.borrow(None, {"CARGO_HOME": _HOME})
        log = clean.exchange / "messages"
        for cwd, words in builds:
            if installs:
                manifest = [f"--manifest-path={b}" for a, b in pairwise(words) if a == "--manifest-path"]
                fetch = clean.command(["cargo", "fetch", *manifest], cwd=cwd, access=Access(network=True))
                await run(fetch, timeout=job.settings.timeout)
            argv = ["/bin/sh", "-c", 'exec cargo "$@" --keep-going --message-format=json >> "$0"', str(log)]
            command = clean.command([*argv, *words], cwd=cwd, env=job.check_env)
            await run(command, timeout=job.settings.timeout, limits=clean.limits(job.settings))
        targets = await anyio.to_thread.run_sync(_keep, clean, log, _vendored(inputs), folder)
    return {"targets": targets, "built": time.time()}


def _keep(clean: Sandbox, log: Path, vendored: set[str], folder: Path) -> list[str]:
    """Copy what cargo has said that it finished, and name the target folders."""
    tree = Path(os.path.realpath(clean.tree))
    profiles: dict[str, set[str]] = {}
    for product in _finished(log):
        if unit := _UNIT.fullmatch(posixpath.relpath(product, clean.root)):
            profiles.setdefault(unit[1], set()).add(unit[2])
    targets, kept = set(), []
    for profile, hashes in profiles.items():
        target = next(
            (up for up in reversed(Path(profile).parents[:-1]) if (tree / up / _TAG).exists()), None
        )
        if target is None or profile.startswith(".."):
            return []
        targets.add(str(target))
        for kind in (".fingerprint", "build", "deps"):
            found = entries(tree / profile / kind)
            kept += [Path(each) for each in found if each.name.partition(".")[0][-17:] in hashes]
    kept += [tree / target / _TAG for target in targets]
    if any(os.path.realpath(path) != str(path) for path in kept):
        return []
    if any(_watches_project(path / "output", clean.root, {*vendored, *targets}) for path in kept):
        return []
    for path in kept:
        twin = folder / path.relative_to(tree)
        twin.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            shutil.copytree(path, twin, symlinks=True)
        else:
            shutil.copy2(path, twin)
    return sorted(targets)


def _finished(log: Path) -> Iterator[str]:
    for line in read_head(log, 200_000_000).splitlines():
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            if _FOREIGN.search((message := json.loads(line))["package_id"]):
                paths = message["filenames"] if "filenames" in message else [message["out_dir"]]
                yield from (path for path in paths if isinstance(path, str) and os.path.isabs(path))


def _watches_project(output: Path, root: Path, foreign: set[str]) -> bool:
    """Whether a build script has named a file of the project, which it will have found missing."""
    text = os.fsdecode(read_head(output, 50_000_000))
    if re.search(r"rerun-if-changed=(.*/)?\.\.(/|$)", text, re.MULTILINE):
        return True
    named = re.findall(rf"{re.escape(str(root))}(?![\w.-])/?(\S*)", text)
    return any(
        foreign.isdisjoint(map(str, (Path(path), *Path(path).parents)))
        for path in map(os.path.normpath, named)
    )
