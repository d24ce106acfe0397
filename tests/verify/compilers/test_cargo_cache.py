"""Dependencies are compiled once, and nothing that a tree changes is ever taken from the cache."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest

from support import stored
from support.benches import bench_on
from support.compiled import needs
from support.needs import missing
from support.projects import contents, expect, gate, shell
from support.repos import write
from verilane.contracts.config import Options, Step
from verilane.host.backends import select_backend
from verilane.runs.delegate import delegate
from verilane.verify.compilers.cargo import CACHE
from verilane.verify.compilers.cargo_builds import builds_for
from verilane.workspace.layered import MIN_FILES

pytestmark = pytest.mark.anyio

CHECK = "cargo test --lib"


def manifest(name, more=""):
    return f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n{more}'


def vendored(name, code, more="", build=None):
    files = {"Cargo.toml": manifest(name, more), "src/lib.rs": code}
    files |= {".cargo-checksum.json": json.dumps({"files": {}})} | ({"build.rs": build} if build else {})
    return {f"vendor/{name}/{path}": text for path, text in files.items()}


def script(line):
    return f'fn main() {{ println!("cargo:rerun-if-changed=build.rs"); println!("cargo:{line}"); }}'


CONFIG = '[source.crates-io]\nreplace-with = "own"\n[source.own]\ndirectory = "vendor"\n'
DEPENDENCIES = '[dependencies]\nfour = "1"\nnear = { path = "near" }\n'
TEST = """\
mod extra;
#[test]
fn shows() {
    let (built, text, feature) = (env!("BUILT"), include_str!("n.txt"), cfg!(feature = "f"));
    panic!("<{} {} {} {built} {text} {feature}>", four::N, near::N, extra::N);
}
"""
PROJECT = {
    ".gitignore": "target\n",
    ".cargo/config.toml": CONFIG,
    "Cargo.toml": manifest("calc", DEPENDENCIES + "[features]\nf = []\n"),
    "build.rs": script("rustc-env=BUILT=1"),
    "src/lib.rs": TEST,
    "src/extra.rs": "pub const N: u8 = 1;",
    "src/n.txt": "1",
    "near/Cargo.toml": manifest("near"),
    "near/src/lib.rs": "pub const N: u8 = 1;",
    **vendored("four", 'pub const N: &str = env!("N");', build=script("rustc-env=N=4")),
}


@pytest.fixture(scope="module")
def mounts():
    needs("cargo")
    if not (backend := anyio.run(select_backend, "auto")).mounts:
        missing("bubblewrap cannot be used")
    return backend


async def build(repo, backend, line=CHECK, **settings):
    """The crates that a new bench compiles, and what the test shows."""
    async with bench_on(repo, backend, checks=[Step(command=CHECK)], **settings) as check:
        tail = (await check(line)).execution.tail
    shown = re.search(r"^<(.*)>$", tail, re.MULTILINE)
    return sorted(re.findall(r"Compiling (\w+)", tail)), shown[1] if shown else tail


def compiled(result, stage):
    logs = Path(result["run_dir"], "logs").glob(f"*-{stage}-check.log")
    return {name for log in logs for name in re.findall(r"Compiling (\w+)", log.read_text())}


@pytest.mark.real
async def test_the_project_is_rebuilt_whatever_its_mtimes(make_repo, mounts):
    repo = make_repo(PROJECT)
    aged = f"git ls-files -z | xargs -0 touch -d 2001-01-01 && {CHECK}"
    assert await build(repo, mounts) == (["calc", "near"], "4 1 1 1 1 false")
    kept = contents(CACHE.folder)
    assert any("libfour" in str(path) for path in kept)
    assert not any(re.search("calc|near", Path(path).name) for path in kept)
    changed = {
        "near/src/lib.rs": "pub const N: u8 = 2;",
        "src/extra/mod.rs": "pub const N: u8 = 2;",
        "src/n.txt": "2",
        "build.rs": script("rustc-env=BUILT=2"),
    }
    write(repo.root, changed)
    (repo.root / "src/extra.rs").unlink()
    assert await build(repo, mounts, aged) == (["calc", "near"], "4 2 2 2 2 false")
    shell("git checkout -q . && git clean -qfd", repo.root)
    assert await build(repo, mounts, aged) == (["calc", "near"], "4 1 1 1 1 false")
    assert contents(CACHE.folder) == kept
    write(repo.root, {"Cargo.toml": PROJECT["Cargo.toml"] + 'default = ["f"]\n'})
    assert (await build(repo, mounts, aged))[1] == "4 1 1 1 1 true"
    write(repo.root, {"vendor/four/build.rs": script("rustc-env=N=5")})
    assert (await build(repo, mounts, aged))[1] == "5 1 1 1 1 true"


@pytest.mark.real
async def test_neither_a_base_nor_its_checks_can_write_to_the_cache(make_repo, mounts):
    spoil = 'for f in target/debug/deps/*.rlib; do echo bad > "$f"; done'
    spoiling = (
        f'fn main() {{ std::process::Command::new("sh").args(["-c", r#"{spoil}"#]).status().unwrap(); }}'
    )
    repo = make_repo(PROJECT | {"build.rs": spoiling})
    visible = f"find {CACHE.folder} -type f 2>&- | wc -l"
    line = f"{CHECK}; {spoil}; grep -c bad target/debug/deps/libfour*.rlib; {visible}"
    assert (await build(repo, mounts, line))[1].split()[-2:] == ["1", "0"]
    kept = contents(CACHE.folder)
    write(repo.root, PROJECT)
    assert await build(repo, mounts) == (["calc", "near"], "4 1 1 1 1 false")
    assert contents(CACHE.folder) == kept


@pytest.mark.real
@pytest.mark.parametrize(
    "four",
    [
        vendored("four", 'include!("../../../near/src/lib.rs");'),
        vendored("four", "pub use near::*;", '[dependencies]\nnear = "1"\n'),
        vendored(
            "four",
            'pub const N: &str = env!("N");',
            build='fn main() { let path = "../../n"; println!("cargo:rerun-if-changed={path}");'
            'println!("cargo:rustc-env=N={}", std::fs::read_to_string(path).unwrap_or_default()); }',
        ),
    ],
    ids=["includes", "depends", "watches"],
)
async def test_a_dependency_that_is_made_from_the_project_is_not_kept(make_repo, mounts, four):
    patched = PROJECT["Cargo.toml"] + '[patch.crates-io]\nnear = { path = "near" }\n'
    repo = make_repo(PROJECT | four | {"Cargo.toml": patched, "n": "1"})
    aged = f"git ls-files -z | xargs -0 touch -d 2001-01-01 && {CHECK}"
    assert await build(repo, mounts, aged) == (["calc", "four", "near"], "1 1 1 1 1 false")


@pytest.mark.real
async def test_a_damaged_unusable_or_unwanted_cache_costs_only_time(make_repo, mounts, monkeypatch, tmp_path):
    repo, warm, cold = make_repo(PROJECT), ["calc", "near"], ["calc", "four", "near"]
    assert await build(repo, mounts, baseline_cache=False) == (cold, "4 1 1 1 1 false")
    assert not CACHE.folder.exists()
    assert await build(repo, mounts, f"cargo clean && {CHECK}") == (cold, "4 1 1 1 1 false")
    (library,) = CACHE.folder.glob("*/data/target/debug/deps/libfour*.rlib")
    before = library.stat()
    library.write_bytes(bytes(before.st_size))
    os.utime(library, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await build(repo, mounts) == (warm, "4 1 1 1 1 false")
    assert not library.exists()
    (tmp_path / "blocked/verilane").mkdir(parents=True)
    (tmp_path / "blocked/verilane/cargo").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "blocked"))
    assert await build(repo, mounts) == (cold, "4 1 1 1 1 false")


@pytest.mark.real
def test_gates_at_once_share_one_entry_and_judge_as_ever(make_repo, mounts):
    test = "#[test]\nfn adds() { assert_eq!((near::N + 2).to_string(), four::N) }\n"
    repo = make_repo(PROJECT | {"src/lib.rs": test})
    shell("cargo generate-lockfile --offline", repo.root)
    repo.commit()
    mend = {"near/src/lib.rs": "pub const N: u8 = 2;"}
    files = [
        mend,
        {"near/src/lib.rs": "pub const N: u8 = 3;"},
        mend | {"vendor/four/build.rs": script("rustc-env=N=5")},
    ]
    patches = [repo.patch(each) for each in files]
    # Making a patch uses the working tree, so that is done before the gates start.
    made = SimpleNamespace(root=repo.root, patch=lambda patch: patch)
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda each: gate(made, each, mounts, "--check", CHECK), patches))
    for result, verdict in zip(results, ["verified", "failed", "failed"], strict=True):
        expect(result, verdict, saying="running 1 test")
    assert ["four" in compiled(result, "patch") for result in results] == [False, False, True]
    assert len(list(CACHE.folder.iterdir())) == 1


@pytest.mark.real
def test_an_agent_builds_warm_in_a_layered_copy_and_target_stays_out_of_its_patch(
    make_repo, mounts, tmp_path
):
    test = "#[test]\nfn adds() { assert_eq!((near::N + 2).to_string(), four::N) }\n"
    filler = {f"notes/{number}.txt": "" for number in range(MIN_FILES)}
    repo = make_repo(PROJECT | filler | {"src/lib.rs": test, ".gitignore": "Cargo.lock\n"})
    line = "cargo build 2>&1 | grep -o 'Compiling [a-z]*' | sort > built.txt; sed -i s/1/2/ near/src/lib.rs"
    runtime = stored.script(tmp_path, [{"tool": "run_command", "args": {"command": line}}])
    options = Options(runtime=runtime, checks=[CHECK], permit=["execute", "modify"])
    result = anyio.run(delegate, "Fix it.", options, stored.caller(repo))
    assert (result.verdict, result.changed_files) == ("verified", ["built.txt", "near/src/lib.rs"]), result
    patch = Path(result.run_dir, "changes.patch").read_text()
    assert re.findall(r"Compiling (\w+)", patch) == ["calc", "near"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("cargo test --lib a -- --release", [(".", "build --all-targets --profile test")]),
        ("cd a && cargo +1.80 test -r -F=x,y | tee log", [("a", "+1.80 build --all-targets -r -F x,y")]),
        ("cargo clippy --tests; cargo build", [(".", "check --all-targets"), (".", "build")]),
        ("cargo fmt --check", []),
        ("cargo test -p $NAME", []),
        ("cd .. && cargo test", []),
        ("echo 'cargo test", []),
    ],
)
def test_builds_follow_the_checks(line, expected):
    assert [(cwd, " ".join(words)) for cwd, words in builds_for([(".", line)])] == expected
