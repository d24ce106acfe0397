"""Event streams of a real server."""

import json
import socket
from contextlib import ExitStack
from pathlib import Path

import anyio
import httpx
import pytest

from support.served import ASK, DONE, FIX, PATIENCE, refusal, script, until

pytestmark = pytest.mark.slow

SSE = {"Accept": "text/event-stream"}


def logged(status):
    return [json.loads(line) for line in Path(status["result"]["run_dir"], "events.jsonl").open("rb")]


def bare(events):
    return [
        {k: v for k, v in each.items() if k not in ("cursor", "bundle")} for each in events if "seq" in each
    ]


def test_100_readers_each_get_every_event_once_and_in_order(shared):
    run, approver, arrived = shared.held(), shared.approver(), []
    path = f"/v1/runs/{run}/events"

    async def read(client, number, into, everyone):
        """Odd ones read SSE, and every fifth hangs up once and goes on from its cursor."""
        sse, leaves, cursor = number % 2, number % 5 == 0, ""
        while not into or into[-1]["type"] != "stream.end":
            how = {"headers": {**SSE, "Last-Event-ID": cursor}} if sse else {"params": {"after": cursor}}
            async with client.stream("GET", path, **how) as answer:
                async for line in answer.raise_for_status().aiter_lines():
                    if sse and line.startswith("id: "):
                        cursor = line[4:]
                    if sse and not line.startswith("data: "):
                        continue
                    into.append(event := json.loads(line.removeprefix("data: ")))
                    cursor = cursor if sse else event.get("cursor", cursor)
                    if event["type"] == "approval.requested":
                        arrived.append(number)
                        if len(arrived) == 100:
                            everyone.set()
                    if leaves and event["type"] == "tool.finished":
                        leaves = False
                        break

    async def main():
        heard, everyone = [[] for _ in range(100)], anyio.Event()
        how = {"headers": shared.headers, "limits": httpx.Limits(max_connections=None), "trust_env": False}
        with anyio.fail_after(PATIENCE):
            client = httpx.AsyncClient(base_url=shared.url, timeout=None, **how)
            async with client, anyio.create_task_group() as group:
                for number, into in enumerate(heard):
                    group.start_soon(read, client, number, into, everyone)
                await everyone.wait()
                assert shared.answer(run, headers=approver).status_code == 204
        return heard

    heard = anyio.run(main)
    expected = logged(shared.status(run))
    assert [each["seq"] for each in expected] == list(range(1, len(expected) + 1))
    for events in heard:
        assert bare(events) == expected
        assert events[-1]["run"]["verdict"] == "verified"


def test_an_agents_text_breaks_no_line(start, tmp_path):
    text = "One\u2028two\u2029three\x85four"
    with start("-r", runtime := script(tmp_path, "odd", FIX, {"say": text})) as server:
        run = server.create("run", task="Fix it.", runtime=runtime)
        assert server.reach(run, "agent.message")["text"] == text
        lines = server.http.get(f"/v1/runs/{run}/events", headers=SSE).iter_lines()
        assert text in [json.loads(line[6:]).get("text") for line in lines if line.startswith("data: ")]


def test_a_quiet_stream_is_kept_alive_and_its_end_is_marked(shared):
    run = shared.held()
    assert shared.reach(run, "stream.keepalive") == {"type": "stream.keepalive"}
    with shared.http.stream("GET", f"/v1/runs/{run}/events", headers=SSE) as answer:
        assert answer.headers["content-type"] == "text/event-stream"
        lines = answer.iter_lines()
        assert ": keep-alive" in lines
        shared.http.post(f"/v1/runs/{run}/cancel")
        *_, name, data, _ = lines
    assert (name, json.loads(data[6:])["run"]["state"]) == ("event: end", "cancelled")
    last = str(len(logged(shared.status(run))))
    assert [each["type"] for each in shared.follow(run, after=last)] == ["stream.end"]
    for cursor, expected in (("x", (422, "bad_request")), ("1.1", (400, "bad_cursor"))):
        assert (
            refusal(shared.http.get(f"/v1/runs/{run}/events", headers={"Last-Event-ID": cursor})) == expected
        )


def test_readers_are_bounded_and_one_that_never_reads_holds_up_nothing(start, tmp_path):
    chatter = [{"tool": "write_file", "args": {"path": "x.local", "content": str(n)}} for n in range(40)]
    wordy = script(
        tmp_path, "wordy", ASK, *({**each, "think": "word " * 20_000} for each in chatter), FIX, DONE
    )
    with start("-r", wordy, "--max-readers", 2) as server, ExitStack() as stack:
        run, url = server.held(runtime=wordy), httpx.URL(server.url)
        path = f"/v1/runs/{run}/events"

        def deaf_reader():
            deaf = stack.enter_context(socket.socket())
            deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
            deaf.connect((url.host, url.port))
            head = f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.token}\r\n\r\n"
            deaf.sendall(head.encode())
            return deaf.recv(12) == b"HTTP/1.1 200"

        assert deaf_reader() and deaf_reader()
        third = server.http.get(path)
        assert (refusal(third), third.headers["retry-after"]) == ((429, "too_many_readers"), "5")
        server.answer(run)
        assert until(lambda: server.status(run)["verdict"]) == "verified"
        stack.close()
        until(lambda: server.http.get(path).status_code == 200)
        assert bare(server.follow(run)) == logged(server.status(run))
        assert len(server.http.get(path).content) > 4_000_000
        until(deaf_reader)
        assert server.stop() == 0
