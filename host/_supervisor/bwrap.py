"""Start a command through bubblewrap."""

from __future__ import annotations

import os
import stat

from verilane.host._supervisor import linux
from verilane.host._supervisor.launch import Launch

TYPE_CHECKING = False  # Importing `typing` would slow every command's start.
if TYPE_CHECKING:
    from typing import Any


class BwrapLaunch(Launch):
    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        self._request = request
        self._inherited: list[int] = []
        self._overlay = None
        if request["overlay"]:
            from verilane.host._supervisor.overlay import Visit

            self._overlay = Visit(request["overlay"])
        options = [*request["options"], "--chdir", self.cwd, "--clearenv"]
        for name, value in self.env.items():
            options += ["--setenv", name, value]
        for path, content in request["files"]:
            options += ["--ro-bind-data", self._descriptor(content), path]
        if request["filter"]:
            options += ["--seccomp", self._descriptor(request["filter"])]
        if request["services"]:
            self._info, info = os.pipe()
            block, self._unblock = os.pipe()
            self._inherited += [info, block]
            options += ["--info-fd", str(info), "--block-fd", str(block)]
        if any("\0" in option for option in options):  # It would start an option of its own.
            raise ValueError("a path or a variable holds a null byte")
        packed = b"".join(os.fsencode(option) + b"\0" for option in options)
        # `env` takes back the PWD that bubblewrap sets, and fails with 127 and 126 where bubblewrap says 1.
        pwd = [f"PWD={self.env['PWD']}"] if "PWD" in self.env else []
        runner = ["/usr/bin/env", "-u", "PWD", "--", *pwd]
        if "=" in self.argv[0]:  # `env` would take it for a variable.
            runner += ["/bin/sh", "-c", 'exec "$@"', "sh"]
        self.argv = [request["program"], "--args", self._descriptor(packed), "--", *runner, *self.argv]
        # bubblewrap starts outside the sandbox, where the command's LD_PRELOAD must not reach.
        self.env, self.cwd = {}, "/"

    def _descriptor(self, content: bytes) -> str:
        fd = os.memfd_create("verilane")
        with open(fd, "wb", closefd=False) as stream:
            stream.write(content)
        os.lseek(fd, 0, os.SEEK_SET)
        self._inherited.append(fd)
        return str(fd)

    def confine(self) -> None:
        if self._overlay:
            self._overlay.enter()
        if os.geteuid() == 0:
            from verilane.host._supervisor.devices import guard_devices

            guard_devices()
        for fd in self._inherited:
            os.set_inheritable(fd, True)
        # Abstract Unix sockets come with the host's network. Landlock hides them, but would disarm setuid.
        setuid = os.stat(self.argv[0]).st_mode & stat.S_ISUID
        if self._request["network"] and not setuid and linux.landlock_abi() >= 6:
            linux.landlock(0, 0, linux.SCOPE_ABSTRACT_SOCKETS, [])

    def attend(self) -> None:
        for fd in self._inherited:
            os.close(fd)
        if self._request["services"]:
            self._relay()
        if self._overlay:  # After the relay, which forks.
            self._overlay.attend()

    def _relay(self) -> None:
        from verilane.host._supervisor.relay import start_relay

        info = b""
        while b"}" not in info:
            if not (chunk := os.read(self._info, 4096)):
                return  # bubblewrap failed, and has said why.
            info += chunk
        pid = info.partition(b'"child-pid":')[2].replace(b"}", b",").partition(b",")[0]
        start_relay(int(pid), self._request["services"])
        os.close(self._unblock)
