import pytest

from support.command import CALC


@pytest.fixture
def repo(make_repo):
    return make_repo(CALC)
