"""Run the real `verilane` command, kill it at one of its operations, and report what outlives it.

    python saboteur.py ORDERS.json ARGUMENT...

An audit hook sees each change to a file and each start of a process just before it happens, so the product
needs no test code. An operation is named by its kind and the function that makes it, and counted.
"""

import ctypes
import json
import os
import runpy
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

SPAWNS = {"subprocess.Popen", "os.posix_spawn", "os.fork"}
_CHANGES = {f"os.{name}" for name in ("mkdir", "rename", "remove", "rmdir", "symlink", "link", "chmod")}
_WATCHED = SPAWNS | _CHANGES | {"open", "os.truncate", "fcntl.flock"}
_PLUMBING = ("host/files.py", "host/process.py", "workspace/git.py")
_SUBREAPER = 36
_PATIENCE = 30


def _site():
    frame = sys._getframe(2)
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("importlib"):
            return None
        file = module.removeprefix("verilane.").replace(".", "/") + ".py"
        if module.startswith("verilane.") and file not in _PLUMBING:
            return f"{file}:{frame.f_code.co_name}"
        frame = frame.f_back
    return None


def _freeze():
    signal.pthread_kill(threading.get_ident(), signal.SIGSTOP)


def _be_verilane(orders):
    os.setsid()
    me, seen = os.getpid(), Counter()
    log = os.open(orders["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def hook(event, arguments):
        if event not in _WATCHED or os.getpid() != me:
            return
        if (event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)) or not (site := _site()):
            return
        seen[name := f"{event} in {site}"] += 1
        os.write(log, json.dumps([name, seen[name], str(arguments[0]) if arguments else ""]).encode() + b"\n")
        if [name, seen[name]] == orders.get("at"):
            threading.Timer(orders["delay"], _freeze).start() if orders.get("delay") else _freeze()

    if later := orders.get("later"):
        now = time.time
        time.time = lambda: now() + later
    sys.addaudithook(hook)
    sys.argv[:2] = ["verilane"]
    del sys.path[0]
    runpy.run_module("verilane", run_name="__main__")


def _descendants(pid):
    found = []
    for task in Path(f"/proc/{pid}/task").glob("*"):
        with suppress(OSError):
            for child in map(int, (task / "children").read_text().split()):
                found += [child, *_descendants(child)]
    return found


def _freeze_once_running(child, word):
    """When a descendant has `word` as its last argument, and the run has had a moment to log its start."""
    while True:
        time.sleep(0.05)
        for pid in _descendants(child):
            with suppress(OSError):
                if Path(f"/proc/{pid}/cmdline").read_bytes().endswith(f"\0{word}\0".encode()):
                    time.sleep(1)
                    return os.kill(child, signal.SIGSTOP)


def _kill_all():
    """Stopped first, so that none gets to see the others die."""
    for number in (signal.SIGSTOP, signal.SIGSTOP, signal.SIGKILL):
        for pid in _descendants(os.getpid()):
            with suppress(ProcessLookupError):
                os.kill(pid, number)


def _outlivers():
    """Every orphan becomes our child, so this misses none."""
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        try:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.01)
        except ChildProcessError:
            return []
    left = [Path(f"/proc/{pid}/cmdline").read_text(errors="replace") for pid in _descendants(os.getpid())]
    _kill_all()
    return left


def main():
    file = Path(sys.argv[1])
    orders = json.loads(file.read_text())
    ctypes.CDLL(None).prctl(_SUBREAPER, 1, 0, 0, 0)
    if not (child := os.fork()):
        _be_verilane(orders)
    if word := orders.get("once_running"):
        threading.Thread(target=_freeze_once_running, args=[child, word], daemon=True).start()
    status = os.waitpid(child, os.WUNTRACED)[1]
    if killed := os.WIFSTOPPED(status):
        if orders["reach"] == "everything":
            _kill_all()
        else:
            os.kill(-child if orders["reach"] == "group" else child, signal.SIGKILL)
    file.write_text(json.dumps({"killed": killed, "left": _outlivers()}))
    sys.exit(137 if killed else os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    main()
