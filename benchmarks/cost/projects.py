"""The repositories that are judged. Each has a `.venv` that holds pytest and nothing else."""

import itertools
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import unified_diff
from pathlib import Path

from benchmarks.cost.lab import Lab, install
from benchmarks.gate.case import Tree, write_tree
from benchmarks.gate.releases import release
from benchmarks.gate.tools import PYTHON_PACKAGES, must

CHECK = "python -m pytest -q tests"
_AUTHOR = ("-c", "user.name=bench", "-c", "user.email=bench@example.invalid")
_TESTS = b"""from calc import add, double, negate


def test_add():
    assert add(2, 3) == 5


def test_double():
    assert double(4) == 8


def test_negate():
    assert negate(1) == -1
"""
_CODE = b"""def add(a, b):
    return a - b


def double(a):
    return 2 * a


def negate(a):
    return -a
"""


@dataclass
class Project:
    """A repository, and a change to one line after which `passing` tests pass."""

    root: Path
    passing: int
    path: str = "calc.py"
    old: str = "return a - b"
    new: str = "return a + b"
    _serials: Iterator[int] = field(default_factory=itertools.count)

    def patch(self) -> Path:
        """Never the same twice, so that no cache has seen the patched tree."""
        before = (self.root / self.path).read_text()
        after = before.replace(self.old, f"{self.new}  # {next(self._serials)}", 1)
        lines = unified_diff(
            before.splitlines(True), after.splitlines(True), f"a/{self.path}", f"b/{self.path}"
        )
        (file := self.root.with_suffix(".patch")).write_text("".join(lines))
        return file

    def move_on(self, lab: Lab) -> None:
        """Commit a change that the tests do not see, so that no cache has seen the base."""
        (self.root / "NOTES").write_text(f"{next(self._serials)}\n")
        git(lab, self.root, "add", "NOTES")
        git(lab, self.root, "commit", "--message=Take a note")


def git(lab: Lab, root: Path, *arguments: str) -> None:
    must("git", *_AUTHOR, "-c", "gc.auto=0", *arguments, cwd=root, env=lab.environment())


def repository(lab: Lab, name: str, tree: Tree) -> Path:
    """Made once for each lab."""
    if (root := lab.folder / name).exists():
        return root
    write_tree({".gitignore": b"__pycache__\n", **tree}, root)
    git(lab, root, "init", "--initial-branch=main")
    # Straight into one pack, as in a clone.
    git(lab, root, "-c", "core.bigFileThreshold=1", "add", "--force", "--all")
    git(lab, root, "commit", "--quiet", "--message=Base")
    if not (shared := lab.folder / "pytest").exists():
        (pytest,) = (package for package in PYTHON_PACKAGES if package.startswith("pytest=="))
        install(shared, "--compile-bytecode", pytest)
    shutil.copytree(shared, root / ".venv", symlinks=True, copy_function=os.link)
    (root / ".venv/.gitignore").write_text("*\n")
    time.sleep(1)  # Git reads again each file that is as young as the index.
    git(lab, root, "update-index", "--refresh")
    return root


def three_tests(lab: Lab, name: str = "three-tests", more: Tree | None = None, passing: int = 3) -> Project:
    """One test fails until the patch is applied."""
    tree = {"calc.py": _CODE, "tests/test_calc.py": _TESTS, **(more or {})}
    return Project(repository(lab, name, tree), passing)


def many_files(lab: Lab, count: int) -> Project:
    """The three tests, among files of about 500 bytes, 50 to a folder."""
    lines = {"py": "value_{0} = {1}\n", "js": "export const value{0} = {1};\n", "md": "- Item {0} of {1}\n"}
    filler = {}
    for number, (suffix, line) in zip(range(count - 3), itertools.cycle(lines.items())):
        text = "".join(line.format(index, number) for index in range(25))
        filler[f"parts/p{number // 1000}/q{number // 50 % 20}/f{number}.{suffix}"] = text.encode()
    return three_tests(lab, f"files-{count}", filler)


def real_suite(lab: Lab) -> Project:
    """more-itertools 10.5.0 (MIT licence), with one line as its next release has it."""
    return Project(
        repository(lab, "more-itertools", release("more-itertools", "10.5.0")),
        passing=663,
        path="more_itertools/more.py",
        old="'Too few items in iterable (got {})'.format(item_count),",
        new="f'Too few items in iterable (got {item_count})',",
    )
