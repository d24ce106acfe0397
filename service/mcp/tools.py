"""The tools: what a model reads about each, and what a call does."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import anyio
from mcp.types import Tool, ToolAnnotations
from pydantic import ValidationError

from verilane import aio
from verilane.api.settings import GateSettings, RunSettings
from verilane.api.wording import in_keywords
from verilane.contracts.base import Strict
from verilane.contracts.comparison import Comparison
from verilane.contracts.errors import UsageError
from verilane.contracts.result import RunResult
from verilane.display.text import one_line
from verilane.policy.settings import load_user_config
from verilane.runs.choice import only_usable
from verilane.runs.gate import span_ends
from verilane.service.mcp import reports
from verilane.service.mcp.house import House, Repository
from verilane.service.mcp.jobs import Job, Jobs, Tell, Work
from verilane.service.mcp.shapes import MAX_CANDIDATES, Compare, Delegate, Gate, Report, Show, Stop, Waiting
from verilane.workspace.ranges import fork_point
from verilane.workspace.store import Base, Store

_SLOW = " It can take minutes: if `state` is `running`, call show with the `id` until there is a verdict."
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class _Kind:
    title: str
    takes: type[Strict]
    description: str
    starts_agents: bool = False


_KINDS = {
    "delegate": _Kind(
        "Delegate a coding task",
        Delegate,
        "Hand a coding task to another agent, which works in a sandboxed copy of the repository, uncommitted "
        "work included. Its patch is then audited and tried with the user's checks. Returns the verdict and "
        "the patch, and changes none of the user's files. Use it for a self-contained change that the checks "
        f"can prove. It spends the user's model budget.{_SLOW}",
        starts_agents=True,
    ),
    "gate": _Kind(
        "Judge a change",
        Gate,
        "Get an independent verdict on a change, such as your own before you call it done. It is audited and "
        "tried with the user's checks in a fresh sandbox, which also catches weakened tests. With no "
        "arguments it judges the uncommitted work; or give `patch` or `commits`. It changes none of the "
        f"user's files. Do not edit them until it has ended.{_SLOW}",
    ),
    "compare": _Kind(
        "Compare agents on a task",
        Compare,
        "Give one task to several agents at once, judge each patch, try each one's new tests on the others, "
        "and return the ranking with the winner's patch. It changes none of the user's files. It costs one "
        f"delegate for each of up to {MAX_CANDIDATES} candidates, so keep it for hard tasks.{_SLOW}",
        starts_agents=True,
    ),
    "show": _Kind(
        "Wait for or read a result",
        Show,
        "Wait for a run or a comparison and return its verdict, or read one `part` of it page by page: "
        "`more` lists the parts that a summary cut short. If `state` is still `running`, call it again.",
    ),
    "cancel": _Kind(
        "Stop a run",
        Stop,
        "Stop a run or a comparison that this server has under way. Its partial patch is kept, unverified.",
    ),
}


class Tools:
    def __init__(self, house: House, jobs: Jobs) -> None:
        self._house, self._jobs = house, jobs

    def listed(self) -> list[Tool]:
        return [
            Tool(
                name=name,
                title=kind.title,
                description=kind.description,
                input_schema=self._schema(kind.takes),
                output_schema=Report.model_json_schema(),
                annotations=ToolAnnotations(
                    read_only_hint=name == "show",
                    destructive_hint=name == "cancel",
                    idempotent_hint=name in ("show", "cancel"),
                    open_world_hint=name not in ("show", "cancel"),  # A gate's setup has the network.
                ),
            )
            for name, kind in _KINDS.items()
            if not (kind.starts_agents and self._house.nested)
        ]

    def _schema(self, takes: type[Strict]) -> dict[str, Any]:
        """Plain types in place of unions with null, which some providers refuse, and the user's choices."""
        schema, runtimes = takes.model_json_schema(), list(self._house.runtimes)
        fields = schema["properties"]
        for field in fields.values():
            field |= field.pop("anyOf", [{}])[0]
            for noise in ("title", "pattern", *(["default"] if field.get("default") is None else [])):
                field.pop(noise, None)
        if "repository" in fields:
            fields["repository"]["enum"] = [str(each.directory) for each in self._house.repositories]
        if "runtime" in fields:
            fields["runtime"]["enum"] = runtimes
        if "runtimes" in fields:
            fields["runtimes"]["items"] = {"type": "string", "enum": runtimes}
        for name in () if runtimes else ("runtime", "runtimes"):
            fields.pop(name, None)
        return schema

    async def call(self, name: str, arguments: Mapping[str, Any], tell: Tell) -> Report:
        if name not in _KINDS:
            raise UsageError("unknown_tool", f"The tools are {', '.join(_KINDS)}.")
        if _KINDS[name].starts_agents and self._house.nested:
            message = "Verilane is running you, or this folder is its copy, so no further agent is started."
            raise UsageError("nested", f"{message} Do the task yourself.")
        match wish := _parsed(_KINDS[name].takes, arguments):
            case Delegate():
                return await self._start(self._delegate(wish), wish, tell)
            case Gate():
                return await self._start(self._gate(wish), wish, tell)
            case Compare():
                return await self._start(await self._compare(wish), wish, tell)
            case Show():
                return await self._show(wish, self._patience(wish), tell)
        assert isinstance(wish, Stop)
        if job := self._jobs.find(wish.id):
            job.cancel.cancel()
        report = await self._show(Show(id=wish.id), math.inf if job else 0, tell)
        if report.state == "running":
            raise UsageError("not_ours", "This server did not start that by itself, so it cannot stop it.")
        return report

    def _delegate(self, wish: Delegate) -> Work:
        house, repository = self._house, self._house.repository(wish.repository)
        runtime = house.offered(wish.runtime) if wish.runtime else next(iter(house.runtimes), None)

        async def work(job: Job) -> RunResult:
            await house.look_ahead(repository)
            how = self._keywords(job, repository, RunSettings)
            return await aio.run(wish.task, runtime=runtime, **how)

        return work

    def _gate(self, wish: Gate) -> Work:
        house, repository = self._house, self._house.repository(wish.repository)
        if wish.commits and (wish.patch is not None or wish.base):
            raise UsageError("bad_usage", "`commits` goes alone. Leave out `patch` and `base`.")
        if wish.patch and wish.patch.strip() and "\n" not in wish.patch:
            raise UsageError("unreadable_patch", "`patch` takes the text of a diff. No file is read.")
        patch = None if wish.patch is None else wish.patch.encode(errors="replace")
        worktree = patch is None and not wish.commits

        with in_keywords():
            ends = span_ends(wish.commits) if wish.commits else (wish.base or "HEAD", "HEAD")

        def base(store: Store) -> Base:
            return store.at(
                ends[0] if patch is not None else fork_point(store, ends[0], store.at(ends[1]).commit)
            )

        async def work(job: Job) -> RunResult:
            await house.look_ahead(repository, base, agent=False)
            how = self._keywords(job, repository, GateSettings)
            return await aio.gate(patch, commits=wish.commits, worktree=worktree, base=wish.base, **how)

        return work

    async def _compare(self, wish: Compare) -> Work:
        house, repository = self._house, self._house.repository(wish.repository)
        runtimes = [house.offered(each) for each in wish.runtimes or house.runtimes]
        if not runtimes:
            user = load_user_config()
            runtimes = [user.runtime or await only_usable(house.options, user, os.environ)]
        samples = wish.samples or (2 if len(runtimes) == 1 else 1)
        if not 2 <= (count := samples * len(runtimes)) <= MAX_CANDIDATES:
            message = f"`runtimes` times `samples` makes {count}. It must be 2 to {MAX_CANDIDATES}."
            raise UsageError("bad_usage", message)

        async def work(job: Job) -> Comparison:
            await house.look_ahead(repository)
            how = self._keywords(job, repository, RunSettings)
            return await aio.compare(wish.task, runtimes=runtimes, samples=samples, **how)

        return work

    def _keywords(self, job: Job, repository: Repository, kind: type) -> dict[str, Any]:
        settings = {name: value for name, value in self._house.options if name in kind.__annotations__}
        return {**settings, "directory": repository.directory, "on_event": job.hear, "cancel": job.cancel}

    def _patience(self, wish: Waiting) -> float:
        return min(self._house.wait, math.inf if wish.wait_seconds is None else wish.wait_seconds)

    async def _start(self, work: Work, wish: Waiting, tell: Tell) -> Report:
        job = self._jobs.start(work)
        try:
            await job.wait(self._patience(wish), tell)
        except BaseException:
            job.cancel.cancel()  # Nobody has its id, so nobody could come back for it.
            raise
        if report := self._unfinished(job):
            return report
        return await anyio.to_thread.run_sync(reports.stored, self._house, job.id)

    async def _show(self, wish: Show, seconds: float, tell: Tell) -> Report:
        deadline = anyio.current_time() + seconds
        if job := self._jobs.find(wish.id):
            await job.wait(seconds, tell)
            if report := self._unfinished(job):
                return report
        while True:
            report = await anyio.to_thread.run_sync(
                reports.stored, self._house, wish.id, wish.part, wish.page
            )
            if report.state == "finished" or anyio.current_time() >= deadline:
                return report
            await anyio.sleep(_POLL_SECONDS)

    def _unfinished(self, job: Job) -> Report | None:
        if job.error:
            raise job.error
        return None if job.over else reports.running(job.id, job.phase)


def _parsed(takes: type[Strict], arguments: Mapping[str, Any]) -> Strict:
    try:
        return takes.model_validate(arguments)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name, problem = one_line(str(error["loc"][0]), 80) if error["loc"] else "arguments", error["msg"]
        if error["type"] == "extra_forbidden":
            problem = f"The arguments are {', '.join(takes.model_fields)}. All else is the user's to set"
        raise UsageError("bad_usage", f"Bad `{name}`: {problem}.") from None
