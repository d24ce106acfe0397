"""The part of OpenAI's Chat API that the gateway speaks. These models are also its OpenAPI document."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

_Item = TypeVar("_Item")

Items = Annotated[list[_Item], Field(fail_fast=True)]
"""A body can hold millions of bad items, and one error is enough."""
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
Label = Annotated[str, Field(max_length=512)]
Tokens = Annotated[int, Field(ge=1, le=2**31 - 1)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
Stop = Annotated[str, Field(min_length=1)]
Nothing = Annotated[dict[str, Any], Field(max_length=0)]
FinishReason = Literal["stop", "length", "tool_calls", "content_filter"]

_ECHO = "Part of an earlier answer, which clients send back. It asks for nothing."


class Given(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class Markable(Given):
    cache_control: dict[str, Any] | None = Field(
        default=None, description="Not read. Clients add it for Claude, where the gateway sets its own marks."
    )


class TextPart(Markable):
    type: Literal["text"]
    text: str


class RefusalPart(Given):
    type: Literal["refusal"]
    refusal: str


class PromptMessage(Markable):
    role: Literal["system", "developer", "user"]
    content: str | Items[TextPart]
    name: str | None = Field(default=None, description="The speaker. It goes before the text, as `NAME: `.")


class GivenFunctionCall(Given):
    name: str
    arguments: str
    parsed_arguments: Any = Field(default=None, description=_ECHO)


class GivenToolCall(Markable):
    id: Annotated[str, Field(min_length=1)]
    type: Literal["function"] = "function"
    function: GivenFunctionCall
    index: int | None = Field(default=None, description=_ECHO)


class AssistantMessage(Markable):
    role: Literal["assistant"]
    content: str | Items[Annotated[TextPart | RefusalPart, Field(discriminator="type")]] | None = None
    name: str | None = Field(default=None, description="Not read, since a model would copy it.")
    refusal: str | None = None
    tool_calls: Items[GivenToolCall] | None = None
    reasoning_content: str | None = Field(default=None, description=_ECHO)
    annotations: Items[Any] | None = Field(default=None, description=_ECHO)
    parsed: Any = Field(default=None, description=_ECHO)


class ToolMessage(Markable):
    role: Literal["tool"]
    tool_call_id: str
    content: str | Items[TextPart]
    name: str | None = Field(default=None, description=_ECHO)


class Function(Given):
    name: Name
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Tool(Markable):
    type: Literal["function"]
    function: Function


class FunctionName(Given):
    name: Name


class NamedTool(Given):
    type: Literal["function"]
    function: FunctionName


class JsonSchema(Given):
    name: Name
    description: str | None = None
    schema_: dict[str, Any] = Field(alias="schema", min_length=1)
    strict: bool | None = None


class ResponseFormat(Given):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class StreamOptions(Given):
    include_usage: bool | None = None
    include_obfuscation: Literal[False] | None = None


ChatMessage = Annotated[PromptMessage | AssistantMessage | ToolMessage, Field(discriminator="role")]


class ChatRequest(Markable):
    """A null is the same as a field that is left out. Any other field is refused."""

    model: str
    messages: Items[ChatMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    tools: Items[Tool] | None = None
    tool_choice: Literal["auto", "none", "required"] | NamedTool | None = None
    parallel_tool_calls: bool | None = None
    max_tokens: Tokens | None = None
    max_completion_tokens: Tokens | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    stop: Stop | Items[Stop] | None = None
    response_format: ResponseFormat | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    verbosity: Literal["low", "medium", "high"] | None = None
    user: Label | None = None
    prompt_cache_key: Label | None = None
    # These are taken only with the value that changes nothing.
    n: Literal[1] | None = None
    logprobs: Literal[False] | None = None
    top_logprobs: Literal[0] | None = None
    store: Literal[False] | None = None
    service_tier: Literal["auto", "default"] | None = None
    modalities: Items[Literal["text"]] | None = None
    logit_bias: Nothing | None = None
    metadata: Nothing | None = None


class Sent(BaseModel):
    """Only the fields that were given are written."""

    model_config = ConfigDict(frozen=True)

    def encoded(self) -> bytes:
        return self.model_dump_json(exclude_unset=True).encode()


class PromptTokensDetails(Sent):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


class TokenUsage(Sent):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails


class FunctionCall(Sent):
    name: str
    arguments: str


class AnswerToolCall(Sent):
    id: str
    type: Literal["function"]
    function: FunctionCall


class AnswerMessage(Sent):
    role: Literal["assistant"]
    content: str | None
    refusal: None
    reasoning_content: str | None = None
    tool_calls: list[AnswerToolCall] | None = None


class Choice(Sent):
    index: int
    message: AnswerMessage
    finish_reason: FinishReason
    logprobs: None


class ChatCompletion(Sent):
    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    choices: list[Choice]
    usage: TokenUsage | None


class FunctionDelta(Sent):
    name: str | None = None
    arguments: str


class ToolCallDelta(Sent):
    index: int
    id: str | None = None
    type: Literal["function"] | None = None
    function: FunctionDelta


class Delta(Sent):
    role: Literal["assistant"] | None = None
    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCallDelta] | None = None


class ChunkChoice(Sent):
    index: int
    delta: Delta
    finish_reason: FinishReason | None


class ChatCompletionChunk(Sent):
    id: str
    object: Literal["chat.completion.chunk"]
    created: int
    model: str
    choices: list[ChunkChoice]
    usage: TokenUsage | None = None


class Model(Sent):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class ModelList(Sent):
    object: Literal["list"]
    data: list[Model]


class Error(Sent):
    message: str
    type: str
    param: str | None
    code: str


class ErrorResponse(Sent):
    error: Error
