"""The standard library and other modules are compiled once, where no project's code can reach."""

import os
import re
import zipfile

import anyio
import pytest

from support.benches import bench_on, outcomes
from support.compiled import needs
from support.projects import shell
from support.repos import write
from verilane.verify.compilers.go import CACHE

pytestmark = [pytest.mark.anyio, pytest.mark.real]

NAME = "example.invalid/four"
CODE = f'package calc\nimport "{NAME}"\nfunc Sum() int {{ return four.N + 1 }}\n'
TEST = 'package calc\nimport "testing"\nfunc TestSum(t *testing.T) { if Sum() != 5 { t.Fail() } }\n'
# If it were run while the cache is filled, it would spoil that.
FOUR = """package four
import "os"
const N = 4
func init() { if os.Getenv("GOWORK") == "off" { os.RemoveAll(os.Getenv("GOCACHE")) } }
"""
COMPILE = "go test -x . 2>&1 | sed -n 's|.*/compile .* -p \\([^ ]*\\) .*|\\1|p' | sort -u"
OWN = (["calc", "main"], {".::TestSum": "passed"})


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    return tmp_path_factory.mktemp("modules")


@pytest.fixture
def repo(make_repo, modules, tmp_path, tmp_path_factory, monkeypatch):
    needs("go")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "go-cache"))
    monkeypatch.setenv("GOMODCACHE", str(modules))
    versions = tmp_path / "proxy" / NAME / "@v"
    write(versions, {"v1.0.0.mod": f"module {NAME}\n", "v1.0.0.info": '{"Version": "v1.0.0"}'})
    with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as archive:
        archive.writestr(f"{NAME}@v1.0.0/four.go", FOUR)
    module = f"module calc\ngo 1.20\nrequire {NAME} v1.0.0\n"
    made = make_repo({"go.mod": module, "calc.go": CODE, "calc_test.go": TEST})
    env = {"GOFLAGS": "-modcacherw", "GOSUMDB": "off", "GOPROXY": (tmp_path / "proxy").as_uri()}
    shell("go mod tidy && go mod download", made.root, **env, GOMODCACHE=str(modules))
    made.commit()
    return made


def bench(repo, backend=None, **settings):
    return bench_on(repo, backend, env={"GOMODCACHE": os.environ["GOMODCACHE"]}, **settings)


async def build(repo, backend=None):
    """The packages that a new bench compiles, and its results."""
    async with bench(repo, backend) as check:
        seen = await check(COMPILE)
    return seen.execution.tail.split(), outcomes(seen)


def stamps():
    return {path: (path.stat().st_size, path.stat().st_ctime_ns) for path in CACHE.folder.glob("*/data/*/*")}


async def test_only_the_project_is_compiled_and_nothing_comes_back(repo, backend):
    async with bench(repo, backend) as check:
        kept = stamps()
        seen = await check(COMPILE)
        assert (seen.execution.tail.split(), outcomes(seen)) == OWN
        poison = 'set -e; for file in "$GOCACHE"/0?/*-d; do echo bad > "$file"; done'
        assert (await check(f"{poison}; ! ls {CACHE.folder}/*/data")).execution.passed
    assert await build(repo, backend) == OWN
    write(repo.root, {"calc.go": CODE.replace("+ 1", "+ 2")})
    assert await build(repo, backend) == (OWN[0], {".::TestSum": "failed"})
    assert stamps() == kept != {}


async def test_no_test_result_is_kept(repo):
    for _ in range(2):
        async with bench(repo) as check:
            # By its full path, so that our hook does not keep go from caching.
            assert re.fullmatch(r"ok\s+calc\s+[\d.]+s", (await check(f"{needs('go')} test .")).execution.tail)


async def test_a_damaged_entry_is_built_again_once_for_all_who_wait(repo):
    await build(repo)
    own = [each for each in CACHE.folder.iterdir() if NAME in (each / "record.json").read_text()]
    # One that no other entry shares, since the standard library takes long to build.
    for file in (each for folder in own for each in folder.glob("data/*/*-d") if each.stat().st_nlink == 1):
        before = file.stat()
        file.write_bytes(bytes(before.st_size))
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    others, results = set(CACHE.folder.iterdir()), []

    async def one():
        results.append(await build(repo))

    async with anyio.create_task_group() as group:
        group.start_soon(one)
        group.start_soon(one)
    assert (results, len(set(CACHE.folder.iterdir()) - others)) == ([OWN, OWN], 1)
