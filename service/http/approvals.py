"""Questions that wait for a person, and the short-lived tokens that answer them.

No route hands out such a token. It is signed with a key in the server's folder, so only the operator's
account can make one, and the holder of the API token cannot approve its own requests.
"""

import hmac
import secrets
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio

from verilane.contracts.approvals import Answer, Permission
from verilane.contracts.errors import UsageError
from verilane.contracts.service import PendingApproval
from verilane.runs.bundle import replace_file
from verilane.service.web import Refusal, same_token, unauthorized

_KEY_FILE = "approval-key"
_EVERY_RUN = "all"


def new_key(folder: Path) -> bytes:
    """At each start, which ends every token made before."""
    key = secrets.token_bytes(32)
    replace_file(folder / _KEY_FILE, key)
    return key


def make_token(folder: Path, seconds: int, run: str | None) -> str:
    try:
        key = (folder / _KEY_FILE).read_bytes()
    except FileNotFoundError:
        message = f"No server named `{folder.name}` has been started by this user. See --name."
        raise UsageError("unknown_server", message) from None
    if run is not None and not (run.isascii() and run.replace("-", "").isalnum()):
        raise UsageError("bad_usage", "Bad --run: give the id that the server gave the run.")
    return _signed(key, f"approver.{run or _EVERY_RUN}.{int(time.time()) + seconds}")


def _signed(key: bytes, claim: str) -> str:
    return f"{claim}.{hmac.new(key, claim.encode(), 'sha256').hexdigest()}"


@dataclass(frozen=True)
class Approver:
    """The holder of a good token."""

    run: str

    def may_answer(self, question: PendingApproval) -> bool:
        return self.run in (_EVERY_RUN, question.run)


@dataclass
class _Question:
    shown: PendingApproval
    answer: Answer = "deny"
    answered: anyio.Event = field(default_factory=anyio.Event)


class Approvals:
    def __init__(self, key: bytes, seconds: float) -> None:
        self._key, self._seconds = key, seconds
        self._open: dict[str, _Question] = {}

    def approver(self, token: str) -> Approver:
        claim = token.rpartition(".")[0]
        if not same_token(token, _signed(self._key, claim)):
            raise unauthorized("This is no approval token of this server. `verilane approver` prints one.")
        _, run, until = claim.split(".")
        if time.time() >= int(until):
            raise unauthorized("This approval token has expired. `verilane approver` prints another.")
        return Approver(run)

    async def ask(self, run: str, permission: Permission) -> Answer:
        """Silence denies."""
        until = datetime.now(UTC) + timedelta(seconds=self._seconds)
        shown = PendingApproval(id=secrets.token_hex(8), run=run, permission=permission, expires_at=until)
        question = self._open[shown.id] = _Question(shown)
        try:
            with anyio.move_on_after(self._seconds):
                await question.answered.wait()
        finally:
            self._open.pop(shown.id, None)
        return question.answer

    def pending(self) -> list[PendingApproval]:
        return [question.shown for question in self._open.values()]

    def answer(self, approver: Approver, name: str, answer: Answer) -> None:
        if name not in self._open or not approver.may_answer(self._open[name].shown):
            message = "No such approval waits for this token. It may have been answered, or have expired."
            raise Refusal(404, "unknown_approval", message)
        question = self._open.pop(name)
        question.answer = answer
        question.answered.set()
