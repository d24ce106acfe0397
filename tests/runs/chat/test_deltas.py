"""Streamed text: what is shown, and what never is."""

from pathlib import Path

import pytest

from support.chats import of_type, talking
from support.model_calls import MODELS
from support.model_server import ModelServer, Reply
from support.scenarios import recording_path
from verilane.contracts.events import AgentDelta, AgentMessage
from verilane.contracts.messages import Message
from verilane.native.providers import open_model
from verilane.native.providers.pieces import pieces_to
from verilane.policy.secrets import Secrets
from verilane.runs.deltas import Deltas
from verilane.runtimes.registry import find_runtime
from verilane.runtimes.replay import load_recording, replay

PHRASE = "correct horse battery staple"
BODY = "Zm9vYmFy" * 5


def shown(events):
    text = ""
    for event in filter(None, events):
        text = ("" if event.restart else text) + event.text
    return text


def through(pieces):
    deltas = Deltas(Secrets([("DB_PASSWORD", PHRASE)]))
    return shown([deltas.admit(AgentDelta.model_construct(text=piece)) for piece in pieces])


@pytest.mark.parametrize(
    ("label", "secret"),
    [
        ("", "ghp_" + "a1B2" * 9),
        ("", PHRASE),
        ("aws_secret_access_key = ", BODY),
        ("", f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}\n{BODY}\n"),
    ],
)
def test_no_part_of_a_secret_is_shown_wherever_it_is_split(label, secret):
    text = f"It is {label}{secret} as you see. "
    for pieces in [list(text), *([text[:at], text[at:]] for at in range(len(text)))]:
        assert f"It is {label}".startswith(through(pieces))
    assert through(list(text)) == f"It is {label}"


def test_other_text_comes_through_word_by_word():
    assert through("The correct horse won. ") == "The correct horse won. "
    assert through(["这是", "答案"]) == "这是答案"
    assert through(["a \ud83d", "\ude00 b"]) == "a \N{GRINNING FACE} "
    assert len(through(["word "] * 20_000)) == 64_000


def test_the_next_message_streams_again_after_a_secret():
    deltas = Deltas(Secrets())
    assert deltas.admit(AgentDelta(text="-----BEGIN x ")) is None
    deltas.saw(AgentMessage(text="x"))
    assert deltas.admit(AgentDelta(text="Next ")).text == "Next "


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("wire", MODELS)
async def test_every_wire_streams_and_a_retry_takes_its_text_back(wire):
    async def at_once(seconds):
        pass

    events = []
    with ModelServer(Reply("First try. ", cut="dropped"), Reply("Second try. ", thought="Hm.")) as server:
        opened = open_model(MODELS[wire], fallback=None, environ=server.environ, emit=id, sleep=at_once)
        async with opened as model:
            with pieces_to(events.append):
                await model.complete("", [Message(role="user", text="Go.")], [])
    assert "".join(each.text for each in events) == "First try. Second try. "
    assert shown(events) == "Second try. "


@pytest.mark.anyio
@pytest.mark.parametrize(
    "name", ["claude-agent-acp", "gemini", "omp", "opencode", "opencode-acp", "pi", "qwen"]
)
async def test_the_pieces_in_a_recorded_stream_add_up_to_its_message(name):
    runtime = find_runtime(name)
    (entries,) = load_recording(recording_path(name, runtime.tested_versions[0], "gave-up"))
    events = (await replay(runtime, entries, streams=True)).events
    assert shown(of_type(events, "agent.delta")) == of_type(events, "agent.message")[-1].text


@pytest.mark.real
@pytest.mark.anyio
async def test_pieces_are_not_stored_and_the_key_is_in_no_event(repo):
    with ModelServer() as server:
        key = server.environ["OPENAI_API_KEY"]
        server.replies += [Reply("It subtracts, you see."), Reply(f"Use {key} now.")]
        async with talking(repo, f"native:{MODELS['chat']}", env=server.environ) as chat:
            first = await chat.send("Why?")
            assert shown(of_type(chat.events, "agent.delta")) == "It subtracts, you "
            await chat.send("Which key?")
    assert shown(of_type(chat.events, "agent.delta")) == "It subtracts, you Use "
    assert of_type(chat.events, "agent.message")[-1].text == "Use [redacted] now."
    assert "agent.delta" not in Path(first.run_dir, "events.jsonl").read_text()
    assert "Nobody can answer" not in str(server.bodies)
    assert [each["role"] for each in server.bodies[-1]["messages"]] == ["system", "user", "assistant", "user"]
