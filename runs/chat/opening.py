"""Open a conversation, on the user's present files or on a stored run, and close it in good order."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from verilane.contracts.config import Options
from verilane.contracts.session import Session
from verilane.policy.secrets import Secrets
from verilane.runs.chat import reopening
from verilane.runs.chat.chat import Chat
from verilane.runs.chat.files import Files
from verilane.runs.history import load_record
from verilane.runs.plan import Caller, open_site
from verilane.runs.rungs import choose_rungs
from verilane.runs.seat import Ask, Seat


@asynccontextmanager
async def open_chat(
    options: Options,
    caller: Caller,
    *,
    model: str | None = None,
    resume: Path | None = None,
    ask: Ask | None = None,
    inherit: bool = True,
) -> AsyncIterator[Chat]:
    """`resume` is a bundle. Without `ask`, requests are decided as in a headless run.
    Without `inherit`, the flags of the resumed run are dropped.

    A cancel scope serves once, so `caller.stop` is the first turn's. `Chat.cancel` stops any.
    """
    known = Secrets(caller.environ.items())
    past = reopening.open_past(resume, known) if resume else None
    if past and not options.runtime:
        own = Options(runtime=past.rung.runtime)
        rungs = await choose_rungs(own, model, caller.environ) if model else [past.rung]
    else:
        rungs = await choose_rungs(options, model, caller.environ)
    directory, left, seat = caller.directory, None, Seat(ask)
    if past:
        inner = Path(past.request.source, past.request.directory)
        directory = inner if inner.is_dir() else Path(past.request.source)
        left = Path(load_record(past.path / "session.json", Session).work_dir)
    # CLIs file their conversations by the copy's path. But a folder that is still there may hold work.
    with open_site(directory, work_dir=None if left and left.exists() else left) as site:
        if past and left:
            files = Files(site, seat, *reopening.stored_work(site, past, left))
        else:
            base = await anyio.to_thread.run_sync(site.store.snapshot)
            files = Files(site, seat, base, site.store.between(base, base.tree))
        chat = Chat(site, seat, files, options, caller, rungs, past, inherit=inherit)
        try:
            yield chat
        finally:
            await seat.end_servers()
            if not site.keep:
                await seat.drop_copy()
