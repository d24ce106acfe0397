"""What to call the judge's steps, and how each command ended."""

from verilane.contracts import events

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
}


def command_state(event: events.CommandFinished) -> tuple[str, str]:
    code, failed = event.exit_code, event.tests_failed
    if code is None:
        state = "timed out"
    else:
        state = f"{failed:,} failed" if failed else f"exit {code}" if code else "ok"
    if event.stage in ("base", "canary", "new_tests"):
        return state, "dim"
    return state, "green" if state == "ok" else "red"
