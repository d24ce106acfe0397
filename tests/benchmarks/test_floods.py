"""More output than Verilane may hold, through the whole command. `scripts/bench` does it with 1 GB."""

import json
import sys
from pathlib import Path

import pytest

from benchmarks.cost.lab import Lab, disk_use
from benchmarks.cost.output import CEILING, flooding, interrupt
from benchmarks.cost.projects import git

pytestmark = pytest.mark.slow
TOTAL = 160_000_000
FIXED = "grep -q 'a + b' calc.py"


@pytest.fixture
def lab(tmp_path):
    lab = Lab(Path(sys.prefix), tmp_path)
    (root := tmp_path / "repo").mkdir()
    (root / "calc.py").write_text("a - b\n")
    for arguments in (["init"], ["add", "."], ["commit", "--message=Base"]):
        git(lab, root, *arguments)
    return lab


def verilane(lab, *arguments):
    return lab.time([*lab.verilane, *arguments, "--json"], lab.folder / "repo")


def run(lab, protocol, shape, size, *, total=TOTAL, check=FIXED):
    timed = lab.time(flooding(lab, protocol, shape, total // size, size, check), lab.folder / "repo")
    assert timed.sample.memory < CEILING
    assert disk_use(Path(timed.json["run_dir"])) < 50_000_000
    return timed.json


@pytest.mark.parametrize(
    ("protocol", "shape", "size"),
    [
        ("codex-exec", "stderr", 2**16),
        ("codex-exec", "messages", 10_000_000),
        ("acp", "messages", 200_000),
        ("acp", "calls", 200_000),
        ("opencode-http", "messages", 200_000),
    ],
)
def test_an_agent_that_prints_a_great_deal_is_still_judged(lab, protocol, shape, size):
    result = run(lab, protocol, shape, size)
    assert result["verdict"] == "verified"
    assert len(result["attempts"][0]["message"]) < 65_000


@pytest.mark.parametrize(
    ("protocol", "shape", "cause"),
    [
        ("codex-exec", "line", "a line of more than"),
        ("opencode-http", "line", "a line of more than"),
        ("opencode-http", "answer", "with more than"),
        ("acp", "open", "tool calls unfinished"),
        ("acp", "requests", "does not read the answers"),
    ],
)
def test_what_cannot_be_let_go_of_ends_the_attempt(lab, protocol, shape, cause):
    result = run(lab, protocol, shape, 200_000)
    assert result["terminal_reason"] == "protocol_drift"
    assert cause in result["attempts"][0]["message"]


def test_a_check_that_prints_a_great_deal(lab):
    check = f"yes | head -c {TOTAL}; {FIXED}"
    assert run(lab, "codex-exec", "stderr", 1, total=1, check=check)["verdict"] == "verified"


def test_a_run_with_a_full_log_can_be_replayed_and_resumed(lab):
    interrupt(lab, flooding(lab, "codex-exec", "pause", 6000, 4000, FIXED), lab.folder / "repo")
    (log,) = lab.folder.glob("state/verilane/runs/*/events.jsonl")
    events = list(map(json.loads, log.read_bytes().splitlines()))
    assert sum("The event log is full" in event.get("text", "") for event in events) == 1
    replayed = verilane(lab, "replay")
    assert replayed.sample.memory < CEILING
    assert all(tool["ok"] for tool in replayed.json["attempts"][0]["tools"])
    assert verilane(lab, "resume", "last").json["verdict"] == "verified"
