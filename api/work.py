"""Turn a call's arguments into the engine's work. Both forms of the API share this."""

import asyncio
import inspect
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import partial
from types import NoneType
from typing import TYPE_CHECKING, Any

from verilane.api.inputs import bounded, read_bounded
from verilane.api.settings import GateSettings, Place, RunSettings, as_options, as_path, as_word
from verilane.contracts.approvals import Answer
from verilane.contracts.errors import UsageError
from verilane.contracts.result import Applied, RunResult
from verilane.runs.apart import Work
from verilane.runs.cancel import Cancel
from verilane.runs.plan import Caller, Venue

if TYPE_CHECKING:
    from verilane.api.bundles import RunName
    from verilane.contracts.comparison import Comparison
    from verilane.contracts.fleet import Fleet

Patch = bytes | str | os.PathLike[str]


def caller(
    directory: Place, environ: Mapping[str, str] | None, on_event: Callable[[Any], Any] | None
) -> Caller:
    """The folder and the variables are read here, once, so that a later change to either is not felt."""
    variables = dict(os.environ if environ is None else _of_type("environ", environ, Mapping, "a mapping"))
    for each in (*variables, *variables.values()):
        _word("environ", each, "strings as names and values")
    folder = as_path("directory", directory).absolute()
    observe = (lambda event: None) if on_event is None else on_event
    return Caller(directory=folder, environ=variables, observe=observe)


def check_controls(caller: Caller, cancel: object, approve: object) -> None:
    _of_type("on_event", caller.observe, Callable, "a function")
    _of_type("approve", approve, (Callable, NoneType), "a function")
    _of_type("cancel", cancel, Cancel | None, "a `verilane.Cancel`")


def drop_awaitable(returned: object) -> bool:
    """Whether it does nothing unless it is awaited. A task or a future is under way already."""
    if isinstance(returned, Coroutine):
        returned.close()
    return inspect.isawaitable(returned) and not asyncio.isfuture(returned)


def as_answer(given: object) -> Answer:
    """Only a plain yes allows."""
    if given is True or given == "once":
        return "once"
    if given is False or given == "deny":
        return "deny"
    if given == "run":
        return "run"
    raise TypeError(f"it returned a {type(given).__name__} that is no bool, 'once', 'run' or 'deny'")


def run(
    task: str,
    runtime: str | Sequence[str] | None,
    model: str | None,
    fleet: "Fleet | None",
    settings: Mapping[str, object],
) -> Work[RunResult]:
    from verilane.runs.delegate import delegate

    ladder = None if runtime is None else ",".join(_texts("runtime", runtime))
    options = as_options(settings, RunSettings, runtime=ladder)
    model = None if model is None else _word("model", model)
    return partial(
        delegate, _of_type("task", task, str, "a string"), options, model=model, venue=_venue(fleet)
    )


def gate(
    patch: Patch | None,
    commits: str | None,
    worktree: bool,
    staged: bool,
    base: str | None,
    accept: Sequence[str],
    fleet: "Fleet | None",
    settings: Mapping[str, object],
) -> Work[RunResult]:
    from verilane.runs.gate import gate_patch, gate_range, gate_uncommitted

    _of_type("worktree", worktree, bool, "True or False")
    _of_type("staged", staged, bool, "True or False")
    if [patch is not None, commits is not None, worktree, staged].count(True) != 1:
        raise UsageError("bad_usage", "Name one thing to judge: `patch`, `commits`, `worktree` or `staged`.")
    if commits is not None and base is not None:
        raise UsageError("bad_usage", "`commits` names its own base. Leave out `base`.")
    venue = _venue(fleet)
    options, accept = as_options(settings, GateSettings), _texts("accept", accept)
    start = "HEAD" if base is None else _word("base", base)
    if patch is not None:
        return partial(gate_patch, _patch_bytes(patch), options, base=start, accept=accept, venue=venue)
    if commits is not None:
        return partial(gate_range, _word("commits", commits), options, accept=accept, venue=venue)
    return partial(gate_uncommitted, options, staged=staged, base=start, accept=accept, venue=venue)


def compare(
    task: str,
    runtimes: Sequence[str],
    samples: int,
    jobs: int | None,
    first: bool,
    fleet: "Fleet | None",
    settings: Mapping[str, object],
) -> "Work[Comparison]":
    from verilane.runs.compare import contest
    from verilane.runs.compare.lineup import Terms
    from verilane.runs.compare.reporter import Reporter

    task, options = _of_type("task", task, str, "a string"), as_options(settings, RunSettings)
    terms = Terms(
        _texts("runtimes", runtimes),
        _of_type("samples", samples, int, "a whole number"),
        _of_type("jobs", jobs, int | None, "a whole number"),
        _of_type("first", first, bool, "True or False"),
    )
    if fleet is not None:
        _require_fleet(fleet)
        from verilane.fleet.comparing import compare_on

        return lambda caller: compare_on(fleet, task, terms, options, caller, Reporter(caller.observe))
    return lambda caller: contest.compare(task, terms, options, caller, Reporter(caller.observe))


def resume(run: "RunName") -> Work[RunResult]:
    from verilane.api.bundles import folder_of
    from verilane.runs.resume import resume_run

    return lambda caller: resume_run(folder_of(run, caller.directory, anywhere=False), caller)


def apply(run: "RunName", branch: str | None) -> Work[Applied]:
    from verilane.api.bundles import folder_of
    from verilane.runs.apply import apply_run
    from verilane.runs.history import open_run

    branch = None if branch is None else _word("branch", branch)
    return lambda caller: apply_run(
        open_run(folder_of(run, caller.directory, anywhere=False)), caller, branch=branch
    )


def _require_fleet(fleet: object) -> None:
    from verilane.contracts.fleet import Fleet
    from verilane.host.extras import require_extra

    _of_type("fleet", fleet, Fleet, "a verilane.Fleet")
    require_extra("fleet", "A fleet")


def _venue(fleet: "Fleet | None") -> Venue | None:
    if fleet is None:
        return None
    _require_fleet(fleet)
    from verilane.fleet.remote import run_on

    return partial(run_on, fleet)


def _patch_bytes(patch: Patch) -> bytes:
    if isinstance(patch, os.PathLike):
        return read_bounded(as_path("patch", patch), os.fspath(patch), "patch")
    if isinstance(patch, str):
        if patch.strip() and "\n" not in patch:
            message = "A string is the patch's text, and this is none. For a file, pass a `pathlib.Path`."
            raise UsageError("unreadable_patch", message)
        try:
            data = patch.encode("utf-8", "surrogateescape")
        except UnicodeEncodeError:
            raise UsageError("unreadable_patch", "The patch is not valid Unicode. Pass its bytes.") from None
    else:
        data = bytes(_of_type("patch", patch, bytes | bytearray | memoryview, "bytes, a string or a path"))
    return bounded(data, "patch")


def _texts(name: str, given: Sequence[str]) -> list[str]:
    several = [given] if isinstance(given, str) else _of_type(name, given, Sequence, "a list of strings")
    return [_word(name, each, "a list of strings") for each in several]


def _word(name: str, given: object, wanted: str = "a string") -> str:
    return as_word(name, _of_type(name, given, str, wanted))


def _of_type(name: str, value: Any, kind: Any, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise UsageError("bad_usage", f"Bad `{name}`: it takes {wanted}, not {type(value).__name__}.")
    return value
