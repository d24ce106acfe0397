"""Skills and hooks as a user would write them, and runs that meet them."""

import json
from pathlib import Path

from support.command import CHECK, FIXED, verilane
from support.repos import write
from verilane.host.places import config_dir

FIX = {"tool": "write_file", "args": {"path": "calc.py", "content": FIXED}}


def skill(name, description="About it.", body="The body."):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


def hook(folder, script, settings=""):
    return {f"{folder}/hook.yaml": f"command: sh run.sh\n{settings}", f"{folder}/run.sh": script}


def own(files):
    write(config_dir(), files)


def run_native(repo, steps, *args, **how):
    script = repo.root.parent / "script.json"
    script.write_text(json.dumps([*steps, {"say": "Done."}]))
    options = ["-r", f"native:scripted/{script}", "--check", CHECK, "--repair", "0", "--json", *args]
    return verilane("run", "Fix it.", *options, cwd=repo.root, **how)


def outputs(result):
    """What each tool answered."""
    events = map(json.loads, Path(result["run_dir"], "events.jsonl").read_text().splitlines())
    return [event["output"] for event in events if event["type"] == "tool.finished"]


def notes(result, code):
    return [finding["message"] for finding in result["findings"] if finding["code"] == code]
