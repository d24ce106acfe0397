"""The headless policy, and the requests on the two-way channels that no recording holds."""

import pytest

from support.turns import json_sent, play
from verilane.contracts.approvals import Permission
from verilane.contracts.verdicts import Failure
from verilane.policy.approvals import headless

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("effect", "path", "unconfined"),
    [
        ("modify", "a.txt", True),
        ("modify", "../a.txt", True),
        ("modify", "../../a.txt", False),
        ("modify", "link/a.txt", False),
        ("read", "~/.ssh/config", False),
        ("read", "/etc/passwd", False),
        ("read", "a\0b", False),
        ("execute", "/bin/sh", True),
    ],
)
async def test_the_headless_policy(tmp_path, effect, path, unconfined):
    (root := tmp_path / "copy").joinpath("web").mkdir(parents=True)
    (root / "web/link").symlink_to(tmp_path)
    permission = Permission(tool="any", effect=effect, paths=[path])
    assert await headless(str(root), confined=True, cwd="web")(permission)
    assert await headless(str(root), confined=False, cwd="web")(permission) == unconfined


CODEX = [
    {"id": 1, "result": {}},
    {"id": 2, "result": {"thread": {"id": "t"}, "model": "m"}},
    {"id": 3, "result": {}},
]


def completed(thread="t", **turn):
    return {
        "method": "turn/completed",
        "params": {"threadId": thread, "turn": {"status": "completed", **turn}},
    }


async def test_codex_gets_an_answer_to_every_request():
    change = {"path": "/workspace/a", "kind": {"type": "update", "move_path": "/workspace/b"}}
    item = {"type": "fileChange", "id": "i", "status": "inProgress", "changes": [change]}
    requests = {
        "item/fileChange/requestApproval": {"itemId": "i"},
        "item/permissions/requestApproval": {"permissions": {"network": {"enabled": True}}},
        "mcpServer/elicitation/request": {"mode": "form", "requestedSchema": {"properties": {"pin": {}}}},
        "item/tool/requestUserInput": {"questions": [{"id": "q"}]},
        "account/chatgptAuthTokens/refresh": {},
    }
    lines = [{"id": method, "method": method, "params": params} for method, params in requests.items()]
    started = {"method": "item/started", "params": {"item": item}}
    replayed = await play("codex", [*CODEX, started, *lines, completed()], asks=True, allowed=[True, False])
    assert replayed.outcome.failure is None
    edit, more, form, question, unknown = json_sent(replayed)[-5:]
    assert [edit["result"], more["result"]["permissions"]] == [{"decision": "accept"}, {}]
    assert (form["result"], unknown["error"]["code"]) == ({"action": "decline"}, -32601)
    assert "Nobody" in question["result"]["answers"]["q"]["answers"][0]
    asked = [event.permission for event in replayed.events if event.type == "approval.decided"]
    assert (asked[0].effect, asked[0].paths) == ("modify", ["/workspace/a", "/workspace/b"])


async def test_codex_says_when_its_limit_lifts_and_a_subagent_ends_nothing():
    windows = {
        "primary": {"usedPercent": 100, "resetsAt": 3600},
        "secondary": {"usedPercent": 5, "resetsAt": 9999},
    }
    limits = {"method": "account/rateLimits/updated", "params": {"rateLimits": windows}}
    failed = completed(status="failed", error={"message": "No.", "codexErrorInfo": "usageLimitExceeded"})
    outcome = (await play("codex", [*CODEX, completed("sub"), limits, failed], asks=True)).outcome
    assert (outcome.failure, outcome.resets_at.timestamp()) == (Failure.USAGE_LIMIT, 3600)


async def test_claude_gets_an_answer_to_every_request():
    edit = {"subtype": "can_use_tool", "tool_name": "Edit", "input": {"file_path": "/workspace/a"}}
    lines = [
        {"type": "control_request", "request_id": "a", "request": edit},
        {"type": "control_request", "request_id": "b", "request": {"subtype": "hook_callback"}},
    ]
    replayed = await play("claude", lines, asks=True, allowed=[False])
    refused, unknown = (message["response"] for message in json_sent(replayed)[-2:])
    assert (refused["request_id"], refused["response"]["behavior"]) == ("a", "deny")
    assert (unknown["request_id"], unknown["subtype"]) == ("b", "error")
    assert replayed.events[0].permission.paths == ["/workspace/a"]


QUERY = {"path": "main", "rows": [{"sql": "drop table t"}]}


async def test_claude_passes_on_all_of_an_mcp_tools_arguments(asked):
    request = {"subtype": "can_use_tool", "tool_name": "mcp__db__query", "input": QUERY}
    await play("claude", [{"type": "control_request", "request_id": "a", "request": request}], asks=True)
    assert asked == [(True, ["· path: main", "· rows[0].sql: drop table t"])]


async def test_codex_passes_on_an_mcp_tools_arguments_if_it_has_them(asked):
    form = {"mode": "form", "serverName": "db", "message": "Run it?", "requestedSchema": {"properties": {}}}
    lines = [
        {"id": f"r{number}", "method": "mcpServer/elicitation/request", "params": params}
        for number, params in enumerate([{**form, "_meta": {"tool_params": QUERY}}, form])
    ]
    await play("codex", [*CODEX, *lines, completed()], asks=True)
    head = ["│ Run it?", "· server: db"]
    assert asked == [
        (True, [*head, "· input.path: main", "· input.rows[0].sql: drop table t"]),
        (False, head),
    ]


async def test_an_acp_agents_input_is_passed_on_or_else_its_preview(asked):
    preview = [{"type": "content", "content": {"type": "text", "text": "in /tmp"}}]
    calls = [{"rawInput": {"command": "drop", "db": "main"}}, {"content": preview}]
    opened = [{"id": 1, "result": {"protocolVersion": 1}}, {"id": 2, "result": {"sessionId": "s"}}]
    lines = [
        {
            "id": f"r{number}",
            "method": "session/request_permission",
            "params": {
                "sessionId": "s",
                "options": [{"optionId": "no", "name": "No", "kind": "reject_once"}],
                "toolCall": {"toolCallId": f"c{number}", "kind": "other", "title": "query", **call},
            },
        }
        for number, call in enumerate(calls)
    ]
    await play("gemini", [*opened, *lines], asks=True)
    assert asked == [
        (True, ["│ drop", "· title: query", "· db: main"]),
        (False, ["│ query", "· about: in /tmp"]),
    ]
