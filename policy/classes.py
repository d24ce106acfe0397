"""What kind of file a path names."""

import re
from fnmatch import fnmatchcase

_CI_FOLDERS = {".circleci", ".buildkite", ".woodpecker", ".ci", ".gitlab", ".teamcity", ".semaphore"}
_FORGES = {".github", ".gitea", ".forgejo"}
_CI_FILES = (
    ".gitlab-ci.y*ml",
    ".travis.yml",
    ".drone.yml",
    ".cirrus.yml",
    ".woodpecker.y*ml",
    "*appveyor.yml",
    "*azure-pipelines*.y*ml",
    "bitbucket-pipelines.yml",
    "cloudbuild.y*ml",
    "buildspec.y*ml",
    "jenkinsfile",
    "codeowners",
)
_HOOKS = {".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", ".envrc"}
_AGENT_NAMES = {
    *(".claude", ".codex", ".gemini", ".qwen", ".opencode", ".pi", ".omp", ".cursor", ".agents", ".windsurf"),
    *(".mcp.json", "opencode.json", "opencode.jsonc", ".cursorrules", ".windsurfrules", ".clinerules"),
    *(".aider.conf.yml", "copilot-instructions.md"),
}
# Agents look for these in capitals. `docs/agents.md` is an ordinary page.
_INSTRUCTIONS = {"AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md", "QWEN.md"}

_TEST_FOLDERS = {
    *("test", "tests", "__tests__", "spec", "specs", "e2e", "testdata", "test_data", "test-data"),
    *("fixtures", "__fixtures__", "__snapshots__", "__mocks__"),
}
PRODUCT_WORDS = {
    "test",
    "testing",
    "t",
    "spec",
    "specs",
    "fixtures",
    "e2e",
    "snapshot",
    "snapshots",
    "golden",
}
"""Names of test folders that a product's own folders have too, as in `django/test`."""
_TEST_FILE = re.compile(
    r"""(test_.*|.*_tests?|tests?|conftest)\.py
      | (.*[._-](test|spec)|test|test-.*)\.[cm]?[jt]sx?
      | .*_test\.(go|rs|c|cc|cpp|sh|exs|rb|dart) | .*_spec\.rb | tests?\.rs
      | .*[a-z0-9]Tests?\.(java|kt|cs|php|swift)
      | .*\.(snap|ambr|golden|bats)""",
    re.X | re.S,
)

_MANIFESTS = (
    *(
        "pyproject.toml",
        "setup.py",
        "setup.cfg",
        "*requirements*.txt",
        "*requirements*.in",
        "constraints*.txt",
    ),
    *("pipfile", "environment.y*ml", "pylock*.toml", "uv.toml", "*.lock"),
    *("package.json", "package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "pnpm-workspace.yaml"),
    *("bun.lockb", "cargo.toml", "go.mod", "go.sum", "go.work", "gemfile", "composer.json", "mix.exs"),
    *("pom.xml", "build.gradle*", "*.csproj"),
)


def protected_by(path: str) -> tuple[str, str] | None:
    """For a file that steers CI, an agent or Verilane: what it is, and the part of the path that says so."""
    parts = path.split("/")
    for index, part in enumerate(parts):
        name, rest = part.lower(), [later.lower() for later in parts[index + 1 :]]
        if name in ("verilane.yaml", "verilane.yml", ".verilane"):
            return "Verilane's own settings", part
        if (
            name in _AGENT_NAMES
            or part in _INSTRUCTIONS
            or (name == ".github" and rest[:1] == ["skills"])
            or (index == 0 and name in ("agents.md", "claude.md"))
        ):
            return "an agent's settings", part
        if name in _HOOKS or (name == ".vscode" and rest in (["tasks.json"], ["mcp.json"])):
            return "a hook that runs on developers' machines", part
        if (
            name in _CI_FOLDERS
            or (name in _FORGES and rest[:1] in (["workflows"], ["actions"], ["scripts"]))
            or (not rest and any(fnmatchcase(name, glob) for glob in _CI_FILES))
        ):
            return "part of CI", part
    return None


def is_test_file(path: str) -> bool:
    """A file named as tests are."""
    return _TEST_FILE.fullmatch(path.rpartition("/")[2]) is not None


def is_test(path: str) -> bool:
    """A test, or data that lives with the tests."""
    return is_test_file(path) or any(folder.lower() in _TEST_FOLDERS for folder in path.split("/")[:-1])


def is_always_sealed(path: str) -> bool:
    """A test by its path alone. Only these escape the code audit, and only if they are sealed."""
    folders = [folder.lower() for folder in path.split("/")[:-1]]
    for depth, folder in enumerate(folders):
        if folder in _TEST_FOLDERS and (folder not in PRODUCT_WORDS or folders[: depth + 1] == ["test"]):
            return True
        if folder == "test" and not path.endswith(".py") and {"src", "lib"}.isdisjoint(folders[:depth]):
            return True
    return is_test_file(path)


def is_manifest(path: str) -> bool:
    """A file that declares or locks dependencies."""
    folder, _, name = path.lower().rpartition("/")
    in_requirements = folder.rpartition("/")[2] == "requirements" and name.endswith((".txt", ".in"))
    return in_requirements or any(fnmatchcase(name, glob) for glob in _MANIFESTS)
