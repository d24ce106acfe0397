"""A provider's answer, on each wire: the first byte of an input chooses which."""

import json

import anyio
import httpx

from fuzz import target
from fuzz.inputs import chunks
from verilane.native.providers.faults import CallError
from verilane.native.providers.transport import _consume
from verilane.native.providers.wires import WIRES

_NAMES = ["chat", "responses", "anthropic", "gemini", "workers-ai"]


def served():
    from support import model_server as server

    reply = server.Reply("Done é", [("read_file", '{"path": "a"}')], "Hm")
    makers = (server._chat, server._responses, server._anthropic, server._gemini, server._workers)
    found = []
    for index, make in enumerate(makers):
        whole, events, ending = make(reply, 1)
        found += [
            b"%d%s" % (index, text.encode())
            for text in (json.dumps(whole), server.sse(*events, *ending).body)
        ]
    return found


async def _answer(wire, pieces):
    async def body():
        for piece in pieces:
            yield piece

    reader = wire.reader()
    try:
        await _consume(httpx.Response(200, content=body()), reader, lambda: None)
        return reader.answer()
    except (CallError, LookupError, TypeError, AttributeError, ValueError):  # What `Reader` declares.
        return None


@target(served, [b"data: [DONE]\n\n", b"\r\n", b"\xef\xbb\xbf", b'"error"'], json_lines=True)
def answers(data):
    wire, data = WIRES[_NAMES[(sum(data[:1]) - ord("0")) % len(_NAMES)]], data[1:]

    async def both():
        return await _answer(wire, [data]), await _answer(wire, chunks(data))

    answer, in_pieces = anyio.run(both)
    assert repr(answer) == repr(in_pieces)
    if answer:
        texts = [
            answer.text,
            answer.thought,
            *(text for call in answer.calls for text in vars(call).values()),
        ]
        assert all(isinstance(text, str) for text in texts), answer
        assert all(isinstance(part, dict) for part in answer.parts), answer
