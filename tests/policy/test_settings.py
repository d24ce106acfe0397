import pytest

from verilane.contracts.config import Options, ProjectConfig, UserConfig
from verilane.contracts.errors import UsageError
from verilane.policy.settings import check_variables, merge_settings, passed_variables
from verilane.policy.yaml_files import load_model

CLEAN = 'checks:\n  - pytest -q\n  - echo "é"\nallow: ["src/", "*.md"]\ntimeout: 30\n'


def load(data):
    return load_model(data if isinstance(data, bytes) else data.encode(), ProjectConfig, "verilane.yaml")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n"),
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("  - ", "\u00a0\u00a0-\u00a0"),
        f"---\n{CLEAN}...\n",
        f"Use this:\n\n```yaml\n{CLEAN}```\n\nGood luck!\n",
        f"version: 1\n{CLEAN}",
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(saved):
    assert load(saved) == ProjectConfig(checks=["pytest -q", 'echo "é"'], allow=["src/", "*.md"], timeout=30)


def test_scalars_stay_text():
    assert load("checks: true\nallow:\n  - 1.10\n  - no\n") == ProjectConfig(
        checks=["true"], allow=["1.10", "no"]
    )


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "checks:\n"])
def test_an_empty_file_sets_nothing(text):
    assert load(text) == ProjectConfig()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("allow: [a]\nchekcs: [a]\n", "line 2: unknown setting `chekcs`. Did you mean `checks`?"),
        ("checks:\n\t- a\n", "line 2: not valid YAML: YAML does not take tabs"),
        ("deny:\n  - *.lock\n", "line 2: not valid YAML: a value that starts with * needs quotes"),
        ("deny:\n  - !keep\n", "line 2: a value that starts with ! needs quotes"),
        ("deny: [a]\ndeny: [b]\n", "line 2: `deny` is set twice"),
        ("checks:\n  - a\n  - echo a: b\n", "line 3: `checks` takes text"),
        ("checks:\n  - a\n  -\n", "`checks` has an empty"),
        ("deny:\n  - \u201csrc\u201d\n", "line 2: typographic quotes"),
        ("timeout: soon\n", "line 1: `timeout`"),
        ("timeout: 0\n", "greater than 0"),
        ("- a\n", "expected settings"),
        (b"checks: [a]\n# caf\xe9\n", "line 2: not valid text"),
        ("a: &a [*a]\n", "aliases expanded"),
        ("a: " + "[" * 5000, "nested deeper"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, said):
    with pytest.raises(UsageError) as caught:
        load(text)
    assert said in caught.value.message


def test_flags_then_project_then_user_but_deny_adds_up():
    merged = merge_settings(
        Options(checks=["flag"], deny=["f"]),
        ProjectConfig(checks=["project"], setup=["project"], allow=["p"], deny=["p"]),
        UserConfig(allow=["u"], deny=["u"], timeout=5, services=["[::1]:5432"]),
        "sub",
    )
    assert [(step.command, step.cwd) for step in merged.checks + merged.setup] == [
        ("flag", "sub"),
        ("project", "."),
    ]
    assert (merged.allow, merged.deny, merged.timeout) == (["p"], ["u", "p", "f"], 5)
    assert [(service.host, service.port) for service in merged.services] == [("::1", 5432)]


def test_variables():
    environ = {"A": "1", "B": "2"}
    assert check_variables(["A", "C=x=y", "D="], environ) == {"A": "1", "C": "x=y", "D": ""}
    assert passed_variables(["codex:A", "claude:B", "claude:UNSET"], "codex", environ) == {"A": "1"}
    with pytest.raises(UsageError, match="not set"):
        check_variables(["UNSET"], environ)
    with pytest.raises(UsageError) as caught:
        passed_variables(["KEY=hunter2"], "codex", environ)
    assert "hunter2" not in caught.value.message


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("500M", 5 * 10**8),
        ("1.5 GB", 15 * 10**8),
        ("8GiB", 2**33),
        ("2t", 2 * 10**12),
        ("2000000", 2 * 10**6),
    ],
)
def test_a_size_is_written_with_its_unit(text, size):
    user = load_model(f"memory_limit: {text}".encode(), UserConfig, "config.yaml")
    assert merge_settings(Options(), ProjectConfig(), user, ".").memory_limit == size


@pytest.mark.parametrize("text", ["512", "0G", "-1G", "lots", "1e9", "[1G]", "4 GiBs"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(UsageError, match="line 1: `disk_limit`: give a size"):
        load_model(f"disk_limit: {text}".encode(), UserConfig, "config.yaml")


@pytest.mark.parametrize("name", ["memory_limit", "process_limit", "output_limit", "disk_limit"])
def test_a_repository_has_no_say_in_the_limits(name):
    with pytest.raises(UsageError, match=f"unknown setting `{name}`"):
        load(f"{name}: 9000000000")
