"""Histories that a real server recorded for earlier releases. Never record these again: add to them."""

from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from verilane.fleet.workflow import JobWorkflow

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
NAMES = ["plain", "busy", "handed-back", "cancelled", "refused", "paid-twice"]


def recorded(name):
    return (Path(__file__).parent / "histories" / f"{name}.json").read_text()


@pytest.mark.parametrize("name", NAMES)
async def test_a_recorded_history_replays(name):
    history = WorkflowHistory.from_json(name, recorded(name))
    assert (await Replayer(workflows=[JobWorkflow]).replay_workflow(history)).replay_failure is None


async def test_a_replay_notices_other_commands():
    other = WorkflowHistory.from_json("other", recorded("plain").replace("verilane.carry_out", "other"))
    done = await Replayer(workflows=[JobWorkflow]).replay_workflow(other, raise_on_replay_failure=False)
    assert "ondetermin" in str(done.replay_failure)
