"""What a connection is given, and what its transport may tell it."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from verilane.contracts.config import Settings
from verilane.contracts.mcp import VARIABLE
from verilane.host.backends import Backend
from verilane.host.sandbox import Project
from verilane.native.extensions.mcp.veil import Veil
from verilane.policy.secrets import Secrets

MAX_BYTES = 16_000_000
_MAX_MESSAGES = 10_000


class ServerError(Exception):
    """What went wrong, in words that follow "The MCP server NAME"."""


@dataclass
class Ground:
    """Each server has its own. `secrets` and `notify` are those of the run that it now works for."""

    environ: Mapping[str, str]
    secrets: Secrets
    """It learns each credential that a server is given."""
    notify: Callable[[str], None]
    scratch: Path
    """A folder of ours that no sandbox sees."""
    settings: Settings
    project: Project | None = None
    backend: Backend | None = None
    copy: Path | None = None
    veil: Veil = field(default_factory=Veil, init=False)

    def learn(self, credentials: Iterable[tuple[str, str]]) -> None:
        self.secrets.add(credentials)

    def cover(self, text: str) -> str:
        """For a tool's result, in which the loop masks the run's secrets."""
        return self.veil.cover(text, self.secrets)

    def redact(self, text: str) -> str:
        return self.secrets.redact(self.cover(text))

    def expand(self, text: str, spell: Callable[[str], str] = str) -> str:
        """With each `{env:NAME}` filled in, and its value hidden from then on."""

        def value_of(match: re.Match[str]) -> str:
            value = self.variable(match[1]).strip("\r\n")
            self.learn([(match[1], value)])
            self.veil.hide(value)
            self.veil.hide_parts(value)
            return spell(value)

        return VARIABLE.sub(value_of, text)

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
