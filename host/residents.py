"""Servers that stay beside an agent's copy from one turn to the next."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Protocol, TypeVar

import anyio

from verilane.host.backends import Backend


class Resident(Protocol):
    shares_folders: bool
    """It can write to the home and the temp folder of the copy's own commands."""

    wanted: bool
    """Cleared before each turn, and set by whoever takes it up."""

    @property
    def may_stay(self) -> bool:
        """It is in working order, and cannot write to the copy, whose capture is next."""

    async def aclose(self) -> None:
        """Returns once all its processes are dead."""


_Kind = TypeVar("_Kind", bound=Resident)


def holds_onlookers(backend: Backend) -> bool:
    """Whether what may only read a file can change nothing of it. Its mode is part of a patch too."""
    return backend.guards_content and backend.guards_modes


class Residents:
    def __init__(self) -> None:
        self._kinds: dict[type, dict[str, Any]] = {}
        self.tree: str | None = None
        """The copy's files when they were last at work."""

    def of(self, kind: type[_Kind]) -> dict[str, _Kind]:
        """By name. Enter one here before it starts anything."""
        return self._kinds.setdefault(kind, {})

    async def dismiss(self, which: Callable[[Resident], bool] = lambda each: True) -> None:
        """Not even a cancellation leaves one of them running."""
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as group:
                for named in self._kinds.values():
                    for name in [name for name, each in named.items() if which(each)]:
                        group.start_soon(named.pop(name).aclose)


@asynccontextmanager
async def at_work(residents: Residents | None) -> AsyncIterator[Residents]:
    """One turn. All end with it if it is cut short, or if nobody is there to keep them."""
    present, keeps = residents or Residents(), False
    for named in present._kinds.values():
        for each in named.values():
            each.wanted = False
    try:
        yield present
        keeps = residents is not None
    finally:
        await present.dismiss(lambda each: not (keeps and each.may_stay))
