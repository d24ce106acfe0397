"""Call a function in a new network namespace that has only loopback, with an empty environment.

Real coding CLIs run nowhere else. An ordinary user keeps their own id inside, and has no capabilities.
"""

import ctypes
import fcntl
import os
import pickle
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_NO_NAMESPACE = 77


class NoNamespaceError(Exception):
    pass


def offline(function, *args, timeout=600):
    """`function`, which must live in `support`, gets `args`; both they and its result are pickled."""
    if sys.platform != "linux":
        raise NoNamespaceError("real CLIs run only in a Linux network namespace")
    with tempfile.TemporaryDirectory(prefix="offline-") as folder:
        job = Path(folder, "job")
        job.write_bytes(pickle.dumps((function, args)))
        env = {"PATH": os.defpath, "HOME": folder, "LANG": "C.UTF-8"}
        argv = [sys.executable, "-I", __file__, "enter", job]
        done = subprocess.run(
            argv, env=env, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
        )
        if done.returncode == _NO_NAMESPACE:
            raise NoNamespaceError(f"a network namespace: {done.stderr.decode()}")
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return pickle.loads(job.read_bytes())


def run_program(argv, cwd, env):
    """For `offline` to call."""
    return subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)


def _enter():
    uid, gid = os.getuid(), os.getgid()
    unshare = ctypes.CDLL(None, use_errno=True).unshare
    if unshare(_CLONE_NEWNET) != 0:
        if unshare(_CLONE_NEWUSER | _CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        for name, text in (
            ("setgroups", "deny"),
            ("uid_map", f"{uid} {uid} 1"),
            ("gid_map", f"{gid} {gid} 1"),
        ):
            Path("/proc/self", name).write_text(text)
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _main(stage, job):
    if stage == "enter":
        try:
            _enter()
        except OSError as error:
            print(error, file=sys.stderr)
            sys.exit(_NO_NAMESPACE)
        # Starting anew drops the capabilities that came with a user namespace.
        os.execv(sys.executable, [sys.executable, "-I", __file__, "call", job])
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, f"the namespace has a way out: {routes}"
    sys.path.insert(0, str(Path(__file__).parents[1]))
    function, args = pickle.loads(Path(job).read_bytes())
    Path(job).write_bytes(pickle.dumps(function(*args)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
