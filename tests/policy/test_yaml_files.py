import pytest

from verilane.contracts.config import ProjectConfig, UserConfig
from verilane.contracts.errors import UsageError
from verilane.policy.yaml_files import load_model


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("checks:\u00a0[make]\n", r"line 1: .*no-break space \(U\+00A0\)"),
        ("timeout: 3\nchecks:\u00a0\n  - make\n", r"line 2: .*U\+00A0"),
        ("timeout:\u202f3\nchecks: [make]\n", r"line 1: .*U\+202F"),
        ("checks\u00a0: [make]\n", r"line 1: .*U\+00A0"),
        ("checks:\n  - |\n    Note:\u00a0this\ntimeot: 3\n", "line 4: unknown setting `timeot`"),
    ],
)
def test_an_invisible_space_after_a_key_is_named_when_it_is_the_cause(text, cause):
    with pytest.raises(UsageError, match=cause):
        load_model(text.encode(), ProjectConfig, "verilane.yaml")


def test_free_form_settings_keep_their_types_and_text_stays_as_spelled():
    text = """
checks: [true, 1.10]
runtimes:
  mine:
    command: [agent, 007]
    acp: {session_meta: {sandbox: False, quoted: "false", deep: [{n: -3, x: 1.5}]}}
    events: {declared: {ping: {additionalProperties: false}}}
"""
    config = load_model(text.encode(), UserConfig, "config.yaml")
    mine = config.runtimes["mine"]
    assert (
        repr(mine.acp.session_meta) == "{'sandbox': False, 'quoted': 'false', 'deep': [{'n': -3, 'x': 1.5}]}"
    )
    assert mine.events.declared["ping"]["additionalProperties"] is False
    assert [(type(each), each) for each in (*config.checks, mine.command[1])] == [
        (str, "true"),
        (str, "1.10"),
        (str, "007"),
    ]
