"""An ACP agent's notifications, as Verilane's events."""

import re

from verilane.contracts.agent import Usage
from verilane.contracts.approvals import Effect, Permission
from verilane.host._output import BoundedOutput
from verilane.runtimes.adapter import Context, Json
from verilane.runtimes.adapters.claude_print import note_provider, turn_usage
from verilane.runtimes.bounded import Ids, Pending
from verilane.runtimes.channel import Channel
from verilane.runtimes.content import arguments_of, summary_of, text_of
from verilane.runtimes.usage import add, since, split_input

_EFFECTS: dict[str, Effect] = {
    "read": "read",
    "search": "read",
    "edit": "modify",
    "delete": "modify",
    "move": "modify",
}
_CALL_FIELDS = ("toolCallId", "kind", "status", "title", "rawInput", "rawOutput", "content", "locations")
_MESSAGE_BYTES = 2_000_000
_RETRY = re.compile(r"\[Retry \d+/\d+\] .*?(?:Retrying in (\d{1,9})s\.*)?", re.DOTALL)  # Gemini CLI's


class Updates:
    def __init__(self, context: Context, channel: Channel) -> None:
        self.session_id: str | None = None
        """Set once the prompt is sent. What comes earlier is the history of a loaded session."""
        self._context, self._channel = context, channel
        self._chunks = BoundedOutput(_MESSAGE_BYTES)
        self._chunks_of: tuple[str, object] = ("", None)
        self._cost_is_known = False
        self._counted: Usage | None = None
        """The sum of the `token_usage` updates, of which each model call gets one."""
        self._calls: Pending[Json] = Pending()
        self._started, self._finished = Ids(), Ids()

    def take(self, name: str, params: Json) -> None:
        if name == "_auth/status_update":
            kind = params["authStatus"]["kind"]
            if kind in ("account", "api_key"):
                self._channel.payer = "subscription" if kind == "account" else "api_key"
        elif name == "_claude/sdkMessage" and params["message"]["type"] == "result":
            # Its `usage_update` includes the earlier turns only if their process had time to save them.
            self._channel.usage = turn_usage(params["message"], self._context.earlier_usage)
            self._cost_is_known = True
        elif name == "_claude/sdkMessage":
            note_provider(params["message"], self._channel)
        elif name.startswith("session/update/") and self.session_id:
            self._update(params["update"], own=params["sessionId"] == self.session_id)

    def _update(self, update: Json, *, own: bool) -> None:
        match update["sessionUpdate"]:
            case "tool_call" | "tool_call_update":
                call = self._merge(update)
                if call.get("status") in ("completed", "failed"):
                    self.finish(call["toolCallId"], ok=_succeeded(call), output=_output(call))
                elif (
                    call.get("status") == "pending"
                    and "rawInput" in call
                    and not summary_of(call["rawInput"])
                ):
                    self._channel.progressed()  # The model is still writing its arguments.
                else:
                    self._start(call)
            case "usage_update" if own and not self._cost_is_known:
                if (cost := update.get("cost")) and cost["currency"] == "USD":
                    spent = since(self._context.earlier_usage, Usage(cost_usd=cost["amount"])).cost_usd
                    self._channel.usage = self._channel.usage.model_copy(update={"cost_usd": spent})
            case "token_usage" if not self._cost_is_known:  # A subagent's tokens are paid for too.
                self._counted = add(self._counted or Usage(), _call_tokens(update["usage"]))
                self._set_tokens(self._counted)
            case "agent_message_chunk" | "agent_thought_chunk" if own:
                self._chunk(update)

    def _chunk(self, update: Json) -> None:
        kind, text = update["sessionUpdate"], text_of([update["content"]])
        tokens = (update.get("_meta") or {}).get("usage")  # Qwen Code's, one for each model request
        if tokens and self._counted is None:
            self._channel.usage = add(self._channel.usage, _tokens(tokens))
        if kind == "agent_thought_chunk" and (retry := _RETRY.fullmatch(text)):
            self._channel.retrying(text, delay=int(retry[1] or 0))
        elif text:
            if self._chunks_of != (kind, update.get("messageId")):
                self.flush()
                self._chunks_of = (kind, update.get("messageId"))
            self._chunks.add(text.encode("utf-8", "backslashreplace"))
            self._channel.writing(text if kind == "agent_message_chunk" else None)
            self._channel.progressed()

    def flush(self) -> None:
        """Report the chunks so far as one message."""
        if self._chunks.seen:
            text, self._chunks = bytes(self._chunks).decode("utf-8", "replace"), BoundedOutput(_MESSAGE_BYTES)
            (self._channel.said if self._chunks_of[0] == "agent_message_chunk" else self._channel.thought)(
                text
            )

    def count_turn(self, tokens: Json | None) -> None:
        """The prompt's result has the last word, unless the matrix says that it is not the whole turn's."""
        if tokens and self._context.runtime.capabilities.usage != "no":
            self._set_tokens(_tokens(tokens))

    def _set_tokens(self, tokens: Usage) -> None:
        self._channel.usage = tokens.model_copy(update={"cost_usd": self._channel.usage.cost_usd})

    def permission(self, asked: Json) -> Permission:
        call = self._merge(asked)
        self._start(call)
        diffs = [part for part in call.get("content", []) if part.get("type") == "diff"]
        paths = [place["path"] for place in (*call.get("locations", []), *diffs) if "path" in place]
        given = call.get("rawInput")
        # What an agent would show its own user is all there is, where it keeps the input to itself.
        arguments = arguments_of(given or _previews(call))
        if call.get("kind") != "execute" and call.get("title", "") not in ("", _summary(call)):
            arguments = [*arguments_of({"title": call["title"]}), *arguments]  # It names the tool.
        return Permission(
            tool=call.get("kind", "other"),
            effect=_EFFECTS.get(call.get("kind", ""), "execute"),
            summary=_summary(call),
            paths=list(dict.fromkeys(paths)),
            arguments=arguments,
            whole=bool(given),
        )

    def finish(self, call_id: str, *, ok: bool, output: str) -> None:
        if call_id not in self._finished:
            self._start(self._calls.get(call_id, {"toolCallId": call_id}))
            self._finished.add(call_id)
            self._channel.tool_finished(call_id, ok=ok, output=output)
        self._calls.discard(call_id)

    def _merge(self, update: Json) -> Json:
        """An update holds only the fields that changed."""
        self.flush()
        call_id = update["toolCallId"]
        if update.get("sessionUpdate") == "tool_call" and call_id in self._finished:  # an id used again
            self._started.discard(call_id)
            self._finished.discard(call_id)
        known = {key: value for key, value in update.items() if value is not None and key in _CALL_FIELDS}
        self._calls.put(call_id, call := self._calls.get(call_id, {}) | known)
        return call

    def _start(self, call: Json) -> None:
        if call["toolCallId"] not in self._started:
            self._started.add(call["toolCallId"])
            self._channel.tool_started(call["toolCallId"], call.get("kind", "other"), _summary(call))


def _summary(call: Json) -> str:
    """The command itself, where there is one: a title is the agent's paraphrase."""
    given = call.get("rawInput")
    command = given.get("command") if isinstance(given, dict) else None
    return command if isinstance(command, str) else str(call.get("title", ""))


def _previews(call: Json) -> Json:
    parts = call.get("content", [])
    diffs = [
        {key: part.get(key) for key in ("path", "oldText", "newText")}
        for part in parts
        if part.get("type") == "diff"
    ]
    found = {"about": text_of([part.get("content") for part in parts]), "diff": diffs}
    return {name: value for name, value in found.items() if value}


def _succeeded(call: Json) -> bool:
    match call:
        case {"rawOutput": {"metadata": {"exit": int(code)}}} if code:  # opencode calls that `completed`
            return False
    return bool(call["status"] == "completed")


def _output(call: Json) -> str:
    text = text_of([part.get("content") for part in call.get("content", [])])
    return text or text_of(call.get("rawOutput"))


def _call_tokens(reported: Json) -> Usage:
    """Here the protocol settles it: input includes the cache, and output the thoughts."""
    usage = Usage(
        input_tokens=reported.get("inputTokens"),
        cache_read_tokens=reported.get("cachedReadTokens"),
        cache_write_tokens=reported.get("cachedWriteTokens"),
        output_tokens=reported.get("outputTokens"),
    )
    return split_input(usage)


def _tokens(reported: Json) -> Usage:
    """Agents disagree on what `inputTokens` and `outputTokens` include. Their total tells."""
    read, written = reported.get("cachedReadTokens"), reported.get("cachedWriteTokens")
    cached, thought = (read or 0) + (written or 0), reported.get("thoughtTokens") or 0
    given, made = reported["inputTokens"], reported["outputTokens"]
    rest = reported.get("totalTokens", given + made + cached) - given - made
    usage = Usage(
        input_tokens=given,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=made + (thought if rest in (thought, thought + cached) else 0),
    )
    return usage if rest in (cached, thought + cached) else split_input(usage)
