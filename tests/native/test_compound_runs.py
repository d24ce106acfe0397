"""Programs, transactions and subagents in whole runs: killed, forked, under Landlock and on each wire."""

import json
import subprocess
import time
from pathlib import Path

import anyio
import pytest

from support.command import CALC, CHECK, VERILANE, environment, verilane
from support.model_calls import MODELS, configure
from support.model_server import ModelServer, Reply
from support.stored import caller, delegated, events, script
from verilane.contracts.config import Options
from verilane.runs.fork import fork_run
from verilane.runs.shelves import runs_dir

pytestmark = pytest.mark.real

DONE = {"say": "Done."}
FIX = {"tool": "replace_text", "path": "calc.py", "old": "a - b", "new": "a + b"}
JUNK = [
    {"tool": "write_file", "path": "half.txt", "content": "x"},
    {"tool": "delete_file", "path": "notes.txt"},
]
PROGRAM = {"steps": [{"repeat": ["calc.py"], "steps": [{"tool": "read_file", "path": "{item}"}]}]}
TASKS = {"tasks": [{"name": "look", "role": "explorer", "task": "Look."}]}


def transaction(*edits, **more):
    return {"tool": "tool_transaction", "args": {"edits": edits, **more}}


@pytest.mark.parametrize("way", [["resume", "last"], ["-p", "--continue", "Go on."]])
def test_the_edits_of_a_killed_transaction_do_not_survive(make_repo, tmp_path, way):
    repo = make_repo(CALC | {"slow.sh": 'test -f half.txt || exit 0; echo x > made; sleep "$PAUSE"; false\n'})
    fix = {"tool": "replace_text", "args": {key: FIX[key] for key in ("path", "old", "new")}}
    runtime = script(tmp_path, [fix, transaction(*JUNK), DONE])
    (work := tmp_path / "work").mkdir()
    flags = ["-r", runtime, "--check", f"sh slow.sh && {CHECK}", "--check-env", "PAUSE"]
    env = environment({"PAUSE": "300", "TMPDIR": str(work)})
    command = [*VERILANE, "run", "Fix add.", *flags]
    with subprocess.Popen(command, cwd=repo.root, env=env, stdin=subprocess.DEVNULL) as child:
        while not any(work.glob("verilane-*/a0/**/made")):
            assert child.poll() is None
            time.sleep(0.1)
        child.kill()
    assert any(work.glob("verilane-*/a0/**/half.txt"))

    done = verilane(*way, "--json", cwd=repo.root, env={"PAUSE": "0", "TMPDIR": str(work)})
    assert (done.ending, done.json["changed_files"]) == ((0, "verified", "verified"), ["calc.py"]), done.err
    assert not any(b"half.txt" in path.read_bytes() for path in runs_dir().rglob("*.patch"))


def test_under_landlock_and_forked_from_within_each(make_repo, tmp_path):
    configure(roles={"explorer": {"description": "looks", "model": script(tmp_path, [DONE], "own")[7:]}})
    steps = [
        {"tool": "tool_program", "args": PROGRAM},
        {"tool": "subagents", "args": TASKS},
        transaction(*JUNK, check="rm check.py; echo x > made; false"),
        transaction(FIX),
        DONE,
    ]
    repo = make_repo(CALC)
    parent = delegated(repo, script(tmp_path, steps), sandbox="landlock", permit=["execute:*"])
    assert (parent.verdict, parent.sandbox.backend, parent.changed_files) == (
        "verified",
        "landlock",
        ["calc.py"],
    )
    outer = [each for each in events(parent, "tool.finished") if "." not in each["call_id"]]
    assert [each["ok"] for each in outer] == [True, True, False, True]
    assert "a - b" in outer[0]["output"] and "everything was undone" in outer[2]["output"]

    # The last event inside each call: for a transaction, its edits had been made.
    for left, call in zip((4, 3, 2, 1), outer, strict=True):
        child = anyio.run(fork_run, Path(parent.run_dir), call["seq"] - 1, Options(), caller(repo))
        assert (child.verdict, child.patch_sha256) == ("verified", parent.patch_sha256)
        started = events(child, "tool.started")
        assert len([each for each in started if "part_of" not in each]) == left


def depth(schema):
    """Refuses all but the keywords that every vendor takes: no references, unions or open objects."""
    assert schema.keys() <= {"type", "description", "enum", "properties", "required", "items"}
    assert schema["type"] in ("object", "array", "string", "integer", "number", "boolean")
    assert "enum" not in schema or schema["type"] == "string"
    if schema["type"] == "array":
        return 1 + depth(schema["items"])
    if schema["type"] == "object":
        assert set(schema.get("required", ())) <= schema["properties"].keys()
        return 1 + max(map(depth, schema["properties"].values()))
    return 0


@pytest.mark.parametrize("wire", MODELS)
def test_each_wire_carries_their_schemas_and_their_calls(make_repo, tmp_path, wire):
    roles = {f"role-{n}": {"description": f"{n:03} " * 50} for n in range(20)}
    calls = {"tool_program": PROGRAM, "tool_transaction": {"edits": [FIX]}, "subagents": TASKS}
    provider = MODELS[wire].partition("/")[0]
    configure(roles=roles, providers={provider: {"context_tokens": 100_000}})
    with ModelServer() as server:
        server.replies += [Reply(calls=[(name, json.dumps(each)) for name, each in calls.items()])]
        server.replies += [Reply("It adds."), Reply("Done.")]
        result = delegated(make_repo(CALC), f"native:{MODELS[wire]}", server.environ)
    assert result.verdict == "verified" and all(each["ok"] for each in events(result, "tool.finished"))

    first, *_, last = (body["tools"] for body in server.bodies)
    assert first == last
    tools = first[0]["functionDeclarations"] if wire == "gemini" else first
    tools = {tool["name"]: tool for tool in (each.get("function", each) for each in tools)}
    for name in calls:
        tool = tools[name]
        schema = tool.get("parameters") or tool.get("input_schema") or tool["parametersJsonSchema"]
        assert depth(schema) <= 6 and len(tool["description"]) <= 1024
        # Strict mode would need every property to be required. It is the default of Responses alone.
        assert tool.get("strict") is (False if wire == "responses" else None)
        if wire == "workers-ai":
            assert '"required":' in next(iter(schema["properties"].values()))["description"]
    assert roles["role-19"]["description"] in json.dumps(tools["subagents"])
