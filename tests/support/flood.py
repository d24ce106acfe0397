"""A model-written agent that prints a great deal, then fixes calc.py: flood.py PROTOCOL SHAPE COUNT SIZE

It prints COUNT pieces of SIZE bytes. The shapes:

    line      with no newline between them
    stderr    on stderr
    messages  each an event that carries text
    calls     each the output of a tool call
    open      each a tool call that never ends (ACP)
    requests  each a request whose answer it never reads (ACP)
    answer    as the answer to the first request (opencode)
    pause     as `calls`, and then it says PAUSED and waits to be stopped, unless it is resumed (Codex)
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def config(python, protocol, shape, count, size):
    """A user's config.yaml in which it is the runtime `flood`."""
    command = [str(python), __file__, protocol, shape, str(count), str(size)]
    runtime = {"command": command, "protocol": protocol, "capabilities": {"follow_up": "yes"}}
    return json.dumps({"runtimes": {"flood": runtime}})


class Flood:
    def __init__(self, shape, count, size):
        self.shape, self.count = shape, int(count)
        self.text = ("lorem ipsum " * (int(size) // 12 + 1))[: int(size)].encode()
        self.out, self.frame = sys.stdout.buffer, b"%s\n"

    def send(self, event):
        self.out.write(self.frame % json.dumps(event).encode())
        self.out.flush()

    def pour(self, **shapes):
        """Each shape is a list of events, in which `@text` and `@id` are filled in."""
        if self.shape in ("line", "stderr", "answer"):
            lines = b"@text"
        else:
            lines = b"".join(self.frame % json.dumps(event).encode() for event in shapes[self.shape])
        out = sys.stderr.buffer if self.shape == "stderr" else self.out
        for number in range(self.count):
            out.write(lines.replace(b"@id", b"id-%d" % number).replace(b"@text", self.text))
        out.flush()

    def fix(self):
        Path("calc.py").write_text(Path("calc.py").read_text().replace("a - b", "a + b"))

    def codex_exec(self):
        sys.stdin.read()
        self.send({"type": "thread.started", "thread_id": "thread"})
        call = {"id": "@id", "type": "command_execution", "command": "make"}
        calls = [
            {"type": "item.started", "item": {**call, "status": "in_progress"}},
            {"type": "item.completed", "item": {**call, "status": "completed", "aggregated_output": "@text"}},
        ]
        said = {"type": "item.completed", "item": {"id": "@id", "type": "agent_message", "text": "@text"}}
        if "resume" not in sys.argv:
            self.pour(messages=[said], calls=calls, pause=calls)
            if self.shape == "pause":
                print("PAUSED", flush=True)
                threading.Event().wait()
        self.fix()
        self.send({"type": "turn.completed", "usage": {"input_tokens": 1, "output_tokens": 1}})

    def acp(self):
        def update(kind, **fields):
            params = {"sessionId": "session", "update": {"sessionUpdate": kind, **fields}}
            return {"jsonrpc": "2.0", "method": "session/update", "params": params}

        call = {"toolCallId": "@id", "title": "make", "rawOutput": "@text"}
        asking = {"sessionId": "session", "toolCall": {"toolCallId": "one"}, "options": []}
        results = {
            "initialize": {"protocolVersion": 1},
            "session/new": {"sessionId": "session"},
            "session/prompt": {"stopReason": "end_turn"},
        }
        for request in map(json.loads, sys.stdin):
            if request["method"] == "session/prompt":
                self.pour(
                    messages=[update("agent_message_chunk", content={"type": "text", "text": "@text"})],
                    calls=[update("tool_call", status="completed", **call)],
                    open=[update("tool_call", status="in_progress", **call)],
                    requests=[
                        {
                            "jsonrpc": "2.0",
                            "id": "@text",
                            "method": "session/request_permission",
                            "params": asking,
                        }
                    ],
                )
                self.fix()
            self.send({"jsonrpc": "2.0", "id": request["id"], "result": results[request["method"]]})

    def opencode_http(self):
        flood, prompted = self, threading.Event()

        def event(kind, **properties):
            return {"type": kind, "properties": {"sessionID": "session", **properties}}

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                self.send_response(200)
                self.end_headers()
                if self.path == "/event":
                    self.stream()
                elif flood.shape == "answer":
                    flood.out = self.wfile
                    flood.pour()
                else:
                    self.wfile.write(b'{"id": "session"}')
                if self.path.endswith("/prompt_async"):
                    prompted.set()

            do_GET = do_POST

            def stream(self):
                flood.out, flood.frame = self.wfile, b"data: %s\n\n"
                flood.send(event("server.connected"))
                prompted.wait()
                message = {"id": "@id", "role": "assistant", "finish": "stop"}
                part = {"type": "text", "id": "@id", "messageID": "@id", "text": "@text", "time": {"end": 1}}
                flood.pour(
                    messages=[
                        event("message.updated", info=message),
                        event("message.part.updated", part=part),
                    ]
                )
                flood.fix()
                flood.send(event("message.updated", info=message))
                flood.send(event("session.idle"))

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    getattr(Flood(*sys.argv[2:5]), sys.argv[1].replace("-", "_"))()
