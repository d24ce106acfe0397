"""Turns of a conversation, on the scripted native model."""

import asyncio
import json
import shutil
from pathlib import Path

import anyio
import pytest

from support.chats import DONE, FIX, command, edit, journal, let_pass, of_type, scripted, talking, told, write
from support.command import CALC, CHECK, FIXED, verilane
from support.judging import codes, ending
from support.model_calls import MODELS
from support.model_server import ModelServer, Reply
from verilane.contracts.approvals import Argument, Permission
from verilane.contracts.errors import UsageError
from verilane.host.places import config_dir
from verilane.policy.cli_questions import CliQuestions
from verilane.policy.cli_rules import CliRules
from verilane.runs.chat import Attachment

pytestmark = [pytest.mark.real, pytest.mark.anyio]

VERIFIED = ("verified", "verified")


async def always(permission):
    return "once"


async def test_each_turn_is_a_run_on_the_whole_patch_and_the_model_remembers(repo, tmp_path):
    runtime = scripted(tmp_path, {"say": "It subtracts."}, FIX, DONE, write("more.py", "x = 1\n"), DONE)
    async with talking(repo, runtime) as chat:
        asked, fixed, more = [await chat.send(text) for text in ("What is wrong?", "Fix it.", "Add more.")]
        assert chat.patch == Path(more.run_dir, "changes.patch").read_bytes()
    assert [ending(each) for each in (asked, fixed, more)] == [("no_changes",) * 2, VERIFIED, VERIFIED]
    assert more.changed_files == ["calc.py", "more.py"]
    assert [each.text for each in of_type(chat.events, "user.message")] == [
        *("What is wrong?", "Fix it.", "Add more.")
    ]
    remembered = [message.get("text") for message in journal(more)[0]["messages"]]
    assert remembered[:3] == ["What is wrong?", "It subtracts.", "Fix it."]
    assert told(more) == "Add more."
    for earlier in (asked, fixed):
        shutil.rmtree(earlier.run_dir)
    assert verilane("apply", more.run_id, cwd=repo.root).code == 0
    assert (repo.root / "calc.py").read_text() == FIXED


async def test_the_workspace_and_its_setup_outlive_a_turn_and_a_switch(repo, tmp_path):
    first = scripted(tmp_path, command("echo kept > mine.local"), FIX, {"say": "I fixed add."})
    second = scripted(tmp_path, command("cat mine.local setup.local"), DONE, name="other.json")
    async with talking(repo, first, ask=always, setup=["echo once >> setup.local"]) as chat:
        await chat.send("Fix add.")
        await chat.switch(second)
        result = await chat.send("Look around.")
    assert (ending(result), result.attempts[0].model) == (VERIFIED, second.removeprefix("native:"))
    assert "kept\nonce" in of_type(chat.events, "tool.finished")[-1].output
    assert [each.stage for each in of_type(chat.events, "command.started")].count("agent") == 1
    assert all("messages" not in entry for entry in journal(result))
    for part in ("The user: Fix add.", f"{first} answered: I fixed add.", "do not speak of"):
        assert part in told(result)
    assert told(result).endswith("# The user's message\nLook around.")


async def test_a_question_after_a_failure_starts_no_repair_and_the_agent_hears_why(repo, tmp_path):
    runtime = scripted(tmp_path, edit("a - b", "a * b"), DONE, DONE, {"say": "It multiplies."}, FIX)
    async with talking(repo, runtime) as chat:
        failed, asked = await chat.send("Fix add."), await chat.send("Why did it fail?")
    assert [len(failed.attempts), len(asked.attempts)] == [2, 1]
    assert ending(asked) == ("failed", "checks_failed")
    assert "add is wrong" in told(asked)


async def test_steering_reaches_the_next_step_and_late_words_are_handed_back(repo, tmp_path):
    def type_ahead(chat, event):
        if event.type in ("tool.started", "agent.message"):
            chat.steer(f"after {event.type}")

    async with talking(repo, scripted(tmp_path, FIX, DONE), observe=type_ahead) as chat:
        result = await chat.send("Fix add.")
        assert (chat.unheard(), chat.unheard()) == (["after agent.message"], [])
    assert [each["text"] for each in journal(result) if each["kind"] == "told"] == [
        "The user adds: after tool.started"
    ]
    assert of_type(chat.events, "user.message")[-1].text == "after tool.started"


async def test_cancel_during_a_question_keeps_the_work_and_the_conversation(repo, tmp_path):
    async def walk_away(permission):
        with pytest.raises(UsageError, match="still at work"):
            await chat.send("More.")
        chat.cancel()
        await anyio.sleep_forever()

    async with talking(repo, scripted(tmp_path, FIX, command("ls"), DONE), ask=walk_away) as chat:
        chat.cancel()
        stopped, result = await chat.send("Fix add."), await chat.send("Go on.")
    assert (stopped.verdict, stopped.changed_files) == ("cancelled", ["calc.py"])
    assert ending(result) == VERIFIED
    assert "The turn ended before" in journal(result)[0]["messages"][-1]["text"]


async def test_a_grant_covers_that_command_alone_and_nothing_gets_past_the_rules(repo, tmp_path):
    lines = ["echo a", "echo a", "echo a; echo b", "echo c", "echo c", "sudo ls", "git push"]
    answers, asked = iter(["run", "deny", "once", "deny"]), []

    async def ask(permission):
        asked.append(permission.summary)
        return next(answers)

    runtime = scripted(tmp_path, *map(command, lines), DONE, command("echo a"), DONE)
    async with talking(repo, runtime, ask=ask, forbid=["execute:git push"]) as chat:
        await chat.send("Try these.")
        await chat.send("Again.")
    assert asked == ["echo a", "echo a; echo b", "echo c", "echo c"]
    assert [each.permission.summary for each in of_type(chat.events, "approval.requested")] == asked
    allowed = [each.allowed for each in of_type(chat.events, "approval.decided")]
    assert allowed == [True, True, False, True, False, False, False, True]


async def test_the_cost_budget_is_the_conversations_and_each_turn_reports_its_own(repo, tmp_path):
    paid = {"usage": {"output_tokens": 1, "cost_usd": 0.4}}
    steps = [FIX, DONE, write("a.py", ""), write("b.py", ""), DONE]
    async with talking(repo, scripted(tmp_path, *({**s, **paid} for s in steps)), max_cost=1) as chat:
        first, second = await chat.send("Fix add."), await chat.send("More.")
        with pytest.raises(UsageError, match=r"has cost \$1.2000, of \$1"):
            await chat.send("Still more.")
    assert (first.usage.cost_usd, second.usage.cost_usd, chat.usage.cost_usd) == (0.8, 0.4, 1.2)
    assert second.terminal_reason == "cost_limit"


@pytest.mark.parametrize(("sandbox", "overlay_from"), [("bwrap", "1"), ("landlock", "9999")])
async def test_the_users_edits_between_turns_become_the_base(
    repo, tmp_path, monkeypatch, sandbox, overlay_from
):
    monkeypatch.setenv("VERILANE_OVERLAY_MIN_FILES", overlay_from)
    look = command("cat notes.txt mine.local; git status --short")
    runtime = scripted(tmp_path, command("echo kept > mine.local"), FIX, DONE, look, DONE, DONE)
    async with talking(repo, runtime, ask=always, repair=0, sandbox=sandbox) as chat:
        await chat.send("Fix add.")
        (repo.root / "notes.txt").write_text("mine\n")
        (repo.root / "added.txt").write_text("mine\n")
        moved = await chat.send("Look.")
        (repo.root / "check.py").write_text(CALC["check.py"] + "assert add(1, 1) == 3\n")
        stricter = await chat.send("And now?")
    assert (ending(moved), moved.changed_files) == (VERIFIED, ["calc.py"])
    assert "mine\nkept\n M calc.py" in of_type(chat.events, "tool.finished")[-1].output
    assert "notes.txt" not in of_type(chat.events, "tool.finished")[-1].output
    assert "first: added.txt, notes.txt." in told(moved)
    assert stricter.verdict == "failed"


async def test_the_conversation_goes_on_after_apply(repo, tmp_path):
    again = edit("a + b", "b + a")
    async with talking(repo, scripted(tmp_path, FIX, DONE, DONE, again, DONE)) as chat:
        with pytest.raises(UsageError, match="nothing to apply"):
            await chat.apply()
        await chat.send("Fix add.")
        assert ((await chat.apply()).status, chat.patch) == ("applied", b"")
        assert (await chat.send("Thanks.")).verdict == "no_changes"
        repo.git("commit", "-qam", "Fix add")
        assert ending(await chat.send("Swap them.")) == VERIFIED
        assert (await chat.apply()).recheck is None
    assert (repo.root / "calc.py").read_text() == FIXED.replace("a + b", "b + a")


async def test_applying_an_earlier_turn_loses_none_of_the_later_ones(repo, tmp_path):
    async with talking(repo, scripted(tmp_path, FIX, DONE, edit("a + b", "b + a"), DONE, DONE)) as chat:
        first = await chat.send("Fix add.")
        await chat.send("Swap them.")
        assert verilane("apply", first.run_id, cwd=repo.root).code == 0
        result = await chat.send("Well?")
        assert b"-    return a + b\n+    return b + a" in chat.patch
    assert (ending(result), "work_set_aside" in codes(result)) == (VERIFIED, False)


async def test_on_the_same_line_the_user_wins_and_the_agents_version_is_kept(repo, tmp_path):
    (repo.root / "notes.txt").write_text(lines := "".join(f"line {n}\n" for n in range(9)))
    agents = lines.replace("line 0", "agent 0").replace("line 8", "agent 8")
    read = {"tool": "read_file", "args": {"path": "notes.txt"}}
    steps = [FIX, read, write("notes.txt", agents), write("docs/a", ""), DONE, DONE]
    async with talking(repo, scripted(tmp_path, *steps)) as chat:
        await chat.send("Fix add.")
        (repo.root / "notes.txt").write_text(lines.replace("line 0", "user 0"))
        (repo.root / "docs").write_text("a file\n")
        result = await chat.send("Well?")
        await chat.apply()
    assert (ending(result), "work_set_aside" in codes(result)) == (VERIFIED, True)
    assert (repo.root / "notes.txt").read_text() == agents.replace("agent 0", "user 0")
    assert "-user 0\n+agent 0" in told(result)
    repo.git("apply", f"{result.run_dir}/state/set-aside.patch")
    assert ((repo.root / "notes.txt").read_text(), (repo.root / "docs/a").exists()) == (agents, True)


async def test_an_edit_during_a_turn_holds_back_that_turn_alone(repo, tmp_path):
    def meddle(chat, event):
        if event.type == "tool.finished":
            (repo.root / "notes.txt").write_text("mine\n")

    async with talking(repo, scripted(tmp_path, FIX, DONE, DONE), observe=meddle) as chat:
        assert ending(await chat.send("Fix add.")) == ("needs_review", "source_moved")
        assert ending(await chat.send("Well?")) == VERIFIED


async def test_compaction_keeps_the_users_latest_message_word_for_word(repo, tmp_path):
    (repo.root / "big.txt").write_text("some words on a line\n" * 2000)
    reads = [{"tool": "read_file", "args": {"path": "big.txt", "offset": n + 1}} for n in range(8)]
    runtime = scripted(tmp_path, DONE, *reads, DONE, context_tokens=9000)
    async with talking(repo, runtime) as chat:
        await chat.send("Hello.")
        result = await chat.send("Read big.txt, zebra.")
    head = [each for each in journal(result) if each["kind"] == "compacted"][-1]["messages"][0]["text"]
    assert "began\nHello." in head
    assert "which you are on\nRead big.txt, zebra." in head


async def test_a_key_stays_a_secret_after_a_switch_and_in_a_later_sitting(repo, tmp_path):
    with ModelServer() as server:
        leak = json.dumps({"path": "key.txt", "content": server.environ["OPENAI_API_KEY"]})
        server.replies += [Reply(calls=[("write_file", leak)]), Reply("Done.")]
        async with talking(repo, f"native:{MODELS['chat']}", env=server.environ) as chat:
            await chat.send("Fix add.")
            await chat.switch(scripted(tmp_path, FIX, DONE))
            switched = await chat.send("Go on.")
        async with talking(repo, None, env=server.environ, resume=switched.run_dir) as chat:
            resumed = await chat.send("Well?")
    assert ending(switched) == ending(resumed) == ("rejected", "secret")


async def test_a_copy_that_gives_no_patch_costs_no_earlier_work(repo, tmp_path):
    runtime = scripted(tmp_path, FIX, DONE, command("truncate -s 2G huge.bin"), DONE, DONE)
    async with talking(repo, runtime, ask=always) as chat:
        await chat.send("Fix add.")
        refused = await chat.send("Make a big file.")
        assert (ending(refused), b"a + b" in chat.patch) == (("rejected", "patch_too_large"), True)
    async with talking(repo, None, resume=refused.run_dir) as chat:
        assert ending(await chat.send("Well?")) == VERIFIED


async def test_nobody_is_asked_about_a_command_that_redaction_would_hide(repo, tmp_path):
    begin = "-----BEGIN " + "PRIVATE KEY-----"
    line, asked = f'echo "{begin}\nNote: "; touch hidden; echo "\n{"Ab1" * 10}"', []

    async def ask(permission):
        asked.append(permission.summary)
        return "once"

    async with talking(repo, scripted(tmp_path, command(line), DONE), ask=ask) as chat:
        result = await chat.send("Greet me.")
    assert (asked, result.changed_files) == ([], [])
    assert "private key" in of_type(chat.events, "approval.decided")[0].reason
    of_a_cli = CliQuestions(chat.settings, [], CliRules([], tree=repo.root, root=repo.root))
    for summary, is_asked in ((line, False), ("touch shown", True)):
        decision = of_a_cli.decide(Permission(tool="Bash", summary=summary))
        assert (decision.allowed, decision.open) == (False, is_asked)
        given = [Argument(name="script", value=summary)]
        assert of_a_cli.decide(Permission(tool="mcp__ci__run", arguments=given)).open == is_asked


async def test_a_later_sitting_follows_what_the_user_has_since_put_in_their_config(repo, tmp_path):
    config_dir().mkdir(parents=True, exist_ok=True)
    (config := config_dir() / "config.yaml").write_text(f"checks: {CHECK}\n")
    async with talking(repo, scripted(tmp_path, FIX, DONE, DONE), checks=None, repair=0) as chat:
        first = await chat.send("Fix add.")
    config.write_text(f"checks: {CHECK} && test -f missing\nmax_cost: 2\nmax_seconds: 900\n")
    async with talking(repo, None, resume=first.run_dir) as chat:
        second = await chat.send("Well?")
    assert (first.verdict, second.verdict) == ("verified", "failed")
    assert (chat.settings.max_cost, chat.settings.max_seconds, chat.settings.repair) == (2, 900, 0)


@pytest.mark.parametrize("limit", ["timeout", "max_seconds"])
def test_a_slow_answer_costs_no_time_and_a_slow_command_does(limit, repo, tmp_path):
    async def ask(permission):
        await let_pass(86_400)
        if "sleep" in permission.summary:
            loop = asyncio.get_running_loop()
            loop.call_later(0.1, lambda: slow.append(loop.create_task(let_pass(4000))))
        return "once"

    async def main():
        sleep = {"tool": "run_command", "args": {"command": "sleep 600", "timeout": 90_000}}
        runtime = scripted(tmp_path, command("ls"), FIX, DONE, sleep, DONE)
        async with talking(repo, runtime, ask=ask, **{"timeout": 9000, limit: 3600}) as chat:
            return [ending(await chat.send(text)) for text in ("Fix add.", "Go on.")]

    slow = []
    assert anyio.run(main) == [VERIFIED, ("error", "timeout")]


async def test_the_user_hears_which_attachment_was_cut(repo, tmp_path):
    files = [Attachment("whole.txt", "w" * 100_000), Attachment("long.txt", "l" * 100_001)]
    async with talking(repo, scripted(tmp_path, DONE)) as chat:
        result = await chat.send("Read these.", context=files)
    [note] = [each.message for each in result.findings if each.code == "attachment_cut"]
    assert note == "The agent got only the start and the end of long.txt: 100,000 characters of each."


async def test_an_earlier_verdict_does_not_cover_the_work_of_a_turn_that_broke_off(repo, tmp_path):
    def observe(chat, event):
        if chat.last and event.type == "attempt.judged":
            raise OSError("No space left on device")

    model = scripted(tmp_path, FIX, DONE, edit("a + b", "a * b"), DONE)
    async with talking(repo, model, observe=observe, repair=0) as chat:
        assert ending(await chat.send("Fix add.")) == VERIFIED
        with pytest.raises(OSError, match="No space"):
            await chat.send("Go on.")
        assert (b"a * b" in chat.patch, chat.last) == (True, None)
        with pytest.raises(UsageError, match="no verdict"):
            await chat.apply()
