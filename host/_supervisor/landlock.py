"""Start a command under Landlock and a seccomp filter."""

from __future__ import annotations

import _socket

from verilane.host._supervisor import linux, notices
from verilane.host._supervisor.broker import Broker
from verilane.host._supervisor.launch import Launch

TYPE_CHECKING = False  # Importing `typing` would slow every command's start.
if TYPE_CHECKING:
    from typing import Any


class LandlockLaunch(Launch):
    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        self._request = request
        self._ours, self._theirs = _socket.socketpair()

    def confine(self) -> None:
        files, network, scopes = self._request["handled"]
        linux.landlock(files, network, scopes, self._request["rules"])
        linux.drop_capabilities()
        if not self._request["broker"]:
            notices.install(self._request["seccomp"], self._request["filter"])
            return
        notices.hand_over(self._theirs, notices.listen(self._request["seccomp"], self._request["filter"]))

    def attend(self) -> None:
        self._theirs.close()
        if not self._request["broker"]:
            return
        linux.drop_capabilities()  # What the broker does for the command, it does with the command's rights.
        if (listener := notices.take_over(self._ours)) is not None:
            Broker(listener, **self._request["broker"]).start()
