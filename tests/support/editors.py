"""An editor made of the ACP SDK's client, on the real `verilane acp`."""

import json
from contextlib import asynccontextmanager

import acp
import anyio
from acp.schema import AllowedOutcome, RequestPermissionResponse, SessionNotification, TextContentBlock

from support.command import CHECK, VERILANE, environment


def script(folder, *steps, name="steps.json"):
    """The runtime that plays these steps."""
    (folder / name).write_text(json.dumps(steps))
    return f"native:scripted/{folder / name}"


class Editor:
    def __init__(self):
        self.wire, self.questions = [], []
        self.answers = []
        """For each question in turn: an option's kind, or a function that gives one."""

    def observe(self, event):
        if event.direction.value == "incoming":
            self.wire.append(event.message)

    async def session_update(self, session_id, update, **_):
        """`updates` reads them from the wire, since the SDK drops what is invalid without a word."""

    async def request_permission(self, session_id, tool_call, options, **_):
        self.questions.append((tool_call, [option.kind for option in options]))
        kind = self.answers.pop(0)
        kind = await kind() if callable(kind) else kind
        chosen = next((option.option_id for option in options if option.kind == kind), kind)
        return RequestPermissionResponse(outcome=AllowedOutcome(outcome="selected", option_id=chosen))

    def updates(self, kind, session=None):
        found = [each["params"] for each in self.wire if each.get("method") == "session/update"]
        for params in found:
            kept = SessionNotification.model_validate(params).model_dump(by_alias=True, exclude_unset=True)
            assert kept == params, "the SDK's schema takes all of it"
        mine = [each["update"] for each in found if session in (None, each["sessionId"])]
        return [update for update in mine if update["sessionUpdate"] == kind]

    def text(self, kind="agent_message_chunk", session=None):
        return "".join(update["content"]["text"] for update in self.updates(kind, session))

    def calls(self):
        """Each tool call as it stands after its updates."""
        calls = {update["toolCallId"]: update for update in self.updates("tool_call")}
        assert len(calls) == len(self.updates("tool_call"))
        for update in self.updates("tool_call_update"):
            calls[update["toolCallId"]] = {**calls[update["toolCallId"]], **update}
        return list(calls.values())

    async def new(self, repo, **more):
        return (await self.agent.new_session(cwd=str(repo.root), **{"mcp_servers": [], **more})).session_id

    async def say(self, session, *blocks, answers=()):
        """The stop reason, and what Verilane adds to it."""
        self.answers += answers
        prompt = [
            TextContentBlock(type="text", text=each) if isinstance(each, str) else each for each in blocks
        ]
        answer = await self.agent.prompt(session_id=session, prompt=prompt)
        return {"stop": answer.stop_reason, **(answer.field_meta or {}).get("verilane", {})}

    async def until(self, happened):
        while not happened():
            await anyio.sleep(0.02)


@asynccontextmanager
async def open_editor(*args, env=None, check=CHECK):
    editor = Editor()
    argv = [*VERILANE, *args, "--check", check]
    how = {"env": environment(env), "transport_kwargs": {"stderr": None}, "observers": [editor.observe]}
    with anyio.fail_after(300):
        async with acp.spawn_agent_process(editor, *argv, **how) as (editor.agent, editor.process):
            editor.welcome = await editor.agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
            yield editor
    assert "bug in Verilane" not in json.dumps(editor.wire)
