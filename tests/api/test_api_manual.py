"""docs/api.md, run and type-checked as a reader would. The agents are stand-ins."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.calls import program
from support.chats import DONE, FIX, command, scripted
from support.command import FIXED, WRONG, environment
from support.fake_cli import install_fake_codex
from support.manual import examples

pytestmark = pytest.mark.slow

EXAMPLES = examples("api", "python")
MISTAKES = """\
import verilane
from verilane import aio

verilane.gate(worktree=True, cheks=["true"])  # wrong
verilane.gate(worktree=True, max_cost=1)  # wrong
verilane.run("x", timeout="long")  # wrong
verilane.run("x", sandbox="docker")  # wrong
verilane.run("x", approve=lambda permission: "always")  # wrong
verilane.run("x").winner  # wrong
verilane.gaet  # wrong
verilane.stream(verilane.gate, worktree=True, cheks=["true"])  # wrong


async def main() -> None:
    await aio.compare("x", runtimes=["a"], sample=2)  # wrong
    async with aio.stream(aio.compare, "x", runtimes=["a", "b"]) as stream:
        (await stream.result()).winner
        (await stream.result()).verdict  # wrong
"""


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_an_example_prints_what_its_comments_say(number, repo, tmp_path):
    for name, content in (("fix", FIXED), ("wrong", WRONG)):
        (tmp_path / f"{name}.patch").write_bytes(repo.patch({"calc.py": content}))
    install_fake_codex(tmp_path / "bin", f"printf '%s' '{FIXED}' > calc.py")
    config = Path(os.environ["XDG_CONFIG_HOME"], "verilane/config.yaml")
    config.parent.mkdir(parents=True)
    config.write_text(f"runtime: {scripted(tmp_path, command('touch extra.txt'), FIX, DONE)}\n")
    (tmp_path / "home").mkdir()
    env = {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{environment()['PATH']}", "HOME": str(tmp_path / "home")}
    said = re.findall(r"print\(.*\)  # (.*)", EXAMPLES[number])
    assert said and program(EXAMPLES[number], cwd=repo.root, env=env).splitlines() == said


def test_a_users_mypy_passes_the_examples_and_catches_mistakes(tmp_path):
    for number, source in enumerate([MISTAKES, *EXAMPLES]):
        (tmp_path / f"use{number}.py").write_text(source)
    argv = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "."]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    found = {(name, int(line)) for name, line in re.findall(r"^(\S+):(\d+): error", done.stdout, re.M)}
    lines = enumerate(MISTAKES.splitlines(), 1)
    assert found == {("use0.py", number) for number, line in lines if "# wrong" in line}, done.stdout
