"""The official client, a real gateway process, and a provider on each wire behind it."""

import json

import anyio
import httpx
import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from support.gateways import TOKEN
from support.model_calls import MODELS, PATH, READ
from support.model_server import CACHED, FRESH, OUTPUT, SIGNATURE, Reply, sse

pytestmark = pytest.mark.slow
every_wire = pytest.mark.parametrize("wire", MODELS)

HELLO = [{"role": "user", "content": "Hello."}]
TOOLS = [{"type": "function", "function": {"name": "read_file", "description": "Read.", "parameters": PATH}}]
TEXT = "Héllo \U0001f600\u2028there."
OTHER = ("read_file", '{"path": "b.py"}')


def valid(answer):
    """The client builds its objects without checking them."""
    return type(answer).model_validate(answer.to_dict(), strict=True)


def ask(client, wire, messages, streamed):
    if not streamed:
        return client.chat.completions.create(model=wire, messages=messages, tools=TOOLS).choices[0]
    with client.chat.completions.stream(model=wire, messages=messages, tools=TOOLS) as stream:
        return stream.get_final_completion().choices[0]


def results(message):
    return [{"role": "tool", "tool_call_id": call.id, "content": "contents"} for call in message.tool_calls]


@every_wire
def test_a_whole_answer(client, server, wire):
    server.replies += [Reply(TEXT), Reply("Cut", length=True)]
    answer = valid(client.chat.completions.create(model=wire, messages=HELLO))
    choice, usage = answer.choices[0], answer.usage
    assert (answer.model, choice.message.content, choice.finish_reason) == (wire, TEXT, "stop")
    assert (usage.prompt_tokens, usage.completion_tokens) == (FRESH + CACHED, OUTPUT)
    assert (usage.total_tokens, usage.prompt_tokens_details.cached_tokens) == (1050, CACHED)
    assert client.chat.completions.create(model=wire, messages=HELLO).choices[0].finish_reason == "length"


@every_wire
def test_speakers_keep_their_names(client, server, wire):
    server.replies.append(Reply("Both."))
    said = [("system", "host"), ("user", "Ann"), ("assistant", "planner"), ("user", "Bo"), ("user", "Cy")]
    messages = [{"role": role, "name": name, "content": f"Text {n}"} for n, (role, name) in enumerate(said)]
    client.chat.completions.create(model=wire, messages=messages)
    sent = json.dumps(server.bodies[0])
    assert all(
        text in sent for text in ("host: Text 0", "Ann: Text 1", '"Text 2"', "Bo: Text 3", "Cy: Text 4")
    )
    assert "planner" not in sent


@every_wire
@pytest.mark.parametrize("plain", [False, True], ids=["provider streams", "provider does not"])
def test_a_streamed_answer(client, server, wire, plain):
    server.replies.append(Reply(TEXT, thought="Hm.", plain=plain))
    usage = {"include_usage": True}
    stream = client.chat.completions.create(model=wire, messages=HELLO, stream=True, stream_options=usage)
    *chunks, last = map(valid, stream)
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert "".join(delta.content or "" for delta in deltas) == TEXT
    thought = "".join(getattr(delta, "reasoning_content", "") for delta in deltas)
    assert thought == ("" if wire == "workers-ai" else "Hm.")
    assert [delta.role for delta in deltas] == ["assistant"] + [None] * (len(deltas) - 1)
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]
    assert (last.choices, last.usage.total_tokens) == ([], 1050)
    assert {(chunk.id, chunk.usage) for chunk in chunks} == {(last.id, None)}


@every_wire
def test_text_and_arguments_arrive_while_the_provider_is_still_answering(client, server, wire):
    server.replies.append(Reply("I will look.", [READ, OTHER], cut="held"))
    stream = client.chat.completions.create(model=wire, messages=HELLO, tools=TOOLS, stream=True)
    text, arguments = "", {}
    while arguments != {0: READ[1], 1: OTHER[1]}:
        delta = valid(next(stream)).choices[0].delta
        text += delta.content or ""
        for call in delta.tool_calls or []:
            assert bool(call.id) == bool(call.function.name) == (call.index not in arguments)
            arguments[call.index] = arguments.get(call.index, "") + call.function.arguments
    assert text == "I will look."
    server.release.set()
    assert [(chunk.choices[0].finish_reason, chunk.usage) for chunk in stream] == [("tool_calls", None)]


@every_wire
@pytest.mark.parametrize("streamed", [False, True])
def test_a_tool_loop_gives_the_provider_its_reasoning_and_ids_back(client, server, wire, streamed):
    server.replies += [
        Reply("Look. ", [READ, OTHER], "Hm."),
        Reply(calls=[READ], thought="So."),
        Reply("Done."),
    ]
    messages, calls = list(HELLO), []
    while (choice := ask(client, wire, messages, streamed)).finish_reason == "tool_calls":
        calls += [(call.function.name, call.function.arguments) for call in choice.message.tool_calls]
        # People send back the client's object, or all of its fields.
        messages += [choice.message.model_dump() if len(calls) > 2 else choice.message]
        messages += results(choice.message)
    assert (calls, choice.message.content) == ([READ, OTHER, READ], "Done.")
    sent = json.dumps(server.bodies[-1])
    back = {"chat": '"reasoning_content"', "workers-ai": '"tool_calls"'}.get(wire, SIGNATURE)
    assert sent.count(back) == 2 and sent.count('"contents"') == 3 + (wire == "gemini")
    assert SIGNATURE not in repr(messages)
    if their_id := {"chat": "call_1_1", "responses": "call_1_1", "anthropic": "toolu_1_1"}.get(wire):
        assert sent.count(their_id) == 2


@every_wire
def test_an_answer_that_the_client_edited_is_sent_as_edited(client, server, wire):
    server.replies += [Reply("Look.", [READ], "Hm."), Reply("Done.")]
    message = ask(client, wire, HELLO, streamed=False).message
    ask(client, wire, [*HELLO, message.to_dict() | {"content": "Edited."}, *results(message)], streamed=False)
    sent = json.dumps(server.bodies[-1])
    assert "Edited." in sent and "Look." not in sent and SIGNATURE not in sent


def test_a_conversation_moves_between_wires_without_another_model_s_reasoning(client, server):
    messages = list(HELLO)
    for wire in MODELS:
        server.replies.append(Reply("Look.", [READ], "Hm."))
        message = ask(client, wire, messages, streamed=True).message
        messages += [message, *results(message)]
    assert len(server.bodies) == 5 and not any(x in json.dumps(server.bodies) for x in (SIGNATURE, "Hm."))


class Place(BaseModel):
    city: str


@every_wire
@pytest.mark.filterwarnings("ignore:Pydantic serializer")  # The client's, about its own `parsed`.
def test_parse_sends_the_schema_and_gets_the_object(client, server, wire):
    server.replies.append(Reply('{"city": "Oslo"}', plain=wire == "workers-ai"))
    answer = client.chat.completions.parse(model=wire, messages=HELLO, response_format=Place)
    assert answer.choices[0].message.parsed == Place(city="Oslo")
    assert '"required": ["city"]' in json.dumps(server.bodies[0])
    server.replies.append(Reply("Yes."))
    client.chat.completions.create(model=wire, messages=[*HELLO, answer.choices[0].message, *HELLO])
    assert "Oslo" in json.dumps(server.bodies[1])


@pytest.mark.anyio
async def test_concurrent_streams_of_the_async_client_stay_apart(gateway, server):
    texts = [f"Answer number {number}." for number in range(40)]
    server.replies += map(Reply, texts)
    server.socket.listen(len(texts))
    got = []

    async def one(wire):
        async with client.chat.completions.stream(model=wire, messages=HELLO) as stream:
            got.append("".join([event.delta async for event in stream if event.type == "content.delta"]))

    async with gateway.client("AsyncOpenAI") as client, anyio.create_task_group() as tasks:
        for wire in list(MODELS) * 8:
            tasks.start_soon(one, wire)
    assert sorted(got) == sorted(texts)


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def test_a_character_in_two_events_and_a_call_without_arguments_arrive_whole(client, server):
    calls = [
        {"index": 0, "id": "a", "function": {"name": "read_"}},
        {"index": 0, "function": {"name": "file"}},
        {"index": 1, "id": "b", "function": {"name": "read_file", "arguments": READ[1]}},
    ]
    pieces = [
        chunk(content="a\ud83d"),
        chunk(content="\ude00 \ud83d"),
        *(chunk(tool_calls=[c]) for c in calls),
    ]
    server.replies.append(sse(*pieces, chunk("tool_calls"), "[DONE]"))
    message = ask(client, "chat", HELLO, streamed=True).message
    assert message.content == "a\U0001f600 \ufffd"
    assert [(c.function.name, c.function.arguments) for c in message.tool_calls] == [
        ("read_file", "{}"),
        READ,
    ]


@pytest.mark.parametrize("streamed", [False, True])
def test_a_refusal_is_not_a_normal_end_and_unknown_usage_is_not_zero(client, server, streamed):
    server.replies.append(sse(chunk(refusal="No."), chunk("stop"), "[DONE]"))
    more = {"stream": streamed, "stream_options": {"include_usage": True}}
    answer = client.chat.completions.create(model="chat", messages=HELLO, **more)
    *_, ending, last = answer if streamed else [answer, answer]
    assert (ending.choices[0].finish_reason, last.usage) == ("content_filter", None)


def test_two_messages_of_one_response_are_streamed_as_they_are_joined(client, server):
    texts = ["One.", "Two."]
    items = [{"type": "message", "content": [{"type": "output_text", "text": text}]} for text in texts]
    deltas = [
        {"type": "response.output_text.delta", "output_index": i, "delta": t} for i, t in enumerate(texts)
    ]
    server.replies.append(sse(*deltas, {"type": "response.completed", "response": {"output": items}}))
    assert ask(client, "responses", HELLO, streamed=True).message.content == "One.\n\nTwo."


def test_the_models_are_those_that_were_listed(client):
    assert [valid(model).id for model in client.models.list()] == [
        *MODELS,
        "impatient",
        "vllm/capped",
        "badkey",
    ]
    assert client.models.retrieve("vllm/capped").owned_by == "vllm"


def test_what_is_sent_fits_the_openapi_document(gateway, server):
    server.replies += [Reply(TEXT, [READ], "Hm.")] * 2
    request = {"model": "anthropic", "messages": HELLO, "tools": TOOLS}
    with httpx.Client(
        base_url=gateway.url, headers={"Authorization": f"Bearer {TOKEN}"}, trust_env=False
    ) as http:
        document = http.get(gateway.url.removesuffix("v1") + "openapi.json").json()
        found = [("ChatRequest", request), ("ModelList", http.get("/models").json())]
        found.append(("ChatCompletion", http.post("/chat/completions", json=request).json()))
        found.append(("ErrorResponse", http.post("/chat/completions", json={}).json()))
        stream = http.post("/chat/completions", json=request | {"stream": True})
    *events, last = filter(None, stream.text.splitlines())
    assert (stream.headers["content-type"], last) == ("text/event-stream", "data: [DONE]")
    found += [("ChatCompletionChunk", json.loads(event.removeprefix("data: "))) for event in events]
    for name, value in found:
        validator = Draft202012Validator(document | {"$ref": f"#/components/schemas/{name}"})
        validator.validate(value)
        assert not validator.is_valid({})
