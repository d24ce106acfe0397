"""Each parameter on each wire: the provider gets it, or the client is told that it cannot."""

import json
import re

import pytest

from support.manual import DOCS
from support.model_calls import MODELS
from support.model_server import Reply

pytestmark = pytest.mark.slow

HELLO = [{"role": "user", "content": "Hello."}]
SCHEMA = {"type": "object", "properties": {"a": {"type": "string", "description": "A."}}}
FUNCTION = {"name": "f", "description": "F.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
NAMED = {"type": "function", "function": {"name": "f"}}
LABELLED = {"name": "n", "description": "D.", "schema": SCHEMA, "strict": True}
DESCRIBED = SCHEMA | {"description": "D."}
NO = "refused"
CONFIG, CALLING = "generationConfig.", "toolConfig.functionCallingConfig."


def same(name, value, *others):
    """`others` are its path on each wire after `chat`, where it keeps its value."""
    paths = (name, *others)
    return {name: value}, *(path if path == NO else {path: value} if path else {} for path in paths)


ROWS = {
    "`temperature`": same(
        "temperature", 0, "temperature", "temperature", CONFIG + "temperature", "temperature"
    ),
    "`temperature` above 1": same("temperature", 2, "temperature", NO, CONFIG + "temperature", "temperature"),
    "`top_p`": same("top_p", 0.5, "top_p", "top_p", CONFIG + "topP", "top_p"),
    "`max_tokens`": same(
        "max_tokens", 77, "max_output_tokens", "max_tokens", CONFIG + "maxOutputTokens", "max_tokens"
    ),
    "`max_completion_tokens`": (
        {"max_completion_tokens": 77},
        {"max_tokens": 77},
        {"max_output_tokens": 77},
        {"max_tokens": 77},
        {CONFIG + "maxOutputTokens": 77},
        {"max_tokens": 77},
    ),
    "`stop`": same("stop", ["\n"], NO, "stop_sequences", CONFIG + "stopSequences", NO),
    "`seed`": same("seed", 0, NO, NO, CONFIG + "seed", "seed"),
    "`frequency_penalty`": same(
        "frequency_penalty", 1, NO, NO, CONFIG + "frequencyPenalty", "frequency_penalty"
    ),
    "`presence_penalty`": same(
        "presence_penalty", -1, NO, NO, CONFIG + "presencePenalty", "presence_penalty"
    ),
    "`tools` with `strict`": (
        {"tools": [{"type": "function", "function": FUNCTION | {"strict": True}}]},
        {"tools.0.function.strict": True},
        {"tools.0.strict": True},
        {"tools.0.strict": True},
        {CALLING + "mode": "VALIDATED"},
        NO,
    ),
    "`tool_choice`: `none`": (
        {"tool_choice": "none"},
        {"tool_choice": "none"},
        {"tool_choice": "none"},
        {"tool_choice.type": "none"},
        {CALLING + "mode": "NONE"},
        {"tools": None},
    ),
    "`tool_choice`: `required`": (
        {"tool_choice": "required"},
        {"tool_choice": "required"},
        {"tool_choice": "required"},
        {"tool_choice.type": "any"},
        {CALLING + "mode": "ANY"},
        NO,
    ),
    "`tool_choice`: a function": (
        {"tool_choice": NAMED},
        {"tool_choice": NAMED},
        {"tool_choice": {"type": "function", "name": "f"}},
        {"tool_choice": {"type": "tool", "name": "f"}},
        {CALLING + "mode": "ANY", CALLING + "allowedFunctionNames": ["f"]},
        NO,
    ),
    "`parallel_tool_calls`: false": (
        {"parallel_tool_calls": False},
        {"parallel_tool_calls": False},
        {"parallel_tool_calls": False},
        {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
        NO,
        NO,
    ),
    "`response_format`: `json_object`": (
        {"response_format": {"type": "json_object"}},
        {"response_format.type": "json_object"},
        {"text.format.type": "json_object"},
        NO,
        {CONFIG + "responseMimeType": "application/json"},
        {"response_format.type": "json_object", "stream": False},
    ),
    "`response_format`: `json_schema`": (
        {"response_format": {"type": "json_schema", "json_schema": LABELLED}},
        {"response_format": {"type": "json_schema", "json_schema": LABELLED}},
        {"text.format": {"type": "json_schema", **LABELLED}},
        {"output_config.format": {"type": "json_schema", "schema": DESCRIBED}},
        {CONFIG + "responseMimeType": "application/json", CONFIG + "responseJsonSchema": DESCRIBED},
        {"response_format": {"type": "json_schema", "json_schema": DESCRIBED}, "stream": False},
    ),
    "`reasoning_effort`": (
        {"reasoning_effort": "low"},
        {"reasoning_effort": "low"},
        {"reasoning.effort": "low"},
        {"thinking.type": "adaptive", "output_config.effort": "low"},
        {CONFIG + "thinkingConfig": {"thinkingLevel": "LOW", "includeThoughts": True}},
        NO,
    ),
    "`reasoning_effort`: `none`": (
        {"reasoning_effort": "none"},
        {"reasoning_effort": "none"},
        {"reasoning.effort": "none"},
        {"thinking.type": "disabled"},
        {CONFIG + "thinkingConfig.thinkingBudget": 0},
        NO,
    ),
    "`reasoning_effort`: `minimal`": (
        *same("reasoning_effort", "minimal", "reasoning.effort", NO),
        {CONFIG + "thinkingConfig": {"thinkingLevel": "MINIMAL", "includeThoughts": True}},
        NO,
    ),
    "`reasoning_effort`: `max`": (
        *same("reasoning_effort", "max", "reasoning.effort"),
        {"thinking.type": "adaptive", "output_config.effort": "max"},
        NO,
        NO,
    ),
    "`verbosity`": same("verbosity", "low", "text.verbosity", NO, NO, NO),
    "`user`": same("user", "u1", "user", "metadata.user_id", "", ""),
    "`prompt_cache_key`": same("prompt_cache_key", "k1", "prompt_cache_key", "", "", ""),
}
"""The manual's rows: what the client sends, and all that this changes in each wire's request."""


def change(body, path, value):
    *way, last = (int(part) if part.isdigit() else part for part in path.split("."))
    for part in way:
        body = body[part] if isinstance(part, int) else body.setdefault(part, {})
    body[last] = value
    if value is None:
        del body[last]


def send(client, server, wire, **more):
    server.replies[:] = [Reply("Fine.")]
    client.chat.completions.create(model=wire, messages=HELLO, tools=TOOLS, extra_body=more)
    return server.bodies[-1]


@pytest.mark.parametrize("wire", MODELS)
@pytest.mark.parametrize("row", ROWS)
def test_a_parameter_reaches_the_provider_or_is_refused_by_name(client, server, row, wire):
    from openai import BadRequestError

    given, *effects = ROWS[row]
    effect = effects[list(MODELS).index(wire)]
    if effect == NO:
        with pytest.raises(BadRequestError, match=f"wire is `{wire}`") as caught:
            send(client, server, wire, **given)
        assert [caught.value.param] == list(given) and not server.seen
        return
    expected = send(client, server, wire)
    for path, value in effect.items():
        change(expected, path, value)
    assert send(client, server, wire, **given) == expected


def test_the_manual_s_table_is_this_one():
    found = re.findall(
        r"^\| (`.*?) \|((?: (?:yes|400|kept) \|){5})$", (DOCS / "gateway.md").read_text(), re.M
    )
    assert {row: re.findall(r"\w+", cells) for row, cells in found} == {
        row: ["400" if effect == NO else "yes" if effect else "kept" for effect in effects]
        for row, (_, *effects) in ROWS.items()
    }


@pytest.mark.parametrize("wire", MODELS)
def test_defaults_and_nulls_change_nothing(client, server, wire):
    from openai.types.chat.completion_create_params import CompletionCreateParamsBase

    plain = send(client, server, wire)
    nulls = dict.fromkeys(CompletionCreateParamsBase.__annotations__.keys() - {"model", "messages", "tools"})
    assert send(client, server, wire, **nulls) == plain
    defaults = {"n": 1, "logprobs": False, "store": False, "stop": [], "logit_bias": {}, "metadata": {}}
    defaults |= {"frequency_penalty": 0, "presence_penalty": 0.0, "parallel_tool_calls": True}
    defaults |= {"tool_choice": "auto", "response_format": {"type": "text"}, "modalities": ["text"]}
    defaults |= {"service_tier": "auto", "verbosity": "medium", "stream": False, "top_logprobs": 0}
    defaults |= {"temperature": 1, "top_p": 1} if wire == "anthropic" else {}
    assert send(client, server, wire, **defaults) == plain


@pytest.mark.parametrize("wire", MODELS)
def test_instructions_and_parts_become_the_wire_s_own(client, server, wire):
    parts = [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": parts}]
    body = send(client, server, wire, messages=[*messages, {"role": "developer", "content": parts[:1]}])
    field = {"responses": "instructions", "anthropic": "system", "gemini": "systemInstruction"}.get(wire)
    system = body.pop(field) if field else body["messages"].pop(0)
    assert json.dumps("Be brief.\n\nOne.") in json.dumps(system)
    assert json.dumps("One.\nTwo.") in json.dumps(body) and "brief" not in json.dumps(body)


def test_the_operator_s_limit_on_output_holds(client, server):
    sent = [send(client, server, "vllm/capped", max_tokens=n)["max_tokens"] for n in (None, 5, 5000)]
    assert sent == [100, 5, 100]


@pytest.mark.parametrize("schema", [True, {"type": ["null"]}, {"$ref": "#/$defs/A"}, {"anyOf": [1]}])
def test_a_schema_that_workers_ai_cannot_take_is_refused(client, server, schema):
    from openai import BadRequestError

    function = {"name": "f", "parameters": {"properties": {"a": schema}}}
    with pytest.raises(BadRequestError, match="no plain type, as `f` has"):
        send(client, server, "workers-ai", tools=[{"type": "function", "function": function}])
