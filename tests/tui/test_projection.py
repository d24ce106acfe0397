"""The fold, on model-written events."""

from verilane.contracts import events as ev
from verilane.contracts.findings import Finding
from verilane.tui.commands import parse
from verilane.tui.drawing import draw
from verilane.tui.projection import Said, project


def shown(view):
    return "\n".join(line.plain for item in view.items for line in draw(item, 100))


def test_pieces_give_way_to_the_whole_message_and_leave_no_trace():
    pieces = [ev.AgentDelta(text="lost"), ev.AgentDelta(text="He", restart=True), ev.AgentDelta(text="llo")]
    whole, end = (
        ev.AgentMessage(text="Hello"),
        ev.RunFinished(verdict="cancelled", terminal_reason="cancelled"),
    )
    assert project(pieces).writing == "Hello"
    assert project([*pieces, whole]) == project([whole])
    assert project([whole]).items == (Said("agent", "Hello"),)
    assert project([*pieces, end]) == project([end])


def test_a_fallback_is_named_and_the_verdict_has_only_its_findings():
    limit = Finding(code="usage_limit", severity="error", message="Out of quota.")
    events = [
        ev.AttemptStarted(runtime="codex"),
        ev.FindingRaised(finding=limit),
        ev.AttemptStarted(runtime="native", model="a/one", number=2),
        ev.ModelFallback(model="a/one", fallback="b/two", reason="down"),
        ev.AgentMessage(text="Found it.", subagent="scout"),
        ev.RunFinished(verdict="verified", terminal_reason="verified"),
    ]
    view = project(events)
    assert (view.runtime, view.model, view.items[-1].findings) == ("native", "b/two", ())
    assert "codex did not succeed. Falling back to native:a/one. Out of quota." in shown(view)
    assert "▸ scout  Found it." in shown(view)


def test_what_looks_like_a_command_is_never_sent_as_a_task():
    assert [parse(text) for text in ("/Diff", "/?", "/", "/set-up")] == [
        *(("diff", ""), ("?", ""), ("", ""), ("set-up", ""))
    ]
    assert [parse(text) for text in ("/etc/hosts is wrong", " /diff")] == [None, None]
