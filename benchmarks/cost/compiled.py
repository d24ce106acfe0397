"""The rows that time `gate` on Go and Rust projects. Both projects are model-written."""

import itertools
import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.cost.judging import WORKTREE, verified
from benchmarks.cost.lab import BenchError, Lab, Sample, tool
from benchmarks.cost.projects import Project, repository
from benchmarks.cost.row import Row, Sides
from benchmarks.gate.tools import must

_GO = {
    "go.mod": "module calc\ngo 1.21\n",
    "calc.go": "package calc\n\nfunc Add(a, b int) int {\n\treturn a - b\n}\n",
    "calc_test.go": 'package calc\n\nimport "testing"\n\n'
    "func TestAdd(t *testing.T) {\n\tif Add(2, 3) != 5 {\n\t\tt.Fail()\n\t}\n}\n",
}
_CRATES, _TYPES = 8, 150
_MANIFEST = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
_RUST = """pub fn add(a: i32, b: i32) -> i32 {
    return a - b
}

#[test]
fn adds() {
    assert_eq!(add(2, 3), 5);
}
"""
_TYPE = "#[derive(Debug, Clone, PartialEq, Default)]\npub struct T{0} {{ a: String, b: Vec<u32> }}\n"
_TYPE += 'pub fn show{0}() -> String {{ format!("{{:?}}", T{0}::default().clone()) }}\n'


@dataclass(frozen=True)
class _Work:
    project: Project
    check: str
    passed: str
    """What the check prints."""
    env: dict[str, str]


def _project(lab: Lab, name: str, files: dict[str, str], path: str) -> Project:
    root = repository(lab, name, {each: text.encode() for each, text in files.items()})
    # What `Project.patch` appends must fall in a comment.
    return Project(root, passing=1, path=path, new="return a + b //")


def _go(lab: Lab) -> _Work:
    env = {"PATH": lab.environment(tool("go").parent)["PATH"]}
    return _Work(_project(lab, "go", _GO, "calc.go"), "go test ./...", "ok ", env)


def _cargo(lab: Lab) -> _Work:
    if not shutil.which("rustc"):
        raise BenchError("The cargo rows need rustc and cargo on PATH.")
    toolchain = Path(os.fsdecode(must("rustc", "--print", "sysroot")).strip(), "bin")
    names = [f"part{number}" for number in range(_CRATES)]
    files = {
        ".gitignore": "target\nCargo.lock\n",
        ".cargo/config.toml": '[source.crates-io]\nreplace-with = "v"\n[source.v]\ndirectory = "vendor"\n',
        "Cargo.toml": _MANIFEST.format("calc") + "[dependencies]\n" + "".join(f'{n} = "1"\n' for n in names),
        "src/lib.rs": _RUST,
    }
    for name in names:
        files[f"vendor/{name}/Cargo.toml"] = _MANIFEST.format(name)
        files[f"vendor/{name}/.cargo-checksum.json"] = '{"files": {}}'
        files[f"vendor/{name}/src/lib.rs"] = "".join(map(_TYPE.format, range(_TYPES)))
    env = {"PATH": lab.environment(toolchain)["PATH"]}
    return _Work(_project(lab, "cargo", files, "src/lib.rs"), "cargo test", "ok. 1 passed", env)


def _sides(make: Callable[[Lab], _Work], warm: bool, lab: Lab) -> Sides:
    """Warm, plain Go has its user's build cache. Plain cargo starts with no `target` in any new worktree."""
    work, serials = make(lab), itertools.count()
    project = work.project

    def env() -> dict[str, str]:
        empty = lab.folder / f"empty-{project.root.name}-{next(serials)}"
        return work.env | ({} if warm else {"XDG_CACHE_HOME": str(empty)})

    def ours(cached: bool | None = warm) -> Sample:
        argv = [*lab.verilane, "gate", "--patch", project.patch(), "--check", work.check, "--json"]
        return verified(lab.time(argv, project.root, env()), project, cached=cached)

    def plain() -> Sample:
        script = f"""git worktree add --quiet --detach "$1"
        (cd "$1" && git apply "$2" && {work.check})
        git worktree remove --force "$1" """
        argv = ["sh", "-ec", script, "sh", lab.folder / "tmp/worktree", project.patch()]
        timed = lab.time(argv, project.root, env())
        return timed.require(timed.exit_code == 0 and work.passed in timed.stdout, "the test to pass")

    if warm:
        ours(None)
    return Sides(ours, plain)


ROWS = [
    Row(
        f"{prefix}{name}",
        f"`gate`, {work}, {state}",
        WORKTREE,
        None,
        rounds,
        partial(_sides, make, warm),
        warm=warm,
    )
    for prefix, state, rounds, warm in (("", "warm", 3, True), ("cold-", "nothing cached", 1, False))
    for name, work, make in (
        ("go", "one Go test", _go),
        ("cargo", f"one Rust test and {_CRATES} crates", _cargo),
    )
]
