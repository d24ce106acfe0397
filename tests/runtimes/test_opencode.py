"""What opencode's recordings do not hold: subagents, recoveries, long waits. The lines are model-written."""

from datetime import UTC, datetime

import pytest

from support.turns import play
from verilane.contracts.verdicts import Failure

pytestmark = pytest.mark.anyio


def call(route, body=None, answer=True, status=200):
    return {"call": {"route": route, "body": body}, "reply": {"status": status, "body": answer}}


def event(kind, session="s", **properties):
    return {"type": kind, "properties": {"sessionID": session, **properties}}


def message(**fields):
    return event("message.updated", info={"id": "m", "role": "assistant", **fields})


def not_found(hints):
    data = {"message": f"Model not found: p/a/b. Did you mean: {hints}?"}
    return event("session.error", error={"name": "UnknownError", "data": data})


def step(name, session="s"):
    tokens = {"input": 7, "output": 2, "reasoning": 1, "cache": {"read": 3, "write": 0}}
    part = {"type": "step-finish", "id": name, "reason": "stop", "cost": 0, "tokens": tokens}
    return event("message.part.updated", session, part=part)


PROMPT = {"model": {"providerID": "p", "modelID": "a/b"}, "parts": [{"type": "text", "text": "Go."}]}
OPEN = [
    "opencode server listening on http://127.0.0.1:1",
    call("GET /config", answer={}),
    {"type": "server.connected", "properties": {}},
    call("POST /session", {"title": "Verilane"}, {"id": "s"}),
    call("POST /session/s/prompt_async", PROMPT),
]
END = [message(finish="stop"), event("session.idle")]
OVERFLOW = event("session.error", error={"name": "ContextOverflowError"})


@pytest.mark.parametrize(
    ("lines", "failure"),
    [
        ([OVERFLOW, step("a"), *END], None),
        ([step("a"), OVERFLOW, *END], Failure.CONTEXT_OVERFLOW),
        (
            [event("session.error", "sub", error={"name": "APIError"}), event("session.idle", "sub"), *END],
            None,
        ),
        ([not_found("a/b, a/b-2"), event("session.idle")], Failure.AUTH),
        ([not_found("a/b-2"), event("session.idle")], Failure.PROVIDER_ERROR),
        ([message(), event("session.idle")], Failure.PROTOCOL_DRIFT),
        ([message(finish="tool-calls"), event("session.idle")], Failure.PROTOCOL_DRIFT),
        ([message(finish="content-filter"), event("session.idle")], Failure.PROVIDER_ERROR),
        ([event("permission.v2.asked"), *END], Failure.PROTOCOL_DRIFT),
    ],
    ids=range(9),
)
async def test_endings(lines, failure):
    outcome = (await play("opencode", [*OPEN, *lines], model="p/a/b")).outcome
    assert outcome.failure is failure, outcome.message


async def test_a_subagent_is_answered_and_counted_once():
    asked = event("permission.asked", "sub", id="../x", permission="bash", patterns=["ls"])
    answer = call("POST /permission/..%2Fx/reply", {"reply": "once"})
    lines = [*OPEN, asked, answer, step("a", "sub"), step("b"), step("b"), *END]
    outcome = (await play("opencode", lines, model="p/a/b")).outcome
    assert (outcome.failure, outcome.usage.output_tokens, outcome.usage.cost_usd) == (None, 6, None)


async def test_a_long_wait_is_a_spent_quota_even_in_mid_task():
    retry = event(
        "session.status", status={"type": "retry", "message": "Rate limit reached", "next": 4_102_444_800_000}
    )
    outcome = (await play("opencode", [*OPEN, message(), step("a"), retry], model="p/a/b")).outcome
    assert (outcome.failure, outcome.resets_at) == (Failure.USAGE_LIMIT, datetime(2100, 1, 1, tzinfo=UTC))


async def test_the_password_goes_only_to_loopback():
    replayed = await play("opencode", ["opencode server listening on http://127.0.0.1.example.com:1"])
    assert replayed.outcome.failure is Failure.PROTOCOL_DRIFT
    assert not any("call" in entry for entry in replayed.sent)


@pytest.mark.parametrize("order", [1, -1])
async def test_a_request_is_joined_with_its_calls_input_whichever_comes_first(asked, order):
    def part(status, **given):
        ids = {"id": "p", "sessionID": "s", "messageID": "m", "callID": "c"}
        state = {"status": status, "input": given}
        return event("message.part.updated", part={"type": "tool", "tool": "bash", "state": state, **ids})

    request = event("permission.asked", id="r", permission="bash", patterns=["ls"], tool={"callID": "c"})
    both = [part("running", command="ls", workdir="/etc"), request]
    answer = call("POST /permission/r/reply", {"reply": "once"})
    lines = [*OPEN, part("pending"), *both[::order], answer, *END]
    outcome = (await play("opencode", lines, model="p/a/b")).outcome
    assert (outcome.failure, asked) == (None, [(True, ["│ ls", "· workdir: /etc"])])
