"""What a client is told when something fails, and what neither side may learn."""

import hashlib
import json
import socket
import time

import httpx
import pytest

from support.gateways import TOKEN, running
from support.model_calls import MODELS
from support.model_server import KEY, Raw, Reply, sse
from verilane.service.gateway.app import MAX_BODY

pytestmark = pytest.mark.slow
every_wire = pytest.mark.parametrize("wire", MODELS)

HELLO = [{"role": "user", "content": "Hello."}]
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def failure(client, model="chat", **more):
    from openai import APIStatusError

    with pytest.raises(APIStatusError) as caught:
        client.chat.completions.create(model=model, messages=HELLO, **more)
    return caught.value


def said(message):
    return {"error": {"message": message}}


FAULTS = [
    (
        Raw(429, said("Slow down."), {"Retry-After": "6.5"}),
        "RateLimitError 429 rate_limit_exceeded",
        "7",
        None,
    ),
    (Raw(429, said("Slow down.")), "RateLimitError 429 rate_limit_exceeded", "1", None),
    (
        Raw(400, said("Your credit balance is too low.")),
        "RateLimitError 429 insufficient_quota",
        None,
        "false",
    ),
    (Raw(400, said("The prompt is too long.")), "BadRequestError 400 context_length_exceeded", None, None),
    (Raw(400, said(f"`top_p` is deprecated, {KEY}.")), "BadRequestError 400 provider_refused", None, None),
    (Raw(401, said(f"Bad key {KEY[:12]}***")), "InternalServerError 502 provider_auth", None, "false"),
    (Raw(404, said("No such model.")), "InternalServerError 502 provider_error", None, "false"),
    (
        Raw(529, said(f"Busy, {KEY}."), {"Retry-After": "2"}),
        "InternalServerError 502 provider_error",
        "2",
        None,
    ),
    (Raw(504, "<title>Late</title>"), "InternalServerError 504 provider_timeout", None, None),
    (Raw(200, "{}"), "InternalServerError 502 provider_error", None, None),
]


@every_wire
@pytest.mark.parametrize("stream", [False, True])
def test_a_failure_before_the_first_piece_has_its_own_status(client, server, wire, stream):
    for reply, expected, wait, again in FAULTS:
        server.replies.append(reply)
        error = failure(client, wire, stream=stream)
        headers = error.response.headers
        assert f"{type(error).__name__} {error.status_code} {error.code}" == expected
        assert (headers.get("retry-after"), headers.get("x-should-retry")) == (wait, again)
        assert KEY[:12] not in error.response.text and server.url not in error.response.text
    assert len(server.seen) == len(FAULTS)


def test_the_client_repeats_what_may_pass_and_not_a_refused_key(gateway, server):
    server.replies += [Raw(429, headers={"Retry-After": "0"}), Reply("Fine.")]
    with gateway.client(max_retries=2) as client:
        assert (
            client.chat.completions.create(model="chat", messages=HELLO).choices[0].message.content == "Fine."
        )
        error = failure(client, "badkey")
    assert (error.code, len(server.seen)) == ("provider_auth", 3) and "a-key-that" not in error.response.text


def test_a_silent_provider_is_a_timeout(client, server):
    server.replies.append(Reply(cut="silent"))
    error = failure(client, "impatient", stream=True)
    assert (error.status_code, error.code) == (504, "provider_timeout")


def broken_stream(client, wire):
    from openai import APIError

    choices = []
    with pytest.raises(APIError) as caught:
        for chunk in client.chat.completions.create(model=wire, messages=HELLO, stream=True):
            choices += chunk.choices
    assert not any(choice.finish_reason for choice in choices)
    return "".join(choice.delta.content or "" for choice in choices), caught.value.code


@every_wire
@pytest.mark.parametrize("cut", ["clean", "dropped", "error"])
def test_a_failure_in_a_stream_is_an_error_and_repeats_nothing(client, server, wire, cut):
    server.replies += [Reply("Half", cut=cut), Reply("Half", cut=cut)]
    assert broken_stream(client, wire) == ("Half", "provider_error")
    assert failure(client, wire).status_code == 502 and len(server.seen) == 2


def test_a_request_is_sent_again_without_an_option_only_before_the_first_piece(client, server):
    refused = {"error": {"message": "Unknown field stream_options", "code": 400}}
    server.replies += [
        sse(refused),
        Reply("Fine."),
        sse({"choices": [{"delta": {"content": "Half"}}]}, refused),
    ]
    chunks = client.chat.completions.create(model="chat", messages=HELLO, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Fine."
    assert broken_stream(client, "chat") == ("Half", "provider_error")
    assert ["stream_options" in body for body in server.bodies] == [True, False, True]


@every_wire
def test_a_client_that_leaves_a_stream_ends_the_provider_s_call(client, gateway, server, wire):
    server.replies.append(Reply("Half", cut="held"))
    with client.chat.completions.create(model=wire, messages=HELLO, stream=True) as stream:
        next(stream)
    assert server.hung_up.acquire(timeout=60)
    assert gateway.logged(request_id=stream.response.headers["x-request-id"])["error"] == "client_left"


def test_a_client_that_leaves_before_any_answer_ends_it_too(gateway, server):
    server.replies.append(Reply("Half", cut="held"))
    body = json.dumps({"model": "chat", "messages": HELLO})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(gateway.url).port)) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        for _ in range(6000):
            if server.seen:
                break
            time.sleep(0.01)
    assert server.hung_up.acquire(timeout=60)
    assert gateway.logged(status=None)["error"] == "client_left"


@pytest.mark.parametrize(
    "model", [MODELS["anthropic"], "ollama/x", "scripted/steps.yaml", "claude", "@default"]
)
def test_only_a_listed_name_is_served(client, server, model):
    error = failure(client, model)
    assert (type(error).__name__, error.code, error.param) == ("NotFoundError", "model_not_found", "model")
    assert not server.seen


@every_wire
def test_no_header_crosses_in_either_direction(client, server, wire):
    server.replies.append(Raw(429, said("No."), {"X-Theirs": "theirs", "Retry-After": "1"}))
    error = failure(client, wire, extra_headers={"X-Ours": "ours", "OpenAI-Organization": "ours"})
    assert "x-theirs" not in error.response.headers
    assert not any(word in repr(server.seen) for word in (TOKEN, "ours", "stainless"))


def test_the_guard_answers_in_openai_s_shape(gateway, server):
    with gateway.client(api_key="not-the-gateway-s-token") as client:
        assert type(failure(client)).__name__ == "AuthenticationError"
    with httpx.Client(base_url=gateway.url, trust_env=False) as http:
        answers = [
            http.get("/models"),
            http.get("/nothing"),
            http.get("/models", headers=BEARER | {"Host": "elsewhere.example"}),
            http.get("/models", headers=BEARER | {"Origin": "https://elsewhere.example"}),
            http.post("/responses", headers=BEARER),
            http.get("/chat/completions", headers=BEARER),
            http.post("/chat/completions", headers=BEARER, content=b" " * (MAX_BODY + 1)),
        ]
    assert [answer.status_code for answer in answers] == [401, 401, 403, 403, 404, 405, 413]
    for answer in answers:
        error = answer.json()["error"]
        assert error.keys() == {"message", "type", "param", "code"}
        assert gateway.logged(request_id=answer.headers["x-request-id"])["error"] == error["code"]
    assert not server.seen


def test_the_limit_the_log_and_the_end_of_a_gateway(server, tmp_path):
    from openai import APIError

    server.replies += [Reply("Secret answer.", cut="held"), Raw(400, said("Secret complaint."))]
    with (
        running(tmp_path, f"m={MODELS['anthropic']}", "--max-requests", "1", env=server.environ) as gateway,
        gateway.client() as client,
    ):
        secret = {"model": "m", "messages": [{"role": "user", "content": "Secret."}], "user": "Secret"}
        first = client.chat.completions.create(**secret, stream=True)
        busy = failure(client, "m")
        assert (busy.status_code, busy.code, busy.response.headers["retry-after"]) == (
            429,
            "gateway_busy",
            "1",
        )
        server.release.set()
        assert list(first)[-1].choices[0].finish_reason == "stop"
        lines = [gateway.logged(), gateway.logged()]
        assert (failure(client, "m").status_code, failure(client, "Secret").status_code) == (400, 404)
        server.release.clear()
        server.replies.append(Reply("Half", cut="held"))
        last = client.chat.completions.create(**secret, stream=True)
        code, rest = gateway.stop()
        with pytest.raises(APIError, match="The gateway is stopping"):
            list(last)
    lines += map(json.loads, rest)
    errors = ["gateway_busy", None, "provider_refused", "model_not_found", "gateway_stopping"]
    assert (code, [line["error"] for line in lines]) == (0, errors)
    assert (lines[1]["model"], lines[1]["output_tokens"], lines[1]["cost_estimated"]) == ("m", 50, True)
    assert lines[1]["user"] == hashlib.sha256(b"Secret").hexdigest()[:16]
    assert not any(word in repr(lines) for word in ("Secret", KEY, TOKEN))
