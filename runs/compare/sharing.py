"""What the candidates of one comparison do once for all: the probe, the baseline, and each judgment."""

import copy
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from verilane.contracts.errors import SandboxUnavailableError
from verilane.contracts.events import AgentStarted, Event
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.matrix import Runtime
from verilane.contracts.sandbox import SandboxChoice
from verilane.contracts.verification import Execution
from verilane.host.backends import Backend, select_backend
from verilane.runs.company import Company, Work
from verilane.runs.compare.starts import Starts
from verilane.runs.run import Run
from verilane.runtimes.state import mark_settings, state_folders
from verilane.verify.aside import adopt_execution
from verilane.verify.baseline import Baseline
from verilane.verify.job import Job
from verilane.verify.proof import Proof

_BASE = "base"
_LOOKS, _PAUSE_SECONDS = 10, 0.3


@dataclass(frozen=True)
class Judgment:
    bundle: Path
    """That of the run in which it was made."""
    findings: Sequence[Finding]
    proof: Proof
    executions: Sequence[Execution]


@dataclass
class Commons:
    judgments: dict[str, Judgment] = field(default_factory=dict)
    """By tree."""
    baselines: dict[bool, Baseline] = field(default_factory=dict)
    baseline_lock: anyio.Lock = field(default_factory=anyio.Lock)
    locks: defaultdict[str, anyio.Lock] = field(default_factory=lambda: defaultdict(anyio.Lock))
    backend: Backend | SandboxUnavailableError | None = None
    starts: Starts = field(default_factory=Starts)
    marks: dict[str, Callable[[], list[str]]] = field(default_factory=dict)
    """For each CLI, what has changed in its settings since a moment when no candidate was using them."""
    tampered: set[Path] = field(default_factory=set)
    """State folders in which a setting changed while a candidate was at work."""
    at_work: Counter[Path] = field(default_factory=Counter)
    """How many agents are using each state folder."""

    def mark(self, runtime: Runtime, environ: Mapping[str, str]) -> None:
        """What changes while no candidate is using the CLI is the user's own doing."""
        folders = state_folders(runtime, environ)
        if not any(self.at_work[folder] or folder in self.tampered for folder in folders):
            self.marks[runtime.name] = mark_settings(runtime, environ)

    def turn_to_check(self, job: Job) -> AbstractAsyncContextManager[object]:
        """Checks that share ports or a database would fail each other, so those run one at a time."""
        return self.locks["checks"] if job.settings.services or not job.backend.mounts else nullcontext()


class Rivals(Company):
    """One candidate's view of the others."""

    shares_baseline = True

    def __init__(self, commons: Commons, hidden: Sequence[Path], gaps: Callable[[str], list[str]]) -> None:
        self._commons, self._hidden, self._gaps = commons, hidden, gaps
        self.job: Job | None = None
        self._up: anyio.Event | None = None

    def heard(self, event: Event) -> None:
        if self._up and isinstance(event, AgentStarted):
            self._up.set()

    async def backend(self, choice: SandboxChoice) -> Backend:
        commons = self._commons
        async with commons.locks["backend"]:
            try:
                commons.backend = commons.backend or await select_backend(choice)
            except SandboxUnavailableError as error:
                commons.backend = error
        if isinstance(commons.backend, SandboxUnavailableError):
            raise commons.backend
        own = copy.copy(commons.backend)
        own.report = own.report.model_copy(
            update={"gaps": [*own.report.gaps, *self._gaps(own.report.backend)]}
        )
        return own

    def join(self, job: Job) -> Job:
        """No sandbox shows these folders anyway, unless TMPDIR lies in a place that all can read."""
        self.job = replace(
            job,
            project=replace(job.project, hide=[*job.project.hide, *self._hidden]),
            baselines=self._commons.baselines,
            baseline_lock=self._commons.baseline_lock,
        )
        return self.job

    async def try_base(self, run: Run, job: Job, work: Work) -> None:
        if any(each.stage == "base" for each in job.executions):
            await work()
        else:
            await self._once(_BASE, run, job, work)

    async def judge(self, run: Run, job: Job, work: Work) -> None:
        if not run.candidate.changes:
            await work()
            return
        judgment = await self._once(run.candidate.tree, run, job, work)
        run.proof = judgment.proof
        if judgment.bundle != run.bundle.path:
            message = f"Run {judgment.bundle.name} made the same patch, and it was judged once for both."
            run.report([Finding(code="same_patch", severity=Severity.NOTE, message=message)])

    @asynccontextmanager
    async def watch(self, runtime: Runtime, environ: Mapping[str, str]) -> AsyncIterator[list[str]]:
        async with (
            self._commons.starts.in_turn(state_folders(runtime, environ)) as self._up,
            self._watch(runtime, environ) as changed,
        ):
            yield changed

    @asynccontextmanager
    async def _watch(self, runtime: Runtime, environ: Mapping[str, str]) -> AsyncIterator[list[str]]:
        """Another candidate's CLI may be halfway through saving a file. Only a change that lasts is one."""
        commons, folders = self._commons, state_folders(runtime, environ)
        commons.mark(runtime, environ)
        changes = commons.marks[runtime.name]
        changed: list[str] = []
        commons.at_work.update(folders)
        try:
            yield changed
        finally:
            with anyio.CancelScope(shield=True):
                for _ in range(_LOOKS):
                    changed[:] = changes()
                    if not (changed and any(commons.at_work[folder] > 1 for folder in folders)):
                        break
                    await anyio.sleep(_PAUSE_SECONDS)
            commons.at_work.subtract(folders)
            commons.tampered.update(folders if changed else ())

    async def _once(self, key: str, run: Run, job: Job, work: Work) -> Judgment:
        """Whoever comes second waits for the first, and takes over if that one is stopped."""
        commons = self._commons
        async with commons.locks[key]:
            if known := commons.judgments.get(key):
                _adopt(known, run, job)
                return known
            findings, executions = len(run.findings), len(job.executions)
            async with commons.turn_to_check(job):
                await work()
            made = Judgment(run.bundle.path, run.findings[findings:], run.proof, job.executions[executions:])
            commons.judgments[key] = made
            return made


def _adopt(judgment: Judgment, run: Run, job: Job) -> None:
    """The bundle gets the logs too, so that it stands on its own."""
    for each in judgment.executions:
        adopt_execution(job, each, (judgment.bundle / each.log).parent)
    run.report(judgment.findings)
