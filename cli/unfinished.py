"""Show a run that has no verdict: one that is still going, or was killed."""

import sys
from pathlib import Path

from verilane.cli.engine import print_json
from verilane.cli.screen import Screen
from verilane.cli.timeline import print_timeline
from verilane.contracts.request import Request
from verilane.runs.history import has_begun, load_record
from verilane.runs.replay import load_log, replay
from verilane.runs.shelves import is_running

_LAST_EVENTS = 10


def show_unfinished(bundle: Path, as_json: bool) -> None:
    request, log = load_record(bundle / "request.json", Request), load_log(bundle)
    state, name = "running" if is_running(bundle) else "killed", bundle.name
    # Only result.json gives a verdict, even if the log got as far as one.
    so_far = replay(log).model_copy(update={"finished": False, "verdict": None, "terminal_reason": None})
    told = f"{'is still running' if state == 'running' else 'was killed'}, so its bundle is incomplete"
    if as_json:
        error = {"code": "bundle_incomplete", "message": f"Run {name} {told}: it lacks result.json."}
        facts = {"run_id": name, "run_dir": str(bundle), "state": state, "error": error}
        print_json({**so_far.model_dump(mode="json"), **facts})
        return
    screen = Screen(sys.stdout)
    screen.line((f"Run {name}", "bold"), f" in {request.source} ", (told, "bold yellow"))
    if request.task:
        screen.quote(request.task.text, 10)
    print_timeline(screen, log, so_far, last=_LAST_EVENTS)
    if state == "killed":
        step = f"Run `verilane {request.kind}` again."
        if request.task and has_begun(bundle, request):
            step = f"`verilane resume {name}` goes on with it."
        screen.line(("Next: ", "bold"), step)
