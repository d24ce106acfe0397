"""The real command in a real terminal, under a tmux server of the test's own. The model is scripted."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from support.apps import DONE, FIX, PROJECT, READ, command, script
from support.command import FIXED, VERILANE, environment, verilane
from support.fake_cli import install_fake_codex
from support.manual import examples
from support.needs import missing
from verilane.host.places import config_dir

pytestmark = pytest.mark.real


class Terminal:
    def __init__(self, socket):
        self._socket = socket

    def tmux(self, *args):
        env = {name: value for name, value in environment().items() if name != "TMUX"}
        argv = ["tmux", "-u", "-f", "/dev/null", "-S", self._socket, *map(str, args)]
        return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=60).stdout

    def start(self, repo, *args, size=(80, 24)):
        line = f"{shlex.join([*VERILANE, *args])}; echo exit $?; read _"
        self.tmux("new-session", "-d", "-x", size[0], "-y", size[1], "-c", repo.root, "sh", "-c", line)

    def keys(self, *keys):
        self.tmux("send-keys", *keys)

    def sees(self, text):
        for _ in range(1200):
            if text in (screen := self.tmux("capture-pane", "-p", "-J")):
                return screen
            time.sleep(0.1)
        raise AssertionError(f"No {text!r} in:\n{screen}")


@pytest.fixture
def terminal():
    if not shutil.which("tmux"):
        missing("tmux")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        terminal = Terminal(f"{folder}/socket")
        yield terminal
        terminal.tmux("kill-server")


def running(marker):
    def words(path):
        try:
            return path.read_bytes().split(b"\0")
        except OSError:
            return []

    return any(marker.encode() in words(path) for path in Path("/proc").glob("[0-9]*/cmdline"))


def test_paste_send_review_apply_and_quit_at_80_by_24(terminal, make_repo, tmp_path):
    repo = make_repo(PROJECT)
    terminal.start(repo, "-r", script(tmp_path, READ, FIX, DONE))
    terminal.sees("Say what you want")
    terminal.tmux("set-buffer", "Fix add.\nIt subtracts.")
    terminal.tmux("paste-buffer", "-p")
    assert "> Fix add." not in terminal.sees("It subtracts.")
    terminal.keys("Enter")
    assert "native:scripted/model.json" in terminal.sees("F3 to review and apply").split("\n")[0]
    terminal.sees("Ctrl+Q quit")
    terminal.keys("F3")
    terminal.sees("a apply")
    terminal.keys("a", "y")
    terminal.sees("Applied to")
    terminal.keys("C-q")
    assert "verified, applied" in terminal.sees("exit 0")
    assert (repo.root / "calc.py").read_text() == FIXED


def test_quitting_in_a_turn_keeps_the_work_and_leaves_no_process(terminal, make_repo, tmp_path):
    repo, marker = make_repo(PROJECT), f"600.{time.time_ns()}"
    terminal.start(repo, "Fix add", "-r", script(tmp_path, FIX, command(f"sleep {marker}")), size=(120, 40))
    terminal.sees("Allow once")
    terminal.keys("C-g", "y")
    terminal.sees("Working")
    for _ in range(600):
        if running(marker):
            break
        time.sleep(0.1)
    assert running(marker)
    terminal.keys("half a thought")
    terminal.sees("half a thought")
    terminal.keys("C-q")
    screen = terminal.sees("exit 0")
    assert not running(marker)
    assert "Not sent" in screen and "half a thought" in screen and "cancelled" in screen
    assert (
        "+    return a + b"
        in verilane("diff", re.search(r"verilane diff (\S+)", screen)[1], cwd=repo.root).out
    )


def test_the_first_start_hands_the_terminal_to_a_login_and_tests_it(
    terminal, make_repo, tmp_path, monkeypatch
):
    codex = install_fake_codex(tmp_path / "bin", "true", say="ready")
    asking = '[ "$*" = login ] && echo "Your code?" && read _ && exit\n'
    codex.write_text(codex.read_text().replace("#!/bin/sh\n", f"#!/bin/sh\n{asking}", 1))
    for name in ("git", "bwrap", "python3", "sh", "tmux", "cat"):
        (codex.parent / name).symlink_to(shutil.which(name, path=os.defpath))
    monkeypatch.setenv("PATH", str(codex.parent))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    terminal.start(make_repo(PROJECT))
    for sight, keys in [
        ("logged in", ["Enter"]),
        ("Does codex answer", ["Down", "Enter"]),
        ("Your code?", ["1234", "Enter"]),
        ("codex answers", []),
        ("from verilane.yaml", ["Enter"]),
        ("verilane  codex", []),
    ]:
        terminal.sees(sight)
        terminal.keys(*keys)
    assert Path(os.environ["XDG_CONFIG_HOME"], "verilane/config.yaml").read_text() == "runtime: codex\n"


def test_a_closed_terminal_keeps_the_work_and_leaves_no_process(terminal, make_repo, tmp_path):
    repo = make_repo(PROJECT)
    model = script(tmp_path, FIX, command("sleep 600"))
    terminal.start(repo, "Fix add", "-r", model)
    terminal.sees("Allow once")
    assert running(model)
    terminal.tmux("kill-server")
    for _ in range(300):
        if not running(model):
            break
        time.sleep(0.1)
    assert not running(model)
    assert verilane("show", "--json", cwd=repo.root).json["verdict"] == "cancelled"
    assert "+    return a + b" in verilane("diff", cwd=repo.root).out


def test_the_manuals_example_opens_the_app(terminal, make_repo, tmp_path):
    (line,) = (each for each in examples("app", "sh")[0].splitlines() if each.startswith("verilane"))
    config_dir().mkdir(parents=True, exist_ok=True)
    (config_dir() / "config.yaml").write_text(f"runtime: {script(tmp_path, FIX, DONE)}\n")
    terminal.start(make_repo(PROJECT), *shlex.split(line, comments=True)[1:])
    terminal.sees("Say what you want")
    # In one burst, as over a slow link.
    terminal.keys("oops", "C-u", "Fix adx", "BSpace", "d", "C-j", "subtracts", "Home", "It ", "End", "Enter")
    assert re.search(r"> Fix add *\n.*It subtracts", terminal.sees("F3 to review and apply"))
    terminal.sees("Ctrl+Q quit")
    terminal.keys("C-q")
    assert "verified. Changed: calc.py" in terminal.sees("exit 0")
