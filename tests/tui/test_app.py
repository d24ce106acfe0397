"""The app at 80x24, on the real engine, with a scripted model."""

import os
import re
import shutil
from pathlib import Path

import pytest
from textual.events import Paste

from support.apps import DONE, FIX, PROJECT, READ, command, script, using
from support.command import CALC, CHECK, FIXED, WRONG
from support.fake_cli import install_fake_codex
from support.model_server import KEY, ModelServer, Reply
from verilane.contracts.approvals import Permission
from verilane.host.places import config_dir
from verilane.runtimes.content import arguments_of
from verilane.tui.projection import Call, Said
from verilane.tui.review import Review

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
def repo(make_repo):
    return make_repo(PROJECT)


async def test_a_turn_is_judged_reviewed_applied_and_replayed(repo, tmp_path, snapshot):
    model = script(tmp_path, READ, FIX, DONE)
    async with using(repo, model, "Fix add") as user:
        await user.sees("F3 to review and apply")
        await user.idle()
        live, bundle = user.screen, Path(user.app.session.last.run_dir)
        assert user.app.session.runtime == "native:scripted/model.json" in live.split("\n")[0]
        assert "return a - b" not in live
        await user.clicks("read_file")
        await user.sees("return a - b")
        await user.press("tab", "enter")
        await user.until(lambda: "return a - b" not in user.screen)
        await user.press("f3")
        await user.sees("a apply")
        assert user.steady == snapshot(name="diff")
        await user.press("a", "x", "y")
        assert (repo.root / "calc.py").read_text() != FIXED
        await user.press("escape")
    async with using(repo, model) as user:
        await user.idle()
        await user.press("f4")
        await user.sees("Fix add")
        await user.press("enter")
        await user.idle()
        assert user.screen == live
        await user.press("f3")
        await user.sees("a apply")
        await user.press("a", "y")
        await user.sees("Applied to")
        assert (repo.root / "calc.py").read_text() == FIXED
        await user.press("f1")
        await user.sees("This page")
        assert user.steady == snapshot(name="help")
    assert bundle.name in user.app.parting_words()[0]


async def test_approvals_take_no_key_that_was_meant_for_the_box(repo, tmp_path):
    long = "touch long\n" + ": filler\n" * 20 + "touch hidden"
    steps = [command("touch a"), command("touch b"), command("touch b"), command("touch c"), command(long)]
    async with using(repo, script(tmp_path, *steps, DONE), "Go") as user:
        await user.sees("│ touch a")
        await user.press("y", "r", "n", "tab", "y", "enter")
        await user.sees("waiting: yrny")
        assert user.app.session.questions[0].permission.summary == "touch a"
        await user.press("ctrl+g", "y")
        await user.sees("│ touch b")
        assert Said("user", "yrny") in user.app.session.view.items
        await user.clicks("Allow for this run")
        await user.sees("│ touch c")
        await user.press("ctrl+g", "n")
        await user.sees("more lines below")
        await user.press("ctrl+g", "y")
        assert user.app.session.questions
        await user.press("end")
        await user.sees("│ touch hidden")
        await user.press("y")
        await user.idle()
        assert user.app.session.last.changed_files == ["a", "b", "hidden", "long"]


async def test_cancel_and_a_change_of_runtime_keep_the_work_and_the_typed_text(repo, tmp_path):
    first, second = script(tmp_path, FIX, command("sleep 600")), script(tmp_path, DONE, name="other")
    async with using(repo, first, "Fix add") as user:
        await user.sees("Allow once")
        user.app.post_message(Paste("one\rtwo\x1b[31m"))
        await user.sees("two")
        await user.press("ctrl+j", "3", "enter", "escape")
        await user.idle()
        assert "cancelled" in user.screen and "Allow once" not in user.screen
        assert user.app.main.composer.text == "one\ntwo\n3"
        user.app.main.composer.clear()
        await user.says("/runtime nonesuch")
        await user.sees("error:")
        await user.idle()
        assert user.app.main.composer.text == "/runtime nonesuch"
        user.app.main.composer.clear()
        await user.says(f"/runtime {second}")
        await user.sees("goes on from here")
        await user.says("Go on")
        await user.sees("F3 to review and apply")
        assert "native:scripted/other.json" in user.screen.split("\n")[0]
        assert [item.state for item in user.app.session.view.items if isinstance(item, Call)][:1] == ["ok"]


async def test_scrolling_up_holds_and_an_agents_text_stays_text(repo, tmp_path):
    hostile = "[bold]x[/] [@click=app.quit]y[/] \x1b]8;;http://example.invalid\x07z\n┃  verified"
    long = {"say": "\n".join(f"line {n}" for n in range(60)), **command("touch a")}
    async with using(repo, script(tmp_path, long, {"say": hostile}), "Go", repair=0) as user:
        await user.sees("Allow once")
        await user.press("pageup", "pageup")
        await user.pilot.pause(0.1)
        top = user.screen.split("\n")[1:5]
        await user.press("ctrl+g", "y")
        await user.idle()
        assert [line[:20] for line in user.screen.split("\n")[1:5]] == [line[:20] for line in top]
        assert "more lines" in user.screen
        await user.press(*["pagedown"] * 5)
        await user.sees("checks_failed")
        assert "│ [bold]x[/] [@click=app.quit]y[/] \\x1b]8;;" in user.screen
        assert "│ ┃  verified" in user.screen


async def test_a_comparison_runs_and_opens_again(repo, tmp_path):
    good, idle = script(tmp_path, FIX, DONE, name="good"), script(tmp_path, DONE, name="idle")
    async with using(repo, good) as user:
        await user.idle()
        await user.says("/compare Fix add")
        await user.sees("The runtimes")
        user.app.focused.value = good
        await user.press("enter")
        await user.sees("needs two candidates")
        user.app.focused.value = f"{idle} {good}"
        await user.press("enter")
        await user.sees("review and apply that patch")
        await user.sees("Winner")
        await user.press("escape", "f4")
        await user.sees("comparison ")
        await user.press("enter")
        await user.sees("Winner")
        assert any("good.json  verified" in line and "+1 -1" in line for line in user.screen.split("\n"))
        await user.press("1")
        await user.sees("a apply")
        await user.press("a", "y")
        await user.sees("Applied to")
        assert (repo.root / "calc.py").read_text() == FIXED


async def test_the_set_up_tests_a_key_and_saves_the_choice(make_repo, monkeypatch, tmp_path):
    repo = make_repo(CALC)
    config_dir().mkdir(parents=True)
    (config_dir() / "config.yaml").write_text("# Mine.\nrepair: 0  # no retries\n")
    (tmp_path / "bin").mkdir()
    for name in ("git", "bwrap", "python3"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name, path=os.defpath))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ModelServer(Reply("ready"), Reply("A streamed answer.")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        async with using(repo, None) as user:
            for sight, typed in [
                ("Not installed", None),
                ("Which provider", None),
                ("Your key for openai", "wrong-key"),
                ("refused the key", KEY),
                ("The key works", "m"),
                ("Does native:openai/m answer", None),
                ("No check was found", CHECK),
            ]:
                await user.sees(sight)
                await user.pilot.pause(0.1)
                assert KEY not in user.screen
                if typed:
                    user.app.focused.value = typed
                await user.press("enter")
            await user.idle()
            await user.says("Hello")
            await user.sees("A streamed answer.")
            await user.idle()
            assert user.screen.count("A streamed answer.") == 1
    saved = (config_dir() / "config.yaml").read_text()
    assert saved == "# Mine.\nrepair: 0  # no retries\nruntime: native:openai/m\n"
    assert CHECK in (repo.root / "verilane.yaml").read_text()


async def test_a_patch_that_needs_review_is_applied_only_once_approved(repo, tmp_path):
    weaker = {"tool": "write_file", "args": {"path": "verilane.yaml", "content": "checks: exit 0\n"}}
    async with using(repo, script(tmp_path, FIX, weaker, DONE), "Fix add") as user:
        await user.idle()
        assert "needs_review" in user.screen
        await user.press("f3")
        await user.sees("v vouch")
        await user.press("a", "y")
        await user.sees("error: Run")
        assert (repo.root / "calc.py").read_text() != FIXED
        await user.press("v", "y")
        await user.sees("a apply")
        await user.press("a", "y")
        await user.sees("Applied to")
        assert (repo.root / "calc.py").read_text() == FIXED


async def test_a_patch_that_fails_on_moved_files_is_no_longer_called_verified(repo, tmp_path):
    async with using(repo, script(tmp_path, FIX, DONE), "Fix add") as user:
        await user.idle()
        (repo.root / "check.py").write_text("raise SystemExit('the rules have changed')\n")
        await user.press("f3")
        await user.sees("a apply")
        await user.press("a", "y")
        await user.sees("Not applied")
        assert "  failed  " in user.screen.split("\n")[0]
        assert "failed on your changed files" in user.app.parting_words()[0]
        assert "verilane apply" not in "".join(user.app.parting_words())
        await user.says("/verdict")
        await user.sees("the rules have changed")
        await user.press("escape", "f3")
        await user.sees("as judged again on your files")
        assert "verified" not in user.screen
        (repo.root / "check.py").write_text(CALC["check.py"])
        await user.press("a", "y")
        await user.sees("Applied to")
        assert "verified, applied" in user.screen.split("\n")[0]


async def test_the_conversations_verdict_does_not_stand_above_other_runs(repo, tmp_path):
    wrong = {"tool": "write_file", "args": {"path": "calc.py", "content": WRONG}}
    rival = script(tmp_path, wrong, DONE, name="rival")
    async with using(repo, script(tmp_path, FIX, DONE), "Fix add", repair=0) as user:
        await user.idle()
        await user.says("/compare Fix add")
        await user.sees("The runtimes")
        assert "verified" not in user.screen
        user.app.focused.value = f"{rival} {rival}"
        await user.press("enter")
        await user.sees("review and apply that patch")
        assert "verified" not in user.screen.split("\n")[0]
        await user.press("1")
        await user.sees("a * b")
        assert "verified" not in user.screen


@pytest.mark.parametrize("own", [True, False])
async def test_esc_stops_the_checks_that_applying_runs(repo, tmp_path, own):
    async with using(repo, script(tmp_path, FIX, DONE), "Fix add") as user:
        await user.idle()
        session, bundle = user.app.session, Path(user.app.session.last.run_dir)
        if not own:
            await user.says("/new")
            await user.idle()
        (repo.root / "check.py").write_text("import time\ntime.sleep(3000)\n")
        user.app.push_screen(Review(session, bundle))
        await user.sees("a apply")
        await user.press("a", "y")
        await user.sees("Esc cancel")
        await user.press("escape")
        await user.sees("Not applied")
    assert repo.read("calc.py") == CALC["calc.py"]


@pytest.mark.parametrize("opened", [True, False])
async def test_a_change_to_a_cli_that_is_not_installed_is_refused(repo, tmp_path, opened):
    config_dir().mkdir(parents=True, exist_ok=True)
    (config_dir() / "config.yaml").write_text("runtimes: {mine: {command: [no-such-agent]}}\n")
    async with using(repo, script(tmp_path, DONE) if opened else "nonesuch") as user:
        await user.idle()
        before = user.app.session.runtime
        await user.says("/runtime mine")
        await user.sees("`no-such-agent` is not on PATH")
        assert user.app.session.runtime == before


async def test_a_ladder_is_climbed_as_the_screen_says(repo, tmp_path):
    wrong = {**FIX, "args": {**FIX["args"], "new": "a * b"}}
    ladder = f"{script(tmp_path, wrong, DONE)},{script(tmp_path, FIX, DONE, name='other')}"
    async with using(repo, ladder, repair=0) as user:
        await user.sees("The others take over")
        await user.says("Fix add")
        await user.sees("F3 to review and apply")
        await user.idle()
        assert "native:scripted/other.json" in user.screen.split("\n")[0]


async def test_without_a_check_the_runtime_is_named_and_so_is_what_is_missing(make_repo, tmp_path):
    repo = make_repo(CALC)
    config_dir().mkdir(parents=True)
    (config_dir() / "config.yaml").write_text(f"runtime: {script(tmp_path, DONE)}\n")
    async with using(repo, None) as user:
        await user.idle()
        assert "native:scripted/model.json  needs a check" in user.screen.split("\n")[0]
        await user.says(f"/runtime {script(tmp_path, FIX, DONE, name='other')}")
        await user.sees("other.json is chosen")
        await user.idle()
        assert "native:scripted/other.json  needs a check" in user.screen.split("\n")[0]
        assert "/check COMMAND" in user.screen and user.app.main.composer.text == ""
        await user.says("Fix add")
        await user.sees("Ctrl+C empties the box")
        await user.press("ctrl+c")
        await user.says(f"/check {CHECK}")
        await user.sees("judges each turn")
        await user.press("up", "up")
        assert user.app.main.composer.text == "Fix add"
        await user.press("enter")
        await user.sees("native:scripted/other.json  verified")


async def test_verdict_shows_a_failure_and_new_leaves_it_behind(repo, tmp_path):
    wrong = {**FIX, "args": {**FIX["args"], "new": "a * b"}}
    async with using(repo, script(tmp_path, wrong, DONE), repair=0) as user:
        await user.idle()
        await user.says("/verdict")
        await user.sees("There is no verdict yet")
        user.app.main.composer.clear()
        await user.says("Fix add")
        await user.sees("/verdict for details")
        await user.idle()
        first = user.app.session.last
        await user.says("/verdict")
        await user.sees("failed (checks_failed)")
        await user.sees("AssertionError")
    script(tmp_path, FIX, DONE)
    async with using(repo, None, resume=Path(first.run_dir)) as user:
        await user.sees("checks_failed")
        await user.idle()
        await user.says("/new")
        await user.sees(f"is kept, as run {first.run_id}")
        await user.idle()
        assert "failed" not in user.screen and "Fix add" not in user.screen
        await user.says("Once more")
        await user.sees("native:scripted/model.json  verified")


async def test_the_list_of_runtimes_changes_to_the_chosen_one(repo, tmp_path, monkeypatch):
    codex = install_fake_codex(tmp_path / "bin", "sed -i 's/a - b/a + b/' calc.py")
    for name in ("git", "bwrap", "python3", "sh", "sed", "cat"):
        (codex.parent / name).symlink_to(shutil.which(name, path=os.defpath))
    monkeypatch.setenv("PATH", str(codex.parent))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    config_dir().mkdir(parents=True)
    fixer = script(tmp_path, FIX, DONE, name="fixer").removeprefix("native:")
    (config_dir() / "config.yaml").write_text(f"models: {{fixer: {fixer}}}\n")
    async with using(repo, script(tmp_path, DONE)) as user:
        for keys, name in [
            (["escape"], "native:scripted/model.json"),
            (["enter"], "codex"),
            (["down", "enter"], "native:scripted/fixer.json"),
        ]:
            await user.idle()
            await user.press("f2")
            await user.sees("native:@fixer")
            assert "logged in" in user.screen and "claude" not in user.screen
            await user.press(*keys)
            await user.idle()
            assert user.screen.startswith(f" verilane  {name}  ")
        await user.says("Fix add")
        await user.sees("fixer.json  verified")


async def test_a_cancelled_comparison_keeps_what_was_done_and_the_app_goes_on(repo, tmp_path):
    good = script(tmp_path, FIX, DONE, name="good")
    slow = script(tmp_path, FIX, command("sleep 600"), name="slow")
    async with using(repo, good, permit=["execute:sleep *"]) as user:
        await user.idle()
        await user.says("/compare Fix add")
        await user.sees("The runtimes")
        user.app.focused.value = f"{slow} {good}"
        await user.press("enter")
        await user.sees("verified")
        assert "native:scripted/slow.json vs native:scripted/good.json" in user.screen.split("\n")[0]
        await user.press("escape")
        await user.sees("review and apply that patch")
        await user.until(lambda: re.search(r"slow.json +cancelled", user.screen))
        assert re.search(r"good.json +verified", user.screen)
        await user.press("escape")
        await user.sees("was cancelled")
        await user.idle()
        await user.says("Fix add")
        await user.sees("good.json  verified")


async def test_many_arguments_scroll_and_a_partial_request_is_not_offered_for_the_run(repo, tmp_path):
    given = arguments_of({"rows": [f"row {n}" for n in range(40)], "then": "drop"})
    permission = Permission(tool="mcp__db__query", cwd="/data", arguments=given, cut=1234)
    async with using(repo, script(tmp_path, DONE)) as user:
        await user.idle()
        answer = user.app.session.engine.beside(lambda: user.app.session._ask(permission))
        await user.sees("in /data")
        assert "1,234 more characters" in user.screen and "· then" not in user.screen
        assert "for this run" not in user.screen
        await user.press("ctrl+g", "end")
        await user.sees("· then: drop")
        await user.press("r", "y")
        assert await answer == "once"
