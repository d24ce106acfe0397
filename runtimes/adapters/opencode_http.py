"""`opencode serve`: requests over HTTP on a private port, events over SSE."""

import json
import re
import secrets
import time
from urllib.parse import quote

from verilane.contracts.agent import Usage
from verilane.contracts.approvals import Effect, Permission
from verilane.contracts.verdicts import Failure
from verilane.runtimes.adapter import PORT, Context, Ending, Json, Launch
from verilane.runtimes.bounded import Ids, Pending
from verilane.runtimes.channel import Channel, TurnOverError
from verilane.runtimes.content import arguments_of, summary_of
from verilane.runtimes.drift import DriftError, lookup
from verilane.runtimes.failures import NOBODY_TO_ASK, REFUSED, classify, unchosen_model
from verilane.runtimes.local_server import HttpError, LocalServer
from verilane.runtimes.usage import add

_ADDRESS = re.compile(rb"listening on http://127\.0\.0\.1:(\d{1,5})\b")
_ASKING = {"question": "deny", "edit": "ask", "bash": "ask", "webfetch": "ask"}
_EFFECTS: dict[str, Effect] = {"read": "read", "edit": "modify", "external_directory": "modify"}
_ERRORS = {
    "ProviderAuthError": Failure.AUTH,
    "ContextOverflowError": Failure.CONTEXT_OVERFLOW,
    "MessageOutputLengthError": Failure.CONTEXT_OVERFLOW,
}


class OpencodeHttp:
    def __init__(self) -> None:
        self._login = ("opencode", secrets.token_urlsafe(32))
        self._messages = Ids()
        """The assistant's in this session."""
        self._newest: Json = {}
        self._seen = Ids()
        self._error: Json | None = None
        self._denied = False
        self._calls: Pending[Json] = Pending()
        """The state of each unfinished call, whose input a request for permission does not repeat."""
        self._early: Pending[list[Json]] = Pending()
        """Requests that overtook the input of their call."""

    def launch(self, context: Context) -> Launch:
        env = dict(zip(("OPENCODE_SERVER_USERNAME", "OPENCODE_SERVER_PASSWORD"), self._login, strict=True))
        if context.asks:
            env["OPENCODE_PERMISSION"] = json.dumps(_ASKING)
        return Launch(["serve", "--hostname=127.0.0.1", f"--port={PORT}"], env, exits=False)

    async def converse(self, context: Context, channel: Channel) -> Ending:
        self._channel = channel
        while not (address := _ADDRESS.search(line := await channel.receive_line())):
            channel.notice(line.decode("utf-8", "replace"))
        self._server = LocalServer(channel, int(address[1]), self._login)
        try:
            # The first request loads the user's settings, so a fault in them shows here.
            config = await self._server.call("GET /config", schema="reply with config", only=["model"])
        except HttpError as error:
            if error.status in (401, 404, 405):
                raise
            return Ending(Failure.PROVIDER_ERROR, f"it could not load its settings: {error.text}")
        await self._server.follow("/event")
        if (first := (await channel.receive())[0]) != "server.connected":
            raise DriftError(f"began its events with `{first}`")
        try:
            await self._begin(context, config.get("model"))
        except HttpError as error:
            if error.status == 404 and context.resumes:
                return Ending(Failure.PROVIDER_ERROR, f"it no longer has the session {context.resumes}")
            raise
        while True:
            name, event = await channel.receive()
            if ending := await self._handle(name, event["properties"]):
                return ending

    async def _begin(self, context: Context, configured: str | None) -> None:
        if context.resumes:
            self._session = context.resumes
        else:  # Without a title, opencode asks a model for one.
            session = await self._server.call(
                "POST /session", {"title": "Verilane"}, schema="reply with session"
            )
            self._session = session["id"]
        path = f"/session/{quote(self._session, safe='')}"
        model = context.turn.model or await self._default_model(context, path, configured)
        provider, slash, name = model.partition("/")
        if not slash:
            cause = f"it names a model as PROVIDER/MODEL, which {model} is not"
            raise TurnOverError(Ending(Failure.PROVIDER_ERROR, cause))
        self._channel.started(self._session, model)
        parts = [{"type": "text", "text": context.prompt}]
        prompt = {"model": {"providerID": provider, "modelID": name}, "parts": parts}
        await self._server.call(f"POST {path}/prompt_async", prompt)

    def is_ending(self, name: str, event: Json) -> bool:
        return False  # After an error, `session.idle` comes twice.

    async def _default_model(self, context: Context, path: str, configured: str | None) -> str:
        """An empty message that asks for no reply shows which model opencode would use."""
        empty = {"noReply": True, "parts": []}
        message = await self._server.call(f"POST {path}/message", empty, schema="reply with message")
        model = "{providerID}/{modelID}".format_map(message["info"]["model"])
        if model != configured and (refusal := unchosen_model(context.runtime, model)):
            raise TurnOverError(refusal)
        return model

    async def _handle(self, name: str, event: Json) -> Ending | None:
        # Subagents have sessions of their own. Their requests need an answer, and their tokens count.
        own = event.get("sessionID", self._session) == self._session
        match name:
            case "permission.asked":
                await self._decide(event)
            case "question.asked":
                answers = [[NOBODY_TO_ASK] for _ in event["questions"]]
                await self._answer("question", event["id"], {"answers": answers})
            case "message.updated" if own and event["info"]["role"] == "assistant":
                info = event["info"]
                if info["id"] not in self._messages or info["id"] == self._newest["id"]:
                    self._messages.add(info["id"])
                    self._newest = info
            case "message.part.delta":
                self._channel.progressed()
                if f"text {event.get('partID')}" in self._seen:  # Reasoning comes the same way.
                    self._channel.writing(event.get("delta"))
            case "session.status/retry":
                delay = max(1, event["status"]["next"] / 1000 - time.time())
                self._channel.retrying(event["status"]["message"], delay=delay)
            case "session.error" if own and "sessionID" in event:
                self._error = self._error or event["error"]
            case "session.error":
                self._channel.notice(_cause(event["error"]))
            case "session.idle" if own:
                return self._ending()
            case _ if name.startswith("message.part.updated/"):
                self._part(event["part"], own=own)
                if event["part"]["type"] == "tool":
                    await self._call_changed(event["part"])
        return None

    async def _call_changed(self, part: Json) -> None:
        call, state = f"{part.get('sessionID')} {part['callID']}", part["state"]
        self._calls.put(call, {"status": state["status"], "input": state.get("input")})
        early = self._early.get(call, [])
        self._early.discard(call)
        for asked in early:
            await self._decide(asked)
        if state["status"] not in ("pending", "running"):
            self._calls.discard(call)

    async def _decide(self, asked: Json) -> None:
        call = f"{asked.get('sessionID')} {lookup(asked, 'tool.callID')}"
        state = self._calls.get(call, {})
        if state.get("status") == "pending":
            self._early.put(call, [*self._early.get(call, []), asked])
            return
        allowed = await self._channel.permit(_permission(asked, state.get("input")))
        self._denied |= not allowed
        # Without a message, a refusal ends the turn.
        reply = {"reply": "once"} if allowed else {"reply": "reject", "message": REFUSED}
        await self._answer("permission", asked["id"], reply)

    async def _answer(self, kind: str, request_id: str, body: Json) -> None:
        try:
            await self._server.call(f"POST /{kind}/{quote(request_id, safe='')}/reply", body)
        except HttpError as error:
            # One refusal settles all of a session's open requests.
            if not (error.status == 404 and self._denied):
                raise

    def _part(self, part: Json, *, own: bool) -> None:
        """A part is sent again whenever it changes."""
        channel = self._channel
        match part["type"]:
            case "step-finish" if self._first(part, "counted"):
                channel.usage = add(channel.usage, _usage(part))
                channel.progressed()
                if own and part["reason"] != "unknown":
                    self._error = None  # It recovered, as it does by compacting after an overflow.
            case "text" | "reasoning" if own and part["messageID"] in self._messages:
                if part["type"] == "text":
                    self._first(part, "text")
                if "end" in part.get("time", {}) and self._first(part, "said"):
                    (channel.said if part["type"] == "text" else channel.thought)(part["text"])
            case "tool" if (state := part["state"])["status"] != "pending":
                if self._first(part, "started"):
                    channel.tool_started(part["callID"], part["tool"], summary_of(state.get("input")))
                if state["status"] != "running" and self._first(part, "finished"):
                    ok = state["status"] == "completed" and not state.get("metadata", {}).get("exit")
                    channel.tool_finished(
                        part["callID"], ok=ok, output=state.get("output", state.get("error", ""))
                    )

    def _first(self, part: Json, what: str) -> bool:
        new = (step := f"{what} {part['id']}") not in self._seen
        self._seen.add(step)
        return new

    def _ending(self) -> Ending:
        last = self._newest
        if error := self._error or last.get("error"):
            data = error.get("data", {})
            text = f"{_cause(error)} {data.get('responseBody', '')}"
            # A model that it knows is "not found" too, when its provider has no login.
            wanted = (self._channel.model or "").partition("/")[2]
            if wanted and wanted in _cause(error).partition("Did you mean: ")[2].rstrip("?").split(", "):
                return Ending(Failure.AUTH, f"it has none for {self._channel.model}")
            return Ending(_ERRORS.get(error["name"]) or classify(text, data.get("statusCode")), _cause(error))
        match last.get("finish"):
            case "stop":
                return Ending()
            case "tool-calls" if self._denied:
                return Ending(Failure.GAVE_UP, "it stopped when a permission was refused")
            case None | "tool-calls":
                raise DriftError("went idle before its last message was finished")
            case "length":
                return Ending(Failure.CONTEXT_OVERFLOW, "its answer was cut off at the token limit")
            case reason:
                return Ending(Failure.PROVIDER_ERROR, f"the model stopped for the reason `{reason}`")


def _cause(error: Json) -> str:
    return str(error.get("data", {}).get("message") or error["name"])


def _permission(asked: Json, given: object) -> Permission:
    kind, details = asked["permission"], asked.get("metadata", {})
    effect = _EFFECTS.get(kind, "execute")
    path = details.get("filepath")
    # Patterns start at the repository's root, or are absolute. A patch names several files in one string.
    paths = [path] if isinstance(path, str) and len(asked["patterns"]) == 1 else asked["patterns"]
    summary = summary_of(details) or ", ".join(asked["patterns"])
    return Permission(
        tool=kind,
        effect=effect,
        summary=summary,
        paths=[] if effect == "execute" else paths,
        arguments=arguments_of(details if given is None else given),
        whole=given is not None,
    )


def _usage(step: Json) -> Usage:
    tokens = step["tokens"]
    return Usage(
        input_tokens=tokens["input"],
        cache_read_tokens=tokens["cache"]["read"],
        cache_write_tokens=tokens["cache"]["write"],
        output_tokens=tokens["output"] + tokens["reasoning"],
        cost_usd=step["cost"],
    )
