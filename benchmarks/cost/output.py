"""The rows that pour 1 GB of output into Verilane, and read its peak memory."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.cost.judging import TASK, verified
from benchmarks.cost.lab import Lab, Sample, Timed, disk_use
from benchmarks.cost.projects import CHECK, Project, three_tests
from benchmarks.cost.row import Row, Sides
from support import flood

TOTAL = 1_000_000_000
CEILING = 150_000_000


def flooded(lab: Lab, project: Project, protocol: str, shape: str, count: int, size: int) -> Timed:
    """`verilane run` on an agent that prints `count` pieces of `size` bytes."""
    (config := lab.folder / "config/verilane").mkdir(parents=True, exist_ok=True)
    python = lab.folder / "pytest/bin/python"
    (config / "config.yaml").write_text(flood.config(python, protocol, shape, count, size))
    argv = [*lab.verilane, "run", TASK, "-r", "flood", "-m", "any/model", "--check", CHECK, "--json"]
    if protocol == "acp":
        argv[argv.index("-m") : argv.index("-m") + 2] = []
    return lab.time(argv, project.root)


def _with_bundle(sample: Sample, timed: Timed) -> Sample:
    return replace(sample, disk=disk_use(Path(timed.json["run_dir"])))


def _agent(protocol: str, shape: str, size: int, lab: Lab) -> Sides:
    project = three_tests(lab)

    def ours() -> Sample:
        timed = flooded(lab, project, protocol, shape, TOTAL // size, size)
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
