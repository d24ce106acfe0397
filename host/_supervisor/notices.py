"""Seccomp's user notifications: a command's call waits until the supervisor has answered."""

import _socket
import ctypes
import errno
import os
import select
import struct

from verilane.host._supervisor.linux import libc

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NEW_LISTENER, _WAIT_KILLABLE, _CONTINUE = 8, 32, 1


def install(seccomp: int, code: bytes, flags: int = 0) -> int:
    buffer = ctypes.create_string_buffer(code)
    return libc("syscall", seccomp, 1, flags, struct.pack("HP", len(code) // 8, ctypes.addressof(buffer)))


def listen(seccomp: int, code: bytes) -> int:
    """Install a filter, and return the descriptor on which its notices arrive."""
    try:  # Once the supervisor is at work on a call, a signal must not make the command repeat it.
        return install(seccomp, code, _NEW_LISTENER | _WAIT_KILLABLE)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return install(seccomp, code, _NEW_LISTENER)  # Before Linux 5.19.


def hand_over(channel: _socket.socket, *descriptors: int) -> None:
    packed = struct.pack(f"{len(descriptors)}i", *descriptors)
    channel.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])
    for descriptor in descriptors:
        os.close(descriptor)


def take_over(channel: _socket.socket) -> int | None:
    """None if the other side ended without handing anything over."""
    for _, _, data in channel.recvmsg(1, _socket.CMSG_SPACE(4))[1]:
        return int(struct.unpack("i", data)[0])
    return None


def receive(listener: int) -> bytes | None:
    """The next notice, or None once no process is left to send one."""
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    while poller.poll()[0][1] & select.POLLIN:
        notice = ctypes.create_string_buffer(80)
        try:
            libc("ioctl", listener, _RECEIVE, notice)
        except OSError:
            continue  # The caller was interrupted.
        return notice.raw
    return None


def answer(listener: int, key: int, failure: int | None) -> None:
    """End the call with this error number, or with success for 0. With None, the kernel makes the call."""
    reply = struct.pack("=QqiI", key, 0, -(failure or 0), _CONTINUE if failure is None else 0)
    try:
        libc("ioctl", listener, _SEND, reply)
    except OSError:
        return  # The caller is gone.
