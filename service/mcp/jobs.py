"""Runs that outlast the calls that started them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from verilane.contracts import events
from verilane.contracts.comparing import CandidateEvent, ComparisonEvent
from verilane.contracts.comparison import Comparison
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.request import Request
from verilane.contracts.result import RunResult
from verilane.display.failures import explained
from verilane.display.steps import PHASES
from verilane.runs.cancel import Cancel
from verilane.runs.history import load_record
from verilane.runs.shelves import runs_dir
from verilane.service.mcp.house import House

Tell = Callable[[str], Awaitable[None]]
_PHASES = {**PHASES, "agent": "The agent is working"}
_HEARTBEAT_SECONDS = 10


@dataclass(eq=False)
class Job:
    house: House
    cancel: Cancel = field(default_factory=Cancel)
    id: str = ""
    """Empty until the run exists."""
    phase: str = "Preparing"
    """In our own words, so that no agent's text gets into a progress notification."""
    over: bool = False
    error: VerilaneError | None = None
    _news: anyio.Event = field(default_factory=anyio.Event)

    def hear(self, event: events.Event | ComparisonEvent) -> None:
        match event.event if isinstance(event, CandidateEvent) else event:
            case events.RunStarted(run_id=name):
                request = load_record(runs_dir() / name / "request.json", Request)
                self.house.vet(request)  # The files may have changed since `look_ahead`.
                self.id = request.group or name
            case events.PhaseStarted(phase=phase) if phase in _PHASES:
                self.phase = _PHASES[phase]
            case _:
                return
        self.ring()

    def ring(self) -> None:
        self._news.set()
        self._news = anyio.Event()

    async def wait(self, seconds: float, tell: Tell) -> None:
        """Until it is over, or the time is up and it has an id to come back with."""
        deadline = anyio.current_time() + seconds
        while not self.over:
            news, left = self._news, deadline - anyio.current_time()
            if left <= 0 and self.id:
                return
            await tell(self.phase)
            with anyio.move_on_after(min(left, _HEARTBEAT_SECONDS) if left > 0 else _HEARTBEAT_SECONDS):
                await news.wait()


Work = Callable[[Job], Awaitable[RunResult | Comparison]]


class Jobs:
    def __init__(self, house: House, group: TaskGroup) -> None:
        self._house, self._group = house, group
        self._jobs: list[Job] = []
        """Those under way, and those that broke off with an error which no bundle holds."""

    def start(self, work: Work) -> Job:
        active = [each for each in self._jobs if not each.over]
        if len(active) >= self._house.jobs:
            names = ", ".join(each.id or "one that is starting" for each in active)
            message = f"The user allows {self._house.jobs} at once. Wait with show, or cancel: {names}."
            raise UsageError("busy", message)
        self._jobs.append(job := Job(self._house))
        self._group.start_soon(self._see_through, job, work)
        return job

    def find(self, name: str) -> Job | None:
        return next((each for each in self._jobs if each.id == name), None)

    def cancel_all(self) -> None:
        for each in self._jobs:
            each.cancel.cancel()

    async def _see_through(self, job: Job, work: Work) -> None:
        try:
            ended = await work(job)
            job.id = ended.run_id if isinstance(ended, RunResult) else ended.comparison_id
        except Exception as error:
            job.error = explained(error)
        finally:
            job.over = True
            if not (job.error and job.id):
                self._jobs.remove(job)
            job.ring()
