import pytest

from support.command import CALC, CHECK, FIXED
from support.repos import Repo
from support.served import ASK, DONE, FIX, own_folders, script, serving


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    """One server for the tests that leave it running. Its first runtime fixes `add`, and asks on the way."""
    folder = tmp_path_factory.mktemp("served")
    repo = Repo.create(folder / "project", CALC)
    fix = repo.patch({"calc.py": FIXED}).decode()
    runtimes = [script(folder, "asks", FIX, ASK, DONE), script(folder, "idle", DONE)]
    flags = ["--repo", repo.root, "--check", CHECK, "--repair", 0, "--max-body", "1M", "--keep-alive", 1]
    flags += ["--allow-host", "verilane.test", "--deny", "notes.txt", "-r", runtimes[0], "-r", runtimes[1]]
    with serving(folder, *flags, env=own_folders(folder)) as server:
        server.repo, server.fix, server.runtimes, server.state = (
            repo,
            fix,
            runtimes,
            folder / "state/verilane",
        )
        yield server


@pytest.fixture
def repo(make_repo):
    return make_repo(CALC)


@pytest.fixture
def fix(repo):
    return repo.patch({"calc.py": FIXED}).decode()


@pytest.fixture
def endless(repo):
    """A patch whose check never ends."""
    return repo.patch({"calc.py": f"import time\n\ntime.sleep(600)\n{FIXED}"}).decode()


@pytest.fixture
def start(repo, tmp_path):
    """Starts a server of the test's own, with the same first runtime."""
    runtime = script(tmp_path, "asks", FIX, ASK, DONE)
    return lambda *flags, **how: serving(
        tmp_path, "--repo", repo.root, "--check", CHECK, "-r", runtime, *flags, **how
    )
