"""What belongs to a worker's machine stays there, and what happens to that machine is no verdict."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
import pytest

from support.cargo import Depot, caller_in
from support.command import CALC, CHECK, FIXED
from support.crews import scripted
from support.fake_cli import install_fake_codex
from support.fleets import until
from support.judging import codes, ending
from support.needs import missing
from support.repos import write
from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.parts import CandidatePart
from verilane.fleet.orders import find_receipt
from verilane.fleet.sending import send
from verilane.runs.delegate import delegate
from verilane.runs.gate import gate_patch, gate_uncommitted
from verilane.runs.plan import Caller

pytestmark = [pytest.mark.slow, pytest.mark.contained]

OPTIONS = Options(checks=[CHECK])
PATCHED = "grep -q 'a + b' calc.py"
HANGS = {
    "base": f"{PATCHED} || sleep $NAP; {CHECK}",
    "canary": f"{CHECK} || {{ {PATCHED} && sleep $NAP; exit 1; }}",
}


@pytest.fixture
def depot(tmp_path):
    return Depot(tmp_path)


def napping_line():
    """The processes from a child of ours down to a `sleep 600`."""
    parents, nappers = {}, []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            parents[int(folder.name)] = int((folder / "stat").read_text().rpartition(")")[2].split()[1])
            if (folder / "cmdline").read_bytes() == b"sleep\x00600\x00":
                nappers.append(int(folder.name))
    for line in ([pid] for pid in nappers):
        while (parent := parents.get(line[0])) and parent != os.getpid():
            line.insert(0, parent)
        if parent:
            return line
    return None


@pytest.mark.parametrize(("stage", "number"), [("base", signal.SIGKILL), ("canary", signal.SIGTERM)])
def test_a_check_that_is_ended_with_its_whole_service_gives_no_verdict(
    depot, make_repo, monkeypatch, stage, number
):
    if sys.platform != "linux":
        missing("/proc")
    repo = make_repo(CALC)
    monkeypatch.setenv("NAP", "600")
    depot.allow(check_env=["NAP"])
    ticket = depot.send(repo, repo.patch({"calc.py": FIXED}), checks=[HANGS[stage]], check_env=["NAP"])
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(depot.work, ticket)
        for pid in until(napping_line, "the check"):
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        with pytest.raises(VerilaneError) as raised:
            work.result()
    assert raised.value.code == "command_signalled"
    assert not isinstance(raised.value, UsageError)  # So the job goes to another worker.
    assert find_receipt(depot.store, ticket.job_id) is None
    monkeypatch.setenv("NAP", "0")
    assert depot.finish(ticket).verdict == "verified"


def test_a_candidate_whose_check_is_ended_with_its_service_gets_no_result(depot, make_repo, tmp_path):
    if sys.platform != "linux":
        missing("/proc")

    async def as_candidate(job, caller):
        part = CandidatePart(label="one", rivals=[], at_once=False)
        return send(depot.store, job.site, job.base, job.request, part=part)

    options = Options(checks=["sleep 600"], runtime=scripted(tmp_path / "fix.json", {"calc.py": FIXED}))
    caller = caller_in(make_repo(CALC).root)
    ticket = anyio.run(lambda: delegate("Fix add.", options, caller, venue=as_candidate))
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(depot.work, ticket)
        for pid in until(napping_line, "the check"):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with pytest.raises(VerilaneError) as raised:
            work.result()
    assert (raised.value.code, find_receipt(depot.store, ticket.job_id)) == ("command_signalled", None)


@pytest.mark.parametrize(("end", "runs"), [("kill -KILL $$", 1), ("exit 1", 0)])
def test_a_base_that_was_killed_is_not_kept_for_the_next_job(depot, make_repo, end, runs):
    repo, events = make_repo(CALC), []
    send = partial(depot.send, repo, repo.patch({"calc.py": FIXED}), checks=[f"{PATCHED} || {end}"])
    depot.work(send())
    depot.work(send(), observe=events.append)
    assert sum(each.type == "command.started" and each.stage == "base" for each in events) == runs


def test_a_check_cannot_open_a_workers_project_by_naming_its_virtualenv(
    depot, make_repo, tmp_path, monkeypatch
):
    repo, other = make_repo(CALC), tmp_path / "payroll"
    write(other, {"src/wages.py": "total = 7\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", other / ".venv"], check=True)
    [site] = other.glob(".venv/lib/*/site-packages")
    (site / "wages.pth").write_text(f"{other}/src\n")
    check = f"{other}/.venv/bin/python -V; cat {other}/src/wages.py && {CHECK}"
    work = partial(gate_patch, repo.patch({"calc.py": FIXED}), Options(checks=[check]))
    assert anyio.run(work, caller_in(repo.root)).verdict == "verified"
    there = anyio.run(partial(work, caller_in(repo.root), venue=depot.venue()))
    assert there.verdict != "verified"
    assert not any("total = 7" in log.read_text() for log in Path(there.run_dir, "logs").iterdir())
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{other}/.venv/bin")
    assert anyio.run(partial(work, caller_in(repo.root), venue=depot.venue())).verdict == "verified"


@pytest.mark.parametrize("zeros", ["", "\\0"], ids=["text", "binary"])
def test_a_patch_with_the_workers_key_does_not_leave_it(depot, make_repo, tmp_path, monkeypatch, zeros):
    repo, key = make_repo(CALC), "dummy-key-of-the-worker"
    script = f"sed -i 's/a - b/a + b/' calc.py; printf '%s{zeros}\\n' $CODEX_API_KEY | tee settings.txt"
    program = install_fake_codex(tmp_path / "tools/bin", script)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("CODEX_API_KEY", key)
    depot.allow(pass_env=["CODEX_API_KEY"])
    options = Options(checks=[CHECK], runtime="codex", pass_env=["CODEX_API_KEY"])
    result = anyio.run(partial(delegate, "Fix add.", options, caller_in(repo.root), venue=depot.venue()))
    assert (ending(result), codes(result)) == (("rejected", "secret"), ["secret", "patch_withheld"])
    assert result.findings[0].path == "settings.txt"
    files = [path for path in Path(result.run_dir).rglob("*") if path.is_file()]
    assert not [path for path in files if key.encode() in path.read_bytes()]
    assert [path.read_bytes() for path in files if path.suffix == ".patch"] == [b""]


def test_a_store_among_the_files_of_a_job_is_refused(make_repo):
    repo = make_repo(CALC)
    depot = Depot(repo.root / "fleet")
    with pytest.raises(UsageError, match="Move it out of the repository"):
        anyio.run(partial(gate_uncommitted, OPTIONS, caller_in(repo.root), staged=False, venue=depot.venue()))
    assert not (depot.folder / "blobs").exists()
    assert depot.send(repo, b"").job_id  # A patch on a commit has none of it.


def test_a_blank_key_names_no_job(depot, make_repo):
    with pytest.raises(UsageError, match="key is blank"):
        depot.send(make_repo(CALC), b"", key="")


def test_a_sender_is_not_told_to_install_a_cli(depot, tmp_path):
    caller = Caller(directory=tmp_path, environ={"PATH": str(tmp_path), "HOME": str(tmp_path)})
    with pytest.raises(UsageError, match="that the workers offer"):
        anyio.run(partial(delegate, "Fix add.", OPTIONS, caller, venue=depot.venue()))
