"""The stdio transport. The SDK's own would start the server unsupervised, and read without a bound."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from verilane.contracts.mcp import McpServer
from verilane.host.files import remove_tree
from verilane.host.process import Process, spawn
from verilane.host.resources import limits_for
from verilane.native.extensions.mcp.ground import Ground, Wire
from verilane.native.extensions.mcp.launch import command_for, writable

_MAX_JUNK_LINES = 1000
_GRACE = 2
_Incoming = SessionMessage | Exception


@asynccontextmanager
async def stdio_transport(
    server: McpServer, ground: Ground, wire: Wire
) -> AsyncIterator[tuple[MemoryObjectReceiveStream[_Incoming], MemoryObjectSendStream[SessionMessage]]]:
    folder = Path(tempfile.mkdtemp(prefix="server-", dir=ground.scratch))
    try:
        command = await anyio.to_thread.run_sync(command_for, server, ground, folder)
        to_session, incoming = anyio.create_memory_object_stream[_Incoming]()
        outgoing, from_session = anyio.create_memory_object_stream[SessionMessage]()
        with to_session, incoming, outgoing, from_session:
            limits = limits_for(ground.settings, [folder, *writable(server, ground)])
            async with spawn(command, limits) as process, anyio.create_task_group() as group:
                group.start_soon(_read, process, to_session, ground, wire)
                group.start_soon(_write, process, from_session)
                try:
                    yield incoming, outgoing
                finally:
                    group.cancel_scope.cancel()
                    with anyio.move_on_after(_GRACE, shield=True):  # It may have something to save.
                        await process.close_stdin()
                        await process.wait()
    finally:
        with suppress(OSError):
            remove_tree(folder)


async def _write(process: Process, messages: MemoryObjectReceiveStream[SessionMessage]) -> None:
    async for each in messages:
        await process.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


async def _read(
    process: Process, session: MemoryObjectSendStream[_Incoming], ground: Ground, wire: Wire
) -> None:
    junk = 0
    async for line in _lines(process, wire):
        try:
            message = jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValueError:
            junk += 1
            if junk == 1:
                said = ground.redact(line[:10_000].decode(errors="replace").strip())[:200]
                wire.warn(f"prints lines that are not MCP, which are skipped: {said}")
            elif junk > _MAX_JUNK_LINES:
                wire.fail(f"printed over {_MAX_JUNK_LINES:,} lines that are not MCP, and was stopped")
                return
        else:
            with suppress(anyio.BrokenResourceError):
                await session.send(SessionMessage(message))
    ending = "closed its output"
    with anyio.move_on_after(_GRACE):
        ending = f"exited with code {await process.wait()}"
    if overrun := process.overrun:
        wire.fail(f"{overrun.what}, and was stopped. {overrun.remedy}")
        return
    said = ground.redact(process.stderr[-20_000:].decode(errors="replace")).strip()[-400:]
    wire.fail(f"{ending}. Its last words: {said}" if said else ending)


async def _lines(process: Process, wire: Wire) -> AsyncIterator[bytes]:
    unfinished: list[bytes] = []
    while (chunk := await process.receive()) and wire.admits(chunk):
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line, unfinished = b"".join([*unfinished, end]), []
            if line.strip():
                yield line
        unfinished.append(rest)
