"""A conversation over a WebSocket. The socket only queues turns and follows them."""

import json
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup
from anyio.to_thread import run_sync
from fastapi import APIRouter, Response, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, TypeAdapter, ValidationError

from verilane.contracts import frames
from verilane.contracts.service import ACTIVE, NewRun, NewTurn, QueueEntry
from verilane.runs.shelves import runs_dir
from verilane.service.http.admission import terms_for
from verilane.service.http.context import Served, Service
from verilane.service.http.errors import worded
from verilane.service.http.outcomes import problem_of, status_of
from verilane.service.http.queue import Queue
from verilane.service.http.streams import Log
from verilane.service.http.turns import Live
from verilane.service.web import Refusal, error_document

router = APIRouter(prefix="/v1")

_FRAME = TypeAdapter[frames.ClientFrame](frames.ClientFrame)


@router.websocket("/conversation")
async def converse(socket: WebSocket, service: Served) -> None:
    try:
        leave = service.readers.enter()
    except Refusal as refusal:
        body = json.dumps(error_document(refusal))
        await socket.send_denial_response(Response(body, refusal.status, refusal.headers, "application/json"))
        return
    try:
        await socket.accept()
        async with anyio.create_task_group() as group:
            await _Conversation(socket, service, group).listen()
            group.cancel_scope.cancel()
    finally:
        leave()


class _Conversation:
    def __init__(self, socket: WebSocket, service: Service, group: TaskGroup) -> None:
        self._socket, self._queue, self._offer, self._group = socket, service.queue, service.offer, group
        self._next: NewTurn | None = None
        """The next turn, but for its text."""
        self._active: str | None = None
        """The run that is being followed."""

    async def listen(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            try:
                await self._obey(_parsed(message.get("text")))
            except Exception as error:
                await self._send(frames.Refused(error=problem_of(error)))

    async def _obey(self, frame: frames.ClientFrame) -> None:
        if isinstance(frame, frames.Open | frames.Rejoin):
            if self._next:
                raise Refusal(409, "already_open", "This socket has its conversation. Connect another.")
            await self._begin(frame)
        elif not self._next:
            raise Refusal(409, "not_open", "The first frame must be `open` or `rejoin`.")
        elif isinstance(frame, frames.Switch):
            await self._settle(self._next.model_copy(update={"runtime": frame.runtime}))
        elif isinstance(frame, frames.Say):
            if self._active:
                raise Refusal(409, "turn_active", "A turn is under way. Steer it, cancel it, or wait.")
            entry, _ = await self._queue.create(self._next.model_copy(update={"task": frame.text}), frame.key)
            await self._send(frames.TurnQueued(run=entry.id))
            self._follow(entry.id, 0)
        elif not self._active:
            raise Refusal(409, "no_turn", f"No turn is under way, so there is none to {frame.type}.")
        elif isinstance(frame, frames.CancelTurn):
            self._queue.cancel(self._active)
        elif sitting := self._queue.running.get(self._active):
            sitting.live.steer(frame.text)
        else:
            raise Refusal(409, "no_turn", "The turn is not running. Steer after its first event.")

    async def _begin(self, frame: frames.Open | frames.Rejoin) -> None:
        if isinstance(frame, frames.Open):
            wishes = {name: value for name, value in frame if name != "type"}
            await self._settle(NewTurn(kind="run", task="-", follows=None, **wishes))
            return
        entry, order = self._queue.get(frame.run), self._queue.order(frame.run)
        if not isinstance(order, NewRun):
            raise Refusal(409, "not_resumable", f"Run {entry.id} is a {entry.kind}, with nobody to talk to.")
        if str(self._offer.repository(order.repository).root) != entry.source:
            raise Refusal(404, "unknown_repository", f"`{order.repository}` names another repository.")
        runtime = order.runtime if order.runtime in self._offer.runtimes else None
        await self._settle(NewTurn(**{"follows": None, **dict(order), "runtime": runtime}))
        self._follow(entry.id, frame.after)

    async def _settle(self, turn: NewTurn) -> None:
        (runtime,) = terms_for(turn, self._offer).runtimes
        self._next = turn.model_copy(update={"runtime": runtime})
        await self._send(frames.Ready(repository=turn.repository, runtime=runtime))

    def _follow(self, name: str, after: int) -> None:
        self._active = name
        self._group.start_soon(self._relay, name, after)

    async def _relay(self, name: str, after: int) -> None:
        ending: BaseModel
        try:
            feed = _Feed(self._queue, name, after)
            async for event in feed.events():
                await self._send_text(f'{{"type":"turn.event","run":"{name}","event":{event}}}')
            entry = self._queue.get(name)
            unheard = list(feed.live.steered) if feed.live else []
            ending = frames.TurnEnded(run=name, status=await run_sync(status_of, entry), unheard=unheard)
            self._build_on(entry)
        except Exception as error:
            ending = frames.Refused(error=problem_of(error))
        self._active = None
        await self._send(ending)

    def _build_on(self, entry: QueueEntry) -> None:
        """A turn that never began leaves the conversation where it was."""
        if self._next and entry.current and (runs_dir() / entry.current / "changes.patch").exists():
            self._next = self._next.model_copy(update={"follows": entry.current})

    async def _send(self, frame: BaseModel) -> None:
        await self._send_text(frame.model_dump_json())

    async def _send_text(self, text: str) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # It has closed, which `listen` is about to hear.
            await self._socket.send_text(text)


class _Feed:
    """A run's log, with the deltas in their places. Nothing is kept for a slow reader."""

    def __init__(self, queue: Queue, name: str, after: int) -> None:
        self._queue, self._name, self._sent, self._pieces = queue, name, after, 0
        self.live: Live | None = None

    async def events(self) -> AsyncIterator[str]:
        log, lines = None, deque[bytes]()
        while True:
            entry, news = self._queue.get(self._name), self._queue.news(self._name)
            if sitting := self._queue.running.get(self._name):
                self.live = sitting.live
            if entry.current and log is None:
                log = Log(entry.current, self._sent)
            while log:
                for delta in self._deltas():
                    yield delta
                if entry.state in ACTIVE and self.live and self._sent >= self.live.heard:
                    break
                if not lines:
                    lines.extend(await run_sync(log.read))
                    if not lines:
                        break
                self._sent, self._pieces = self._sent + 1, 0
                yield lines.popleft().decode().rstrip("\n")
            if entry.state not in ACTIVE:
                return
            await news.wait()

    def _deltas(self) -> Iterator[str]:
        pieces = self.live.deltas.get(self._sent, []) if self.live else []
        while self._pieces < len(pieces):
            self._pieces += 1
            yield pieces[self._pieces - 1].model_dump_json()


def _parsed(text: str | None) -> frames.ClientFrame:
    if text is None:
        raise Refusal(422, "bad_request", "Frames are JSON text, and this one is binary.")
    try:
        return _FRAME.validate_json(text)
    except ValidationError as invalid:
        error = invalid.errors()[0]
    if error["loc"]:
        raise Refusal(422, "bad_request", worded(error))
    message = "A frame is a JSON object whose `type` is open, rejoin, send, steer, cancel or switch."
    raise Refusal(422, "bad_request", message)
