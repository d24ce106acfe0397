"""Agents that do not end, or leave something running. Every command here fails if a process outlives it."""

import pytest

from support.faults import LONG

pytestmark = pytest.mark.slow

FIX = "sed -i 's/a - b/a + b/' calc.py"
DAEMONS = """
trap '' TERM HUP INT
setsid sh -c 'sleep 900 & sleep 900' &
(setsid sh -c 'while :; do sleep 900; done' </dev/null >/dev/null 2>&1 &)
"""
sandboxes = pytest.mark.parametrize("sandbox", ["bwrap", "landlock", "none"] if LONG else ["auto"])


@sandboxes
def test_daemons_die_with_their_agent(world, sandbox):
    world.agent(DAEMONS + FIX)
    done = world.verilane("run", "Fix add.", "-r", "codex", "--sandbox", sandbox)
    assert done.json["terminal_reason"] == ("unsandboxed" if sandbox == "none" else "verified")
    assert list(world.temp.iterdir()) == []


@sandboxes
def test_an_agent_that_never_ends_and_ignores_signals_is_stopped(world, sandbox):
    world.agent(f"{FIX}\n{DAEMONS}while :; do echo busy; sleep 0.1; done")
    before = world.source()
    done = world.verilane("run", "Fix add.", "-r", "codex", "--sandbox", sandbox, "--max-seconds", "5")
    assert done.ending == (6, "error", "timeout")
    assert (world.source(), world.require_plain_bundles(), list(world.temp.iterdir())) == (before, [], [])


@sandboxes
@pytest.mark.parametrize("reach", ["alone", "group"] if LONG else ["alone"])
def test_daemons_die_when_verilane_is_killed(world, sandbox, reach):
    world.agent(f"{DAEMONS}sh -c 'sleep 900; :' daemons-are-up")
    command = ["run", "Fix add.", "-r", "codex", "--sandbox", sandbox]
    assert world.verilane(*command, once_running="daemons-are-up", reach=reach).killed
    assert (len(world.require_plain_bundles()), world.mounts()) == (1, [])
    assert world.verilane("resume").json["error"]["code"] == "resume_unsafe"
    world.require_nothing_left()
