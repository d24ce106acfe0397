"""Run a command, and write down what it and all its descendants used: stopwatch.py FILE COMMAND...

A process of its own, since a child's peak memory starts from its parent's, and to adopt orphans.
"""

import ctypes
import json
import os
import resource
import struct
import sys
import time
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36
PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}


def task_clock() -> int | None:
    """A counter of the CPU time of all descendants, if the kernel allows one.

    `getrusage` misses those that die with a sandbox's process namespace, since nobody waits for them.
    """
    if sys.platform != "linux" or not (call := PERF_EVENT_OPEN.get(os.uname().machine)):
        return None
    software, clock, inherit_and_unprivileged, close_on_exec = 1, 1, 0b1100010, 8
    attributes = struct.pack("IIQ24xQ80x", software, 128, clock, inherit_and_unprivileged)
    rest = map(ctypes.c_long, (0, -1, -1, close_on_exec))
    counter = ctypes.CDLL(None).syscall(ctypes.c_long(call), attributes, *rest)
    return counter if counter >= 0 else None


if __name__ == "__main__":
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    counter, own, start = task_clock(), time.process_time(), time.perf_counter()
    _, status = os.waitpid(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
    wall = time.perf_counter() - start
    with suppress(ChildProcessError):  # Work that was left to the background still costs CPU.
        while True:
            os.wait()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = used.ru_utime + used.ru_stime
    if counter is not None:
        cpu = max(cpu, struct.unpack("Q", os.read(counter, 8))[0] / 1e9 - (time.process_time() - own))
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    with open(sys.argv[1], "w") as file:
        json.dump({"wall": wall, "cpu": cpu, "memory": peak}, file)
    sys.exit(os.waitstatus_to_exitcode(status))
