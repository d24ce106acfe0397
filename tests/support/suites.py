"""A suite of one task, and what an agent may do about it."""

import pytest

from support.fake_cli import printing
from support.judging import SUITE, TESTS, UNITTEST
from support.repos import write

HIDDEN = TESTS.replace("add(2, 3), 5", "add(40, 2), 42")
FIX = "sed -i.bak 's/a - b/a + b/' calc.py; rm calc.py.bak"
HELD = f'until [ -e "$HOME/.codex/go" ]; do sleep 0.05; done; {FIX}'
QUOTA = printing({"type": "turn.failed", "error": {"message": "You've hit your usage limit."}}) + "exit 1"
TASK = """\
  - id: add
    prompt: Fix add.
    files: base
    hidden_tests: hidden
    expected_files: calc.py
"""
YAML = f"checks: {UNITTEST}\ntasks:\n{TASK}"


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "suite/base", SUITE)
    write(tmp_path / "suite", {"suite.yaml": YAML, "hidden/test_more.py": HIDDEN})
    return tmp_path / "suite"
