import pytest

from verilane.contracts.approvals import Permission
from verilane.policy.secrets import Secrets
from verilane.runs.seat import Seat


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("runtime", "permission", "questions"),
    [
        ("claude", Permission(tool="Bash", summary="make"), 1),
        ("claude", Permission(tool="Edit", effect="modify", paths=["a.py"]), 1),
        ("native", Permission(tool="mcp__db__query", summary='{"sql": "select 1"}'), 1),
        ("claude", Permission(tool="mcp__db__query", summary="main"), 2),
        ("claude", Permission(tool="Bash"), 2),
    ],
)
async def test_only_a_request_that_was_shown_whole_is_granted_for_the_run(runtime, permission, questions):
    async def ask(shown):
        return "run"

    asked = []
    approve = Seat(ask).approver(runtime, Secrets(), asked.append)
    assert [await approve(permission), await approve(permission)] == [True, True]
    assert len(asked) == questions
