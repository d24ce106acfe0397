"""What `verilane servers list` reports."""

from typing import Literal

from verilane.contracts.approvals import Effect
from verilane.contracts.base import SCHEMA_VERSION, Record, Text


class ServerTool(Record):
    name: Text
    """As the model and the rules know it."""
    effect: Effect
    approval: Literal["allowed", "ask", "forbidden"]
    description: Text


class ServerReport(Record):
    name: Text
    transport: Literal["stdio", "http"]
    state: Literal["ready", "failed", "disabled"]
    protocol_version: Text | None = None
    tools: list[ServerTool] = []
    prompts: list[Text] = []
    """Each as `name(argument, optional?): description`."""
    messages: list[Text] = []


class ServerList(Record):
    schema_version: int = SCHEMA_VERSION
    servers: list[ServerReport]
    ignored: list[Text] = []
    """Files in which the repository asks for servers. None of those is started."""
