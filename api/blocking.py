"""The calls that block until there is a result. Callbacks run on the calling thread."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar, Unpack

from verilane.api import work
from verilane.api.settings import GateSettings, Place, RunSettings
from verilane.api.wording import in_keywords
from verilane.contracts.approvals import Answer, Permission
from verilane.contracts.errors import UsageError
from verilane.contracts.events import Event
from verilane.contracts.result import Applied, RunResult
from verilane.runs.apart import Work, apart_blocking
from verilane.runs.cancel import Cancel
from verilane.runs.plan import Caller

if TYPE_CHECKING:
    from verilane.api.bundles import RunName
    from verilane.contracts.comparing import ComparisonEvent
    from verilane.contracts.comparison import Comparison
    from verilane.contracts.fleet import Fleet

_Result = TypeVar("_Result")

Approve = Callable[[Permission], bool | Answer]


def run(
    task: str,
    *,
    runtime: str | Sequence[str] | None = None,
    model: str | None = None,
    approve: Approve | None = None,
    directory: Place = ".",
    environ: Mapping[str, str] | None = None,
    on_event: Callable[[Event], object] | None = None,
    cancel: Cancel | None = None,
    fleet: "Fleet | None" = None,
    **settings: Unpack[RunSettings],
) -> RunResult:
    """Hand a task to an agent in a disposable copy, and judge its patch. Several runtimes are a ladder."""
    job = work.run(task, runtime, model, fleet, settings)
    return _call(job, work.caller(directory, environ, on_event), cancel, approve)


def gate(
    patch: work.Patch | None = None,
    *,
    commits: str | None = None,
    worktree: bool = False,
    staged: bool = False,
    base: str | None = None,
    accept: Sequence[str] = (),
    directory: Place = ".",
    environ: Mapping[str, str] | None = None,
    on_event: Callable[[Event], object] | None = None,
    cancel: Cancel | None = None,
    fleet: "Fleet | None" = None,
    **settings: Unpack[GateSettings],
) -> RunResult:
    """Judge a patch (its bytes, its text or its path), `commits` as BASE..HEAD, or uncommitted work."""
    job = work.gate(patch, commits, worktree, staged, base, accept, fleet, settings)
    return _call(job, work.caller(directory, environ, on_event), cancel)


def compare(
    task: str,
    *,
    runtimes: Sequence[str],
    samples: int = 1,
    jobs: int | None = None,
    first: bool = False,
    directory: Place = ".",
    environ: Mapping[str, str] | None = None,
    on_event: Callable[["ComparisonEvent"], object] | None = None,
    cancel: Cancel | None = None,
    fleet: "Fleet | None" = None,
    **settings: Unpack[RunSettings],
) -> "Comparison":
    """Give one task to several agents at once, cross-examine their patches, and name the winner."""
    job = work.compare(task, runtimes, samples, jobs, first, fleet, settings)
    return _call(job, work.caller(directory, environ, on_event), cancel)


def resume(
    run: "RunName" = "last",
    *,
    approve: Approve | None = None,
    directory: Place = ".",
    environ: Mapping[str, str] | None = None,
    on_event: Callable[[Event], object] | None = None,
    cancel: Cancel | None = None,
) -> RunResult:
    """Go on with a run that was cancelled or killed, repeating no model call and no finished tool."""
    return _call(work.resume(run), work.caller(directory, environ, on_event), cancel, approve)


def apply(
    run: "RunName",
    *,
    branch: str | None = None,
    directory: Place = ".",
    environ: Mapping[str, str] | None = None,
    on_event: Callable[[Event], object] | None = None,
    cancel: Cancel | None = None,
) -> Applied:
    """Take a verified patch into the working tree, or onto a new branch. A moved tree is judged first."""
    return _call(work.apply(run, branch), work.caller(directory, environ, on_event), cancel)


def _call(
    job: Work[_Result], caller: Caller, cancel: Cancel | None, approve: Approve | None = None
) -> _Result:
    work.check_controls(caller, cancel, approve)
    for name, callback in (("on_event", caller.observe), ("approve", approve)):
        if callback is not None and any(
            map(inspect.iscoroutinefunction, (callback, type(callback).__call__))
        ):
            raise _needs_aio(name)
    observe: Callable[[Event], object] = caller.observe
    unawaited: list[str] = []

    def heeded(name: str, returned: object) -> object:
        """A lambda can hide a coroutine until it is called."""
        if work.drop_awaitable(returned):
            unawaited.append(name)
        return returned

    def hear(event: Event) -> None:
        # Raised here, since what `approve` raises only denies. An event follows each answer.
        heeded("on_event", observe(event))
        if unawaited:
            raise _needs_aio(unawaited[0])

    def answer(permission: Permission) -> Answer:
        return work.as_answer(heeded("approve", None if approve is None else approve(permission)))

    with in_keywords():
        return apart_blocking(job, replace(caller, observe=hear), cancel, None if approve is None else answer)


def _needs_aio(name: str) -> UsageError:
    return UsageError("bad_usage", f"`{name}` is async, so it needs the same call of `verilane.aio`.")
