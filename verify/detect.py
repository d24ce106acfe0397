"""The usual check of a project that declares none."""

import json
import re
from collections.abc import Callable, Collection
from pathlib import PurePosixPath

from verilane.contracts.config import Step
from verilane.workspace.store import Base, Store

_PYTEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
_PYTHON_PROJECT = {"pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini", "conftest.py"}
_NODE_MANAGERS = {"pnpm-lock.yaml": "pnpm test", "yarn.lock": "yarn test", "bun.lock": "bun run test"}


def detect_checks(store: Store, base: Base, directory: str) -> list[Step]:
    """The test commands of the nearest project at or above `directory`."""
    files = store.files(base.tree)
    here = PurePosixPath(directory)
    for folder in map(str, [here, *here.parents]):
        prefix = "" if folder == "." else f"{folder}/"
        names = {path[len(prefix) :] for path in files if path.startswith(prefix)} if prefix else files.keys()

        def read(name: str, prefix: str = prefix) -> str:
            return (store.read(base.tree, prefix + name) or b"").decode("utf-8-sig", "replace")

        if commands := _commands(names, files, read, at_root=not prefix):
            return [Step(command=command, cwd=folder, origin="detected") for command in commands]
    return []


def _commands(
    names: Collection[str], all_files: Collection[str], read: Callable[[str], str], *, at_root: bool
) -> list[str]:
    found = []
    python_tests = any(_PYTEST_FILE.search(name) for name in names if "test" in name)
    if python_tests and any(name in names for name in _PYTHON_PROJECT):
        found.append("pytest")
    if "package.json" in names and _has_test_script(read("package.json")):
        locks = (line for lock, line in _NODE_MANAGERS.items() if lock in names or lock in all_files)
        found.append(next(locks, "npm test"))
    if "Cargo.toml" in names:
        found.append("cargo test --workspace")
    if "go.mod" in names:
        found.append("go test ./...")
    if found:
        return found
    for makefile in ("GNUmakefile", "makefile", "Makefile"):
        for target in ("test", "check") if makefile in names else ():
            if re.search(rf"^{target}\s*:(?!=)", read(makefile), re.M):
                return [f"make {target}"]
    return ["pytest"] if python_tests and at_root else []


def _has_test_script(manifest: str) -> bool:
    try:
        return "no test specified" not in json.loads(manifest)["scripts"]["test"]
    except (ValueError, KeyError, TypeError):
        return False
