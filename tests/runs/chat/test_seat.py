import pytest

from verilane.contracts.approvals import Permission
from verilane.display.asking import caveat, request_lines
from verilane.policy.secrets import Secrets
from verilane.runs.seat import SHOWN_CHARACTERS, Seat
from verilane.runtimes.content import arguments_of


def query(tool="mcp__db__query", cwd=None, **given):
    return Permission(tool=tool, cwd=cwd, arguments=arguments_of(given), whole=True)


async def shown(*permissions, secrets=()):
    """The questions that these lead to, if each is allowed for the run."""
    asked = []

    async def ask(permission):
        asked.append(permission)
        return "run"

    approve = Seat(ask).approver("claude", Secrets(secrets), lambda event: None)
    for each in permissions:
        assert await approve(each)
    return asked


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("runtime", "permission", "questions"),
    [
        ("claude", Permission(tool="Bash", summary="make"), 1),
        ("claude", Permission(tool="Edit", effect="modify", paths=["a.py"]), 1),
        ("native", Permission(tool="mcp__db__query", summary='{"sql": "select 1"}'), 1),
        ("claude", Permission(tool="mcp__db__query", summary="main"), 2),
        ("claude", Permission(tool="Bash"), 2),
        ("claude", query(sql="select 1"), 1),
        ("claude", query(sql="x" * SHOWN_CHARACTERS), 2),
    ],
)
async def test_only_a_request_that_was_shown_whole_is_granted_for_the_run(runtime, permission, questions):
    async def ask(shown):
        return "run"

    asked = []
    approve = Seat(ask).approver(runtime, Secrets(), asked.append)
    assert [await approve(permission), await approve(permission)] == [True, True]
    assert len(asked) == questions


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("first", "second", "questions"),
    [
        (query(a=1, b=2), query(b=2, a=1), 1),
        (query("Bash", command="make", description="a"), query("Bash", command="make", description="b"), 1),
        (query(description="a"), query(description="b"), 2),
        (query("shell", "/a", command="make"), query("shell", "/b", command="make"), 2),
        (query(a=1), query(a="1"), 2),
        (query(a={"b": 1}), query(**{"a.b": 1}), 2),
        (query(a=[{"b": "x"}]), query(a=[{"b": "y"}]), 2),
    ],
)
async def test_a_grant_is_for_the_same_arguments_in_the_same_folder(first, second, questions):
    assert len(await shown(first, second)) == questions


@pytest.mark.anyio
async def test_arguments_are_redacted_then_cut_and_the_cut_is_told():
    key = 'k3y"with\\escapes-0123456789'
    (asked,) = await shown(query(pad="x" * SHOWN_CHARACTERS, deep=[{"k": key}]), secrets=[("API_KEY", key)])
    assert [*request_lines(asked)][-1] == ("· deep[0].k: ", "[redacted]")
    assert caveat(asked) == "Too long: 22 more characters of its arguments are not shown."
    (asked,) = await shown(Permission(tool="other", summary="A title"))
    assert "did not send all" in caveat(asked)


def test_no_argument_can_pose_as_a_line_of_ours():
    asked = query(cwd="/a\nin /b", text="x\nin /c\x1b[0m", **{"n\nin /d": ""})
    lines = ["".join(line) for line in request_lines(asked)]
    assert lines == ["in /a\\nin /b", "· text:", "  │ x", "  │ in /c\\x1b[0m", '· "n\\nin /d": ""']
