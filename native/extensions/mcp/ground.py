"""What a connection is given, and what its transport may tell it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from verilane.host.backends import Backend
from verilane.host.sandbox import Project
from verilane.policy.secrets import Secrets

MAX_BYTES = 16_000_000
_MAX_MESSAGES = 10_000


class ServerError(Exception):
    """What went wrong, in words that follow "The MCP server NAME"."""


@dataclass(frozen=True)
class Ground:
    environ: Mapping[str, str]
    secrets: Secrets
    """It learns each credential that a server is given."""
    notify: Callable[[str], None]
    scratch: Path
    """A folder of ours that no sandbox sees."""
    project: Project | None = None
    backend: Backend | None = None
    copy: Path | None = None

    def variable(self, name: str) -> str:
        if name not in self.environ:
            raise ServerError(f"needs the variable {name}, which is not set")
        return self.environ[name]


class Wire:
    """One connection's traffic, which is bounded from each of our requests to the next."""

    def __init__(self, fail: Callable[[str], None], warn: Callable[[str], None]) -> None:
        self.fail, self.warn = fail, warn
        self.refused: int | None = None
        """The HTTP status of the latest request, if that was an error."""
        self._bytes = self._messages = 0

    def reset(self) -> None:
        self._bytes = self._messages = 0

    def admits(self, chunk: bytes) -> bool:
        self._bytes += len(chunk)
        self._messages += chunk.count(b'"jsonrpc"')
        if self._bytes > MAX_BYTES:
            self.fail(f"sent over {MAX_BYTES // 1_000_000} MB at once, and was stopped")
        elif self._messages > _MAX_MESSAGES:
            self.fail(f"sent over {_MAX_MESSAGES:,} messages at once, and was stopped")
        else:
            return True
        return False
