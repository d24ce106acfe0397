"""Decide, and carry out, the `listen` and `connect` calls of a command that has no network namespace.

The command is never told to go ahead: it could swap the address or the socket after our look. We take
a copy of both and make the call ourselves.
"""

import _socket
import _thread
import ctypes
import errno
import os
import struct

from verilane.host._supervisor import notices
from verilane.host._supervisor.linux import libc

_IS_VALID = 0x80082102
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_SO_BINDTOIFINDEX, _LOOPBACK_INDEX = 62, 1
_INTERNET = (_socket.AF_INET, _socket.AF_INET6)
# Addresses are held as 16 bytes, those of IPv4 in their mapped form.
_MAPPED = bytes(10) + b"\xff\xff"
_ANY4, _ANY6 = _MAPPED + bytes(4), bytes(16)
_LOOPBACK6 = bytes(15) + b"\1"


class Broker:
    def __init__(
        self,
        listener: int,
        *,
        listen: int,
        network: bool,
        services: list[tuple[list[str], int]],
        folders: list[str],
    ) -> None:
        self._listener = listener
        self._listen_call = listen
        self._network = network
        self._services = {(_packed(address), port) for addresses, port in services for address in addresses}
        self._folders = tuple(folder + "/" for folder in folders)
        self._own_servers: set[int] = set()  # By inode.
        self._own_names: dict[tuple[int, bytes], int] = {}  # Abstract Unix sockets, by type and name.

    def start(self) -> None:
        _thread.start_new_thread(self._serve, ())

    def _serve(self) -> None:
        while notice := notices.receive(self._listener):
            try:
                _thread.start_new_thread(self._answer, (notice,))  # A `connect` can block.
            except RuntimeError:
                self._answer(notice)

    def _answer(self, notice: bytes) -> None:
        key, thread, call, fd, second, third = struct.unpack_from("=QI4xi12xi4xQI", notice)
        try:
            self._carry_out(key, thread, call, fd, second, third)
            failure = 0
        except Exception as error:
            failure = getattr(error, "errno", None) or errno.EINVAL
        notices.answer(self._listener, key, failure)

    def _carry_out(self, key: int, thread: int, call: int, fd: int, second: int, third: int) -> None:
        with open(f"/proc/{thread}/status", "rb") as status:
            pidfd = libc("syscall", _PIDFD_OPEN, int(status.read().partition(b"\nTgid:")[2].split()[0]), 0)
        try:
            address = b"" if call == self._listen_call else _peek(thread, second, third)
            libc(
                "ioctl", self._listener, _IS_VALID, struct.pack("Q", key)
            )  # The id was not reused meanwhile.
            copy = libc("syscall", _PIDFD_GETFD, pidfd, fd, 0)
        finally:
            os.close(pidfd)
        try:
            if call == self._listen_call:
                self._listen(copy, second & 0x7FFFFFFF)
            elif _option(copy, _socket.SO_DOMAIN) == _socket.AF_UNIX:
                self._connect_unix(copy, address, thread)
            else:
                if not self._network:
                    self._vet(address)
                libc("connect", copy, address, len(address))
        finally:
            os.close(copy)

    def _listen(self, fd: int, backlog: int) -> None:
        family, inode = _option(fd, _socket.SO_DOMAIN), os.fstat(fd).st_ino
        if family in _INTERNET and not self._network:
            if _option(fd, _SO_BINDTOIFINDEX) != _LOOPBACK_INDEX:
                libc(
                    "setsockopt", fd, _socket.SOL_SOCKET, _socket.SO_BINDTODEVICE, b"lo", 2
                )  # Closes inbound.
            self._own_servers.add(inode)
        elif family == _socket.AF_UNIX:
            name, size = ctypes.create_string_buffer(128), ctypes.create_string_buffer(struct.pack("i", 128))
            libc("getsockname", fd, name, size)
            self._own_names[_option(fd, _socket.SO_TYPE), name.raw[2 : struct.unpack_from("i", size)[0]]] = (
                inode
            )
        libc("listen", fd, backlog)

    def _vet(self, address: bytes) -> None:
        """Pass a service, or a loopback address at which none but the command's own servers listen."""
        family, port = struct.unpack_from("H", address)[0], int.from_bytes(address[2:4])
        if family == _socket.AF_UNSPEC:  # This disconnects.
            return
        if family not in _INTERNET:
            raise OSError(errno.EAFNOSUPPORT, "")
        host = _MAPPED + address[4:8] if family == _socket.AF_INET else address[8:24]
        if (host, port) in self._services:
            return
        unspecified = host in (_ANY4, _ANY6)  # The kernel picks a local address for these.
        if not (unspecified or host == _LOOPBACK6 or host.startswith(_MAPPED + b"\x7f")):
            raise OSError(errno.ENETUNREACH, "")
        rivals = (host, _ANY6, _ANY4) if host.startswith(_MAPPED) else (host, _ANY6)
        servers = {inode for bound, inode in _listening(port) if unspecified or bound in rivals}
        if not servers or not servers <= self._own_servers:
            raise OSError(errno.ECONNREFUSED, "")

    def _connect_unix(self, fd: int, address: bytes, thread: int) -> None:
        name = address[2:]
        if name.startswith(b"\0"):
            inode = self._own_names.get((_option(fd, _socket.SO_TYPE), name))
            with open("/proc/net/unix", "rb") as table:
                if inode is None or not any(row.split()[6:7] == [b"%d" % inode] for row in table):
                    raise OSError(errno.ECONNREFUSED, "")
            libc("connect", fd, address, len(address))
            return
        path = os.fsdecode(name.partition(b"\0")[0])
        if path.startswith("/proc/self/"):
            path = path.replace("self", str(thread), 1)
        # Held open, the file cannot be swapped between the look and the call.
        held = os.open(os.path.join(f"/proc/{thread}/cwd", path), os.O_PATH)
        try:
            link = f"/proc/self/fd/{held}"
            if not (os.readlink(link) + "/").startswith(self._folders):
                raise OSError(errno.EACCES, "")
            address = address[:2] + link.encode()
            libc("connect", fd, address, len(address))
        finally:
            os.close(held)


def _packed(address: str) -> bytes:
    return _socket.inet_pton(_socket.AF_INET6, address if ":" in address else f"::ffff:{address}")


def _option(fd: int, name: int) -> int:
    value = ctypes.create_string_buffer(4)
    libc("getsockopt", fd, _socket.SOL_SOCKET, name, value, ctypes.create_string_buffer(struct.pack("i", 4)))
    return int(struct.unpack("i", value)[0])


def _peek(thread: int, pointer: int, size: int) -> bytes:
    if not 2 <= size <= 128:
        raise OSError(errno.EINVAL, "")
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, pointer)


def _listening(port: int) -> list[tuple[bytes, int]]:
    """The address and inode of every TCP listener on a port, ours or not."""
    found = []
    for path, prefix in (("/proc/net/tcp", _MAPPED), ("/proc/net/tcp6", b"")):
        if not os.path.exists(path):
            continue
        with open(path, "rb", buffering=256) as table:  # Small reads spare the kernel the rest of the table.
            next(table)
            for row in map(bytes.split, table):
                if row[3] != b"0A":  # Listeners come first.
                    break
                words, _, number = row[1].partition(b":")
                if int(number, 16) == port:
                    parts = (struct.pack("I", int(words[i : i + 8], 16)) for i in range(0, len(words), 8))
                    found.append((prefix + b"".join(parts), int(row[9])))
    return found
