"""Measure what a command's processes use, and tell when that is over a limit.

Looking, since the kernel's own means do not fit: a control group needs delegation, and a limit on address
space refuses JVMs, Go, V8 and sanitizers, which reserve terabytes.
"""

from __future__ import annotations

import ctypes
import os
import stat
import struct
import sys
import time

from verilane.host._supervisor import linux

TYPE_CHECKING = False  # Importing `typing` would slow every command's start.
if TYPE_CHECKING:
    from typing import Any

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_PAUSE_PER_WORK = 50
_FORGET_EVERY = 50
_TMPFS = 0x01021994


class Watch:
    def __init__(self, limits: dict[str, Any], *, own_mounts: bool) -> None:
        self._limits, self._own_mounts = limits, own_mounts
        self._began = time.time() - 0.02  # A file's times come from a coarser clock.
        self._due = time.monotonic() + _SHORTEST_PAUSE
        self._strangers: set[int] = set()
        self._looks = 0

    @property
    def seconds_left(self) -> float:
        """Until the next look. Looks that cost more come less often."""
        return max(0, self._due - time.monotonic())

    def look(self) -> str | None:
        """The name of a limit that the command is over."""
        before = time.thread_time()
        over = self._over(self._family() if sys.platform == "linux" else {})
        work = time.thread_time() - before
        self._due = time.monotonic() + min(max(_SHORTEST_PAUSE, _PAUSE_PER_WORK * work), _LONGEST_PAUSE)
        return over

    def _over(self, family: dict[int, bytes]) -> str | None:
        limits = self._limits
        # bubblewrap's two processes are not the command's.
        ours = 2 * self._own_mounts
        if len(family) - ours > limits["processes"]:
            return "processes"
        if sum(_field(status, b"Threads") for status in family.values()) - ours > limits["threads"]:
            return "threads"
        return "memory" if self._over_memory(family) else self._over_disk(family)

    def _family(self) -> dict[int, bytes]:
        """The status of each descendant, parents first. Orphans come to us, so none is missed."""
        self._looks += 1
        present = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        # A stranger never becomes a descendant, but its id may be given to one.
        self._strangers &= present if self._looks % _FORGET_EVERY else set()
        statuses = {pid: linux.read(f"/proc/{pid}/status") for pid in sorted(present - self._strangers)}
        children: dict[int, list[int]] = {}
        for pid, status in statuses.items():
            if status:
                children.setdefault(_field(status, b"PPid"), []).append(pid)
        family = _below(children, [os.getpid()])
        self._strangers.update(_below(children, [0, *self._strangers]))
        return {pid: statuses[pid] for pid in family}

    def _over_memory(self, family: dict[int, bytes]) -> bool:
        """Only pages that the kernel cannot drop count, and a shared one counts once."""
        limit: int = self._limits["memory"]
        files = _in_memory_files(list(family)[1]) if self._own_mounts and len(family) > 1 else 0
        if files + sum(sum(_resident(status)) for status in family.values()) <= limit:
            return False
        # Exact shares are costly, and overstate while a process forks or exits. So two looks must agree.
        shares = {pid: _share(pid) for pid in family}
        if _total(list(shares.values()), files) <= limit:
            return False
        time.sleep(0.05)
        return _total([min(share, _share(pid), key=sum) for pid, share in shares.items()], files) > limit

    def _over_disk(self, family: dict[int, bytes]) -> str | None:
        limits = self._limits
        try:
            disk = os.statvfs(limits["folders"][0])
        except OSError:
            return None
        free = disk.f_bavail * disk.f_frsize
        if limits["free_at_start"] - free <= limits["disk"] and free >= limits["free_space"]:
            return None
        # Others write to this disk too.
        written = _written(limits["folders"], list(family), self._began)
        if free < min(limits["free_space"], written):
            return "free_space"
        return "disk" if written > limits["disk"] else None


def _below(children: dict[int, list[int]], roots: list[int]) -> list[int]:
    """Takes what it finds out of `children`."""
    found = [pid for root in roots for pid in children.pop(root, ())]
    for pid in found:
        found += children.pop(pid, ())
    return found


def _field(text: bytes, name: bytes) -> int:
    at = text.find(b"\n%s:" % name)
    return int(text[at : at + 64].split()[1]) if at >= 0 else 0


def _resident(status: bytes) -> tuple[int, int]:
    """A process's private and shared memory, in bytes, as if no other process had any of it."""
    return 1024 * (_field(status, b"RssAnon") + _field(status, b"VmSwap")), 1024 * _field(status, b"RssShmem")


def _share(pid: int) -> tuple[int, int]:
    """The same, with each page divided among those that have it."""
    sums = linux.read(f"/proc/{pid}/smaps_rollup")
    if not sums:
        return _resident(linux.read(f"/proc/{pid}/status"))
    private = _field(sums, b"Pss_Anon" if b"\nPss_Anon:" in sums else b"Pss")  # Before Linux 5.3.
    return 1024 * (private + _field(sums, b"SwapPss")), 1024 * _field(sums, b"Pss_Shmem")


def _total(shares: list[tuple[int, int]], files: int) -> int:
    """Shared memory is often those very files."""
    return sum(private for private, _ in shares) + max(files, sum(shared for _, shared in shares))


def _in_memory_files(init: int) -> int:
    """The sandbox's own root and /dev, which hold /var/tmp and /dev/shm, are kept in memory."""
    used = 0
    for place in ("/", "/dev"):
        try:
            fd = os.open(f"/proc/{init}/root{place}", os.O_PATH)
        except OSError:
            continue
        try:
            kind = ctypes.create_string_buffer(256)
            linux.libc("fstatfs", fd, kind)
            if struct.unpack_from("i", kind)[0] == _TMPFS and os.fstat(fd).st_dev != os.stat(place).st_dev:
                disk = os.fstatvfs(fd)
                used += (disk.f_blocks - disk.f_bfree) * disk.f_frsize
        except OSError:
            pass
        finally:
            os.close(fd)
    return used


def _written(folders: list[str], family: list[int], since: float) -> int:
    """The bytes in files written lately, those without a name included: runners capture output in such."""
    files = [each for pid in family for _, each in _listed(f"/proc/{pid}/fd", True) if not each.st_nlink]
    pending = list(folders)
    while pending:
        for path, status in _listed(pending.pop(), False):
            if stat.S_ISDIR(status.st_mode):
                pending.append(path)
            if status.st_ctime >= since:
                files.append(status)
    return 512 * sum({(each.st_dev, each.st_ino): each.st_blocks for each in files}.values())


def _listed(folder: str, follow: bool) -> list[tuple[str, os.stat_result]]:
    try:
        paths = [f"{folder}/{name}" for name in os.listdir(folder)]
    except OSError:
        return []
    found = []
    for path in paths:
        try:
            found.append((path, os.stat(path, follow_symlinks=follow)))
        except OSError:
            continue
    return found
