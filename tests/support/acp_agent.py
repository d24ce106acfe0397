"""An agent built on the official ACP SDK, as a user might add one. It runs by itself, inside the sandbox."""

import asyncio
from pathlib import Path

import acp
from acp import schema

OPTIONS = [
    schema.PermissionOption(option_id=f"id-{kind}", name=kind, kind=kind)
    for kind in ("allow_always", "reject_always", "allow_once", "reject_once")
]


class Agent:
    model = "small"

    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, client_capabilities, **_):
        self.counts = client_capabilities.session and client_capabilities.session.token_usage is not None
        return schema.InitializeResponse(
            protocol_version=protocol_version,
            agent_info=schema.Implementation(name="sdk-agent", version="3.2.1"),
            agent_capabilities=schema.AgentCapabilities(load_session=True),
        )

    def selectors(self):
        choices = [{"value": name, "name": name} for name in ("small", "large")]
        head = {"id": "brain", "name": "Brain", "category": "model", "type": "select"}
        return [{**head, "currentValue": self.model, "options": choices}]

    async def new_session(self, cwd, **_):
        return schema.NewSessionResponse(session_id="s1", config_options=self.selectors())

    async def load_session(self, cwd, session_id, **_):
        await self.say("GIVE_UP: this is only history\n")
        return schema.LoadSessionResponse()

    async def set_config_option(self, config_id, session_id, value, **_):
        assert config_id == "brain"
        self.model = value
        return schema.SetSessionConfigOptionResponse(config_options=self.selectors())

    async def say(self, text):
        content = schema.TextContentBlock(type="text", text=text)
        chunk = schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)
        await self.client.session_update(session_id="s1", update=chunk)

    async def write(self, path):
        call = schema.ToolCallUpdate(
            tool_call_id=path,
            kind="edit",
            title=f"Write {path}",
            locations=[schema.ToolCallLocation(path=path)],
        )
        answer = await self.client.request_permission(session_id="s1", tool_call=call, options=OPTIONS)
        if answer.outcome.option_id == "id-allow_once":
            Path(path).write_text("def add(a, b):\n    return a + b\n")
            done = schema.ToolCallProgress(
                session_update="tool_call_update", tool_call_id=path, status="completed"
            )
            await self.client.session_update(session_id="s1", update=done)
        return answer.outcome.option_id

    async def prompt(self, session_id, prompt, **_):
        """Writes the files that the prompt's last line names."""
        answers = [await self.write(path) for path in prompt[0].text.splitlines()[-1].split()]
        try:
            await self.client.read_text_file(session_id="s1", path="/workspace/calc.py")
        except acp.RequestError as error:
            answers.append(str(error.code))
        (Path.home() / ".sdk-agent/session").write_text("saved")
        for word in (self.model, *answers):
            await self.say(f"{word} ")
        usage = schema.Usage(input_tokens=100, cached_read_tokens=30, output_tokens=20, total_tokens=120)
        if self.counts:
            await self.client.session_update(
                session_id="s1", update=schema.SessionUpdateTokenUsage(usage=usage)
            )
        return schema.PromptResponse(stop_reason="end_turn")


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent()))
