"""What a run has to do with other runs on the same base. By default there are none."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from verilane.contracts.matrix import Runtime
from verilane.contracts.sandbox import SandboxChoice
from verilane.host.backends import Backend, select_backend
from verilane.verify.job import Job

if TYPE_CHECKING:
    from verilane.runs.run import Run

Work = Callable[[], Awaitable[None]]
"""It leaves what it finds with the run."""


class Company:
    shares_baseline = False
    """If so, the baseline is finished before an agent starts, since it must outlast any one of them."""

    async def backend(self, choice: SandboxChoice) -> Backend:
        return await select_backend(choice)

    def join(self, job: Job) -> Job:
        """The job, with whatever it shares with the others and hides from them."""
        return job

    async def try_base(self, run: "Run", job: Job, work: Work) -> None:
        await work()

    async def judge(self, run: "Run", job: Job, work: Work) -> None:
        await work()

    @asynccontextmanager
    async def watch(self, runtime: Runtime, environ: Mapping[str, str]) -> AsyncIterator[list[str]]:
        """Yields a list that holds, once the block is left, the CLI's settings that changed in it."""
        from verilane.runtimes.state import watch_settings

        with watch_settings(runtime, environ) as changed:
            yield changed
