"""The limits on a command: the user's, or else what this machine can spare."""

import os
import resource
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from verilane.contracts.config import Settings
from verilane.host.surveys import surveyed

MEMORY_SHARE = 0.8
PROCESSES = 4096
THREADS = 32_768
OUTPUT_BYTES = 4 * 10**9
FREE_BYTES = 10**9


@dataclass(frozen=True)
class Limits:
    """For a command and all that it starts, together."""

    memory: int
    processes: int
    threads: int
    output: int
    disk: int
    free_space: int
    """How much of the disk it must leave."""
    folders: list[str]
    """Where it can write."""
    free_at_start: int


def limits_for(settings: Settings, folders: Sequence[Path]) -> Limits:
    """For a command that is about to start. The first of `folders` says which disk is watched."""
    memory, tasks = capacity()
    free = shutil.disk_usage(folders[0]).free
    processes = settings.process_limit or min(PROCESSES, tasks // 2)
    return Limits(
        memory=settings.memory_limit or int(memory * MEMORY_SHARE),
        processes=processes,
        threads=max(processes, min(THREADS, tasks * 3 // 4)),
        output=settings.output_limit or OUTPUT_BYTES,
        disk=settings.disk_limit or free,
        free_space=min(FREE_BYTES, free // 4),
        folders=[str(folder) for folder in folders],
        free_at_start=free,
    )


def chosen_limits(settings: Settings) -> tuple[int | None, ...]:
    """All that `limits_for` takes from the settings."""
    return settings.memory_limit, settings.process_limit, settings.output_limit, settings.disk_limit


def lacked_room(limits: Limits, output: str) -> bool:
    """Whether a command says that the disk was full, and that is credible. Tests also feign this error."""
    if "no space left on device" not in output.lower():
        return False
    return min(limits.free_at_start, shutil.disk_usage(limits.folders[0]).free) < FREE_BYTES


@surveyed
def capacity(root: Path = Path("/")) -> tuple[int, int]:
    """The bytes of memory and the threads that can be had here. A container has less than its host."""
    memory = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    memory += _numbers(_control_files(root, "memory", "memory.max", "memory.limit_in_bytes"))
    tasks = [2**22, resource.getrlimit(resource.RLIMIT_NPROC)[0]]
    tasks += _numbers(root / "proc/sys/kernel" / name for name in ("pid_max", "threads-max"))
    tasks += _numbers(_control_files(root, "pids", "pids.max", "pids.max"))
    return min(memory), min(count for count in tasks if count > 0)


def _control_files(root: Path, controller: str, unified: str, legacy: str) -> Iterator[Path]:
    """The file of our control group and of each one above it, in either version of the hierarchy."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                yield root / "sys/fs/cgroup" / controllers / folder / (legacy if controllers else unified)


def _numbers(paths: Iterator[Path]) -> list[int]:
    return [int(text) for path in paths if (text := _text(path).strip()).isdecimal()]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
