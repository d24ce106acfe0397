"""Who takes part in a comparison, and in which order they start."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError
from verilane.contracts.matrix import Runtime
from verilane.contracts.request import NATIVE, Task
from verilane.runs.rungs import choose_rungs
from verilane.runtimes.registry import find_runtime

MAX_CANDIDATES = 64


@dataclass(frozen=True)
class Terms:
    runtimes: Sequence[str]
    """Each is what `run` takes after -r, a ladder included."""
    samples: int = 1
    jobs: int | None = None
    """How many work at once. By default, all."""
    first: bool = False


@dataclass(frozen=True, eq=False)
class Entry:
    label: str
    sample: int
    task: Task

    @property
    def clis(self) -> list[Runtime]:
        return [find_runtime(rung.runtime) for rung in self.task.rungs if rung.runtime != NATIVE]


async def line_up(text: str, terms: Terms, options: Options, environ: Mapping[str, str]) -> list[Entry]:
    """Every runtime's first sample comes before any second one."""
    _check(text, terms)
    named = []
    for name in terms.runtimes:
        first, *fallbacks = await choose_rungs(options.model_copy(update={"runtime": name}), None, environ)
        named.append((name.strip(), Task(text=text, **dict(first), fallbacks=fallbacks)))
    total = Counter(name for name, _ in named * terms.samples)
    so_far: Counter[str] = Counter()
    entries = []
    for name, task in named * terms.samples:
        so_far[name] += 1
        entries.append(Entry(f"{name} #{so_far[name]}" if total[name] > 1 else name, so_far[name], task))
    return entries


def _check(text: str, terms: Terms) -> None:
    if not text.strip():
        raise UsageError("empty_task", "The task is empty. Say what the agents should do.")
    for flag, value in (("--samples", terms.samples), ("--jobs", terms.jobs)):
        if value is not None and value < 1:
            raise UsageError("bad_usage", f"Bad {flag}: it must be 1 or more.")
    if not all(name.strip() for name in terms.runtimes):
        raise UsageError("bad_usage", "-r has an empty name.")
    count = len(terms.runtimes) * terms.samples
    if count < 2:
        ladder = " (-r a,b is one candidate, a ladder)" if any("," in name for name in terms.runtimes) else ""
        raise UsageError(
            "bad_usage",
            f"A comparison needs two candidates{ladder}. Give -r twice, as in -r codex -r claude, "
            "or add --samples 2.",
        )
    if count > MAX_CANDIDATES:
        raise UsageError("bad_usage", f"That makes {count:,} candidates. The limit is {MAX_CANDIDATES}.")
