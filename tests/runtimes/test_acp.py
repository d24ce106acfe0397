"""The ACP client: against the official SDK, and against agents that misbehave."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from support.command import CALC, CHECK, verilane
from support.repos import write
from support.turns import all_but_forbidden, copy_into_sandbox, json_sent, play, take_turns
from verilane.contracts.agent import Outcome, Usage
from verilane.contracts.errors import UsageError
from verilane.contracts.verdicts import Failure
from verilane.host.backends import select_backend
from verilane.host.places import config_dir
from verilane.runtimes.registry import find_runtime
from verilane.runtimes.turn import Turn

pytestmark = pytest.mark.anyio


def configure(**runtimes):
    write(config_dir(), {"config.yaml": json.dumps({"runtimes": runtimes})})


@pytest.fixture
def home(tmp_path):
    (home := tmp_path / "home").mkdir()
    agent = shutil.copy(Path(__file__).parents[1] / "support/acp_agent.py", home)
    configure(mine={"command": [sys.executable, agent], "state": ["~/.sdk-agent"]})
    return home


@pytest.mark.slow
def test_an_agent_in_the_users_config_runs_in_the_sandbox(home, make_repo):
    repo = make_repo(CALC)
    options = ["-r", "mine:large", "--check", CHECK, "--json"]
    done = verilane("run", "calc.py", *options, cwd=repo.root, env={"HOME": str(home)})
    assert done.ending == (0, "verified", "verified"), done.err
    (attempt,) = done.json["attempts"]
    assert (attempt["version"], attempt["message"]) == ("3.2.1", "large id-allow_once -32601 ")
    assert (done.json["usage"]["input_tokens"], done.json["usage"]["cost_usd"]) == (70, None)
    assert (home / ".sdk-agent/session").exists()


@pytest.mark.slow
async def test_a_follow_up_skips_the_history_and_asks_the_approver(home, make_repo, tmp_path):
    environ = {"PATH": "/usr/bin:/bin", "HOME": str(home)}
    sandbox = copy_into_sandbox(await select_backend("none"), make_repo({}).root, tmp_path, environ)
    turn = Turn("good forbidden", resume=Outcome(conversation_id="s1"), approve=all_but_forbidden)
    (taken,) = await take_turns(find_runtime("mine"), [turn], sandbox, environ)
    assert (taken.outcome.failure, taken.outcome.message) == (
        None,
        "small id-allow_once id-reject_once -32601 ",
    )
    decided = [
        (each.permission.effect, each.permission.paths, each.allowed) for each in taken.of("approval.decided")
    ]
    assert decided == [("modify", ["good"], True), ("modify", ["forbidden"], False)]
    assert [event.ok for event in taken.of("tool.finished")] == [True, False]


@pytest.mark.parametrize(
    ("runtimes", "words"),
    [
        ({"codex": {"command": ["x"]}}, "built in"),
        ({"a,b": {"command": ["x"]}}, "lower-case"),
        ({"mine": {"command": []}}, "command"),
        ({"mine": {"command": ["./agent"]}}, "absolute path"),
        ({"mine": {"command": ["x"], "state": ["relative"]}}, "state"),
        ({"mine": {"command": ["x"], "repository_settings": ["../up"]}}, "inside the repository"),
        ({"mine": {"command": ["x"], "protocol": "smoke"}}, "Unknown protocol"),
    ],
)
def test_a_bad_runtime_is_refused(runtimes, words):
    configure(**runtimes)
    with pytest.raises(UsageError, match=words):
        find_runtime("mine")


def reply(number, result):
    return {"jsonrpc": "2.0", "id": number, "result": result}


def refusal(number, code, message, **more):
    return {"jsonrpc": "2.0", "id": number, "error": {"code": code, "message": message, **more}}


def update(kind, session="s", **fields):
    return {
        "method": "session/update",
        "params": {"sessionId": session, "update": {"sessionUpdate": kind, **fields}},
    }


def chunk(text, kind="agent_message_chunk", **more):
    return update(kind, content={"type": "text", "text": text}, **more)


HELLO = reply(1, {"protocolVersion": 1})
OPEN = [HELLO, reply(2, {"sessionId": "s"})]
END = reply(3, {"stopReason": "end_turn"})
DRIFT = Failure.PROTOCOL_DRIFT
THROTTLED = chunk("[Retry 1/10] status 429. Retrying in 6s...", "agent_thought_chunk")


@pytest.mark.parametrize(
    ("lines", "failure", "words"),
    [
        (
            [*OPEN, "a banner", update("plan", entries=[]), {"method": "_x/y"}, chunk("a"), chunk("b"), END],
            None,
            "ab",
        ),
        ([*OPEN, chunk("No.\nGIVE"), chunk("_UP: too hard"), END], Failure.GAVE_UP, "too hard"),
        ([*OPEN, chunk("Done."), chunk("\nGIVE_UP: a subagent", session="other"), END], None, "Done."),
        ([*OPEN, chunk("Begun."), THROTTLED, THROTTLED, THROTTLED, END], None, "Begun."),
        ([*OPEN, THROTTLED, THROTTLED], Failure.USAGE_LIMIT, "429"),
        ([reply(1, {"protocolVersion": 99})], DRIFT, "version 99"),
        ([HELLO, reply(2, {})], DRIFT, "sessionId"),
        ([HELLO, refusal(2, -32601, "Method not found")], DRIFT, "session/new"),
        ([HELLO, refusal(2, -32000, "Who are you?")], Failure.AUTH, "Who are you"),
        ([*OPEN, refusal(3, -32603, "Internal", data={"details": "401 no"})], Failure.AUTH, "401 no"),
        ([*OPEN, refusal(3, -32000, "Credit balance is too low")], Failure.USAGE_LIMIT, "Credit"),
        ([*OPEN, refusal(None, 500, "Overloaded")], Failure.PROVIDER_ERROR, "Overloaded"),
        ([*OPEN, update("novel"), END], DRIFT, "list `session/update/novel`"),
        ([*OPEN, update("tool_call", toolCallId="t", status="exploded"), END], DRIFT, "status"),
        ([*OPEN, reply(3, {"stopReason": "bored"})], DRIFT, "stopReason"),
        ([*OPEN, reply(3, {"stopReason": "max_tokens"})], Failure.CONTEXT_OVERFLOW, "limit"),
        ([*OPEN, reply(3, {"stopReason": "cancelled"})], Failure.PROVIDER_ERROR, "cancelled"),
        ([*OPEN, reply(9, {"stopReason": "end_turn"})], DRIFT, "not open"),
        ([*OPEN, {**END, **refusal(3, 500, "both")}], DRIFT, "schema"),
        ([*OPEN, END, refusal(3, 500, "late")], DRIFT, "after its turn"),
        ([*OPEN, chunk("Done.")], DRIFT, "before the event that ends"),
    ],
    ids=range(21),
)
async def test_endings(lines, failure, words):
    outcome = (await play("gemini", lines)).outcome
    assert outcome.failure is failure, outcome.message
    assert words in outcome.message


async def test_a_silent_turn_is_explained_by_stderr():
    assert (await play("gemini", [*OPEN, END], stderr="Error: 401 bad key")).outcome.failure is Failure.AUTH
    assert (await play("gemini", [*OPEN, chunk("Hi"), END], stderr="Error: 401")).outcome.failure is None
    odd = await play("gemini", [*OPEN, END], stderr="something odd")
    assert odd.outcome.failure is None
    assert "something odd" in odd.events[-1].text


async def test_a_refusal_never_picks_an_option_that_allows():
    params = {"toolCall": {"toolCallId": "t"}, "options": [{"optionId": "yes", "kind": "allow_once"}]}
    asked = {"id": "r", "method": "session/request_permission", "params": params}
    replayed = await play("gemini", [*OPEN, asked, END], asks=True, allowed=[False])
    assert json_sent(replayed)[-1]["result"] == {"outcome": {"outcome": "cancelled"}}


async def test_no_prompt_is_sent_to_a_model_that_was_not_chosen():
    hosted = reply(2, {"sessionId": "s", "configOptions": [{"id": "model", "currentValue": "opencode/free"}]})
    for model, lines, failure in (
        (None, [HELLO, hosted], Failure.AUTH),
        (None, OPEN, DRIFT),
        ("a/b", [HELLO, hosted, refusal(3, -32602, "No such model")], Failure.PROVIDER_ERROR),
    ):
        replayed = await play("opencode-acp", lines, model=model)
        assert replayed.outcome.failure is failure
        assert "session/prompt" not in str(replayed.sent)


@pytest.mark.parametrize(
    ("reported", "fresh", "output"),
    [
        ({"inputTokens": 100, "outputTokens": 20, "totalTokens": 120}, 70, 20),
        ({"inputTokens": 70, "outputTokens": 20, "totalTokens": 120}, 70, 20),
        ({"inputTokens": 100, "outputTokens": 20, "thoughtTokens": 5, "totalTokens": 125}, 70, 25),
        ({"inputTokens": 100, "outputTokens": 25, "thoughtTokens": 5, "totalTokens": 125}, 70, 25),
        ({"inputTokens": 70, "outputTokens": 20, "thoughtTokens": 5, "totalTokens": 125}, 70, 25),
    ],
)
async def test_tokens_mean_the_same_for_every_agent(reported, fresh, output):
    free = update("usage_update", cost={"amount": 0, "currency": "USD"})
    end = reply(3, {"stopReason": "end_turn", "usage": {**reported, "cachedReadTokens": 30}})
    usage = (await play("gemini", [*OPEN, free, end])).outcome.usage
    assert usage == Usage(input_tokens=fresh, cache_read_tokens=30, output_tokens=output)


async def test_each_model_calls_tokens_are_counted_once():
    call = {"totalTokens": 125, "inputTokens": 100, "cachedReadTokens": 30, "outputTokens": 25}
    text = {"type": "text", "text": "Done."}
    lines = [
        update("usage_update", cost={"amount": 0.5, "currency": "USD"}),
        update("token_usage", usage={**call, "thoughtTokens": 5}),
        update("token_usage", usage={"totalTokens": 9, "inputTokens": None}),
        {"jsonrpc": "2.0", "method": "quota/status_update", "params": {"pools": []}},
        update("agent_message_chunk", content=text, _meta={"usage": call}),
        update("token_usage", usage=call),
    ]
    outcome = (await play("gemini", [*OPEN, *lines, reply(3, {"stopReason": "end_turn"})])).outcome
    assert outcome.failure is None
    assert outcome.usage == Usage(input_tokens=140, cache_read_tokens=60, output_tokens=50, cost_usd=0.5)
