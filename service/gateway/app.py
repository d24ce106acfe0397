"""The gateway as an ASGI app. With four routes and answers that it streams itself, it needs no framework."""

import json
import math
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import anyio

from verilane.contracts.errors import first_error
from verilane.contracts.messages import ModelTurn
from verilane.native.providers.pieces import listening
from verilane.service.gateway import answers, openapi, shapes
from verilane.service.gateway.errors import BadParameter, error_response
from verilane.service.gateway.exchange import ClientLeftError, Exchange, Reply, event
from verilane.service.gateway.models import Served
from verilane.service.gateway.parsing import parse
from verilane.service.gateway.replays import Replays, new_call_id
from verilane.service.gateway.translation import translate
from verilane.service.web import Guard, Receive, Refusal, Scope, Send, only

MAX_BODY = 16 * 2**20
HEARTBEAT_SECONDS = 15
_GRACE_SECONDS = 3
_COMPLETIONS, _MODELS, _ONE_MODEL = "/v1/chat/completions", "/v1/models", "/v1/models/{model}"
_METHODS = {_COMPLETIONS: "POST", _MODELS: "GET", _ONE_MODEL: "GET", "/openapi.json": "GET"}


class Gateway:
    def __init__(
        self,
        models: Mapping[str, Served],
        token: str,
        *,
        hosts: Collection[str],
        max_requests: int,
        log: Callable[[str], object],
    ) -> None:
        self._models, self._admit, self._hosts = models, only(token), hosts
        self._max_requests, self._log = max_requests, log
        self._replays, self._created = Replays(), int(time.time())
        self._running: set[anyio.CancelScope] = set()
        self._deadline = math.inf

    def stop(self) -> None:
        """Answers that are under way get a moment to finish, and then end as errors."""
        self._deadline = min(self._deadline, anyio.current_time() + _GRACE_SECONDS)
        for scope in self._running:
            scope.deadline = self._deadline

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(send)
        path = _ONE_MODEL if scope["path"].startswith(f"{_MODELS}/") else scope["path"]
        exchange.route = path if path in _METHODS else None

        def admit(scope: Scope, token: str) -> None:
            self._admit(scope, token)
            if scope["type"] != "http" or exchange.route is None:
                routes = ", ".join(f"{method} {path}" for path, method in _METHODS.items())
                raise Refusal(404, "not_found", f"There is no such route. The gateway serves {routes}.")
            if scope["method"] != (method := _METHODS[path]):
                raise Refusal(405, "method_not_allowed", f"{path} takes {method}.", {"Allow": method})

        def document(refusal: Refusal) -> object:
            exchange.error = refusal.code
            return error_response(refusal).model_dump()

        guard = Guard(partial(self._respond, exchange), admit, MAX_BODY, self._hosts, document)
        try:
            await guard(scope, receive, exchange.send)
        except ClientLeftError:
            exchange.error = "client_left"
        finally:
            exchange.error = exchange.error or (None if exchange.status else "client_left")
            self._log(exchange.line())

    async def _respond(self, exchange: Exchange, scope: Scope, receive: Receive, send: Send) -> None:
        reply = Reply(send)
        try:
            if exchange.route == _COMPLETIONS:
                with self._place():
                    request = parse((await receive())["body"])
                    await _unless_left(partial(self._complete, request, exchange, reply), receive, reply)
            else:
                await reply.document(self._page(exchange.route, scope["path"]))
        except Exception as raised:
            error = first_error(raised)
            if isinstance(error, ClientLeftError):
                raise error from None
            if not isinstance(error, Refusal):  # Its text may quote the conversation.
                error = Refusal(500, "internal_error", f"This is a bug in Verilane: {type(error).__name__}.")
            exchange.error = error.code
            if not reply.ended:
                await reply.refuse(error)

    @contextmanager
    def _place(self) -> Iterator[None]:
        if len(self._running) >= self._max_requests:
            message = f"The gateway is at its limit of {self._max_requests} requests at once."
            raise Refusal(429, "gateway_busy", message, {"Retry-After": "1"})
        with anyio.CancelScope(deadline=self._deadline) as scope:
            self._running.add(scope)
            try:
                yield
            finally:
                self._running.remove(scope)
        if scope.cancelled_caught:
            raise Refusal(503, "gateway_stopping", "The gateway is stopping.")

    def _page(self, route: str | None, path: str) -> bytes:
        if route == _MODELS:
            return shapes.ModelList(object="list", data=list(map(self._entry, self._models))).encoded()
        if route == _ONE_MODEL:
            return self._entry(path.removeprefix(f"{_MODELS}/")).encoded()
        return json.dumps(openapi.document()).encode()

    def _entry(self, name: str) -> shapes.Model:
        return shapes.Model(
            id=name, object="model", created=self._created, owned_by=self._find(name).provider
        )

    def _find(self, name: str) -> Served:
        if name not in self._models:
            problem = f"names no model of this gateway. It serves: {', '.join(self._models)}"
            raise BadParameter("model", problem, "model_not_found", 404)
        return self._models[name]

    async def _complete(self, request: shapes.ChatRequest, exchange: Exchange, reply: Reply) -> None:
        served, head = self._find(request.model), answers.heading(request.model)
        exchange.model, exchange.user = request.model, request.user
        ask = translate(request)
        ask = replace(ask, messages=self._replays.restored(served.name, ask.messages))

        def note(turn: ModelTurn, ids: list[str]) -> None:
            exchange.usage = turn.usage
            self._replays.keep(served.name, turn.message, ids)

        async def stream(write: Callable[[bytes], None]) -> None:
            with_usage = bool(request.stream_options and request.stream_options.include_usage)
            chunks = answers.Chunks(head, with_usage, write)
            with listening(chunks.take):
                turn = await served.answer(ask)
            chunks.finish(turn)
            note(turn, chunks.ids)

        if request.stream:
            await _relay(stream, reply)
        else:
            turn = await served.answer(ask)
            ids = [new_call_id() for _ in turn.message.tool_calls]
            note(turn, ids)
            await reply.document(answers.completion(head, turn, ids).encoded())


async def _unless_left(work: Callable[[], Awaitable[None]], receive: Receive, reply: Reply) -> None:
    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        if not reply.ended:
            raise ClientLeftError

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch)
        await work()
        tasks.cancel_scope.cancel()


async def _relay(produce: Callable[[Callable[[bytes], None]], Awaitable[None]], reply: Reply) -> None:
    """Nothing is sent before the first event, so that an early failure has its own status."""
    waiting = bytearray()
    fresh, over = anyio.Event(), False
    failure: Refusal | None = None

    def write(data: bytes) -> None:
        waiting.extend(event(data))
        fresh.set()

    async def run() -> None:
        nonlocal failure, over
        try:
            await produce(write)
        except Refusal as refusal:
            failure = refusal
        over = True
        fresh.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        while not over:
            with anyio.move_on_after(HEARTBEAT_SECONDS if reply.streaming else None):
                await fresh.wait()
            if not over:
                data, fresh = bytes(waiting), anyio.Event()
                waiting.clear()
                await reply.frames(data or b": waiting\n\n")
    if waiting:
        await reply.frames(bytes(waiting))
    if failure:
        raise failure
    await reply.end()
