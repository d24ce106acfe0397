"""System calls that the standard library does not wrap."""

import ctypes
import os
import stat
import struct

_libc = ctypes.CDLL(None, use_errno=True)

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
NEW_MOUNTS, NEW_USERS = 0x20000, 0x10000000
_OOM_SCORE = 500

# Landlock's rights over files, and its scopes.
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 2, 4, 8
MAKE_DEVICE = 1 << 6 | 1 << 11
TRUNCATE, IOCTL_DEV, RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
_FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX
SCOPE_ABSTRACT_SOCKETS, SCOPE_SIGNALS = 1, 2

Argument = int | bytes | ctypes.Array[ctypes.c_char] | None


def libc(name: str, *arguments: Argument) -> int:
    """Call a function of the C library. Failure is an OSError."""
    result: int = getattr(_libc, name)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def prctl(option: int, value: int) -> None:
    libc("prctl", option, value, 0, 0, 0)


def read(path: str) -> bytes:
    """A file of /proc, or nothing if it has gone."""
    try:
        with open(path, "rb", buffering=0) as stream:
            return stream.readall()
    except OSError:
        return b""


def unshare_as_self() -> None:
    """Enter new user and mount namespaces, under the same ids."""
    user, group = os.geteuid(), os.getegid()
    libc("unshare", NEW_USERS | NEW_MOUNTS)
    for name, text in (
        ("setgroups", "deny"),
        ("uid_map", f"{user} {user} 1"),
        ("gid_map", f"{group} {group} 1"),
    ):
        with open(f"/proc/self/{name}", "wb", buffering=0) as setting:
            setting.write(text.encode())


def give_way(threads: int) -> None:
    """For what is too quick for a watch: be the first to go when memory is out, and leave others threads."""
    try:
        if int(read("/proc/self/oom_score_adj")) < _OOM_SCORE:
            with open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
                score.write(b"%d" % _OOM_SCORE)
    except (OSError, ValueError):
        pass
    if os.getuid() and (load := read("/proc/loadavg")):  # The kernel exempts root.
        import resource

        # This counts all of the user's threads. There is room above our limit, so that the watch names it.
        most = int(load.split()[3].partition(b"/")[2]) + threads * 5 // 4
        soft, hard = (most if n < 0 else min(n, most) for n in resource.getrlimit(resource.RLIMIT_NPROC))
        resource.setrlimit(resource.RLIMIT_NPROC, (soft, hard))


def drop_capabilities() -> None:
    """For good, and for root too: without new privileges, no exec brings them back."""
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    libc("capset", ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)), bytes(24))


def landlock_abi() -> int:
    """The version of Landlock that the kernel offers, or 0."""
    try:
        return libc("syscall", 444, None, 0, 1)
    except OSError:
        return 0


def landlock(files: int, network: int, scopes: int, rules: list[tuple[str, int]]) -> None:
    """Deny this process the given rights, except beneath the paths whose rule grants them."""
    ruleset = libc("syscall", 444, struct.pack("QQQ", files, network, scopes), 24, 0)
    for path, rights in rules:
        try:
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue
        mode = os.fstat(fd).st_mode
        granted = rights & files & (-1 if stat.S_ISDIR(mode) else _FILE_RIGHTS)
        if granted and not stat.S_ISLNK(mode):
            libc("syscall", 445, ruleset, 1, struct.pack("=Qi", granted, fd), 0)
        os.close(fd)
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    libc("syscall", 446, ruleset, 0)
    os.close(ruleset)
