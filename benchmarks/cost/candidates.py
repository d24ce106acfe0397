"""The row that weighs the disk while all candidates of a comparison are at work."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from benchmarks.cost.judging import TASK
from benchmarks.cost.lab import Lab, Sample, disk_use
from benchmarks.cost.projects import CHECK, Project, many_files
from benchmarks.cost.row import Row, Sides

_PAUSE = 0.5


def _candidates(lab: Lab, project: Project, count: int) -> Sample:
    """From empty folders, so that caches count too. The agents wait, to have their copies at one time."""
    own = lab.folder / "candidates"
    env = {name: str(own / name) for name in ("TMPDIR", "XDG_STATE_HOME", "XDG_CACHE_HOME")}
    (own / "TMPDIR").mkdir(parents=True)
    fix = f"sed -i 's/{project.old}/{project.new}/' {project.path} && sleep 3"
    steps = [{"tool": "run_command", "args": {"command": fix}}, {"say": "Fixed."}]
    (script := lab.folder / "steps.json").write_text(json.dumps(steps))
    argv = [*lab.verilane, "compare" if count > 1 else "run", TASK, "-r", f"native:scripted/{script}"]
    argv += ["--permit", "execute:*", "--check", CHECK, "--json", *(["--samples", str(count)] * (count > 1))]
    peak = 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lab.time, argv, project.root, env)
        while not running.done():
            peak = max(peak, disk_use(own))
            time.sleep(_PAUSE)
    timed = running.result()
    verdicts = [each.get("verdict") for each in timed.json.get("candidates", [timed.json])]
    sample = timed.require(verdicts == ["verified"] * count, f"{count} verified candidates")
    shutil.rmtree(own)
    return replace(sample, disk=peak)


def _prepare(lab: Lab) -> Sides:
    side = partial(_candidates, lab, many_files(lab, 5_000))
    return Sides(partial(side, 16), partial(side, 1))


ROW = Row("disk", "`compare`, 16 candidates, 5,000 files", "`run`", None, 1, _prepare, ("disk",), warm=False)
