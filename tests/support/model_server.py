"""A loopback model server that speaks all five wires, plays faults, and refuses what the real APIs refuse.

Its rules are the documented ones that a type cannot express: pairing, order, signatures and limits.
"""

import json
import re
import select
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "key-for-the-model-server"
SIGNATURE = "c2lnbmVkIGJ5IA"
FRESH, CACHED, OUTPUT = 700, 300, 50


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)
    """Pairs of a name and its arguments as text."""
    thought: str = ""
    length: bool = False
    plain: bool = False
    """One JSON document, though a stream was asked for."""
    cut: str | None = None
    """Before its ending the stream stops `clean`, is `dropped`, goes `silent`, sends only `heartbeats`,
    or has an `error`. A `held` one ends once the server's `release` is set."""


@dataclass
class Raw:
    status: int = 200
    body: object = ""
    headers: dict = field(default_factory=dict)


def sse(*events):
    """A reply of these very events."""
    return Raw(body="".join(map(_frame, events)), headers={"Content-Type": "text/event-stream"})


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict | None
    port: int


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def _chat(reply, n):
    calls = [
        {"id": f"call_{n}_{i}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for i, (name, arguments) in enumerate(reply.calls)
    ]
    reason = "length" if reply.length else "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": FRESH + CACHED, "completion_tokens": OUTPUT, "total_tokens": 1050}
    usage["prompt_tokens_details"] = {"cached_tokens": CACHED}
    head = {"id": f"chatcmpl-{n}", "created": 1, "model": "m", "object": "chat.completion.chunk"}
    message = {"role": "assistant", "content": reply.text or None, "tool_calls": calls}
    message |= {"reasoning_content": reply.thought} if reply.thought else {}
    whole = {**head, "usage": usage, "choices": [{"index": 0, "message": message, "finish_reason": reason}]}
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": piece} for piece in _halves(reply.thought)]
    deltas += [{"content": piece} for piece in _halves(reply.text)]
    for i, call in enumerate(calls):
        deltas.append(
            {"tool_calls": [{**call, "index": i, "function": {**call["function"], "arguments": ""}}]}
        )
        pieces = _halves(call["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": i, "function": {"arguments": piece}}]} for piece in pieces]
    events = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    last = {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
    return whole, events, [last, {**head, "choices": [], "usage": usage}, "[DONE]"]


def _responses(reply, n):
    items = []
    if reply.thought:
        summary = [{"type": "summary_text", "text": reply.thought}]
        items.append({"type": "reasoning", "id": f"rs_{n}", "summary": summary})
        items[0]["encrypted_content"] = f"{SIGNATURE}rs"
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        item = {"type": "message", "id": f"msg_{n}", "role": "assistant", "status": "completed"}
        items.append({**item, "content": content, "phase": "commentary"})
    for i, (name, arguments) in enumerate(reply.calls):
        item = {"type": "function_call", "id": f"fc_{n}_{i}", "call_id": f"call_{n}_{i}"}
        items.append({**item, "name": name, "arguments": arguments, "status": "completed"})
    usage = {"input_tokens": FRESH + CACHED, "output_tokens": OUTPUT, "total_tokens": 1050}
    usage["input_tokens_details"] = {"cached_tokens": CACHED, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 10}
    whole = {"id": f"resp_{n}", "object": "response", "created_at": 1, "model": "m", "output": items}
    whole |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "error": None, "usage": usage}
    whole["status"] = "incomplete" if reply.length else "completed"
    whole["incomplete_details"] = {"reason": "max_output_tokens"} if reply.length else None
    whole["access_programs"] = None
    events = [{"type": "response.created", "response": {**whole, "status": "in_progress", "output": []}}]
    place = {"item_id": f"msg_{n}", "output_index": int(bool(reply.thought)), "content_index": 0}
    events += [
        {"type": "response.output_text.delta", **place, "delta": piece, "logprobs": []}
        for piece in _halves(reply.text)
        if piece
    ]
    for i, item in enumerate(items):
        if item["type"] == "function_call":
            begun = {**item, "arguments": "", "status": "in_progress"}
            events.append({"type": "response.output_item.added", "output_index": i, "item": begun})
            more = {
                "type": "response.function_call_arguments.delta",
                "item_id": item["id"],
                "output_index": i,
            }
            events += [{**more, "delta": piece} for piece in _halves(item["arguments"])]
    events += [
        {"type": "response.output_item.done", "output_index": i, "item": x} for i, x in enumerate(items)
    ]
    events.append({"type": f"response.{whole['status']}", "response": whole})
    events = [{**event, "sequence_number": i} for i, event in enumerate(events)]
    return whole, events[:-1], events[-1:]


def _anthropic(reply, n):
    blocks = []
    if reply.thought:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _halves(reply.thought)]
        deltas.append({"type": "signature_delta", "signature": f"{SIGNATURE}an"})
        block = {"type": "thinking", "thinking": reply.thought, "signature": f"{SIGNATURE}an"}
        blocks.append((block, {"thinking": "", "signature": ""}, deltas))
    if reply.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in _halves(reply.text)]
        blocks.append(({"type": "text", "text": reply.text}, {"text": ""}, deltas))
    for i, (name, arguments) in enumerate(reply.calls):
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ["", *_halves(arguments)]]
        block = {"type": "tool_use", "id": f"toolu_{n}_{i}", "name": name, "input": _loose(arguments)}
        blocks.append((block, {"input": {}}, deltas))
    reason = "max_tokens" if reply.length else "tool_use" if reply.calls else "end_turn"
    usage = {"input_tokens": FRESH, "cache_read_input_tokens": CACHED, "output_tokens": OUTPUT}
    whole = {"id": f"msg_{n}", "type": "message", "role": "assistant", "model": "m", "usage": usage}
    whole |= {"content": [block for block, _, _ in blocks], "stop_reason": reason}
    begun = {**whole, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
    for i, (block, empty, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": i, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": i, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": i})
    final = {"input_tokens": None, "output_tokens": OUTPUT}
    last = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": final}
    return whole, events, [last, {"type": "message_stop"}]


def _gemini(reply, n):
    parts = [{"text": piece, "thought": True} for piece in _halves(reply.thought)]
    parts += [{"text": piece} for piece in _halves(reply.text)]
    calls = [{"functionCall": {"name": name, "args": _loose(arguments)}} for name, arguments in reply.calls]
    parts += calls
    (calls[0] if calls else parts[-1])["thoughtSignature"] = f"{SIGNATURE}ge"
    usage = {"promptTokenCount": FRESH + CACHED, "cachedContentTokenCount": CACHED}
    usage |= {"candidatesTokenCount": OUTPUT - 10, "thoughtsTokenCount": 10}

    def chunk(parts, **more):
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, **more}],
            "usageMetadata": usage,
        }

    reason = "MAX_TOKENS" if reply.length else "STOP"
    ending = chunk([{"text": ""}], finishReason=reason)
    return chunk(parts, finishReason=reason), [chunk([part]) for part in parts], [ending]


def _workers(reply, n):
    calls = [{"name": name, "arguments": _loose(arguments)} for name, arguments in reply.calls]
    usage = {"prompt_tokens": FRESH + CACHED, "completion_tokens": OUTPUT}
    usage["prompt_tokens_details"] = {"cached_tokens": CACHED}
    result = {"response": reply.text, "tool_calls": calls, "usage": usage}
    events = [{"response": piece, "p": "abc"} for piece in _halves(reply.text)]
    events += [{"response": None, "tool_calls": calls}]
    last = {"response": "", "usage": usage, "finish_reason": "length" if reply.length else None}
    return {"result": result, "success": True, "errors": [], "messages": []}, events, [last, "[DONE]"]


def _loose(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def _check_chat(body, workers=False):
    waiting, last, seen = [], None, set()
    for message in body["messages"]:
        role = message["role"]
        if role == "tool":
            assert waiting and message["tool_call_id"] == waiting.pop(0), "a result answers no call"
        else:
            assert not waiting, "a call has no result"
            assert role != last, "roles must alternate"
        assert message["content"] or message.get("tool_calls"), "a message is empty"
        assert not workers or isinstance(message["content"], str), "content must be a string"
        for call in message.get("tool_calls", []):
            assert 0 < len(call["id"]) <= 40 and call["id"] not in seen, "bad call id"
            assert re.fullmatch(r"[\w-]{1,64}", call["function"]["name"], re.ASCII), "bad tool name"
            assert isinstance(json.loads(call["function"]["arguments"]), dict), "arguments are no object"
            waiting.append(call["id"])
            seen.add(call["id"])
        last = role
    assert last in ("user", "tool") and not waiting, "the last message must be the user's"
    assert body.get("tools") != [], "tools may not be empty"


def _check_responses(body):
    assert body["store"] is False
    items, waiting, seen = body["input"], [], set()
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "reasoning":
            assert item.get("encrypted_content") == f"{SIGNATURE}rs", "the item is not stored"
            assert following.get("id"), "the item lacks its required following item"
        elif kind == "function_call":
            assert 0 < len(item["call_id"]) <= 64 and item["call_id"] not in seen, "bad call id"
            assert re.fullmatch(r"[\w-]+", item["name"], re.ASCII), "bad tool name"
            waiting.append(item["call_id"])
            seen.add(item["call_id"])
        elif kind == "function_call_output":
            waiting.remove(item["call_id"])
    assert not waiting, "no tool output found for a function call"


def _check_anthropic(body):
    waiting, seen = [], set()
    assert len(body["messages"]) % 2 == 1, "the last message must be the user's"
    for index, message in enumerate(body["messages"]):
        blocks = message["content"]
        assert blocks and message["role"] == ("user", "assistant")[index % 2], "roles must alternate"
        results = [block.get("tool_use_id") for block in blocks if block["type"] == "tool_result"]
        assert results == waiting == [b.get("tool_use_id") for b in blocks[: len(waiting)]], "unpaired result"
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert blocks[-1]["type"] != "thinking", "the final block is of the wrong kind"
        for block in blocks:
            assert block["type"] != "text" or block["text"].strip(), "text blocks must be non-empty"
            assert block.get("signature", f"{SIGNATURE}an") == f"{SIGNATURE}an", "a block is not ours"
            assert block["type"] != "tool_result" or block["content"], "content cannot be empty"
            if block["type"] == "tool_use":
                assert re.fullmatch(r"[\w-]+", block["id"], re.ASCII) and block["id"] not in seen, "bad id"
                assert isinstance(block["input"], dict) and block["name"] and body.get("tools"), "bad use"
                seen.add(block["id"])
    assert json.dumps(body).count('"cache_control"') <= 4, "too many cache marks"


def _check_gemini(body):
    waiting = []
    assert len(body["contents"]) % 2 == 1, "the last turn must be the user's"
    for index, content in enumerate(body["contents"]):
        parts = content["parts"]
        assert parts and content["role"] == ("user", "model")[index % 2], "roles must alternate"
        assert [p["functionResponse"]["name"] for p in parts if "functionResponse" in p] == waiting, (
            "unpaired"
        )
        calls = [part for part in parts if "functionCall" in part]
        waiting = [part["functionCall"]["name"] for part in calls]
        assert all(re.fullmatch(r"[A-Za-z_][\w.:-]*", name, re.ASCII) for name in waiting), "bad name"
        assert all(isinstance(part["functionCall"]["args"], dict) for part in calls), "args are no object"
        known = (f"{SIGNATURE}ge", "skip_thought_signature_validator")
        assert not calls or calls[0].get("thoughtSignature") in known, "the first call is not signed"
        assert all(part.get("text") != "" or "thoughtSignature" in part for part in parts), "empty text"


_BEARER = ("authorization", f"Bearer {KEY}")
_WIRES = {
    r"/v1/chat/completions": (_chat, _check_chat, _BEARER),
    r"/v1/responses": (_responses, _check_responses, _BEARER),
    r"/v1/messages": (_anthropic, _check_anthropic, ("x-api-key", KEY)),
    r"/v1beta/models/[\w.-]+:streamGenerateContent\?alt=sse": (
        _gemini,
        _check_gemini,
        ("x-goog-api-key", KEY),
    ),
    r"/ai/run/@cf/[\w./-]+": (_workers, lambda body: _check_chat(body, workers=True), _BEARER),
}
_OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
_LISTINGS = ("/v1/models", "/v1beta/models", "/v1/key", "/ai/models/search?per_page=1", "/props")


def _frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def note(self, body=None):
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.seen.append(Seen(self.path, headers, body, self.client_address[1]))
        return headers

    def send(self, raw):
        data = raw.body if isinstance(raw.body, str) else json.dumps(raw.body)
        data = data.encode(errors="backslashreplace")
        self.send_response(raw.status)
        for name, value in {"Content-Type": "application/json", **raw.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def refuse(self, status, message):
        self.send(Raw(status, {"error": {"message": message}}))

    def refuse_key(self, headers):
        given = [headers.get(name, "") for name in ("authorization", "x-api-key", "x-goog-api-key")]
        self.refuse(401, f"Incorrect API key provided: {''.join(given)}")

    def do_CONNECT(self):
        self.note()
        self.refuse(403, "this proxy goes nowhere")

    def do_GET(self):
        headers = self.note()
        if self.path in self.server.pages:
            self.send(self.server.pages[self.path])
        elif self.path not in _LISTINGS:
            self.refuse(404, "Not found")
        elif any(headers.get(name) == value for _, _, (name, value) in _WIRES.values()):
            self.send(Raw(body={"data": []}))
        else:
            self.refuse_key(headers)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])).decode())
        headers = self.note(body)
        wire = next((wire for path, wire in _WIRES.items() if re.fullmatch(path, self.path)), None)
        if wire is None:
            return self.refuse(404, "Not found")
        encode, check, (name, value) = wire
        if self.server.needs_key and headers.get(name) != value:
            return self.refuse_key(headers)
        try:
            check(body)
            assert encode is not _anthropic or headers["anthropic-version"]
            assert self.server.replies, "no reply is left"
        except (AssertionError, LookupError, ValueError) as error:
            self.server.complaints.append(repr(error))
            return self.refuse(418, repr(error))
        reply = self.server.replies.pop(0)
        if isinstance(reply, Raw):
            return self.send(reply)
        whole, events, ending = encode(reply, len(self.server.seen))
        if reply.plain:
            return self.send(Raw(body=whole))
        if reply.cut == "held":
            return self.hold(events, ending)
        return self.stream(events + {None: ending, "error": [_OVERLOADED]}.get(reply.cut, []), reply.cut)

    def hold(self, events, ending):
        self.stream(events, "dropped")
        while not (self.server.release.is_set() or self.server.stopping.is_set()):
            if select.select([self.connection], [], [], 0.01)[0]:
                return self.server.hung_up.release()
        data = "".join(map(_frame, ending)).encode()
        self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(data), data))
        return None

    def stream(self, events, cut):
        self.server.streamed.append((self.path, events))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        data = "".join(map(_frame, events)).encode()
        chunks = [data[start : start + 97] for start in range(0, len(data), 97)]
        self.close_connection = cut in ("dropped", "silent", "heartbeats")
        chunks += [] if self.close_connection else [b""]
        self.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks))
        while cut == "heartbeats" and not self.server.stopping.wait(0.01):
            self.wfile.write(b"8\r\n: beat\n\n\r\n")
        if cut == "silent":
            self.server.stopping.wait()


class ModelServer(ThreadingHTTPServer):
    """Answers with `replies`, in order. On leaving, it fails the test if it had to refuse a request."""

    def __init__(self, *replies, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies, self.pages, self.needs_key = list(replies), {}, True
        self.seen, self.streamed, self.complaints = [], [], []
        self.stopping, self.release = threading.Event(), threading.Event()
        self.hung_up = threading.Semaphore(0)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    @property
    def bodies(self):
        return [each.body for each in self.seen if each.body is not None]

    @property
    def environ(self):
        """Points every built-in provider at this server."""
        under_v1 = ("OPENAI", "OPENROUTER", "OLLAMA", "LLAMACPP", "VLLM")
        keys = ("OPENAI", "OPENROUTER", "OLLAMA", "LLAMA", "VLLM", "ANTHROPIC", "GEMINI")
        return {
            **{f"{name}_BASE_URL": f"{self.url}/v1" for name in under_v1},
            **{f"{name}_API_KEY": KEY for name in keys},
            "ANTHROPIC_BASE_URL": self.url,
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "WORKERS_AI_BASE_URL": f"{self.url}/ai",
            "CLOUDFLARE_API_TOKEN": KEY,
        }

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()
        assert not self.complaints
