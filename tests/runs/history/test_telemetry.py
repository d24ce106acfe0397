import base64
import copy
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from support.stored import shelve
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.runs.collector import send_traces
from verilane.runs.telemetry import traces

USAGE = {
    "input_tokens": 10,
    "cache_read_tokens": 5,
    "cache_write_tokens": 1,
    "output_tokens": 2,
    "cost_usd": 0.1,
}
CHECK = {"kind": "check", "stage": "patch", "command": "PRIVATE"}
STORY = [
    {"type": "run.started", "run_id": "1", "base_commit": "c"},
    {"type": "attempt.started", "runtime": "native", "model": "gemini/flash"},
    {"type": "model.answered", "model": "gemini/flash", "usage": USAGE},
    {"type": "tool.started", "call_id": "x", "tool": "read_file", "summary": "PRIVATE"},
    {"type": "tool.finished", "call_id": "x", "ok": False, "output": "PRIVATE a-made-up-value-123"},
    {"type": "attempt.finished", "outcome": {"message": "PRIVATE", "usage": USAGE}},
    {"type": "command.started", **CHECK},
    {"type": "command.finished", **CHECK, "exit_code": 1, "seconds": 1},
    {
        "type": "finding.raised",
        "finding": {"code": "x", "severity": "fail", "path": "PRIVATE", "message": "PRIVATE"},
    },
    {"type": "attempt.judged", "attempt": {"runtime": "native", "verdict": "failed", "terminal_reason": "x"}},
    {"type": "run.finished", "verdict": "failed", "terminal_reason": "x"},
]


def bundle(story=STORY):
    folder = shelve("20260101-120000-000aaaa", task="PRIVATE")
    lines = ({**event, "seq": n, "time": f"2026-01-01T12:00:{n:02}Z"} for n, event in enumerate(story, 1))
    (folder / "events.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder


def parsed(request):
    """By the official types, which refuse an unknown field. They want ids in base64, and OTLP in hex."""
    request = copy.deepcopy(request)
    for span in request["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for name in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[name] = base64.b64encode(bytes.fromhex(span[name])).decode()
    return ParseDict(request, ExportTraceServiceRequest()).resource_spans[0].scope_spans[0].spans


def facts(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def test_a_run_is_a_tree_of_spans_under_the_conventions():
    root, agent, chat, tool, check = spans = parsed(traces([bundle()], {}, content=True))
    names = ["invoke_workflow verilane run", "invoke_agent native", "chat flash", "execute_tool read_file"]
    assert [span.name for span in spans] == [*names, "check patch"]
    assert [span.parent_span_id for span in spans] == [b"", *(s.span_id for s in (root, agent, agent, root))]
    assert {(len(span.trace_id), len(span.span_id)) for span in spans} == {(16, 8)}
    assert all(span.start_time_unix_nano < span.end_time_unix_nano for span in spans)
    assert [span.status.code for span in (root, agent, tool, check)] == [0, 0, 2, 2]
    assert (facts(chat)["gen_ai.usage.input_tokens"], facts(chat)["gen_ai.provider.name"]) == (
        16,
        "gcp.gemini",
    )
    used = {key for each in (*spans, *root.events) for key in facts(each) if key.startswith("gen_ai.")}
    assert used <= {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI")}


def test_a_subagents_spans_bear_its_name():
    theirs = [event | {"subagent": "find"} for event in STORY[2:5]]
    spans = parsed(traces([bundle([*STORY[:5], *theirs, *STORY[5:]])], {}, content=False))
    named = [(span.name, name) for span in spans if (name := facts(span).get("verilane.subagent"))]
    assert named == [("chat flash", "find"), ("execute_tool read_file", "find")]


def test_content_leaves_only_when_asked_for_and_never_with_a_secret():
    runs, environ = [bundle()], {"SOME_TOKEN": "a-made-up-value-123"}
    assert "PRIVATE" not in json.dumps(traces(runs, environ))
    assert "PRIVATE [redacted]" in json.dumps(traces(runs, environ, content=True))


def test_a_killed_run_has_no_open_span():
    errors = [facts(span).get("error.type") for span in parsed(traces([bundle(STORY[:4])], {}))]
    assert errors == ["unfinished", "interrupted", None, "interrupted"]


@contextmanager
def collector(*answers):
    seen, left = [], list(answers)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            seen.append((self.path, self.headers["authorization"], body))
            status, answer = left.pop(0)
            self.send_response(status)
            self.send_header("retry-after", "0")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def test_a_collector_gets_the_request_and_its_refusal_is_an_error(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    request, partial = (
        traces([bundle()], {}),
        {"partialSuccess": {"rejectedSpans": "2", "errorMessage": "old"}},
    )
    with collector((503, {}), (200, {}), (200, partial), (401, {})) as (url, seen):
        send_traces(request, url, {"OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20x"})
        assert seen == [("/v1/traces", "Bearer x", request)] * 2
        for said in ("rejected 2 spans: old", "/v1/traces answered 401"):
            with pytest.raises(VerilaneError, match=said):
                send_traces(request, f"{url}/v1/traces", {})
    with pytest.raises(UsageError, match="OTLP/HTTP address"):
        send_traces(request, "collector", {})
