"""Real runaways under each sandbox. Each stops by itself, so a broken limit harms no one."""

import os
import resource
import shutil
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest

from support.jails import PYTHON, Cell
from support.needs import missing
from verilane.contracts.config import Settings
from verilane.host.process import Command, run
from verilane.host.resources import capacity, limits_for

pytestmark = [pytest.mark.anyio, pytest.mark.contained]
MB = 10**6
# Long enough for a look on a loaded machine. A command that is stopped does not wait for it.
LINGER = "time.sleep(30)"


@pytest.fixture
def limited(backend, tmp_path):
    cell = Cell(backend, tmp_path)

    async def go(code, merge_stderr=True, **limits):
        source = "import mmap, os, sys, tempfile, threading, time\n" + textwrap.dedent(code)
        limits = replace(limits_for(Settings(), [cell.tmp, cell.tree]), **limits)
        command = cell.command([PYTHON, "-I", "-S", "-c", source])
        return await run(command, timeout=120, limits=limits, merge_stderr=merge_stderr)

    return go


def stopped_at(done):
    assert (done.exit_code, done.timed_out) == (None, None), done.stdout[-500:]
    return done.overrun.resource, done.overrun.allowed


def running(marker):
    found = subprocess.run(["ps", "-Aww", "-o", "args="], capture_output=True, text=True, check=True)
    return found.stdout.count(marker)


GROW = "held = []\nfor _ in range({}): held.append(b'x' * 10**7); time.sleep(0.005)\n"
HOGS = {
    "alone": GROW.format(100),
    "spread over processes": "os.fork(); os.fork(); os.fork()\n" + GROW.format(6),
    "in an orphaned daemon": f"if os.fork(): {LINGER}; sys.exit()\nos.setsid()\nif os.fork(): sys.exit()\n"
    + GROW.format(100),
    "shared": "held = mmap.mmap(-1, 4 * 10**8)\nfor _ in range(40): held.write(b'x' * 10**7)\n",
}


@pytest.mark.slow
@pytest.mark.parametrize("hog", HOGS)
async def test_memory_is_limited(limited, hog):
    assert stopped_at(await limited(HOGS[hog] + LINGER, memory=200 * MB)) == ("memory", 200 * MB)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["bwrap"], indirect=True)
@pytest.mark.parametrize("folder", ["/dev/shm", "/var/tmp"])
async def test_files_that_a_sandbox_keeps_in_memory_count_as_memory(limited, folder):
    code = f"file = open('{folder}/big', 'wb')\nfor _ in range(150): file.write(bytes(10**6))\n{LINGER}"
    assert stopped_at(await limited(code, memory=100 * MB)) == ("memory", 100 * MB)


@pytest.mark.slow
async def test_reserved_shared_and_mapped_memory_and_many_threads_are_honest_work(limited):
    code = """
        reserved = mmap.mmap(-1, 2**40, flags=mmap.MAP_PRIVATE, prot=0)
        with open("data", "wb") as file:
            file.truncate(3 * 10**8)
        with open("data", "rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        mapped[::4096]
        held = b"x" * 10**8
        for _ in range(20):
            if not os.fork():
                time.sleep(0.6)
                os._exit(0)
        for _ in range(300):
            threading.Thread(target=time.sleep, args=[0.6]).start()
        for _ in range(200):  # Until it has replaced itself, such a child shows all its parent's memory.
            os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)
    """
    done = await limited(code, memory=190 * MB, processes=25)
    assert (done.exit_code, done.overrun) == (0, None), done.stdout


@pytest.mark.slow
async def test_processes_are_limited_and_none_is_left(limited):
    marker = f"60.{os.getpid()}"
    code = f"for _ in range(500): os.posix_spawn('/bin/sleep', ['sleep', '{marker}'], {{}}, setsid=True)\n"
    assert stopped_at(await limited(code + LINGER, processes=50)) == ("processes", 50)
    assert not running(f"sleep {marker}")


@pytest.mark.slow
async def test_the_limit_on_processes_is_exact(limited):
    code = "for _ in range(4): os.posix_spawn('/bin/sleep', ['sleep', '60'], {})\n"
    assert (await limited(code + "time.sleep(0.3)", processes=5)).exit_code == 0
    assert stopped_at(await limited(code + LINGER, processes=4)) == ("processes", 4)


@pytest.mark.slow
async def test_threads_are_limited(limited):
    code = "for _ in range(500): threading.Thread(target=time.sleep, args=[30]).start()"
    assert stopped_at(await limited(code, threads=400)) == ("threads", 400)


@pytest.mark.slow
@pytest.mark.parametrize("stream", [1, 2])
async def test_output_is_limited(limited, stream):
    code = f"for _ in range(1000): os.write({stream}, bytes(10**5))\n{LINGER}\nprint('not stopped')"
    done = await limited(code, merge_stderr=False, output=2 * MB)
    assert stopped_at(done) == ("output", 2 * MB)
    assert b"not stopped" not in done.stdout


async def test_output_counts_even_if_the_command_then_exits_well(tmp_path):
    command = Command(["echo", "four"], tmp_path, {"PATH": os.defpath})
    limits = limits_for(Settings(), [tmp_path])
    assert (await run(command, timeout=60, limits=replace(limits, output=5))).exit_code == 0
    assert stopped_at(await run(command, timeout=60, limits=replace(limits, output=4))) == ("output", 4)


@pytest.mark.slow
@pytest.mark.parametrize("opened", ["open('big', 'wb')", "tempfile.TemporaryFile()"])
async def test_files_are_limited_with_or_without_a_name(limited, opened):
    code = f"file = {opened}\nfor _ in range(60): file.write(bytes(10**6))\n{LINGER}"
    # As if the disk had lost much since, so that what others free meanwhile does not hide this.
    done = await limited(code, disk=20 * MB, free_at_start=10**15)
    assert stopped_at(done) == ("disk", 20 * MB)


@pytest.mark.slow
async def test_what_others_write_to_the_disk_is_not_held_against_a_command(limited):
    done = await limited("time.sleep(0.3)", disk=MB, free_at_start=10**15, free_space=10**15)
    assert (done.exit_code, done.overrun) == (0, None)


@pytest.mark.real
def test_by_default_a_command_is_stopped_before_the_disk_is_full(tmp_path):
    if not shutil.which("bwrap"):
        missing("bubblewrap makes the small disk")
    code = """
        import anyio, pathlib, shutil, sys
        from verilane.contracts.config import Settings
        from verilane.host.process import Command, run
        from verilane.host.resources import limits_for
        disk = pathlib.Path(sys.argv[1])
        line = "for n in $(seq 35); do head -c 1000000 /dev/zero > $n; done; sleep 30"
        command = Command(["sh", "-c", line], disk, {"PATH": "/usr/bin:/bin"})
        done = anyio.run(lambda: run(command, timeout=60, limits=limits_for(Settings(), [disk])))
        print(done.overrun.what)
    """
    small = ["bwrap", "--dev-bind", "/", "/", "--size", str(40 * MB), "--tmpfs", tmp_path]
    argv = [*small, sys.executable, "-c", textwrap.dedent(code), tmp_path]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.stdout == "filled the disk until less than 10 MB was free\n", done.stderr


async def test_a_command_gives_way_where_a_look_would_come_too_late(limited):
    code = "import resource\nprint(open('/proc/self/oom_score_adj').read(), *resource.getrlimit(6))"
    score, soft, hard = map(int, (await limited(code, threads=100)).stdout.split())
    assert score >= 500
    if os.getuid():
        assert 100 < soft <= hard < 20_000
    else:
        assert (soft, hard) == resource.getrlimit(resource.RLIMIT_NPROC)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b\n", {"a/memory.max": "1000000", "a/b/memory.max": "max", "a/b/pids.max": "70"}),
        ("0::/\n", {"memory.max": "1000000", "pids.max": "70"}),
        (
            "8:pids:/docker/1\n4:memory:/docker/1\n",
            {"memory/memory.limit_in_bytes": "1000000", "pids/pids.max": "70"},
        ),
    ],
)
def test_defaults_follow_a_container(tmp_path, groups, files):
    named = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in named.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert capacity(tmp_path) == (MB, 70)
    assert capacity(Path(tmp_path, "nothing"))[0] > 100 * MB
