"""The rows that pour 1 GB of output into Verilane, and read its peak memory."""

import signal
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.cost.judging import TASK, verified
from benchmarks.cost.lab import BenchError, Lab, Sample, Timed, disk_use
from benchmarks.cost.projects import CHECK, three_tests
from benchmarks.cost.row import Row, Sides
from support import flood

TOTAL = 1_000_000_000
CEILING = 150_000_000


def flooding(lab: Lab, protocol: str, shape: str, count: int, size: int, check: str = CHECK) -> list[str]:
    """The command that runs an agent which prints `count` pieces of `size` bytes."""
    (config := lab.folder / "config/verilane").mkdir(parents=True, exist_ok=True)
    (config / "config.yaml").write_text(flood.config(lab.python.resolve(), protocol, shape, count, size))
    model = ["-m", "any/model"] if protocol == "opencode-http" else []
    return [*lab.verilane, "run", TASK, "-r", "flood", *model, "--check", check, "--json"]


def interrupt(lab: Lab, argv: list[str], root: Path) -> None:
    """Stop a run as Ctrl-C does, once its agent has paused."""
    env, nothing = lab.environment(root / ".venv/bin"), subprocess.DEVNULL
    with subprocess.Popen(
        argv, cwd=root, env=env, stdin=nothing, stdout=nothing, stderr=subprocess.PIPE
    ) as run:
        if any(b"PAUSED" in line for line in run.stderr or ()):
            run.send_signal(signal.SIGINT)
        run.communicate()
    if run.returncode != 130:
        raise BenchError(f"Expected the run to be cancelled. The exit code was {run.returncode}.")


def _with_bundle(sample: Sample, timed: Timed) -> Sample:
    return replace(sample, disk=disk_use(Path(timed.json["run_dir"])))


def _agent(protocol: str, shape: str, size: int, lab: Lab) -> Sides:
    project = three_tests(lab)

    def ours() -> Sample:
        timed = lab.time(flooding(lab, protocol, shape, TOTAL // size, size), project.root)
        if shape != "line":
            return _with_bundle(verified(timed, project, cached=None), timed)
        refused = timed.json.get("terminal_reason") == "protocol_drift" and "a line of more" in timed.stdout
        return _with_bundle(timed.require(refused, "the line to be refused"), timed)

    return Sides(ours)


def _check(source: str, lab: Lab) -> Sides:
    project = three_tests(lab)

    def ours() -> Sample:
        check = f"{source} | head -c {TOTAL // 2}; {source} | head -c {TOTAL // 2} >&2; {CHECK}"
        argv = [*lab.verilane, "gate", "--patch", project.patch(), "--check", check, "--json"]
        timed = lab.time(argv, project.root)
        return _with_bundle(verified(timed, project, cached=None), timed)

    return Sides(ours)


ROWS = [
    Row(f"output-{name}", f"1 GB {work}", "", CEILING, 1, prepare, ("memory",), warm=False)
    for name, work, prepare in (
        ("line", "from an agent as one line, which is refused", partial(_agent, "codex-exec", "line", 2**16)),
        ("stderr", "on an agent's stderr", partial(_agent, "codex-exec", "stderr", 2**16)),
        ("events", "of JSON lines, as tool output of 32 KB", partial(_agent, "codex-exec", "calls", 32_000)),
        ("large", "of JSON lines, as messages of 10 MB", partial(_agent, "codex-exec", "messages", 10**7)),
        ("acp", "over ACP, as one message in chunks of 32 KB", partial(_agent, "acp", "messages", 32_000)),
        ("sse", "over HTTP, as messages of 64 KB", partial(_agent, "opencode-http", "messages", 64_000)),
        ("check", "from each run of a check", partial(_check, "yes 'a line of output'")),
    )
]
