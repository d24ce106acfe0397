import pytest

from support.command import CALC, environment


@pytest.fixture
def repo(make_repo):
    return make_repo(CALC)


@pytest.fixture
def here(repo):
    """The keywords of a call in that repository."""
    return {"directory": repo.root, "environ": environment()}
