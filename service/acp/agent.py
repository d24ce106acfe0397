"""The protocol's methods, and the life of the sessions behind them."""

import uuid
from dataclasses import replace
from pathlib import Path

import anyio
from anyio.abc import TaskGroup, TaskStatus

from verilane import __version__
from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError
from verilane.contracts.request import Request
from verilane.display.failures import explained
from verilane.runs.chat import open_chat
from verilane.runs.history import load_record
from verilane.runs.plan import Caller
from verilane.service.acp import params, shelf
from verilane.service.acp.params import read
from verilane.service.acp.session import Session
from verilane.service.jsonrpc import INVALID_REQUEST, NO_METHOD, Json, Peer, RpcError, connect, take_stdio

_NOT_FOUND = -32002
_WELCOME = {
    "protocolVersion": 1,
    "agentInfo": {"name": "verilane", "title": "Verilane", "version": __version__},
    "authMethods": [],
    "agentCapabilities": {
        "loadSession": True,
        "promptCapabilities": {"embeddedContext": True},
        "sessionCapabilities": {"list": {}, "resume": {}, "close": {}},
    },
}


async def serve(options: Options, caller: Caller, model: str | None = None) -> None:
    """On standard input and output, until the input ends or `caller.stop` is cancelled."""
    async with (
        connect(*take_stdio(), caller.stop or anyio.CancelScope()) as peer,
        anyio.create_task_group() as keepers,
    ):
        agent = _Agent(peer, keepers, options, replace(caller, stop=None), model)
        await peer.serve(agent.handle, agent.wind_up)
        await agent.close_all()


class _Agent:
    def __init__(
        self, peer: Peer, keepers: TaskGroup, options: Options, caller: Caller, model: str | None
    ) -> None:
        self._peer, self._keepers = peer, keepers
        self._options, self._caller, self._model = options, caller, model
        self._sessions: dict[str, Session] = {}
        self._opening = anyio.Lock()
        self._greeted = self._leaving = False

    async def handle(self, method: str, given: object) -> Json:
        if method == "initialize":
            read(params.Initialize, given)
            self._greeted = True
            return _WELCOME
        if not self._greeted:
            raise RpcError(INVALID_REQUEST, "Send `initialize` first.")
        match method:
            case "session/new":
                return await self._new(read(params.NewSession, given))
            case "session/load" | "session/resume":
                return await self._load(read(params.LoadSession, given), replay=method == "session/load")
            case "session/list":
                return {"sessions": shelf.listed(read(params.ListSessions, given).cwd)}
            case "session/prompt":
                prompt = read(params.Prompt, given)
                session = self._find(prompt)
                return {"stopReason": "cancelled"} if self._leaving else await session.prompt(prompt.prompt)
            case "session/set_config_option":
                choice = read(params.SetOption, given)
                (session := self._find(choice)).require_idle()
                await session.chat.switch(choice.value)
                return session.options()
            case "session/cancel":
                self._find(read(params.OfSession, given)).cancel()
            case "session/close":
                await self._close(self._find(read(params.OfSession, given)))
            case _:
                raise RpcError(NO_METHOD, f"There is no method `{method[:100]}`.")
        return {}

    def wind_up(self) -> None:
        self._leaving = True
        for session in self._sessions.values():
            session.cancel()

    async def close_all(self) -> None:
        for session in list(self._sessions.values()):
            await self._close(session)

    async def _new(self, wish: params.NewSession) -> Json:
        session = await self._open(self._session(str(uuid.uuid4()), wish), None)
        return {"sessionId": session.name, **self._ready(session)}

    async def _load(self, wish: params.LoadSession, *, replay: bool) -> Json:
        async with self._opening:
            earlier, run = self._sessions.get(wish.session_id), shelf.last_run(wish.session_id)
            if not (earlier or run):
                raise _unknown(wish)
            session = self._session(wish.session_id, wish)
            source = load_record(run / "request.json", Request).source if run else str(session.root)
            if source != str(session.root):
                raise UsageError("other_project", f"That session belongs to {source}, not to {wish.cwd}.")
            if earlier:
                earlier.require_idle()
                await self._close(earlier)
            (await self._open(session, run)).take_up(replay=replay)
            return self._ready(session)

    def _session(self, name: str, wish: params.NewSession) -> Session:
        session = Session(self._peer, name, wish.cwd, self._caller.environ, self._options.runtime or "")
        if names := [str(each.get("name")) for each in wish.mcp_servers or ()]:
            session.notes.append(
                f"The editor's MCP servers are not started ({', '.join(names)}). "
                "Only those in your own config.yaml are."
            )
        return session

    def _ready(self, session: Session) -> Json:
        async def offer() -> None:
            session.offer_commands()

        self._keepers.start_soon(offer)  # So that it follows the answer, which names the session.
        return session.options()

    async def _open(self, session: Session, run: Path | None) -> Session:
        await self._keepers.start(self._keep, session, run)
        self._sessions[session.name] = session
        return session

    async def _keep(self, session: Session, run: Path | None, *, task_status: TaskStatus[None]) -> None:
        """A conversation is opened and closed by one task, which outlives the requests."""
        caller = replace(self._caller, directory=Path(session.cwd), observe=session.observe)
        # A session that is taken up again keeps the runtime that it had.
        options = self._options.model_copy(update={"runtime": None}) if run else self._options
        model = None if run else self._model
        try:
            async with open_chat(options, caller, model=model, resume=run, ask=session.ask) as session.chat:
                task_status.started()
                await session.released.wait()
        except Exception as error:
            if not session.released.is_set():
                raise
            session.updates.note(explained(error).message)  # The other sessions go on.
        session.closed.set()

    async def _close(self, session: Session) -> None:
        del self._sessions[session.name]
        await session.finish()
        session.released.set()
        await session.closed.wait()

    def _find(self, wish: params.OfSession) -> Session:
        if session := self._sessions.get(wish.session_id):
            return session
        raise _unknown(wish)


def _unknown(wish: params.OfSession) -> RpcError:
    return RpcError(_NOT_FOUND, f"Session not found: {wish.session_id[:100]}. Start one, or load it first.")
