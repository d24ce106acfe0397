"""The app on real CLIs, offline. Only the model is scripted."""

import json

import pytest

from support.apps import PROJECT, app_here
from support.real_cli import RealCli
from verilane.runtimes.scripted import Call, Say, Shell

pytestmark = pytest.mark.real

FIX = "sed -i 's/a - b/a + b/' calc.py"
# It runs in the CLI's sandbox, where the SDK is not installed.
SERVER = """
import json, sys
for message in map(json.loads, sys.stdin):
    hello = {"capabilities": {"tools": {}}, "serverInfo": {"name": "db", "version": "1"}}
    result = {
        "initialize": {"protocolVersion": message.get("params", {}).get("protocolVersion"), **hello},
        "tools/list": {"tools": [{"name": "query", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "ok"}]},
    }.get(message["method"])
    if "id" in message:
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""


def used(name, repo, tmp_path, steps, **more):
    cli = RealCli(name, tmp_path / "cli", **more)
    asked, turns, requests = cli._offline(app_here, steps, repo, ["Fix add, zebra.", "Remember?"])
    assert [result.verdict for result, _ in turns] == ["verified"] * 2, turns[-1][1]
    assert len({result.attempts[0].conversation_id for result, _ in turns}) == 1
    assert all(screen.startswith(f" verilane  {name}") for screen in [*asked, *(s for _, s in turns)])
    assert "Yes, I do." in turns[-1][1]
    assert any("zebra" in body and "Remember?" in body for body in (json.dumps(r.body) for r in requests))
    return [screen.partition("Approval")[2] for screen in asked]


def test_codex_names_the_folder_and_a_grant_stays_in_it(make_repo, tmp_path):
    there = Call("exec_command", {"cmd": "touch made", "workdir": "sub"})
    here = Call("exec_command", {"cmd": "touch made"})
    steps = [Shell(FIX), there, Say("Done."), there, here, Say("Yes, I do.")]
    _, first, second = used("codex", make_repo({**PROJECT, "sub/a": ""}), tmp_path, steps)
    assert "touch made" in first and "touch made" in second
    assert "in the copy's folder sub " in first and "in the copy's folder . " in second


def test_claude_shows_all_of_an_mcp_call_and_a_grant_is_for_that_call(make_repo, tmp_path):
    def query(sql):
        return Call("mcp__db__query", {"path": "main", "rows": [{"sql": sql}]})

    servers = {"mcpServers": {"db": {"command": "python3", "args": ["-c", SERVER]}}}
    steps = [Shell(FIX), query("drop a"), Say("Done."), query("drop a"), query("drop b"), Say("Yes, I do.")]
    settings = {".claude.json": json.dumps(servers)}
    _, first, second = used("claude", make_repo(PROJECT), tmp_path, steps, settings=settings)
    assert "· rows[0].sql: drop a" in first and "· rows[0].sql: drop b" in second
