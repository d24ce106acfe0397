"""From a Chat request to the canonical contracts. What cannot be carried over is refused."""

from dataclasses import dataclass

from verilane.contracts.messages import Controls, JsonFormat, Message, ToolCall, ToolSpec
from verilane.service.gateway import shapes
from verilane.service.gateway.errors import BadParameter

PARAMETERS = {
    "parallel_calls": "parallel_tool_calls",
    "format": "response_format",
    "effort": "reasoning_effort",
}
"""The fields of `Controls` that a wire may lack and that Chat calls by another name."""


@dataclass(frozen=True)
class Ask:
    system: str
    messages: list[Message]
    tools: list[ToolSpec]
    controls: Controls


def translate(request: shapes.ChatRequest) -> Ask:
    _check_pairing(request.messages)
    instructions, messages = [], []
    for given in request.messages:
        text = _text(given)
        if isinstance(given, shapes.PromptMessage) and given.name and text.strip():
            text = f"{given.name}: {text}"  # Few wires have a field for it, and neighbours are merged.
        if isinstance(given, shapes.AssistantMessage):
            calls = [
                ToolCall(id=call.id, name=call.function.name, arguments=call.function.arguments)
                for call in given.tool_calls or []
            ]
            messages.append(Message(role="assistant", text=text or given.refusal or "", tool_calls=calls))
        elif isinstance(given, shapes.ToolMessage):
            messages.append(Message(role="tool", text=text, call_id=given.tool_call_id))
        elif given.role == "user":
            messages.append(Message(role="user", text=text))
        elif text.strip():
            instructions.append(text)
    tools = _tools(request.tools or [])
    return Ask("\n\n".join(instructions), messages, tools, _controls(request, tools))


def _text(message: shapes.ChatMessage) -> str:
    if not isinstance(message.content, list):
        return message.content or ""
    return "\n".join(each.text if each.type == "text" else each.refusal for each in message.content)


def _check_pairing(messages: list[shapes.ChatMessage]) -> None:
    """As OpenAI does. The providers' layer would mend the history, and hide the client's mistake."""
    waiting: dict[str, str] = {}
    for index, message in enumerate([*messages, None]):
        if isinstance(message, shapes.ToolMessage):
            if not waiting.pop(message.tool_call_id, None):
                problem = "answers no open call of the assistant's message before it"
                raise BadParameter(f"messages[{index}].tool_call_id", problem)
        elif waiting:
            raise BadParameter(next(iter(waiting.values())), "has no `tool` message that answers it")
        elif isinstance(message, shapes.AssistantMessage):
            for place, call in enumerate(message.tool_calls or []):
                param = f"messages[{index}].tool_calls[{place}].id"
                if waiting.setdefault(call.id, param) != param:
                    raise BadParameter(param, "is also the id of another call")


def _tools(given: list[shapes.Tool]) -> list[ToolSpec]:
    tools: dict[str, ToolSpec] = {}
    for index, function in enumerate(tool.function for tool in given):
        if function.name in tools:
            raise BadParameter(f"tools[{index}].function.name", "is also the name of another tool")
        parameters = {"type": "object", **(function.parameters or {"properties": {}})}
        if parameters["type"] != "object":
            raise BadParameter(f"tools[{index}].function.parameters", "must be the schema of an object")
        tools[function.name] = ToolSpec(
            name=function.name,
            description=function.description or "",
            parameters=parameters,
            strict=bool(function.strict),
        )
    return list(tools.values())


def _controls(request: shapes.ChatRequest, tools: list[ToolSpec]) -> Controls:
    choice, tool = request.tool_choice or "auto", None
    if isinstance(choice, shapes.NamedTool):
        tool, choice = choice.function.name, "required"
        if tool not in [each.name for each in tools]:
            raise BadParameter("tool_choice.function.name", "names none of the `tools`")
    if choice == "required" and not tools:
        raise BadParameter("tool_choice", "requires a call, but there are no `tools`")
    if len({request.max_tokens, request.max_completion_tokens} - {None}) > 1:
        raise BadParameter("max_tokens", "differs from `max_completion_tokens`. Send one of them")
    return Controls(
        max_output_tokens=request.max_completion_tokens or request.max_tokens,
        temperature=request.temperature,
        top_p=request.top_p,
        frequency_penalty=request.frequency_penalty or None,
        presence_penalty=request.presence_penalty or None,
        seed=request.seed,
        stop=[request.stop] if isinstance(request.stop, str) else request.stop or [],
        tool_choice=choice if tools else "auto",
        tool=tool,
        parallel_calls=request.parallel_tool_calls is not False or not tools or choice == "none",
        format=_format(request.response_format) if request.response_format else None,
        effort=request.reasoning_effort,
        verbosity=None if request.verbosity == "medium" else request.verbosity,
        user=request.user or None,
        cache_key=request.prompt_cache_key or None,
    )


def _format(wanted: shapes.ResponseFormat) -> JsonFormat | None:
    given = wanted.json_schema
    if (wanted.type == "json_schema") != (given is not None):
        raise BadParameter(
            "response_format.json_schema", "goes with the type `json_schema`, and only with it"
        )
    if given is None:
        return JsonFormat() if wanted.type == "json_object" else None
    return JsonFormat(
        json_schema=given.schema_,
        name=given.name,
        description=given.description or "",
        strict=bool(given.strict),
    )
