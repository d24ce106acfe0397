"""What the user settled by starting the server. No call can change any of it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

from verilane.contracts.config import Options, Settings
from verilane.contracts.errors import UsageError
from verilane.contracts.request import Request
from verilane.host.variables import AGENT_MARK
from verilane.runs.plan import open_site, settle
from verilane.runs.shelves import repository_around
from verilane.service.leniency import laxer
from verilane.workspace.copies import COPY_MARK
from verilane.workspace.source import open_source
from verilane.workspace.store import Base, Store


@dataclass(frozen=True)
class Repository:
    directory: Path
    root: str
    pinned: Settings | UsageError
    """The settings of its HEAD when the server started, or why there are none."""

    @property
    def settings(self) -> Settings:
        if isinstance(self.pinned, UsageError):
            advice = "That is for the user to mend, who must then restart this server."
            raise UsageError(self.pinned.code, f"{self.pinned.message} {advice}")
        return self.pinned

    def vet(self, settings: Settings, *, agent: bool = True) -> None:
        """The caller can edit the settings files, choose a base that has others, or name another's run."""
        if changed := laxer(self.settings, settings, agent=agent):
            raise UsageError(
                "settings_changed",
                f"This has other settings ({', '.join(changed)}) than the server had at its start, so there "
                "is no verdict. Undo the change to verilane.yaml or config.yaml, or use a base that has the "
                "same settings. If the change is meant, the user must commit it and restart this server.",
            )


@dataclass(frozen=True)
class House:
    repositories: Sequence[Repository]
    options: Options
    runtimes: Sequence[str]
    """Those that a call may name. The first is the default, and with none it is the user's own default."""
    jobs: int
    wait: float
    nested: bool
    """Verilane itself runs the caller, which therefore starts no agent."""

    def repository(self, name: str | None) -> Repository:
        for each in self.repositories:
            if name == str(each.directory) or (name is None and len(self.repositories) == 1):
                return each
        served = ", ".join(str(each.directory) for each in self.repositories)
        raise UsageError("repository_refused", f"`repository` must be one of: {served}.")

    def offered(self, name: str) -> str:
        if name not in self.runtimes:
            choice = f"one of: {', '.join(self.runtimes)}" if self.runtimes else "left out"
            raise UsageError("runtime_refused", f"The user does not offer that runtime. It must be {choice}.")
        return name

    def vet(self, request: Request) -> None:
        """A run counts only if it was judged on the user's terms."""
        own = [each for each in self.repositories if each.root == request.source]
        if not own:
            raise unknown_run()
        here = (each for each in own if each.directory == Path(request.source, request.directory))
        next(here, own[0]).vet(request.settings, agent=request.task is not None)

    async def look_ahead(
        self, repository: Repository, base: Callable[[Store], Base] = Store.snapshot, *, agent: bool = True
    ) -> None:
        """Refuse before a run exists, and so before a changed `setup` could start."""
        _ = repository.settings
        found = await anyio.to_thread.run_sync(_settled, repository.directory, self.options, base)
        repository.vet(found, agent=agent)


def unknown_run() -> UsageError:
    message = "No run of this server's repositories has that id. Give the whole `id` of an earlier answer."
    return UsageError("unknown_run", message)


def open_repositories(named: Sequence[Path], options: Options) -> list[Repository]:
    """A client starts its servers in any folder, so what is wrong there is told when a tool is called."""
    for each in named:
        open_source(each)
    found = []
    for directory in dict.fromkeys(Path(os.path.realpath(each)) for each in named or [Path()]):
        try:
            pinned: Settings | UsageError = _settled(directory, options, lambda store: store.at("HEAD"))
        except UsageError as error:
            pinned = error
        found.append(Repository(directory, repository_around(directory) or "", pinned))
    return found


def _settled(directory: Path, options: Options, base: Callable[[Store], Base]) -> Settings:
    with open_site(directory) as site:
        return settle(site, base(site.store), options)[0]


def is_nested(directories: Sequence[Path], environ: Mapping[str, str]) -> bool:
    """Some CLIs give their servers few variables, so the agent's copy is marked too."""
    roots = filter(None, map(repository_around, [Path(), *directories]))
    return AGENT_MARK in environ or any(os.path.exists(f"{root}/.git/{COPY_MARK}") for root in roots)
