"""Mount an overlay in namespaces of its own, and take a command into them."""

from __future__ import annotations

import _socket
import _thread
import os

from verilane.host._supervisor import notices, renames
from verilane.host._supervisor.linux import NEW_MOUNTS, NEW_USERS, libc, unshare_as_self

TYPE_CHECKING = False  # Importing `typing` would slow every command's start.
if TYPE_CHECKING:
    from typing import Any

_OWNING_USERS = 0xB701
_NO_SUID_OR_DEVICES = 2 | 4
# With these, the upper folder holds whole files, whiteouts and opaque folders, and nothing subtler.
# Without `volatile`, each unmount would sync the whole file system.
_OPTIONS = "userxattr,redirect_dir=nofollow,metacopy=off,index=off,volatile"


def mount(channel: str, seccomp: str, code: str, lower: str, upper: str, work: str) -> None:
    """A process's whole job: cover `upper` with the overlay, and hand over the namespace and its root."""
    os.setxattr(work, "user.verilane", b"")  # Without such attributes, it mounts and then fails in odd ways.
    unshare_as_self()
    notices.listen(int(seccomp), bytes.fromhex(code))  # Where this fails, no command could start.
    # By descriptor, so that no character of a path needs escaping, and no command learns of the cache.
    layers = {"lowerdir": lower, "upperdir": upper, "workdir": work}
    options = [f"{name}=/proc/self/fd/{os.open(path, os.O_PATH)}" for name, path in layers.items()]
    data = ",".join([*options, _OPTIONS]).encode()
    libc("mount", b"verilane", os.fsencode(upper), b"overlay", _NO_SUID_OR_DEVICES, data)
    held = os.open("/proc/self/ns/mnt", os.O_RDONLY), os.open("/", os.O_PATH)
    notices.hand_over(_socket.socket(fileno=int(channel)), *held)


class Visit:
    """One command's time in an overlay's namespaces, as `Overlay.orders` describes it."""

    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders = orders
        self._ours, self._theirs = _socket.socketpair()

    def enter(self) -> None:
        """In the child."""
        mounts = os.open(self._orders["namespace"], os.O_RDONLY)
        users = libc("ioctl", mounts, _OWNING_USERS)
        for descriptor, kind in ((users, NEW_USERS), (mounts, NEW_MOUNTS)):
            libc("setns", descriptor, kind)
            os.close(descriptor)
        notices.hand_over(self._theirs, notices.listen(self._orders["seccomp"], self._orders["filter"]))

    def attend(self) -> None:
        """In the supervisor."""
        self._theirs.close()
        if (listener := notices.take_over(self._ours)) is not None:
            device, rename, renameat2 = self._orders["renames"]
            _thread.start_new_thread(renames.serve, (listener, device, rename, renameat2))
