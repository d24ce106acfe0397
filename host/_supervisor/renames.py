"""Let a command rename a folder of an overlay's lower layer.

An unprivileged overlay refuses that with EXDEV, which `mv` survives, and `git mv` or `os.rename` do not.
So each rename waits while we rebuild such a folder in the upper layer, under the name that it has. Then
the kernel makes the command's own call: nothing here grants or refuses anything.
"""

import errno
import os
import stat
import struct

from verilane.host._supervisor import notices
from verilane.host._supervisor.linux import libc

_OPENAT2, _SAME_MOUNT, _NO_LINKS, _IN_ROOT = 437, 1, 4, 16
_WORKING_FOLDER, _EXCHANGE = -100, 2


def serve(listener: int, device: int, rename: int, renameat2: int) -> None:
    """`device` is the overlay's. The others are the numbers of those calls."""
    while notice := notices.receive(listener):
        key, thread, call, *words = struct.unpack_from("=QI4xi12x5Q", notice)
        paths = [(_WORKING_FOLDER, words[0]) if call == rename else (_signed(words[0]), words[1])]
        if call == renameat2 and words[4] & _EXCHANGE:
            paths.append((_signed(words[2]), words[3]))
        for start, pointer in paths:
            try:
                _prepare(thread, start, pointer, device)
            except Exception:
                continue  # The command's own call will say what is wrong.
        notices.answer(listener, key, None)


def _signed(word: int) -> int:
    return int.from_bytes(word.to_bytes(8)[4:], signed=True)


def _prepare(thread: int, start: int, pointer: int, device: int) -> None:
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        path = os.pread(memory.fileno(), 4096, pointer).partition(b"\0")[0]
    if not path.startswith(b"/"):
        link = "cwd" if start == _WORKING_FOLDER else f"fd/{start}"
        path = os.readlink(f"/proc/{thread}/{link}".encode()) + b"/" + path
    above, name = os.path.split(path.rstrip(b"/"))
    # Resolved within the command's root, a path leads only where the command itself can go.
    root = os.open(f"/proc/{thread}/root", os.O_PATH)
    try:
        parent = _open(root, above, _IN_ROOT)
    finally:
        os.close(root)
    try:
        if os.fstat(parent).st_dev == device:
            os.close(_open(parent, name, _SAME_MOUNT | _NO_LINKS))  # Fails unless it is a plain folder.
            spare = b".verilane-" + os.urandom(8).hex().encode()
            _move(parent, name, parent, spare)
            os.rename(spare, name, src_dir_fd=parent, dst_dir_fd=parent)
    finally:
        os.close(parent)


def _open(start: int, path: bytes, resolve: int) -> int:
    how = struct.pack("QQQ", os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC, 0, resolve)
    return libc("syscall", _OPENAT2, start, path, how, len(how))


def _move(source: int, name: bytes, target: int, new_name: bytes) -> None:
    """Rename, entry by entry if need be. After a failure, everything is where it was."""
    try:
        os.rename(name, new_name, src_dir_fd=source, dst_dir_fd=target)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    old, new = _open(source, name, _SAME_MOUNT | _NO_LINKS), None
    try:
        before = os.fstat(old)
        os.mkdir(new_name, 0o700, dir_fd=target)
        new = _open(target, new_name, _SAME_MOUNT | _NO_LINKS)
        try:
            for child in map(os.fsencode, os.listdir(old)):
                _move(old, child, new, child)
            os.rmdir(name, dir_fd=source)
        except Exception:
            for moved in os.listdir(new):
                os.rename(moved, moved, src_dir_fd=new, dst_dir_fd=old)
            os.rmdir(new_name, dir_fd=target)
            raise
        os.chmod(new, stat.S_IMODE(before.st_mode))
        os.utime(new, ns=(before.st_atime_ns, before.st_mtime_ns))
    finally:
        os.close(old)
        if new is not None:
            os.close(new)
