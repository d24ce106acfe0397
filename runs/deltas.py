"""Pass on the pieces of a message, but never a piece of a secret."""

import re
from datetime import UTC, datetime

from verilane.contracts.events import AgentDelta, AgentMessage, AttemptStarted, Event, speaker
from verilane.policy.secrets import Secrets

_MAX_SHOWN, _MAX_HELD, _CONTEXT = 64_000, 4000, 200
# Every known shape of secret but a private key ends in one such word.
_WORD_CHARACTERS = "".join(map(chr, range(0x21, 0x7F)))
_HALF_PAIR = re.compile(r"[\ud800-\udbff]\Z")


class Deltas:
    """Text is held while it could be the start of a secret. At a secret, that message streams no further."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._begin()

    def _begin(self) -> None:
        self._held = self._behind = ""
        self._shown, self._muted = 0, False

    def saw(self, event: Event) -> None:
        if isinstance(event, AgentMessage | AttemptStarted) and not speaker(event):
            self._begin()

    def admit(self, delta: AgentDelta) -> AgentDelta | None:
        restart = delta.restart and self._shown > 0
        if delta.restart:
            self._begin()
        text = "" if self._muted else self._release(delta.text)
        return AgentDelta(text=text, restart=restart, time=datetime.now(UTC)) if text or restart else None

    def _release(self, piece: str) -> str:
        held = self._held + piece
        seen = self._behind + held
        end = min(len(_HALF_PAIR.sub("", held).rstrip(_WORD_CHARACTERS)), self._secrets.unfinished(held))
        end = len(held[:end].rstrip(_WORD_CHARACTERS))
        too_long = self._shown + end > _MAX_SHOWN or len(held) - end > _MAX_HELD
        if too_long or "-----BEGIN" in seen or any(self._secrets.find(seen)):
            self._muted = True
            return ""
        text, self._held = held[:end], held[end:]
        self._behind, self._shown = (self._behind + text)[-_CONTEXT:], self._shown + end
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
