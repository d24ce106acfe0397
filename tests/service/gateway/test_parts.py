"""Reading a request, and keeping reasoning, without a server."""

import json

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from verilane.contracts.messages import Message, ModelTurn, Replay, ToolCall
from verilane.native.providers.pieces import Piece
from verilane.service.gateway import app, exchange
from verilane.service.gateway.answers import Chunks, heading
from verilane.service.gateway.parsing import parse
from verilane.service.gateway.replays import Replays
from verilane.service.gateway.shapes import ChatRequest
from verilane.service.gateway.translation import translate
from verilane.service.web import Refusal

USER = {"role": "user", "content": "Hello."}
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
CALLING = {"role": "assistant", "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "x"}
TOOL = {"type": "function", "function": {"name": "f"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


def read(**fields):
    return translate(parse(json.dumps({"model": "m", "messages": [USER], **fields}).encode()))


@pytest.mark.parametrize(
    ("fields", "start"),
    [
        ({"model": None}, "`model` is required"),
        ({"messages": []}, "`messages` is not valid"),
        ({"messages": ["Hello."]}, "`messages[0]` must be an object"),
        ({"messages": [{"content": "x"}]}, "`messages[0].role` is required"),
        ({"messages": [{"role": "function"}]}, "`messages[0].role` can only be 'system', "),
        ({"messages": [{"role": "user"}]}, "`messages[0].content` is required"),
        ({"messages": [USER | {"content": 1}]}, "`messages[0].content` is not valid"),
        ({"messages": [USER | {"nick": "Ann"}]}, "`messages[0].nick` is not a parameter"),
        ({"messages": [USER | {"user": "Ann"}]}, "`messages[0].user` is not a parameter"),
        ({"messages": [USER | {"content": [IMAGE]}]}, "`messages[0].content[0].type` can only be 'text'"),
        (
            {"messages": [CALLING | {"content": [{"type": "text", "text": 1}]}]},
            "`messages[0].content[0].text`",
        ),
        ({"messages": [USER, RESULT]}, "`messages[1].tool_call_id` answers no open call"),
        ({"messages": [USER, CALLING, RESULT, RESULT]}, "`messages[3].tool_call_id` answers no open call"),
        ({"messages": [USER, CALLING]}, "`messages[1].tool_calls[0].id` has no `tool` message"),
        ({"messages": [USER, CALLING, USER, RESULT]}, "`messages[1].tool_calls[0].id` has no `tool` message"),
        ({"messages": [CALLING | {"tool_calls": [CALL, CALL]}]}, "`messages[0].tool_calls[1].id` is also"),
        ({"n": 2}, "`n` can only be 1"),
        ({"logprobs": True}, "`logprobs` can only be false"),
        ({"store": True}, "`store` can only be false"),
        ({"logit_bias": {"1": 5}}, "`logit_bias` can only be empty"),
        ({"modalities": ["audio"]}, "`modalities[0]` can only be 'text'"),
        ({"top_k": 5}, "`top_k` is not a parameter"),
        ({"functions": []}, "`functions` is not a parameter"),
        ({"temperature": "0.5"}, "`temperature` is not valid"),
        ({"temperature": 3}, "`temperature` is not valid: input should be less than or equal to 2"),
        ({"stream": "true"}, "`stream` is not valid"),
        ({"max_tokens": 0}, "`max_tokens` is not valid"),
        ({"max_tokens": 1, "max_completion_tokens": 2}, "`max_tokens` differs"),
        ({"stop": ["a", 1]}, "`stop[1]` is not valid"),
        ({"stream_options": {"other": True}}, "`stream_options.other` is not a parameter"),
        ({"tools": [{"type": "custom", "custom": {}}]}, "`tools[0].type` can only be 'function'"),
        ({"tools": [TOOL | {"function": {"name": "a b"}}]}, "`tools[0].function.name` is not valid"),
        ({"tools": [TOOL, TOOL]}, "`tools[1].function.name` is also"),
        ({"tool_choice": "any"}, "`tool_choice` can only be 'auto', "),
        ({"tool_choice": "required"}, "`tool_choice` requires a call"),
        ({"tool_choice": TOOL}, "`tool_choice.function.name` names none"),
        ({"tool_choice": {"type": "allowed_tools"}}, "`tool_choice.type` can only be 'function'"),
        ({"response_format": {"type": "json_schema"}}, "`response_format.json_schema` goes with"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"name": "n"}}},
            "`response_format.json_schema.schema` is required",
        ),
    ],
)
def test_a_bad_request_names_its_parameter(fields, start):
    with pytest.raises(Refusal) as caught:
        read(**fields)
    assert caught.value.message.startswith(start)
    assert (caught.value.status, caught.value.param) == (400, start.split("`")[1])


@pytest.mark.parametrize("body", [b"", b"[]", b"{", b"\xff", b'{"top_p": NaN}', b'{"a": 1e999}', b"[" * 9999])
def test_a_body_that_is_no_json_object_is_refused(body):
    with pytest.raises(Refusal) as caught:
        parse(body)
    assert (caught.value.status, caught.value.code) == (400, "invalid_json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_file_and_half_a_character_are_read(encoding):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "é\ud83d"}]}).encode(encoding)
    assert translate(parse(body)).messages[0].text == "é\ufffd"


def test_a_list_of_bad_items_costs_one_error():
    with pytest.raises(ValidationError) as caught:
        ChatRequest.model_validate({"model": "m", "messages": [0] * 1000, "tools": [0] * 1000})
    assert caught.value.error_count() == 2


WORDS = st.sampled_from(
    "role user tool assistant content type text refusal function name tool_calls id str json_schema".split()  # noqa: SIM905
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
)


@pytest.mark.slow
@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(VALUES, WORDS, st.sampled_from(["user", "assistant", "tool"]))
def test_any_value_is_read_or_refused(value, key, role):
    cases = [{name: value} for name in ("messages", "tools", "tool_choice", "stop", "response_format", "n")]
    for fields in [*cases, {"messages": [USER | {"role": role, key: value}]}]:
        try:
            read(**fields)
        except Refusal as refusal:
            assert refusal.param.startswith(next(iter(fields)))


def answer(call_id, size=0, text="Look."):
    replay = Replay(model="p/m", parts=[{"signature": "s" * size}]) if size else None
    calls = [ToolCall(id=call_id, name="f", arguments="{}")]
    return Message(role="assistant", text=text, tool_calls=calls, replay=replay)


def test_reasoning_is_kept_within_a_bound_and_what_is_in_use_stays():
    replays = Replays(most_bytes=20_000)

    def known(call_id, text="Look."):
        return replays.restored("p/m", [answer(call_id, text=text)])[0].replay is not None

    for number in range(100):
        replays.keep("p/m", answer("theirs", 1000), [f"id{number}"])
        assert known("id0", " Look.\n")
    replays.keep("p/m", answer("theirs", 5000), ["large"])
    assert known("id99") and not known("id1") and not known("large")
    assert 10 <= sum(known(f"id{number}") for number in range(100)) < 20


@pytest.mark.parametrize(
    "piece", [Piece("text", "Other."), Piece("call", "{", 0, "g"), Piece("call", "[", 0, "f")]
)
def test_a_stream_that_differs_from_the_turn_does_not_end_cleanly(piece):
    written = []
    chunks = Chunks(heading("m"), False, written.append)
    chunks.take(piece)
    with pytest.raises(Refusal, match="took back"):
        chunks.finish(ModelTurn(message=answer("a"), model="p/m"))
    assert b"[DONE]" not in written


@pytest.mark.anyio
async def test_a_quiet_stream_gets_comments_and_a_client_that_stops_reading_is_dropped(monkeypatch):
    monkeypatch.setattr(app, "HEARTBEAT_SECONDS", 0.001)
    monkeypatch.setattr(exchange, "_READ_SECONDS", 0.001)
    bodies = []

    async def send(message):
        bodies.append(message.get("body"))
        if len(bodies) == 3:
            await anyio.sleep_forever()

    async def produce(write):
        write(b"1")
        await anyio.sleep_forever()

    with pytest.RaisesGroup(exchange.ClientLeftError):
        await app._relay(produce, exchange.Reply(exchange.Exchange(send).send))
    assert bodies == [None, b"data: 1\n\n", b": waiting\n\n"]


def test_a_client_s_cache_marks_change_nothing():
    def ask(mark):
        user = {"role": "user", "content": [{"type": "text", "text": "Hello."} | mark]}
        messages = [user, {"role": "assistant", "tool_calls": [CALL | mark]}, RESULT]
        return read(messages=[each | mark for each in messages], tools=[TOOL | mark], **mark)

    assert ask({"cache_control": {"type": "ephemeral"}}) == ask({})
