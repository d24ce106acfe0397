"""Run a command, and write down what it and all its descendants used: stopwatch.py FILE COMMAND...

A process of its own, since a child's peak memory starts from its parent's, and to adopt orphans.
"""

import ctypes
import json
import os
import resource
import sys
import time
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36

if __name__ == "__main__":
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
    wall = time.perf_counter() - start
    with suppress(ChildProcessError):  # Work that was left to the background still costs CPU.
        while True:
            os.wait()
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    with open(sys.argv[1], "w") as file:
        json.dump({"wall": wall, "cpu": used.ru_utime + used.ru_stime, "memory": peak}, file)
    sys.exit(os.waitstatus_to_exitcode(status))
