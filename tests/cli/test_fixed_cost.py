"""What a command imports and starts. Unlike its time, that is the same on every run."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from support.command import environment
from support.judging import FIXED, SUITE, UNITTEST
from verilane.cli.catalog import COMMANDS

# Notes each process that the interpreter starts, by any route, and whether the judge was at work by then.
WATCHED = """
import json, os, sys
record, started = sys.argv.pop(1), []

def hear(event, details):
    if event in ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.fork", "os.system", "os.forkpty"):
        program = os.path.basename(os.fsdecode(details[0])) if details else event
        started.append([program, "verilane.runs.judge" in sys.modules])

sys.addaudithook(hear)
from verilane.cli.main import main
try:
    main()
finally:
    with open(record, "w") as file:
        json.dump([list(sys.modules), started], file)
"""
HEAVY = {"git", "httpx", "jinja2", "jsonschema", "keyring", "pexpect", "regex", "rich", "ruamel", "tomlkit"}


@pytest.fixture
def watched(tmp_path):
    def run(*args, cwd=tmp_path, stdin=b""):
        argv = [sys.executable, "-c", WATCHED, tmp_path / "record.json", *args]
        done = subprocess.run(argv, cwd=cwd, input=stdin, env=environment(), capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        modules, started = json.loads((tmp_path / "record.json").read_text())
        return done.stdout.decode(), set(modules), started

    return run


def under(modules, *packages):
    return {name for name in modules if f"{name}.".startswith(tuple(f"{each}." for each in packages))}


def test_help_lists_every_command_and_loads_only_the_command_line(watched):
    out, modules, started = watched("--help")
    rows = [line.split(maxsplit=1) for line in out.partition("Commands:\n")[2].splitlines()]
    assert [name for name, _summary in rows] == list(COMMANDS)
    assert not under(modules, *HEAVY, "pydantic", "anyio", "asyncio")
    outside = under(modules, "verilane") - under(modules, "verilane.cli")
    assert outside == {"verilane", "verilane.contracts", "verilane.contracts.errors"}
    assert started == []


@pytest.mark.slow
def test_a_warm_gate_loads_and_starts_only_what_it_needs(watched, make_repo):
    repo = make_repo(SUITE)
    for _ in ("cold", "warm"):
        args = ["gate", "--patch", "-", "--json", "--check", UNITTEST]
        out, modules, started = watched(*args, cwd=repo.root, stdin=repo.patch({"calc.py": FIXED}))
    (check,) = json.loads(out)["checks"]
    assert (check["baseline_cached"], check["canary"]) == (True, "caught")

    assert not under(modules, *HEAVY, "junitparser", "genai_prices")
    assert not under(modules, "verilane.runtimes", "verilane.native", "verilane.runs.compare")
    assert under(modules, "verilane.cli.commands") == {
        "verilane.cli.commands",
        "verilane.cli.commands.judging",
    }
    assert {name for name in modules if name.startswith("tree_sitter_") and "." not in name} == {
        "tree_sitter_python"
    }

    programs = Counter(program for program, _ in started)
    assert programs["git"] <= 25, started
    # The check and its canary, and the inspection of each one's copy.
    assert sum(judging and program != "git" for program, judging in started) <= 4, started
    # `bwrap --version`, and at worst a probe for each of bubblewrap's two modes and for Landlock.
    assert sum(not judging and program != "git" for program, judging in started) <= 4, started


@pytest.mark.slow
def test_a_gate_on_uncommitted_work_loads_nothing_heavy(watched, make_repo):
    repo = make_repo(SUITE)
    (repo.root / "calc.py").write_text(FIXED)
    _, modules, _ = watched("gate", "--worktree", "--check", "true", cwd=repo.root)
    assert not under(modules, *HEAVY)
