"""Servers outlast a turn, as long as they cannot write to the copy. The model is scripted."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import anyio
import pytest

from support.chats import DONE, FIX, command, journal, of_type, scripted, talking, write
from support.command import CALC, CHECK, FIXED, verilane
from support.fake_cli import install_fake_codex
from support.servers import configure, stdio
from verilane.host.residents import holds_onlookers

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
TOY = Path(__file__).parents[1] / "support/language_server.py"
RESTARTED = "`s` was restarted, and may have lost its state"


def shell(line, server="s"):
    return {"tool": f"mcp__{server}__shell", "args": {"line": line}}


def count(server="s"):
    """Each start has a new folder."""
    return shell("echo >> calls; grep -c '' calls", server)


def allow(languages=None, **servers):
    configure({"mcp_servers": servers, "language_servers": languages, "permit": ["execute"]})


def toy(mark, **more):
    return {"command": [sys.executable, "-S", str(TOY), "pull", mark], "files": ["*.py"], **more}


def running(mark):
    found = set()
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if mark.encode() in path.read_bytes().split(b"\0"):
                found.add(int(path.parent.name))
    return found


def answers(chat):
    pairs = zip(*(of_type(chat.events, f"tool.{step}") for step in ("started", "finished")), strict=True)
    return [end.output.strip() for start, end in pairs if "mcp__" in start.model_dump_json()]


def news(result):
    return "\n".join(each["text"] for each in journal(result) if each["kind"] == "told")


@pytest.fixture
def mark(tmp_path):
    """An argument by which this test's servers are found."""
    return f"mark-{os.getpid()}-{tmp_path.name}"


@pytest.fixture
def repo(make_repo):
    return make_repo(CALC)


async def test_a_server_stays_until_it_dies_or_its_settings_or_its_copy_change(repo, tmp_path, mark):
    env = {"MY_TOKEN": "mine-1234567890"}
    server = stdio(mark, pass_env=["MY_TOKEN"])
    allow(s=server)
    steps = [count(), DONE, count(), shell("echo $MY_TOKEN"), DONE, *[count(), DONE] * 3, DONE]
    async with talking(repo, scripted(tmp_path, *steps), env=env) as chat:
        async with anyio.create_task_group() as group:  # As with an editor, each turn has its own task.
            group.start_soon(chat.send, "One.")
        first = running(mark)
        assert RESTARTED not in news(await chat.send("Two.")) and running(mark) == first
        for pid in first:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        assert RESTARTED in news(await chat.send("It died."))
        second = running(mark)
        allow(s=server | {"timeout": 99})
        assert RESTARTED in news(await chat.send("Its settings changed."))
        third = running(mark)
        (repo.root / ".gitattributes").write_text("*.txt text\n")
        assert RESTARTED in news(await chat.send("The copy was replaced."))
        assert second and third and not (second & third or third & running(mark))
        allow()
        await chat.send("It is no longer allowed.")
        assert not running(mark)
    one, two, token, *rest = answers(chat)
    assert [one, two, *rest] == ["1", "2", "1", "1", "1"] and token.startswith("[redacted")
    assert any("`s` exited with code" in each.text for each in of_type(chat.events, "agent.notice"))


async def test_what_could_write_to_the_copy_is_dead_before_each_capture(repo, tmp_path, mark, backend):
    allow({"toy": toy(f"{mark}-toy")}, s=stdio(f"{mark}-s"), bare=stdio(f"{mark}-bare", sandbox=False))
    alive = []

    def observe(chat, event):
        if event.type == "patch.captured":
            alive.append({name for name in ("s", "bare", "toy") if running(f"{mark}-{name}")})

    runtime = scripted(tmp_path, FIX, count(), count("bare"), DONE, count(), count("bare"), DONE)
    sandbox = backend.report.backend
    async with talking(repo, runtime, observe=observe, sandbox=sandbox, keep_workspace=True) as chat:
        assert [(await chat.send(text)).verdict for text in ("Fix.", "Again.")] == ["verified"] * 2
    stays = holds_onlookers(backend)
    assert stays or sandbox == "landlock"
    assert alive == [{"s", "toy"} if stays else set()] * 2
    assert answers(chat) == ["1", "1", "2" if stays else "1", "1"]
    assert not any(running(f"{mark}-{name}") for name in ("s", "bare", "toy"))


async def test_a_server_that_may_write_above_the_copy_does_not_stay(repo, tmp_path, mark, monkeypatch):
    (above := tmp_path / "above").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(above))
    allow(s=stdio(mark, write=[str(above)]))
    async with talking(repo, scripted(tmp_path, count(), DONE)) as chat:
        await chat.send("One.")
        assert answers(chat) == ["1"] and not running(mark)


@pytest.mark.parametrize("moment", ["tool.started", "patch.captured"])
async def test_cancelling_leaves_no_process(repo, tmp_path, mark, moment):
    allow({"toy": toy(mark)}, s=stdio(mark))
    seen = []

    def observe(chat, event):
        if chat.last and event.type == moment:
            seen.append(running(mark))
            chat.cancel()

    runtime = scripted(tmp_path, FIX, DONE, write("more.py", "x = 1\n"), DONE)
    async with talking(repo, runtime, observe=observe) as chat:
        await chat.send("Fix.")
        assert (await chat.send("More.")).verdict == "cancelled"
        assert seen[0] and not running(mark)


def test_a_repair_has_the_same_server_and_the_run_ends_it(repo, tmp_path, mark):
    allow(s=stdio(mark))
    runtime = scripted(tmp_path, count(), write("a.txt", "a\n"), DONE, count(), FIX, DONE)
    done = verilane("run", "Fix", "-r", runtime, "--check", CHECK, "--repair", "1", "--json", cwd=repo.root)
    assert [each["verdict"] for each in done.json["attempts"]] == ["failed", "verified"]
    assert r'"output":"2\n"' in Path(done.json["run_dir"], "events.jsonl").read_text()
    assert not running(mark)


async def test_a_language_server_stays_and_hears_what_the_user_changed(repo, tmp_path, mark):
    allow({"toy": toy(mark)})
    steps = [write("a.py", "COUNT\n"), DONE, DONE, *[command("echo >> a.py"), DONE] * 2]
    async with talking(repo, scripted(tmp_path, *steps), repair=0) as chat:
        assert "heard ['a.py 1']" in news(await chat.send("One."))
        (repo.root / "calc.py").write_text(f"{FIXED}# BAD\n")
        told = news(await chat.send("I have edited a file."))
        assert "heard ['a.py 1', 'calc.py 2']" in told and "BAD" not in told
        for pid in running(mark):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        assert "heard ['a.py 2']" in news(await chat.send("It died."))
        before = running(mark)
        allow({"toy": toy(mark, wait=1)})
        await chat.send("Its settings changed.")
        assert before and running(mark) and not before & running(mark)
    assert not running(mark)


@pytest.mark.real
async def test_ty_sees_the_users_edit_between_turns(make_repo, tmp_path):
    repo = make_repo(CALC | {"lib.py": "size: int = 1\n"})
    allow({"ty": {"command": ["ty", "server"], "files": ["*.py"], "timeout": 120}})
    use = write("use.py", "from lib import size\n\nprint(size + 1)\n")
    async with talking(repo, scripted(tmp_path, use, FIX, DONE, DONE)) as chat:
        assert "use.py" not in news(await chat.send("One."))
        (repo.root / "lib.py").write_text("length: int = 1\n")
        assert "has no member `size`" in news(await chat.send("I have renamed it."))


async def test_a_clis_turn_ends_only_the_servers_that_share_its_folders(repo, tmp_path, mark):
    allow({"toy": toy(f"{mark}-toy")}, s=stdio(mark))
    folder = install_fake_codex(tmp_path / "bin", "true").parent
    native = scripted(tmp_path, FIX, DONE)
    async with talking(repo, native, env={"PATH": f"{folder}:{os.environ['PATH']}"}) as chat:
        await chat.send("Fix.")
        assert (before := running(mark)) and running(f"{mark}-toy")
        await chat.switch("codex")
        assert (await chat.send("Look.")).verdict == "verified"
        assert running(mark) == before and not running(f"{mark}-toy")
    assert not running(mark)
