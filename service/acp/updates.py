"""A run's events as the updates of a session."""

import uuid
from collections.abc import Callable

from verilane.contracts import events as ev
from verilane.contracts.approvals import Permission
from verilane.display.asking import caveat, request_lines
from verilane.display.steps import STAGES, command_state
from verilane.display.text import visible
from verilane.service.acp.markup import code, output
from verilane.service.jsonrpc import Json

_KINDS = {
    "edit": ("edit", "write", "patch", "change", "transaction"),
    "search": ("search", "grep", "glob", "list", "find"),
    "read": ("read",),
    "execute": ("run", "command", "bash", "shell", "exec"),
}
_EFFECTS = {"read": "read", "modify": "edit", "execute": "execute"}
_TITLE = 200


class Updates:
    def __init__(self, send: Callable[[Json], None]) -> None:
        self._send = send
        self._open: dict[tuple[str | None, ...], tuple[str, str]] = {}
        """The id and the tool of each call that has not ended."""
        self._streamed = ""
        self._message = ""
        self._runtime = ""

    def replay(self, event: ev.Event) -> None:
        """Also what the editor has of its own while a turn is live."""
        if isinstance(event, ev.UserMessage):
            self._chunk("user_message_chunk", event.text, _new_id())
        elif isinstance(event, ev.RunStarted):
            self._end_calls()  # Those of a run that was killed.
        self.show(event)
        if isinstance(event, ev.RunFinished):
            self.note(f"Verdict: {event.verdict} ({event.terminal_reason})")

    def show(self, event: ev.Event) -> None:
        match event:
            case ev.AgentDelta():
                self._delta(event)
            case ev.AgentMessage(subagent=None):
                self._whole(event.text)
            case ev.AgentMessage() | ev.AgentThought():
                who = f"{code(event.subagent)}: " if event.subagent else ""
                self._chunk("agent_thought_chunk", f"{who}{event.text}\n\n", _new_id())
            case ev.AgentNotice():
                self.note(event.text)
            case ev.ModelRetry():
                self.note(f"{event.model} is tried again in {event.wait_seconds:.0f} s: {event.reason}")
            case ev.ModelFallback():
                self.note(f"{event.fallback} takes over from {event.model}: {event.reason}")
            case ev.AttemptStarted():
                self._attempt(event)
            case ev.ToolStarted():
                title = ": ".join(filter(None, [event.subagent, event.tool, event.summary]))
                self._start((event.subagent, event.call_id), event.tool, code(title, _TITLE))
            case ev.ToolFinished():
                self._end((event.subagent, event.call_id), event.ok, event.output)
            case ev.CommandStarted() if event.stage != "agent" or event.kind == "setup":
                title = f"{event.kind.capitalize()} ({STAGES.get(event.stage, event.stage)})"
                title += f": {code(event.command, _TITLE)}"
                self._start((event.kind, event.stage, event.command), "run", title)
            case ev.CommandFinished():
                state, style = command_state(event)
                self._end((event.kind, event.stage, event.command), style != "red", state)
            case ev.RunFinished():
                self._end_calls()

    def say(self, markdown: str) -> None:
        """In our own voice, as a message of its own."""
        self._chunk("agent_message_chunk", f"\n\n{markdown}\n\n", _new_id())

    def note(self, text: str) -> None:
        self.say(f"> {code(text, 2000)}")

    def announce(self, title: str, kind: str, status: str, **more: object) -> Json:
        call = {"toolCallId": _new_id(), "title": title, "kind": kind, "status": status, **more}
        self._send({"sessionUpdate": "tool_call", **call})
        return call

    def conclude(self, call_id: str, ok: bool, **more: object) -> None:
        status = "completed" if ok else "failed"
        self._send({"sessionUpdate": "tool_call_update", "toolCallId": call_id, "status": status, **more})

    def asking(self, permission: Permission) -> Json:
        """The call that a request is about, with all that the user is to allow."""
        own = (call_id for call_id, tool in reversed(self._open.values()) if tool == permission.tool)
        whole = "\n".join(dict.fromkeys(filter(None, [permission.summary, *permission.paths])))
        labelled = permission.arguments or permission.cwd
        lines = [
            caveat(permission),
            *(map("".join, request_lines(permission)) if labelled else [visible(whole)]),
        ]
        return {
            "toolCallId": next(own, None) or _new_id(),
            "title": code(f"{permission.tool}: {whole}", _TITLE),
            "kind": _EFFECTS[permission.effect],
            "content": [output("\n".join(filter(None, lines)))],
        }

    def _attempt(self, event: ev.AttemptStarted) -> None:
        self._streamed, runtime = "", ":".join(filter(None, [event.runtime, event.model]))
        if event.repair:
            self.note(f"The patch failed. {runtime} tries to repair it.")
        elif runtime != self._runtime:
            self.note(f"{runtime} is at work.")
        self._runtime = runtime

    def _delta(self, event: ev.AgentDelta) -> None:
        if event.restart and self._streamed:
            self._streamed = ""
            self.note("That answer broke off.")
        if not self._streamed:
            self._message = _new_id()
        self._streamed += event.text
        self._chunk("agent_message_chunk", event.text, self._message)

    def _whole(self, text: str) -> None:
        """An editor cannot take a piece back, so only what the pieces lacked is sent."""
        streamed, self._streamed, text = self._streamed.lstrip(), "", text.strip()
        if streamed and (text.startswith(streamed) or text == streamed.rstrip()):
            self._chunk("agent_message_chunk", text[len(streamed) :], self._message)
        else:
            self._chunk("agent_message_chunk", f"\n\n{text}" if streamed else text, _new_id())

    def _chunk(self, kind: str, text: str, message: str) -> None:
        if text:
            content = {"type": "text", "text": visible(text.replace("\r", ""))}
            self._send({"sessionUpdate": kind, "content": content, "messageId": message})

    def _start(self, key: tuple[str | None, ...], tool: str, title: str) -> None:
        kinds = (kind for kind, words in _KINDS.items() if any(word in tool.lower() for word in words))
        self._end(key, False, "")
        self._open[key] = self.announce(title, next(kinds, "other"), "in_progress")["toolCallId"], tool

    def _end(self, key: tuple[str | None, ...], ok: bool, text: str) -> None:
        if found := self._open.pop(key, None):
            self.conclude(found[0], ok, content=[output(text)] if text.strip() else [])

    def _end_calls(self) -> None:
        for key in list(self._open):
            self._end(key, False, "The turn ended first.")


def _new_id() -> str:
    return str(uuid.uuid4())
