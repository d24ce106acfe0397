"""What a later turn or sitting must still know, and what it must have forgotten."""

import json
import os
from pathlib import Path

import pytest

from support.chats import DONE, FIX, command, of_type, scripted, talking, write
from support.command import CHECK, environment, verilane
from support.fake_cli import install_fake_codex
from support.judging import codes, ending
from support.model_calls import MODELS, configure
from support.model_server import ModelServer, Reply
from support.stored import caller, doctor, events
from verilane.contracts.config import Options
from verilane.runs.fork import fork_run
from verilane.runs.resume import resume_run
from verilane.runs.shelves import runs_dir

pytestmark = [pytest.mark.real, pytest.mark.anyio]

HELD = ("needs_review", "earlier_turn_rejected")


def codex(tmp_path, script):
    install_fake_codex(tmp_path / "bin", script)
    (tmp_path / "home").mkdir(exist_ok=True)
    return {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{environment()['PATH']}", "HOME": str(tmp_path / "home")}


async def test_a_roles_key_stays_a_secret_whatever_becomes_of_the_config(repo, tmp_path):
    with ModelServer() as server:
        configure(roles={"odd": {"description": "looks", "model": MODELS["chat"]}}, pass_env=["GONE"])
        server.replies += [Reply("It subtracts.")]
        ask = {"tool": "subagents", "args": {"tasks": [{"name": "a", "role": "odd", "task": "Look."}]}}
        runtime = scripted(tmp_path, ask, write("key.txt", server.environ["OPENAI_API_KEY"]), DONE)
        async with talking(repo, runtime, env=server.environ | {"GONE": "1"}) as chat:
            result = await chat.send("Fix add.")
        env = server.environ | codex(tmp_path, "true")
        for role in ({"description": "looks", "model": "@nothing"}, {"descripton": "looks"}):
            configure(roles={"odd": role})
            async with talking(repo, "codex", env=env, resume=result.run_dir) as chat:
                result = await chat.send("Well?")
            assert ending(result) == ("rejected", "secret")
        last = events(result)[-1]["seq"]
        forked = await fork_run(Path(result.run_dir), last, Options(), caller(repo, env))
    assert ending(forked) == ("rejected", "secret")


@pytest.mark.parametrize("also_in_its_copy", [False, True])
async def test_what_an_agent_wrote_to_the_repository_is_not_buried(repo, tmp_path, also_in_its_copy):
    env = codex(tmp_path, f": > {repo.root}/notes.txt" + "; : > notes.txt" * also_in_its_copy)
    later = scripted(tmp_path, DONE, FIX, DONE)
    async with talking(repo, "codex", env=env, sandbox="none") as chat:
        assert ending(await chat.send("Fix add.")) == ("rejected", "source_changed")
        await chat.switch(later)
        asked = await chat.send("Well?")
    assert (asked.verdict, "earlier_turn_rejected" in codes(asked)) == ("no_changes", True)
    async with talking(repo, None, resume=asked.run_dir, sandbox="auto") as chat:
        assert ending(more := await chat.send("Add more.")) == HELD
    assert verilane("recheck", more.run_id, "--json", cwd=repo.root).ending[1:] == HELD


@pytest.mark.parametrize("path", ["check.py", ".git/hooks/pre-push", None])
async def test_nor_by_killing_the_turn(repo, tmp_path, path):
    (repo.root / ".git/hooks").mkdir(exist_ok=True)
    meddle = f": > {repo.root}/{path}" if path else ":"
    env = codex(tmp_path, meddle)
    done = verilane(
        "-p", "Fix.", "-r", "codex", "--sandbox", "none", "--check", CHECK, cwd=repo.root, env=env
    )
    [bundle] = runs_dir().glob("*/")
    # The bundle as a kill leaves it, just before the agent's end.
    lines = (bundle / "events.jsonl").read_text().splitlines(keepends=True)
    cut = next(at for at, line in enumerate(lines) if json.loads(line)["type"] == "tool.finished")
    (bundle / "events.jsonl").write_text("".join(lines[:cut]))
    (bundle / "result.json").unlink()
    async with talking(repo, scripted(tmp_path, FIX, DONE), resume=bundle, sandbox="auto") as chat:
        first, second = await chat.send("Go on."), await chat.send("Go on.")
    expected = [("rejected", "source_changed"), HELD] if path else [("verified", "verified")] * 2
    assert [ending(first), ending(second)] == expected, done.err
    assert [each.path for each in first.findings if each.code == "source_changed"] == [path] * bool(path)


async def test_only_flags_and_bans_outlast_the_config_that_a_run_had(repo, tmp_path):
    configure(
        permit=["execute:ls", "execute:pwd"], forbid=["execute:id"], check_env=["A=1"], sandbox="landlock"
    )
    runtime = scripted(tmp_path, FIX, DONE, DONE, *map(command, ("ls", "pwd", "date")), DONE)
    async with talking(repo, runtime, permit=["execute:date"], repair=0) as chat:
        result = await chat.send("Fix add.")
    configure(permit=["execute:pwd"], repair=3)
    for _ in range(2):
        async with talking(repo, None, resume=result.run_dir) as chat:
            result = await chat.send("Go on.")
    assert [each.allowed for each in of_type(chat.events, "approval.decided")] == [False, True, True]
    now = chat.settings
    assert (now.forbid, now.check_env, now.sandbox, now.repair) == (["execute:id"], [], "auto", 0)
    assert sorted(now.user_permit) == ["execute:date", "execute:pwd"]

    # A bundle that does not say where its settings came from keeps no permit.
    stored = now.model_dump(mode="json", exclude={"flagged", "flag_permit"})
    doctor(Path(result.run_dir, "request.json"), settings=stored)
    async with talking(repo, None, resume=result.run_dir) as chat:
        assert (chat.settings.permit, chat.settings.repair) == (["execute:pwd"], 0)


async def test_resume_and_fork_lose_a_removed_permit_too(repo, tmp_path):
    def stop(chat, event):
        if event.type == "model.retry":
            chat.cancel()

    configure(permit=["execute:ls"])
    runtime = scripted(tmp_path, FIX, {"fail": {"status": 429, "retry_after": 50}})
    async with talking(repo, runtime, permit=["execute:date"], observe=stop) as chat:
        stopped = await chat.send("Fix add.")
    configure()
    scripted(tmp_path, FIX, command("ls"), command("date"), DONE)
    path, at = Path(stopped.run_dir), events(stopped, "tool.finished")[0]["seq"]
    for result in (await fork_run(path, at, Options(), caller(repo)), await resume_run(path, caller(repo))):
        assert [each["allowed"] for each in events(result, "approval.decided")][-2:] == [False, True]
