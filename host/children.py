"""Children of a process that may not be ours alone: a program that imports Verilane has its own ways."""

import os
import socket
import subprocess

from verilane.contracts.errors import VerilaneError


class Child(subprocess.Popen[bytes]):
    """`Popen` reports 0 for a child that someone else has reaped, and a failed check would pass."""

    _lost = False

    def poll(self) -> int | None:
        try:
            return self.wait(0)
        except subprocess.TimeoutExpired:
            return None

    def _try_wait(self, flags: int) -> tuple[int, int]:
        try:
            return os.waitpid(self.pid, flags)
        except ChildProcessError:
            self._lost = True
            return self.pid, 255 << 8

    def exit_code(self) -> int:
        """As a shell gives it: 128+N for signal N."""
        code = self.wait()
        if self._lost:
            raise VerilaneError(
                "exit_code_lost",
                "A command's exit code was lost, because this process ignores SIGCHLD or reaps children "
                "that are not its own. Restore SIGCHLD's default, or call Verilane from another process.",
            )
        return code if code >= 0 else 128 - code


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Both ends block, whatever `socket.setdefaulttimeout` was given."""
    ends = socket.socketpair()
    for end in ends:
        end.setblocking(True)
    return ends
