"""Which settings count as laxer than the user's."""

from itertools import product

import pytest

from verilane.contracts.config import Settings
from verilane.policy.paths import Globs
from verilane.service.leniency import laxer


def test_no_deny_that_passes_lets_a_path_through():
    lists = [list(each) for size in range(4) for each in product(("*", "!*", "a", "!a"), repeat=size)]
    known = [(Settings(deny=each), set(filter(Globs(each).match, "ab"))) for each in lists]
    for (ours, denied), (theirs, still_denied) in product(known[:21], known):
        assert laxer(ours, theirs, agent=False) or denied <= still_denied, (ours.deny, theirs.deny)


@pytest.mark.parametrize(
    ("ours", "theirs", "names"),
    [
        ({"deny": ["a", "b"]}, {"deny": ["b", "c", "a"]}, []),
        ({"deny": ["*", "!a"]}, {"deny": ["*", "!a", "b"]}, []),
        ({"permit": ["read"]}, {"forbid": ["read"], "guest": True}, []),
        ({"timeout": 60}, {}, ["timeout"]),
        ({}, {"timeout": 60}, ["timeout"]),
        ({"hidden_tests": "/h"}, {"retry_flaky": 3}, ["retry_flaky", "hidden_tests"]),
        ({"guest": True, "reviewer": "a/b"}, {"pass_env": ["KEY"]}, ["pass_env", "reviewer", "guest"]),
    ],
)
def test_only_what_is_laxer_is_named(ours, theirs, names):
    assert laxer(Settings(**ours), Settings(**theirs), agent=True) == names
