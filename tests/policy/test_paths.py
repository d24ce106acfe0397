import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.repos import GIT_ENV, Repo
from verilane.contracts.errors import UsageError
from verilane.policy.classes import is_manifest, is_test, protected_by
from verilane.policy.paths import Globs, PathRules

NAMES = st.sampled_from(["a", "b", "src", "a.py", "b.txt", ".env", "a b", "café"])
PATHS = st.lists(NAMES, min_size=1, max_size=4).map("/".join)
PARTS = NAMES | st.sampled_from(["*", "**", "*.py", "?", "[ab]", "a*", "[!a]"])
GLOBS = st.builds(
    lambda lead, parts, end: lead + "/".join(parts) + end,
    st.sampled_from(["", "/"]),
    st.lists(PARTS, min_size=1, max_size=3),
    st.sampled_from(["", "/"]),
)


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    repo = Repo.create(tmp_path_factory.mktemp("oracle"), {})

    def ignored(globs, paths):
        repo.write({".git/info/exclude": "\n".join(globs)})
        done = subprocess.run(
            ["git", "check-ignore", "-z", "--stdin", "--no-index"],
            cwd=repo.root,
            env=GIT_ENV,
            input="\0".join(paths).encode(),
            capture_output=True,
        )
        assert done.returncode in (0, 1)
        return set(done.stdout.decode().split("\0")) - {""}

    return ignored


@settings(
    derandomize=True, deadline=None, max_examples=300, database=None, suppress_health_check=list(HealthCheck)
)
@pytest.mark.slow
@given(st.lists(GLOBS, min_size=1, max_size=2), st.lists(PATHS, min_size=5, max_size=30))
def test_globs_select_what_git_would_ignore(oracle, globs, paths):
    ours = Globs(globs)
    assert {path for path in paths if ours.match(path)} == oracle(globs, paths)


@pytest.mark.parametrize(
    ("allow", "deny", "path", "allowed"),
    [
        ([], [], "anything", True),
        (["src/"], [], "src/a/b.py", True),
        (["src/"], [], "srcs/a.py", False),
        (["./src"], [], "src/a.py", True),
        (["./src"], [], "lib/src/a.py", False),
        (["."], [], "lib/a.py", True),
        (["src/", "!src/keys/"], [], "src/keys/a", False),
        (["**"], ["*.lock"], "web/yarn.lock", False),
        ([], ["tests/", "!tests/new.py"], "tests/new.py", True),
        ([], ["*.sh"], "a\nb/c.sh", False),
        (["a.py"], [], "a.py\n", False),
    ],
)
def test_rules(allow, deny, path, allowed):
    assert (PathRules(allow, deny).refusal(path) is None) is allowed


@pytest.mark.parametrize("glob", ["../x", "*.{js,ts}", "src\\app", "[a", "#x", "!"])
def test_a_glob_that_cannot_match_is_refused(glob):
    with pytest.raises(UsageError, match="cannot match"):
        Globs([glob])


@pytest.mark.parametrize(
    ("allow", "named"),
    [
        ("**", False),
        ("*.yml", False),
        (".github/**", True),
        (".github/workflows/ci.yml", True),
        ("ci.yml", True),
    ],
)
def test_only_a_glob_that_spells_it_out_names_a_protected_file(allow, named):
    path = ".github/workflows/ci.yml"
    assert PathRules([allow]).names(path, protected_by(path)[1]) is named


def test_classes():
    guarded = [
        ".GitHub/Workflows/x.yml",
        "web/.claude/settings.json",
        "Verilane.YAML",
        "a/AGENTS.md",
        ".mcp.json",
    ]
    assert all(map(protected_by, guarded))
    assert not any(map(protected_by, [".github/ISSUE_TEMPLATE/bug.md", "docs/agents.md", "src/ci.py"]))
    assert all(map(is_test, ["tests/data/a.json", "a/test_b.py", "x.spec.tsx", "p/a_test.go", "conftest.py"]))
    assert not any(map(is_test, ["src/click/testing.py", "latest.py", "contest.js", "src/Contest.java"]))
    assert all(map(is_manifest, ["uv.lock", "web/package.json", "requirements/dev.txt", "Cargo.toml"]))
    assert not any(map(is_manifest, ["docs/requirements.md", "src/lock.py"]))
