"""What to call the judge's steps, and how each command ended."""

from verilane.contracts import events
from verilane.contracts.resources import stop_text

PHASES = {
    "baseline": "Trying the checks on the base",
    "audit": "Auditing the patch",
    "verify": "Running the checks on fresh copies",
    "review": "Asking the reviewer model",
    "source_check": "Checking that your repository is untouched",
}
STAGES = {
    "base": "base",
    "sealed": "the base's tests",
    "hidden": "hidden tests",
    "canary": "canary, must fail",
    "new_tests": "new tests on the base",
    "census": "listing the base's tests",
}


def command_ending(event: events.CommandFinished) -> str:
    return stop_text(event.overrun) if event.exit_code is None else f"exit {event.exit_code}"


def command_state(event: events.CommandFinished) -> tuple[str, str]:
    if event.tests_failed and event.exit_code is not None:
        state = f"{event.tests_failed:,} failed"
    else:
        state = "ok" if event.exit_code == 0 else command_ending(event)
    if event.stage in ("base", "canary", "new_tests", "census"):
        return state, "dim"
    return state, "green" if state == "ok" else "red"
