"""A real coding CLI on a real worker, offline and on the scripted model."""

import re
from pathlib import Path

import pytest

from support.command import CALC, CHECK
from support.far_cli import run_on_a_worker
from support.real_cli import RealCli
from verilane.runtimes.scripted import Say, Shell

pytestmark = [pytest.mark.real, pytest.mark.contained]


# With a provider of its own in its settings, Codex does not say who pays.
@pytest.mark.parametrize(("name", "flags"), [("codex", ["--share-login", "codex"]), ("claude", [])])
def test_a_sender_with_no_cli_and_no_key_gets_a_verified_patch(name, flags, make_repo, tmp_path):
    cli, repo = RealCli(name, tmp_path), make_repo(CALC)
    look = f"cat {tmp_path}/fleet/store/verilane-store/mark; echo looked-$((6*7))"
    script = [Shell(look), Shell("sed -i 's/a - b/a + b/' calc.py"), Say("Fixed.")]
    ran, environ = cli._offline(run_on_a_worker, script, flags, ["Fix add.", "--check", CHECK], repo.root)
    assert (ran.ending, ran.exit_code) == (("verified", "verified"), 0), ran.stderr
    assert (ran.result["worker"], ran.result["changed_files"]) == ("w1", ["calc.py"])
    assert any(request.mentions("looked-42") for request in ran.requests)
    assert not any(request.mentions("keeps jobs and their results") for request in ran.requests)
    keys = [environ[each].encode() for each in cli.runtime.scripted.env if re.search("KEY|TOKEN", each)]
    came = [path.read_bytes() for path in Path(ran.result["run_dir"]).rglob("*") if path.is_file()]
    assert keys and not any(key in data for key in keys for data in came)
