"""A conversation with a model, in terms that no vendor owns."""

from datetime import datetime
from typing import Any, Literal, Protocol

from pydantic import Field

from verilane.contracts.agent import Usage
from verilane.contracts.base import Record, Text
from verilane.contracts.verdicts import Failure


class ToolSpec(Record):
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema of an object."""
    strict: bool = Field(default=False, exclude_if=lambda strict: not strict)
    """The provider must hold the arguments to the schema."""


class JsonFormat(Record):
    """The answer's text must be JSON."""

    json_schema: dict[str, Any] | None = None
    """Null for any object."""
    name: str = ""
    description: str = ""
    strict: bool = False


class Controls(Record):
    """What a caller asks of one answer. A field at its default leaves the choice to the provider."""

    max_output_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    seed: int | None = None
    stop: list[str] = []
    tool_choice: Literal["auto", "none", "required"] = "auto"
    tool: str | None = None
    """With `required`: the one tool to call."""
    parallel_calls: bool = True
    format: JsonFormat | None = None
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    verbosity: Literal["low", "high"] | None = None
    user: str | None = None
    """Whom the request is for, where a provider tells one key's users apart."""
    cache_key: str | None = None
    """For a provider that routes to its prompt cache by a key."""


class ToolCall(Record):
    id: Text
    name: Text
    arguments: Text
    """JSON as the model wrote it, which may be broken."""


class Replay(Record):
    """A reply as its API wants it back, with reasoning blocks and signatures. Only that model gets it."""

    model: Text
    wire: str = ""
    parts: list[dict[str, Any]]


class Message(Record):
    role: Literal["user", "assistant", "tool"]
    text: Text = ""
    tool_calls: list[ToolCall] = []
    replay: Replay | None = None
    call_id: Text | None = None
    """For a tool's result: the call that it answers."""
    is_error: bool = False


class ModelTurn(Record):
    message: Message
    model: Text
    """`provider/name` of the model that answered, which may be the fallback."""
    thought: Text = ""
    stop_reason: Literal["end", "tool_calls", "length", "refusal"] = "end"
    usage: Usage = Usage()


class ModelError(Exception):
    """A call that failed for good, after its retries and its fallback."""

    def __init__(self, failure: Failure, message: str, resets_at: datetime | None = None) -> None:
        super().__init__(message)
        self.failure, self.message, self.resets_at = failure, message, resets_at


class Model(Protocol):
    @property
    def name(self) -> str:
        """`provider/name` of the model that the next call goes to."""

    @property
    def context_tokens(self) -> int | None:
        """Its context window, if that is known."""

    async def complete(self, system: str, messages: list[Message], tools: list[ToolSpec]) -> ModelTurn:
        """Raises ModelError."""
