"""What we send, and what the test server answers, in the types of each vendor's own SDK."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.model_calls import MODELS, READ, TASK, TOOLS, UNTIDY, calling, configure, results
from support.model_server import Reply
from support.needs import missing
from verilane.contracts.messages import Controls, JsonFormat
from verilane.native.providers.vendors import BUILT_IN
from verilane.native.providers.wires import WIRES
from verilane.service.gateway.models import open_models
from verilane.service.gateway.translation import Ask

pytestmark = [pytest.mark.real, pytest.mark.anyio]

REQUESTS = {
    "chat": "openai.types.chat.completion_create_params.CompletionCreateParamsStreaming",
    "responses": "openai.types.responses.response_create_params.ResponseCreateParamsStreaming",
    "anthropic": "anthropic.types.message_create_params.MessageCreateParamsStreaming",
    "workers-ai": "cloudflare.types.ai.ai_run_params.Messages",
}
EVENTS = {
    "chat": "openai.types.chat.ChatCompletionChunk",
    "responses": "openai.types.responses.ResponseStreamEvent",
    "anthropic": "anthropic.types.RawMessageStreamEvent",
    "gemini": "google.genai.types.GenerateContentResponse",
}
GEMINI = {
    "systemInstruction": "Content",
    "contents": "Content",
    "tools": "Tool",
    "generationConfig": "GenerationConfig",
    "toolConfig": "ToolConfig",
}
CONTROLS = [
    *({name: 0.5} for name in ("temperature", "top_p", "frequency_penalty", "presence_penalty")),
    *({"effort": effort} for effort in ("none", "minimal", "xhigh", "max")),
    *(
        {"tool_choice": choice, "parallel_calls": many}
        for choice in ("auto", "none", "required")
        for many in (True, False)
    ),
    {"tool_choice": "required", "tool": "read_file"},
    {"format": JsonFormat()},
    {"format": JsonFormat(json_schema={"type": "object"}, name="n", description="D.", strict=True)},
    {"max_output_tokens": 9, "user": "u", "cache_key": "k"},
    {"seed": 1},
    {"stop": ["x"]},
    {"verbosity": "low"},
]


async def send_controls(wire, server):
    """Each one that the wire can say."""
    served = open_models([MODELS[wire]], server.environ, "token")[MODELS[wire]]
    strict = [tool.model_copy(update={"strict": True}) for tool in TOOLS]
    for fields, tools in [*((fields, TOOLS) for fields in CONTROLS), ({}, strict)]:
        dropped_by_the_sdk = wire == "anthropic" and fields.keys() & {"temperature", "top_p"}
        if not (dropped_by_the_sdk or any(WIRES[wire].lacks(Controls(**fields), tools))):
            server.replies.append(Reply("Done."))
            await served.answer(Ask("", [TASK], tools, Controls(**fields)))
    await served.aclose()


def typed(wire, body):
    if wire == "gemini":
        listed = {name: value if isinstance(value, list) else [value] for name, value in body.items()}
        return [(f"google.genai.types.{GEMINI[name]}", each) for name in body for each in listed[name]]
    if wire == "workers-ai":
        # The SDK has no fields for calls in a history. Cloudflare's workers-ai-provider sends OpenAI's.
        messages = [{name: each[name] for name in ("role", "content")} for each in body["messages"]]
        body = {**body, "account_id": "a", "messages": messages}
        # Nor has it any for the rest of JSON Schema.
        for schema in (tool["function"]["parameters"] for tool in body.get("tools", [])):
            schema.pop("additionalProperties")
    return [(REQUESTS[wire], body)]


async def test_every_request_and_event_has_the_vendor_s_type(server):
    uv = shutil.which("uv") or missing("uv")
    cases = []
    for options in ({}, {"reasoning": "high", "max_output_tokens": 900}):
        configure(providers={vendor.name: options for vendor in BUILT_IN})
        for wire in MODELS:
            del server.seen[:], server.streamed[:]
            # OpenAI's Chat has no reasoning text. Other servers add it, and get their own field back.
            thought = "" if wire == "chat" else "Hm."
            server.replies += [Reply("Look.", [READ, READ], thought)] + [Reply("Done.", length=True)] * 3
            async with calling(wire, server.environ) as caller:
                await caller.ask(TASK, *results(await caller.ask()))
                for tools in (TOOLS, []):
                    await caller.ask(*UNTIDY, tools=tools)
            await send_controls(wire, server)
            cases += [case for body in server.bodies for case in typed(wire, body)]
            events = [event for _, events in server.streamed for event in events if wire in EVENTS]
            cases += [(EVENTS[wire], event) for event in events if event not in ("[DONE]", {"type": "ping"})]
    # The checker must be able to fail, on each type and deep inside it.
    spoiled = [
        (name, json.loads(json.dumps(value).replace('"role"', '"rolle"')))
        for name, value in dict(cases).items()
        if name not in EVENTS.values() and '"role"' in json.dumps(value)
    ]
    command = [uv, "run", "--quiet", "--python", sys.executable, Path(__file__).with_name("sdk_types.py")]
    done = subprocess.run(
        command, input=json.dumps(cases + spoiled), capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    faults = json.loads(done.stdout)
    assert (
        sorted({f"{name}: {fault}" for (name, _), fault in zip(cases, faults, strict=False) if fault}) == []
    )
    assert len(spoiled) == len(MODELS) and all(faults[len(cases) :])
