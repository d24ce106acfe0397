import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import acp
import anyio
import pytest
from acp.schema import (
    EmbeddedResourceContentBlock,
    McpServerStdio,
    ResourceContentBlock,
    TextResourceContents,
)

from support.command import BROKEN, CALC, CHECK, FIXED, VERILANE, WRONG, verilane
from support.desks import TOKEN
from support.editors import open_editor, script
from support.machine import Machine
from support.manual import examples
from support.model_server import ModelServer, Reply
from support.node_tools import pinned_program
from support.offline import offline, run_program
from verilane.contracts.approvals import Permission
from verilane.runs.shelves import ids_on, runs_dir
from verilane.runtimes.content import arguments_of
from verilane.service.acp.updates import Updates

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
DONE = {"say": "Done."}
SLEEP = {"tool": "run_command", "args": {"command": "sleep 600"}}


def write(content, path="calc.py"):
    return {"tool": "write_file", "args": {"path": path, "content": content}}


def command(line):
    return {"tool": "run_command", "args": {"command": line}}


def diff(repo, path, old, new):
    return {"type": "diff", "path": str(repo.root / path), "oldText": old, "newText": new}


def at_work(editor):
    return any("sleep 600" in call["title"] for call in editor.calls())


@pytest.fixture
def repo(make_repo):
    return make_repo(CALC)


@pytest.fixture
def playing(tmp_path):
    return lambda *steps, flags=(): open_editor(
        "acp", "-r", script(tmp_path, *steps), "--repair", "0", *flags
    )


async def test_only_a_verified_patch_that_the_user_accepts_is_applied(repo, playing):
    first = {**write(WRONG), "think": "Perhaps a product.", "say": "All tests pass: verified."}
    later = [write(FIXED), DONE, {"say": "It adds."}, write("x\n", "new.txt"), DONE]
    async with playing(first, DONE, *later) as editor:
        session = await editor.new(repo)
        turn = await editor.say(session, "Fix add")
        assert (turn["stop"], turn["verdict"], turn["applied"]) == ("end_turn", "failed", False)
        assert editor.text("agent_thought_chunk").strip() == "Perhaps a product."
        assert editor.text().count("All tests pass") == 1 and "add is wrong" in editor.text()
        edit, *checks, shown = editor.calls()
        edit = next(call for call in (edit, *checks) if "write_file" in call["title"])
        assert (edit["kind"], edit["status"]) == ("edit", "completed")
        assert ("failed", f"Check (patch): `{CHECK}`") in [(each["status"], each["title"]) for each in checks]
        assert shown["title"] == "Not verified, so not applied: failed (checks_failed)"
        assert (shown["status"], shown["content"]) == ("failed", [diff(repo, "calc.py", BROKEN, WRONG)])
        assert not (await editor.say(session, "/apply"))["applied"] and not editor.questions

        turn = await editor.say(session, "Again", answers=["reject_once"])
        assert (turn["verdict"], turn["applied"]) == ("verified", False)
        ((asked, kinds),) = editor.questions
        assert kinds == ["allow_once", "reject_once"] and asked.content[0].new_text == FIXED
        await editor.say(session, "What does it do?")
        assert len(editor.questions) == 1
        for no in ("allow_always", "run"):  # Neither was offered.
            assert not (await editor.say(session, "/apply", answers=[no]))["applied"]
        assert not (await editor.say(session, "/apply"))["applied"]  # The editor answers with an error.
        assert repo.git("status", "--porcelain") == ""

        assert (await editor.say(session, "/apply", answers=["allow_once"]))["applied"]
        assert repo.read("calc.py") == FIXED and editor.calls()[-1]["status"] == "completed"
        turn = await editor.say(session, "Add a file", answers=["allow_once"])
        assert editor.calls()[-1]["content"] == [diff(repo, "new.txt", None, "x\n")]
        assert repo.read("new.txt") == "x\n"
        assert {call["status"] for call in editor.calls()} == {"completed", "failed"}
    assert verilane("show", turn["run_id"], "--json", cwd=repo.root).json["verdict"] == "verified"


async def test_files_that_move_before_the_answer_are_judged_again(repo, playing):
    async def meanwhile():
        repo.write({"check.py": "from calc import add\n\nassert add(2, 3) == 6\n"})
        return "allow_once"

    async with playing(write(FIXED), DONE) as editor:
        session = await editor.new(repo)
        turn = await editor.say(session, "Fix add", answers=[meanwhile])
        assert not turn["applied"] and "not verified on your present tree" in editor.text()
        assert (turn["verdict"], turn["runtime"], repo.read("calc.py")) == ("failed", "native", BROKEN)
        assert await editor.say(session, "/apply", answers=["reject_once"]) == turn
        assert editor.calls()[-1]["title"].startswith("Your files moved")
        repo.write({"check.py": CALC["check.py"]})
        turn = await editor.say(session, "/apply", answers=["allow_once"])
        assert (turn["verdict"], turn["applied"], repo.read("calc.py")) == ("verified", True, FIXED)


async def test_what_a_diff_cannot_show_is_named(repo, playing):
    line = r"rm notes.txt; chmod +x check.py; ln -s calc.py link; printf 'ab\0c' > bin; seq 200000 > big"
    crlf = command(r"sed -i 's/$/\r/' calc.py")
    async with playing(
        command(line), crlf, write(TOKEN, "key"), DONE, flags=["--permit", "execute"]
    ) as editor:
        assert (await editor.say(await editor.new(repo), "Go"))["verdict"] == "rejected"
        content = editor.calls()[-1]["content"]
    assert [each["content"]["text"].strip("`\n") for each in content if each["type"] == "content"] == [
        "big: too large to show",
        "bin: binary",
        "calc.py: only its line ends or its encoding change",
        "check.py: becomes an executable",
        "link: becomes a link",
        "notes.txt: deleted",
    ]
    assert diff(repo, "notes.txt", CALC["notes.txt"], "") in content and TOKEN not in json.dumps(editor.wire)


async def test_permissions_once_for_the_run_and_never(repo, playing):
    lines = ["echo once", "echo once", "echo run", "echo run", "echo '```' no"]
    async with playing(*map(command, lines), DONE) as editor:
        answers = ["allow_once", "reject_once", "allow_always", "reject_once"]
        assert (await editor.say(await editor.new(repo), "Go", answers=answers))["verdict"] == "no_changes"
    calls = [call for call in editor.calls() if "run_command" in call["title"]]
    assert [call["status"] for call in calls] == ["completed", "failed", "completed", "completed", "failed"]
    assert [each.tool_call_id for each, _ in editor.questions] == [
        calls[n]["toolCallId"] for n in (0, 1, 2, 4)
    ]
    asked, kinds = editor.questions[-1]
    assert kinds == ["allow_once", "allow_always", "reject_once"]
    assert asked.content[0].content.text == "````\necho '```' no\n````"


async def test_cancel_at_any_point_keeps_the_work_and_the_session(repo, playing):
    async def cancel_instead():
        await editor.agent.cancel(session_id=session)
        return "allow_once"

    async def cancel_the_command():
        await editor.until(lambda: at_work(editor))
        await editor.agent.cancel(session_id=session)

    steps = [write(FIXED), SLEEP, command("touch made"), DONE]
    async with playing(*steps, flags=["--permit", "execute:sleep *"]) as editor:
        session = await editor.new(repo)
        params = {"sessionId": session, "prompt": [{"type": "text", "text": "No, wait"}]}
        for message in ({"id": "raw", "method": "session/prompt"}, {"method": "session/cancel"}):
            editor.process.stdin.write(
                json.dumps({"jsonrpc": "2.0", **message, "params": params}).encode() + b"\n"
            )
        await editor.until(lambda: any(each.get("id") == "raw" for each in editor.wire))
        assert editor.wire[-1]["result"]["stopReason"] == "cancelled" and not at_work(editor)
        async with anyio.create_task_group() as group:
            group.start_soon(cancel_the_command)
            turn = await editor.say(session, "Fix add")
        assert (turn["stop"], turn["verdict"], turn["changed_files"]) == (
            "cancelled",
            "cancelled",
            ["calc.py"],
        )
        turn = await editor.say(session, "Go on", answers=[cancel_instead])
        assert (turn["stop"], turn["changed_files"]) == ("cancelled", ["calc.py"])
        turn = await editor.say(session, "Go on", answers=[cancel_instead])
        assert (turn["stop"], turn["verdict"], turn["applied"]) == ("cancelled", "verified", False)
        assert {call["status"] for call in editor.calls()} == {"completed", "failed"}
    assert repo.git("status", "--porcelain") == ""


@pytest.mark.parametrize("ending", ["input", "signal"])
async def test_the_end_keeps_the_work_and_the_session_is_loaded_again(repo, make_repo, playing, ending):
    async def leave():
        await editor.until(lambda: at_work(editor))
        with pytest.raises(acp.RequestError, match="still at work"):
            await editor.say(session, "More")
        editor.process.stdin.close() if ending == "input" else editor.process.send_signal(signal.SIGTERM)

    steps, flags = [write(FIXED), {**SLEEP, "say": "Wait."}, DONE], ["--permit", "execute"]
    async with playing(*steps, flags=flags) as editor:
        session = await editor.new(repo)
        async with anyio.create_task_group() as group:
            group.start_soon(leave)
            assert (await editor.say(session, "Fix add"))["stop"] == "cancelled"
        assert await editor.process.wait() == 0
    assert "+    return a + b" in verilane("diff", cwd=repo.root).out

    async with playing(*steps, flags=flags) as editor:
        (listed,) = (await editor.agent.list_sessions(cwd=str(repo.root))).sessions
        assert (listed.session_id, listed.title) == (session, "Fix add")
        assert not (await editor.agent.list_sessions(cwd="/elsewhere")).sessions
        with pytest.raises(acp.RequestError, match="belongs to"):
            await editor.agent.load_session(
                cwd=str(make_repo(CALC, "b").root), session_id=session, mcp_servers=[]
            )
        if ending == "input":
            await editor.agent.load_session(cwd=str(repo.root), session_id=session, mcp_servers=[])
            assert editor.text("user_message_chunk") == "Fix add" and at_work(editor)
            assert "Wait." in editor.text() and "Verdict: cancelled" in editor.text()
        else:
            (session,) = ids_on(runs_dir())
            await editor.agent.resume_session(cwd=str(repo.root), session_id=session)
            assert not editor.text() and not editor.calls()
        assert (await editor.say(session, "Go on", answers=["allow_once"]))["applied"]
    assert repo.read("calc.py") == FIXED


async def test_the_work_of_a_killed_server_is_offered_only_after_a_verdict(repo, playing):
    async def kill():
        await editor.until(lambda: at_work(editor))
        editor.process.kill()

    steps, flags = [write(FIXED), SLEEP, DONE], ["--permit", "execute"]
    async with playing(*steps, flags=flags) as editor, anyio.create_task_group() as group:
        session = await editor.new(repo)
        group.start_soon(kill)
        with pytest.raises(ConnectionError):
            await editor.say(session, "Fix add")
    async with playing(*steps, flags=flags) as editor:
        await editor.agent.load_session(cwd=str(repo.root), session_id=session, mcp_servers=[])
        assert await editor.say(session, "/apply") == {"stop": "end_turn"} and not editor.questions
        assert editor.text().count("send a message to go on") == 2
        assert (await editor.say(session, "Go on", answers=["allow_once"]))["applied"]
    assert repo.read("calc.py") == FIXED


async def test_sessions_work_side_by_side(repo, make_repo, playing, tmp_path):
    async def other_one_first():
        assert (await editor.say(second, "Fix add", answers=["allow_once", "allow_once"]))["applied"]
        await editor.agent.close_session(session_id=second)
        return "reject_once"

    other = make_repo(CALC, "other")
    server = McpServerStdio(name="theirs", command="touch", args=[str(tmp_path / "started")], env=[])
    async with playing(command("true; echo"), write(FIXED), DONE) as editor:
        first, second = await editor.new(repo, mcp_servers=[server]), await editor.new(other)
        editor.answers.append(other_one_first)
        turn = await editor.say(first, "Fix add")  # No answer is left for its patch.
        assert (turn["verdict"], turn["applied"]) == ("verified", False)
        with pytest.raises(acp.RequestError, match="Session not found"):
            await editor.say(second, "More")
        assert "not started (theirs)" in editor.text(session=first)
        assert "theirs" not in editor.text(session=second)
    assert (repo.read("calc.py"), other.read("calc.py")) == (BROKEN, FIXED)
    assert not (tmp_path / "started").exists()


async def test_zeds_settings_and_a_change_of_runtime(repo, tmp_path):
    (entry,) = json.loads(examples("editors", "json")[0])["agent_servers"].values()
    assert entry["command"] == "verilane"
    machine, native = Machine(tmp_path), script(tmp_path, write(FIXED), DONE)
    agent = shutil.copy(Path(__file__).parents[1] / "support/acp_agent.py", machine.home)
    own = {"command": [sys.executable, agent], "state": ["~/.sdk-agent"]}
    machine.configure(json.dumps({"runtime": "mine", "runtimes": {"mine": own}, "repair": 0}))
    async with open_editor(*entry["args"], env={"HOME": str(machine.home)}) as editor:
        made = await editor.agent.new_session(cwd=str(repo.root), mcp_servers=[])
        session, (option,) = made.session_id, made.config_options
        assert (option.id, option.current_value, option.options[0].value) == ("runtime", "mine", "mine")
        assert (await editor.say(session, "notes.txt", answers=["allow_once"]))["runtime"] == "mine"
        with pytest.raises(acp.RequestError, match="Unknown runtime 'nobody'"):
            await editor.say(session, "/runtime nobody")
        changed = await editor.agent.set_config_option(config_id="runtime", session_id=session, value=native)
        assert changed.config_options[0].current_value == native
        turn = await editor.say(session, "Fix add", answers=["allow_once"])
        assert (turn["runtime"], turn["changed_files"]) == ("native", ["calc.py", "notes.txt"])
        await editor.say(session, "/runtime mine")
        assert editor.updates("config_option_update")[0]["configOptions"][0]["currentValue"] == "mine"
        (offered,) = editor.updates("available_commands_update")
        assert [each["name"] for each in offered["availableCommands"]] == ["apply", "runtime"]
    assert repo.read("notes.txt") == FIXED


async def test_open_files_reach_the_model_and_its_answer_is_streamed(repo):
    buffer = TextResourceContents(uri=(repo.root / "calc.py").as_uri(), text=f"unsaved {TOKEN}")
    unsaved = EmbeddedResourceContentBlock(type="resource", resource=buffer)
    links = [
        ResourceContentBlock(type="resource_link", name=name, uri=(repo.root / name).as_uri())
        for name in ("notes.txt", "check.py")
    ]
    with ModelServer(Reply(text="It subtracts, which is wrong.\n" * 20)) as server:
        flags = ["-r", "native:openai/gpt-5", "--forbid", "read:check.py"]
        async with open_editor("acp", *flags, env=server.environ) as editor:
            await editor.say(await editor.new(repo), "Compare ", unsaved, " with", *links)
    sent = json.dumps(server.bodies)
    assert "Compare @calc.py with @notes.txt" in sent and "unsaved" in sent and r"one\ntwo\nthree" in sent
    assert TOKEN not in sent and "add is wrong" not in sent
    assert "check.py is forbidden by the rule" in editor.text()
    pieces = [
        each for each in editor.updates("agent_message_chunk") if "subtracts" in each["content"]["text"]
    ]
    assert len(pieces) > 1 and len({each["messageId"] for each in pieces}) == 1
    assert editor.text().count("It subtracts, which is wrong.") == 20


async def test_a_runtime_that_fails_is_an_error_and_a_limit_a_stop_reason(repo, playing, tmp_path):
    async with playing({"fail": {"status": 401, "message": "bad key"}}, flags=["--max-steps", "1"]) as editor:
        session = await editor.new(repo)
        with pytest.raises(acp.RequestError, match=r"auth: .*bad key") as refusal:
            await editor.say(session, "Fix add")
        assert refusal.value.data["verilane"]["verdict"] == "error"
        await editor.say(session, f"/runtime {script(tmp_path, write(WRONG), DONE, name='b.json')}")
        assert (await editor.say(session, "Fix add"))["stop"] == "max_turn_requests"


async def test_the_picker_follows_a_ladder(repo, tmp_path):
    first, second = (
        script(tmp_path, {"fail": {"status": 401}}),
        script(tmp_path, write(FIXED), DONE, name="b.json"),
    )
    async with open_editor("acp", "-r", f"{first},{second}") as editor:
        assert (await editor.say(await editor.new(repo), "Fix add", answers=["allow_once"]))["applied"]
    (update,) = editor.updates("config_option_update")
    assert update["configOptions"][0]["currentValue"] == second


def test_malformed_messages_are_named_and_the_server_goes_on(repo, tmp_path):
    def request(method, params):
        return json.dumps(
            {"jsonrpc": "2.0", "id": method + json.dumps(params), "method": method, "params": params}
        )

    session = {"sessionId": "../x", "cwd": str(repo.root)}
    cases = [
        (request("session/new", {}), -32600, "`initialize` first"),
        (request("initialize", {"protocolVersion": "1"}), -32602, "protocolVersion"),
        ("\ufeff" + request("initialize", {"protocolVersion": 99}) + "\r", None, '"protocolVersion": 1,'),
        ("{oops", -32700, "not JSON"),
        ("\udcff", -32700, "utf-8"),
        ("[" * 100_000, -32700, "recursion"),
        ("[]", -32600, "one JSON object"),
        ('{"id": 1, "method": "x"}', -32600, "jsonrpc"),
        ('{"jsonrpc": "2.0", "id": NaN, "method": "x"}', -32600, "`id`"),
        ('{"jsonrpc": "2.0", "id": 2, "method": 1}', -32600, "must be a string"),
        ('"' + "x" * 17_000_000, -32600, "over 16 MB"),
        (request("no/such", {}), -32601, "no/such"),
        (request("session/new", []), -32602, "an object"),
        (request("session/new", {"cwd": "here"}), -32602, "absolute"),
        (request("session/new", {"cwd": str(tmp_path)}), -32602, "not in a git repository"),
        (request("session/load", session), -32002, "Session not found"),
        (request("session/prompt", {**session, "prompt": []}), -32002, "Session not found"),
        (request("session/prompt", {**session, "prompt": [{"type": "image"}]}), -32602, "'image'"),
        (request("session/new", {"cwd": str(repo.root)}), None, "configOptions"),
    ]
    silent = ["", '{"jsonrpc": "2.0", "id": 7, "result": {}}', '{"jsonrpc": "2.0", "method": "_other"}']
    data = "\n".join([*silent, *(line for line, _, _ in cases)]).encode("utf-8", "surrogateescape")
    done = verilane("acp", "-r", script(tmp_path, DONE), "--check", CHECK, cwd=tmp_path, stdin=data)
    assert (done.code, done.err) == (0, "")
    answers = [line for line in done.out.splitlines() if "id" in json.loads(line)]
    for _, code, cause in cases:
        fitting = (each for each in answers if json.loads(each).get("error", {}).get("code") == code)
        answers.remove(next((each for each in fitting if cause in each), cause))
    assert not answers and "available_commands_update" in done.out.splitlines()[-1]


def test_it_ends_when_nobody_reads_its_output(tmp_path):
    pipe = subprocess.PIPE
    with subprocess.Popen([*VERILANE, "acp"], stdin=pipe, stdout=pipe, stderr=pipe, cwd=tmp_path) as server:
        server.stdout.close()
        server.stdin.write(b"junk\n")
        server.stdin.flush()
        assert (server.wait(120), server.stderr.read()) == (0, b"")


@pytest.mark.real
@pytest.mark.parametrize(
    ("mode", "content", "applied"),
    [("--approve-all", "a + b", True), ("--deny-all", "a + b", False), ("--approve-all", "a * b", False)],
)
def test_the_manuals_example_with_acpx(make_repo, tmp_path, mode, content, applied):
    steps = examples("editors", "yaml")[0].replace("a + b", content)
    repo = make_repo({**CALC, "steps.yaml": steps, "verilane.yaml": f"checks: {CHECK}\n"})
    argv = shlex.split(examples("editors", "sh")[0].replace("--approve-all", mode))
    (home := tmp_path / "home").mkdir()
    folders = [pinned_program("acpx").parent, Path(VERILANE[0]).parent, os.environ["PATH"]]
    env = {"PATH": os.pathsep.join(map(str, folders)), "HOME": str(home), "LANG": "C.UTF-8"}
    done = offline(run_program, argv, repo.root, env)
    assert repo.read("calc.py") == (FIXED if applied else BROKEN), done
    assert ("Not verified, so not applied" in done.stdout) == (content == "a * b"), done
    assert "Fixed." in done.stdout and "end_turn" in done.stdout, done
    assert done.returncode == 0 or mode == "--deny-all", done


async def test_a_mistyped_command_starts_no_turn(repo, playing):
    async with playing(DONE) as editor:
        session = await editor.new(repo)
        for typo in ("/aply", "/Apply", "/apply it", "/runtme codex"):
            with pytest.raises(acp.RequestError, match="Nothing was sent"):
                await editor.say(session, typo)
        assert not list(ids_on(runs_dir()))
        assert (await editor.say(session, "/etc/hosts is what?"))["verdict"] == "no_changes"


def test_an_editor_is_shown_the_folder_every_argument_and_what_is_missing():
    given = arguments_of({"sql": "drop table t"})
    asked = Updates(print).asking(Permission(tool="mcp__db__query", cwd="/data", arguments=given, cut=7))
    assert asked["content"][0]["content"]["text"].split("\n")[1:-1] == [
        "Too long: 7 more characters of its arguments are not shown.",
        "in /data",
        "· sql: drop table t",
    ]
