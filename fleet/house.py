"""What a worker's operator allows. Whoever can write to the store can write any job."""

import os
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from verilane.contracts.config import Settings
from verilane.contracts.errors import UsageError
from verilane.contracts.orders import Order
from verilane.contracts.sandbox import SandboxChoice, Service
from verilane.fleet.orders import models_of, runtimes_for
from verilane.fleet.sending import SCRIPTED
from verilane.fleet.urls import is_listed, protocol_of
from verilane.host import resources

LIMITS = (
    "timeout",
    "memory_limit",
    "process_limit",
    "output_limit",
    "disk_limit",
    "max_seconds",
    "max_cost",
)


@dataclass(frozen=True)
class HouseRules:
    name: str = field(default_factory=lambda: f"{os.getpid()}@{socket.gethostname()}")
    """How results name this worker."""
    runtimes: Sequence[str] | None = None
    """Those that jobs may use, with this machine's logins and keys. None allows all."""
    sandbox: SandboxChoice = "auto"
    services: Sequence[Service] = ()
    check_env: Sequence[str] = ()
    """Names that a job may ask for. Their values are the worker's."""
    pass_env: Sequence[str] = ()
    """Likewise, each as NAME or RUNTIME:NAME."""
    setup: bool = False
    """Whether a job may have setup commands, which get the network."""
    repo_urls: Sequence[str] = ()
    """Whole URLs, or starts of them that end in `/`."""
    timeout: float | None = None
    """This and the rest are the most that a job may ask for, and what it gets if it does not ask."""
    memory_limit: int | None = None
    process_limit: int | None = None
    output_limit: int | None = None
    disk_limit: int | None = None
    max_seconds: float | None = None
    max_cost: float | None = None

    def admit(self, order: Order) -> Settings:
        """The settings that hold here. A job that asks for more than is allowed is refused."""
        if refused := [*self._excesses(order), *_host_paths(order)]:
            raise UsageError("job_refused", f"Worker {self.name} does not allow {'; '.join(refused)}.")
        asked = order.request.settings
        changes: dict[str, Any] = {"carry": []}
        for name in LIMITS:
            if (most := getattr(self, name)) is not None:
                changes[name] = min(most, getattr(asked, name) or most)
        if asked.sandbox == "auto":
            changes["sandbox"] = self.sandbox
        return asked.model_copy(update=changes)

    def _excesses(self, order: Order) -> Iterator[str]:
        asked = order.request.settings
        if self.runtimes is not None:
            yield from (f"-r {name}" for name in runtimes_for(order.request) if name not in self.runtimes)
        # No backend is stricter than bubblewrap, and any is stricter than none.
        if asked.sandbox not in ("auto", "bwrap", self.sandbox) and self.sandbox != "none":
            yield f"--sandbox {asked.sandbox}"
        yield from (f"--service {s.host}:{s.port}" for s in asked.services if s not in self.services)
        for entry in asked.check_env:
            if "=" in entry or entry not in self.check_env:
                yield f"--check-env {entry.partition('=')[0]}"
        for entry in asked.pass_env:
            if "=" in entry or not {entry, entry.rpartition(":")[2]} & set(self.pass_env):
                yield f"--pass-env {entry.partition('=')[0]}"
        if asked.setup and not self.setup:
            yield "--setup, which gets the network and needs its --allow-setup"
        if asked.keep_workspace:
            yield "--keep-workspace"
        yield from self._beyond_limits(asked)
        for history in order.histories:
            if (
                history.url is not None
                and protocol_of(history.url)
                and not is_listed(history.url, self.repo_urls)
            ):
                yield f"--repo-url {history.url}"

    def _beyond_limits(self, asked: Settings) -> Iterator[str]:
        memory, tasks = resources.capacity()
        usual = {
            "memory_limit": int(memory * resources.MEMORY_SHARE),
            "process_limit": min(resources.PROCESSES, tasks // 2),
            "output_limit": resources.OUTPUT_BYTES,
        }
        for name in LIMITS:
            value, most = getattr(asked, name), getattr(self, name) or usual.get(name)
            flag = f"--{name.replace('_', '-')}"
            if value is None or value == Settings.model_fields[name].default:
                continue
            if not value > 0:
                yield f"{flag} {value}"
            elif most is not None and value > most:
                yield f"{flag} {value:.15g}, which is over {most:.15g}"


def is_inside(path: str) -> bool:
    """Whether it stays within the folder that it is relative to."""
    return not (path.startswith("/") or "\0" in path or ".." in PurePosixPath(path).parts)


def _host_paths(order: Order) -> Iterator[str]:
    request, settings = order.request, order.request.settings
    named = {
        "directory": [request.directory, *(step.cwd for step in (*settings.checks, *settings.setup))],
        # A leading slash anchors a glob at the repository's root.
        "junit": [glob.lstrip("/") for glob in settings.junit],
        "carry": [glob.lstrip("/") for glob in settings.carry],
        "hidden_tests": list(order.hidden_tests),
        "submodule": [history.path for history in order.histories],
    }
    for name, paths in named.items():
        yield from (f"{name} `{path}`, which leaves its folder" for path in paths if not is_inside(path))
    if settings.hidden_tests and not order.hidden_tests:
        yield f"hidden_tests `{settings.hidden_tests}`, which did not come with the job"
    for model in models_of(request):
        if model.strip().lower().startswith(SCRIPTED) and model not in order.scripts:
            yield f"native:{model}, whose file did not come with the job"
        elif "/" not in model:
            yield f"the model `{model}`, which names no provider"
    if request.task and any(rung.runtime == "native" and not rung.model for rung in request.task.rungs):
        yield "native with no model"
    if request.turn or request.forked_at is not None:
        yield "a turn of a conversation, or a fork"
    if any(each.url for each in order.histories[1:]):
        yield "a submodule by URL"
    if [(each.path, each.commits) for each in order.histories[:1]] != [(".", [request.head_commit])]:
        yield "a repository that is not the request's"
    if not settings.checks:
        yield "a job with no check"
