import pytest

from verilane.contracts.events import AgentMessage, ToolFinished, ToolStarted
from verilane.runtimes import bounded
from verilane.runtimes.bounded import Ids, Pending, Transcript
from verilane.runtimes.drift import DriftError


def started(call_id):
    return ToolStarted(call_id=call_id, tool="shell", summary="make")


def unfinished(events):
    return {each.call_id for each in events if each.type == "tool.started"} - {
        each.call_id for each in events if each.type == "tool.finished"
    }


@pytest.mark.parametrize(("limit", "value"), [("TRANSCRIPT_EVENTS", 2), ("TRANSCRIPT_BYTES", 400)])
@pytest.mark.parametrize("running", [False, True])
def test_a_full_log_still_tells_whether_a_call_was_running(monkeypatch, limit, value, running):
    monkeypatch.setattr(bounded, limit, value)
    transcript = Transcript((events := []).append)
    transcript.add(started("early"))
    for _ in range(100):
        transcript.add(AgentMessage(text="x" * 100))
    transcript.add(started("late"))
    transcript.add(ToolFinished(call_id="early", ok=False, output="x" * 100))
    transcript.close(calls_running=running)
    assert len(events) <= 6
    assert ToolFinished(call_id="early", ok=False) in events
    assert bool(unfinished(events)) is running


def test_a_log_with_room_gains_nothing():
    transcript = Transcript((events := []).append)
    transcript.add(started("one"))
    transcript.close(calls_running=False)
    assert events == [started("one")]


def test_ids_that_were_forgotten_are_not_taken_for_finished(monkeypatch):
    monkeypatch.setattr(bounded, "_IDS", 2)
    ids = Ids()
    for name in "abcde":
        ids.add(name)
    assert [name for name in "abcde" if name in ids] == ["c", "d", "e"]
    for name in "cde":
        ids.discard(name)
    assert ids


def test_only_unfinished_calls_count_against_the_limit(monkeypatch):
    monkeypatch.setattr(bounded, "PENDING_BYTES", 5000)
    pending, call = Pending(), {"content": [{"text": "x" * 2000}]}
    for number in range(10):
        pending.put("updated", call)
        pending.put(str(number), {})
        pending.discard(str(number))
    assert pending.get("updated", {}) == call
    with pytest.raises(DriftError, match="unfinished"):
        pending.put("another", call)
