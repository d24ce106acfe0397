"""The conversation on disk: one line for each entry, and beside it the patch that the last one names.

A patch is in place before the line that names it, so "this tool finished" and "these are the files" become
true in one append.
"""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import anyio
from pydantic import TypeAdapter

from verilane.contracts.config import Settings
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.native.conversation import LOST, Answered, Charged, Conversation, Entry, Launched
from verilane.native.masking import mask
from verilane.policy.secrets import Secrets
from verilane.workspace.git import explained

_LOG = "journal.jsonl"
_EARLIER, _EARLIER_BYTES = "earlier", 50_000_000
_REPEATABLE = ("run_check", "tool_transaction")
"""All that these do is gone with the copy, unless a check reaches a service."""


@cache
def _entries() -> TypeAdapter[Entry]:
    return TypeAdapter(Entry)


class Journal:
    @explained
    def __init__(
        self, folder: Path, secrets: Secrets | None = None, last_event: Callable[[], int] = lambda: 0
    ) -> None:
        """Only reads."""
        self._folder, self._log, self._secrets = folder, folder / _LOG, secrets or Secrets()
        self.conversation = Conversation()
        self.entries: list[Entry] = []
        """Those that were there when it was opened."""
        self._last_event = last_event
        self._length = 0
        """Of the whole lines. What follows them was torn by a crash."""
        *lines, _ = (self._log.read_bytes() if self._log.exists() else b"").split(b"\n")
        for number, line in enumerate(lines, 1):
            try:
                entry = _entries().validate_python(json.loads(line))
                self.conversation.apply(entry)
                self.entries.append(entry)
            except (ValueError, IndexError) as error:
                # After a power cut the last line can have its end and lack its middle.
                if number == len(lines) and isinstance(error, json.JSONDecodeError | UnicodeError):
                    break
                raise _damaged(f"Line {number} of {self._log} cannot be read.") from None
            self._length += len(line) + 1

    @explained
    def add(self, entry: Entry) -> None:
        """On disk when this returns."""
        # These follow the event that announces them. The others come before theirs.
        line = self._line(entry, self._last_event() + (not isinstance(entry, Answered | Charged | Launched)))
        self._write(self._log, line, self._length)
        self._length += len(line)
        earlier = self.conversation.patch
        self.conversation.apply(entry)
        if earlier and earlier != self.conversation.patch:
            self._retire(self._file(earlier))

    @explained
    def start_with(self, entries: Sequence[Entry], patch: bytes) -> None:
        """Fill an empty journal with another's entries. `patch` is the files after the last of them."""
        *earlier, last = entries
        last = last.model_copy(update={"patch": (digest := hashlib.sha256(patch).hexdigest())})
        self._write(self._file(digest), patch, 0)
        self._write(
            self._log, b"".join([*(self._line(each, None) for each in earlier), self._line(last, 1)]), 0
        )

    def find(self, digest: str) -> bytes | None:
        """Any checkpoint that was kept, the present one or an earlier."""
        for path in (self._file(digest), self._folder / _EARLIER / self._file(digest).name):
            with suppress(OSError):
                if hashlib.sha256(patch := path.read_bytes()).hexdigest() == digest:
                    return patch
        return None

    async def keep(self, capture: Callable[[], bytes]) -> str:
        """Store the copy's patch, for the next entry to name."""
        with anyio.CancelScope(shield=True):
            digest = await anyio.to_thread.run_sync(self._keep, capture)
        return digest  # noqa: RET504 (mypy thinks that the scope may swallow the result)

    def checkpoint(self) -> bytes | None:
        if (digest := self.conversation.patch) is None:
            return None
        if digest == LOST:
            raise _unsafe("The model's files could not be captured after its last tool. Start a new run.")
        try:
            patch = self._file(digest).read_bytes()
        except OSError as error:
            raise _damaged(f"Cannot read {self._file(digest)}: {error.strerror}.") from None
        if hashlib.sha256(patch).hexdigest() != digest:
            raise _damaged(f"{self._file(digest)} is not the patch that the journal names.")
        return patch

    def refuse_if_unsafe(self, settings: Settings) -> None:
        running = self.conversation.running
        if running and (running.tool not in _REPEATABLE or settings.services):
            raise _unsafe(
                f"It stopped in the middle of {running.tool} (`{running.summary}`), which may be half done. "
                "Start a new run, or judge the work up to there with "
                f"`verilane gate --patch {self._file(self.conversation.patch or LOST)}`."
            )

    @explained
    def _keep(self, capture: Callable[[], bytes]) -> str:
        try:
            patch = capture()
        except (OSError, VerilaneError):
            return LOST  # The model may yet remove what is in the way.
        digest = hashlib.sha256(patch).hexdigest()
        if digest != self.conversation.patch:
            self._write(self._file(digest), patch, 0)
        return digest

    def _line(self, entry: Entry, seq: int | None) -> bytes:
        data = entry.model_dump(exclude_defaults=True) | {"kind": entry.kind, "seq": seq}
        return json.dumps(self._masked(data), default=str).encode() + b"\n"

    def _retire(self, path: Path) -> None:
        """An earlier checkpoint stays for `fork`, while there is room and unless it holds a secret."""
        shelf = self._folder / _EARLIER
        with suppress(OSError):
            shelf.mkdir(mode=0o700, exist_ok=True)
            size = sum(each.stat().st_size for each in (path, *shelf.iterdir()))
            if size <= _EARLIER_BYTES and not any(self._secrets.find(path.read_text("latin-1"))):
                path.replace(shelf / path.name)
        path.unlink(missing_ok=True)

    def _file(self, digest: str) -> Path:
        return self._folder / f"{digest[:16]}.patch"

    def _write(self, path: Path, data: bytes, at: int) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
            file.truncate(at)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if not at:
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def _masked(self, value: object) -> object:
        if isinstance(value, dict):
            return {key: self._masked(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._masked(each) for each in value]
        return mask(value, self._secrets)[0] if isinstance(value, str) else value


def _unsafe(why: str) -> UsageError:
    return UsageError("resume_unsafe", f"This run cannot be resumed safely. {why}")


def _damaged(why: str) -> UsageError:
    return UsageError("bundle_damaged", f"{why} Start a new run.")
