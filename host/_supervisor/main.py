"""Start one command, and leave only when it and all that it started are dead.

The control socket brings the request, and takes back the command's process id, and then the name of a
limit if one stopped it, or `signal` if a signal to this process did. When the socket ends, because Verilane
closed it or died, the command is killed. The exit code is the command's.
"""

from __future__ import annotations

import marshal
import os
import select
import sys

from verilane.host._supervisor import linux
from verilane.host._supervisor.launch import Launch
from verilane.host._supervisor.watch import Watch

TYPE_CHECKING = False  # Importing `typing` would slow every command's start.
if TYPE_CHECKING:
    import signal
    from typing import Any, NoReturn
else:
    import _signal as signal  # Without the wrapper, which imports `enum`.

_KILLED = 128 + signal.SIGKILL


def main(control: int) -> NoReturn:
    os.set_inheritable(control, False)
    code = 126
    try:
        with open(control, "rb", closefd=False) as stream:
            request = marshal.loads(stream.read(int.from_bytes(stream.read(8))))
        code = _supervise(control, request)
    except EOFError:
        pass
    except Exception as error:
        os.write(2, os.fsencode(f"verilane: cannot supervise the command: {error}\n"))
    finally:
        os._exit(code)


def _supervise(control: int, request: dict[str, Any]) -> int:
    launch = _launch_for(request)
    if sys.platform == "linux":
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    wake, wake_writer = os.pipe()
    os.set_blocking(wake, False)
    os.set_blocking(wake_writer, False)
    signal.set_wakeup_fd(wake_writer, warn_on_full_buffer=False)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    watch = request["limits"] and Watch(request["limits"], own_mounts=request["kind"] == "bwrap")
    child = os.fork()
    if child == 0:
        _become(launch, request["limits"])
    try:
        os.write(control, child.to_bytes(8))
        # Held open here, the command's input would take writes after the command has closed it.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        launch.attend()
        return _wait(child, control, wake, watch)
    finally:
        _sweep(child)


def _launch_for(request: dict[str, Any]) -> Launch:
    if request["kind"] == "bwrap":
        from verilane.host._supervisor.bwrap import BwrapLaunch

        return BwrapLaunch(request)
    if request["kind"] == "landlock":
        from verilane.host._supervisor.landlock import LandlockLaunch

        return LandlockLaunch(request)
    return Launch(request)


def _become(launch: Launch, limits: dict[str, Any] | None) -> NoReturn:
    code, doing = 126, "set up the sandbox"
    try:
        signal.set_wakeup_fd(-1)
        for number in range(1, 32):
            if number not in (signal.SIGKILL, signal.SIGSTOP):
                signal.signal(number, signal.SIG_DFL)
        os.setpgid(0, 0)
        if sys.platform == "linux":
            linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
            if limits:
                linux.give_way(limits["threads"])
        launch.confine()
        doing = f"enter {launch.cwd}"
        os.chdir(launch.cwd)
        doing = f"run {launch.argv[0]}"
        try:
            os.execvpe(launch.argv[0], launch.argv, launch.env)
        except (FileNotFoundError, NotADirectoryError):
            code = 127
            raise
    except Exception as error:
        os.write(2, os.fsencode(f"verilane: cannot {doing}: {getattr(error, 'strerror', None) or error}\n"))
    finally:
        os._exit(code)


def _wait(child: int, control: int, wake: int, watch: Watch | None) -> int:
    poller = select.poll()
    poller.register(control, select.POLLIN)
    poller.register(wake, select.POLLIN)
    stop = False
    while True:
        signalled = _signalled(wake)
        pid, status = os.waitpid(-1, os.WNOHANG)
        # One that is sent to a whole service or container may have ended the command first.
        if signalled or (pid == child and _signalled(wake)):
            os.write(control, b"signal")
            return _KILLED
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        if stop:
            return _KILLED
        if watch and not watch.seconds_left and (over := watch.look()):
            os.write(control, over.encode())
            return _KILLED
        if pid == 0:
            ready = poller.poll(1000 * watch.seconds_left if watch else None)
            stop = any(fd == control for fd, _ in ready)


def _signalled(wake: int) -> bool:
    try:
        return bool(set(os.read(wake, 65536)) - {signal.SIGCHLD})
    except BlockingIOError:
        return False


def _kill(target: int) -> bool:
    try:
        os.kill(target, signal.SIGKILL)
    except OSError:
        return False
    return True


def _sweep(child: int) -> None:
    """Kill children until there are none. As a subreaper, we inherit the children of each."""
    if sys.platform != "linux":
        for pid in _family(child):
            _kill(pid)
        _kill(-child)
        return
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            children = _children()
            # By group too, which a process cannot outrun by forking.
            for group in {os.getpgid(pid) for pid in children} - {os.getpgrp()}:
                _kill(-group)
            killed = [pid for pid in children if _kill(pid)]
            if not killed:  # What is left has become another user, through sudo for example.
                _kill(-child)
                return
            os.waitpid(killed[0], 0)
    except ChildProcessError:
        return


def _children() -> list[int]:
    me = os.getpid()
    found = [int(pid) for pid in linux.read(f"/proc/{me}/task/{me}/children").split()]
    return (
        found
        or [  # Not every kernel has that file.
            int(name)
            for name in os.listdir("/proc")
            if name.isdigit()
            and linux.read(f"/proc/{name}/stat").rpartition(b")")[2].split()[1:2] == [b"%d" % me]
        ]
    )


def _family(child: int) -> set[int]:
    """Without a subreaper: whatever can still be traced to us, by parent or by process group."""
    import subprocess

    try:
        table = subprocess.run(["/bin/ps", "-Ao", "pid=,ppid=,pgid="], capture_output=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return set()
    rows = [tuple(map(int, line.split())) for line in table.splitlines()]
    family = {child}
    while more := {pid for pid, parent, group in rows if parent in family or group in family} - family:
        family |= more
    return family & {row[0] for row in rows}
