import importlib.util

import pytest

from fuzz import TARGETS
from fuzz.__main__ import executions, fuzz
from support.needs import missing


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_a_short_run_from_a_fixed_seed_breaks_no_property(name, tmp_path):
    if not importlib.util.find_spec("atheris"):
        missing("atheris has no build for this system or this Python")
    runs = TARGETS[name][1]
    done = fuzz(name, tmp_path, seed=1, runs=runs)
    assert done.returncode == 0, done.stdout[-6000:]
    assert executions(done) >= runs
