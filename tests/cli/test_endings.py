import pytest

from verilane.contracts.events import CommandFinished
from verilane.contracts.resources import Overrun
from verilane.display.steps import command_ending, command_state

STOPPED = "stopped: used more than 1 GB of memory"


@pytest.mark.parametrize(
    ("how", "ending", "state"),
    [
        ({"exit_code": 0}, "exit 0", "ok"),
        ({"exit_code": 1, "tests_failed": 2}, "exit 1", "2 failed"),
        ({"exit_code": None, "tests_failed": 2}, "timed out", "timed out"),
        ({"exit_code": None, "overrun": Overrun(resource="memory", allowed=10**9)}, STOPPED, STOPPED),
    ],
)
def test_every_screen_names_what_ended_a_command(how, ending, state):
    event = CommandFinished(kind="check", stage="patch", command="make", seconds=1, **how)
    assert (command_ending(event), command_state(event)[0]) == (ending, state)
