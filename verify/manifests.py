"""What a tree's manifests say about the packages and programs that it provides."""

import json
import posixpath
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from verilane.host.files import read_head
from verilane.host.overlays import real_path
from verilane.verify._inspector.shared import canonical, is_auxiliary, prefix

_SETUP_NAME = re.compile(r"""\bname\s*=\s*["']([\w.-]+)["']|^name\s*=\s*([\w.-]+)\s*$""", re.MULTILINE)
_SETUP_SCRIPT = re.compile(r"([\w.-]+)\s*=\s*[\w.]+:[\w.]+")
_LOCAL_PATH = re.compile(r"(?:file:|link:|portal:|(?=\.\.?/))(.*)")
_PROGRAM = re.compile(r"\w[\w.+-]*")
_NAMES = ("pyproject.toml", "setup.py", "setup.cfg", "package.json", "Cargo.toml", "go.mod")
_TELLING = (*_NAMES, "main.go", ".rs")
_DEPENDENCIES = ("dependencies", "devDependencies", "optionalDependencies")


@dataclass(frozen=True)
class Program:
    name: str
    folder: str
    script: str | None = None
    """For a Node program, the file that it runs. A compiled one has none."""


@dataclass
class Manifests:
    python_projects: dict[str, str] = field(default_factory=dict)
    python_programs: list[str] = field(default_factory=list)
    programs: list[Program] = field(default_factory=list)
    node_packages: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each `package.json`, by folder."""

    def node_links(self) -> list[list[str]]:
        """Dependencies on a folder of this tree. One on a published package of the same name is not."""
        folders = {str(package.get("name")): folder for folder, package in self.node_packages.items()}
        links = []
        for declarer, package in self.node_packages.items():
            for alias, wanted in _dependencies(package).items():
                local = _LOCAL_PATH.match(wanted)
                folder = posixpath.normpath(posixpath.join(declarer, local[1])) if local else None
                folder = folders.get(alias) if wanted.startswith("workspace:") else folder
                if folder in self.node_packages and ".." not in alias:
                    links.append(
                        [declarer, alias, str(self.node_packages[folder].get("name", alias)), folder]
                    )
        return links

    def node_inputs(self, folder: str) -> set[str]:
        """`folder`, and the packages of this tree that a bundle made there may include."""
        folders = {str(package.get("name")): each for each, package in self.node_packages.items()}
        found, pending = {folder}, [folder]
        while pending:
            names = _dependencies(self.node_packages.get(pending.pop(), {}))
            more = {folders[name] for name in names if name in folders} - found
            found |= more
            pending += more
        return found


def read_manifests(tree: Path, tracked: Sequence[str]) -> Manifests:
    """A manifest that cannot be parsed says nothing."""
    found = Manifests()
    real_tree = real_path(tree)
    likely = [path for path in tracked if path.endswith(_TELLING)]
    mains = {path for path in likely if path.endswith(("main.rs", "main.go"))}
    for path in sorted(likely, key=lambda each: each.count("/")):
        folder, name = posixpath.dirname(path) or ".", posixpath.basename(path)
        if name == "main.go" or path.endswith("src/main.rs") or "src/bin/" in path:
            found.programs += _conventional_programs(path)
        if name not in _NAMES:
            continue
        if not real_path(tree / path).is_relative_to(real_tree):
            continue
        text = read_head(tree / path).decode(errors="replace")
        if name == "package.json":
            _read_node(found, folder, _parse(json.loads, text))
        elif is_auxiliary(path):
            continue
        elif name == "Cargo.toml":
            cargo = _parse(tomllib.loads, text)
            targets = cargo["bin"] if isinstance(cargo.get("bin"), list) else []
            targets += [cargo.get("package")] if prefix(folder) + "src/main.rs" in mains else []
            found.programs += [Program(str(_table(target).get("name", "")), ".") for target in targets]
        elif name == "go.mod":
            module = re.search(r"^module\s+\S*?([^/\s]+)(/v\d+)?\s*$", text, re.MULTILINE)
            found.programs += (
                [Program(module[1], folder)] if module and f"{prefix(folder)}main.go" in mains else []
            )
        else:
            _read_python(found, folder, name, text)
    found.programs = [program for program in found.programs if _PROGRAM.fullmatch(program.name)]
    found.python_programs = list(filter(_PROGRAM.fullmatch, found.python_programs))
    return found


def _conventional_programs(path: str) -> list[Program]:
    match = re.search(r"(?:^|/)(?:cmd/([^/]+)/main\.go|src/bin/([^/]+?)(?:/main)?\.rs)$", path)
    return [Program(match[1] or match[2], ".")] if match and not is_auxiliary(path) else []


def _read_python(found: Manifests, folder: str, name: str, text: str) -> None:
    if name == "pyproject.toml":
        data = _parse(tomllib.loads, text)
        tables = [_table(data, "project"), _table(data, "tool", "poetry")]
        names = [str(table["name"]) for table in tables if "name" in table]
        found.python_programs += [script for table in tables for script in _table(table, "scripts")]
    else:
        names = [quoted or bare for quoted, bare in _SETUP_NAME.findall(text)[:1]]
        found.python_programs += _SETUP_SCRIPT.findall(text)
    for project in names:
        found.python_projects.setdefault(canonical(project), folder)


def _read_node(found: Manifests, folder: str, package: dict[str, Any]) -> None:
    found.node_packages[folder] = package
    scripts = _table(package, "bin")
    if isinstance(package.get("bin"), str):
        scripts = {posixpath.basename(str(package.get("name", ""))): package["bin"]}
    for name, script in () if is_auxiliary(folder + "/") else scripts.items():
        found.programs.append(Program(name, folder, posixpath.normpath(posixpath.join(folder, str(script)))))


def _dependencies(package: dict[str, Any]) -> dict[str, str]:
    return {name: str(wanted) for kind in _DEPENDENCIES for name, wanted in _table(package, kind).items()}


def _parse(loads: Any, text: str) -> dict[str, Any]:
    try:
        return _table(loads(text.removeprefix("\ufeff")))
    except (ValueError, RecursionError):
        return {}


def _table(value: object, *keys: str) -> dict[str, Any]:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
