"""Before each step of the model: which files changed, by whatever tool, and what the servers make of them."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

import anyio

from verilane.contracts.errors import VerilaneError
from verilane.contracts.events import AgentNotice
from verilane.contracts.language_servers import LanguageServer
from verilane.native.desk import Change
from verilane.native.extensions.base import Extension, Scene
from verilane.native.extensions.diagnostics.findings import HEADING, one_line, report
from verilane.native.extensions.diagnostics.server import Server
from verilane.native.tools.document import Document
from verilane.native.tools.errors import ToolError
from verilane.native.tools.kit import Kit
from verilane.workspace.patch_parser import FileDiff, parse

_MAX_FILE_BYTES = 1_000_000


async def take_up(scene: Scene, configs: Mapping[str, LanguageServer]) -> list[Server]:
    """Those of the last turn where they still fit, and otherwise new ones."""
    servers = scene.residents.of(Server)
    for name, config in configs.items():
        if not ((old := servers.get(name)) and old.take_up(config, scene.desk)):
            if old:
                await old.aclose()
            servers[name] = Server(name, config, scene.desk)
    return [servers[name] for name in configs]


class Diagnostics(Extension):
    def __init__(self, scene: Scene, servers: Sequence[Server]) -> None:
        self._desk, self._journal = scene.desk, scene.journal
        self._kit = Kit(scene.desk, 0, lambda path: None)
        self._servers = servers
        for server in servers:
            server.missed({path: how for path, how in scene.desk.moved.items() if self._kit.readable(path)})
        conversation = scene.journal.conversation
        # A turn that was interrupted may not have heard about its last edit, so all its files count.
        self._interrupted = conversation.turn is not None and conversation.turn not in conversation.outcomes
        self._digest: str | None = None
        self._diffs: dict[str, FileDiff] = {}

    async def news(self) -> str:
        changes = self._changes()
        async with anyio.create_task_group() as group:
            for server in self._servers:
                group.start_soon(server.step, changes, self._read)
        found = {(each.name, path): them for each in self._servers for path, them in each.findings().items()}
        if hooks := self._desk.hooks:
            copy = self._desk.sandbox
            found = {
                key: them for key, them in found.items() if not await hooks.reading_refusal(key[1], copy)
            }
        if not found:
            return ""
        blocks = report(found, self._journal.conversation.messages, self._desk.secrets)
        for name, path in blocks:
            count, shown = len(found[name, path]), one_line(path, self._desk.secrets)
            text = f"{name}: {count or 'no'} finding{'s' * (count != 1)} in {shown}."
            self._desk.emit(AgentNotice(text=text))
        return "\n".join([HEADING, *blocks.values()]) if blocks else ""

    def leave(self) -> None:
        """A turn may end with an edit."""
        changes = self._changes()
        for server in self._servers:
            server.missed(changes)

    def _changes(self) -> dict[str, Change]:
        """By the journal's checkpoints, so an edit that was undone within one call is none."""
        if (digest := self._journal.conversation.patch) == self._digest:
            return {}
        try:
            patch = self._journal.checkpoint()
            diffs = parse(patch.split(b"\n"), []) if patch else []
        except VerilaneError:
            return {}  # The files could not be captured. They are compared once they can be.
        before, first = self._diffs, self._digest is None
        now = {os.fsdecode((diff.new or diff.old)[2:]): diff for diff in diffs}
        self._diffs, self._digest = now, digest
        if first and not self._interrupted:
            return {}
        return {
            path: _change(before.get(path), now.get(path))
            for path in sorted({*before, *now})
            if _content(before.get(path)) != _content(now.get(path)) and self._kit.readable(path)
        }

    def _read(self, path: str) -> str | None:
        """A plain text file of moderate size. A link is not followed."""
        with suppress(ToolError, OSError):
            if len((content := self._kit.tree.read(path)).data) <= _MAX_FILE_BYTES:
                return Document(path, content, self._desk.secrets).unmasked
        return None


def _content(diff: FileDiff | None) -> bytes | None:
    return diff.headers.get(b"index") if diff else None


def _change(before: FileDiff | None, now: FileDiff | None) -> Change:
    """A file without a diff is as the base has it."""
    was = not before.deleted if before else not (now and now.created)
    exists = not now.deleted if now else not (before and before.created)
    return "deleted" if not exists else "changed" if was else "created"
