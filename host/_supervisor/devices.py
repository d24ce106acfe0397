"""Keep a command from changing the host's device nodes, which bubblewrap binds into its /dev.

Whoever owns a node can change its mode without any capability, and root owns them all. On a read-only
mount nobody can, while the device itself can still be written to.
"""

import os
import stat

from verilane.host._supervisor import linux

_NAMES = ("null", "zero", "full", "random", "urandom", "tty")
_REMOUNT, _BIND, _RECURSIVE, _SLAVE = 32, 1 << 12, 1 << 14, 1 << 19
_NO_SUID_DEVICES_OR_EXEC = 2 | 4 | 8


def guard_devices() -> None:
    """Move to a mount namespace where our own nodes are read-only. The probe reports it if that fails."""
    if not (nodes := [node for name in _NAMES if _is_ours(node := f"/dev/{name}".encode())]):
        return
    try:
        try:
            linux.libc("unshare", linux.NEW_MOUNTS)
        except PermissionError:  # Root in a container.
            linux.unshare_as_self()
        linux.libc("mount", None, b"/", None, _RECURSIVE | _SLAVE, None)
        for node in nodes:
            kept = os.statvfs(node).f_flag & _NO_SUID_DEVICES_OR_EXEC
            linux.libc("mount", node, node, None, _BIND, None)
            linux.libc("mount", None, node, None, _REMOUNT | _BIND | os.ST_RDONLY | kept, None)
    except OSError:
        return


def _is_ours(node: bytes) -> bool:
    try:
        status = os.stat(node)
    except OSError:
        return False
    return stat.S_ISCHR(status.st_mode) and status.st_uid == os.geteuid()
