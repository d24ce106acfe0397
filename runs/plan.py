"""Everything that is settled before a run exists. Bad input is refused here, when nothing has run."""

import os
import re
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import anyio

from verilane.contracts.approvals import Ask
from verilane.contracts.config import Options, Settings
from verilane.contracts.errors import UsageError
from verilane.contracts.events import Emit
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.request import Request, Task
from verilane.contracts.result import Approval, RunResult
from verilane.host.claims import temp_dir
from verilane.policy.settings import PROJECT_FILE, load_project_config, load_user_config, merge_settings
from verilane.runs.bundle import runs_dir
from verilane.runs.work_folders import claimed, remove_abandoned
from verilane.verify.detect import detect_checks
from verilane.workspace.copies import ignored_files
from verilane.workspace.invariant import Fingerprint, fingerprint
from verilane.workspace.landing import settle_source
from verilane.workspace.source import Source, open_source
from verilane.workspace.store import Base, Candidate, Store


@dataclass(frozen=True)
class Caller:
    """Who asks for a run: where they stand, and how they watch and stop it."""

    directory: Path = field(default_factory=Path.cwd)
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    observe: Emit = lambda event: None
    stop: anyio.CancelScope | None = None
    """Cancel this scope to end the run as `cancelled`, with its partial patch kept."""
    deltas: bool = False
    """Whether `observe` gets `agent.delta` as well."""
    ask: Ask | None = None
    """Who answers what the rules leave open. With nobody, the run is headless."""


@dataclass
class Site:
    """The user's repository as it was found, and our own place to work on it."""

    source: Source
    before: Fingerprint
    store: Store
    work_dir: Path
    keep: bool = False
    """Set while the work folder holds the only copy of an agent's work, or the user asked for it."""


class Settled(NamedTuple):
    """All that a run starts from."""

    site: Site
    base: Base
    request: Request
    notes: Sequence[Finding] = ()
    candidate: Candidate | None = None
    approval: Approval | None = None


Venue = Callable[[Settled, Caller], Awaitable[RunResult]]
"""Has a run carried out elsewhere than in this process."""


@contextmanager
def open_site(directory: Path, work_dir: Path | None = None) -> Iterator[Site]:
    """`work_dir` is the one that an interrupted run had. It is made anew, under the same name if possible."""
    source = open_source(directory)
    settle_source(source)
    _keep_runs_out_of(source)
    work_dir = (work_dir and _reclaimed(work_dir)) or _new_work_dir(source)
    site = None
    with claimed(work_dir, keep=lambda: bool(site and site.keep)):
        site = Site(source, fingerprint(source), Store(source, work_dir / "git"), work_dir)
        with closing(site.store):
            yield site


@contextmanager
def annex(site: Site) -> Iterator[Site]:
    """The same repository and store with another work folder, for one of several runs on one base."""
    own = replace(site, work_dir=_new_work_dir(site.source), keep=False)
    with claimed(own.work_dir, keep=lambda: own.keep):
        yield own


def settle(site: Site, base: Base, flags: Options) -> tuple[Settings, list[Finding]]:
    """The run's settings, and notes on where they came from."""
    project = load_project_config(site.store, base)
    settings = merge_settings(flags, project, load_user_config(), site.source.prefix)
    if settings.hidden_tests:
        settings = settings.model_copy(update={"hidden_tests": str(hidden_folder(site, base, settings))})
    notes = []
    uncommitted = (site.source.root / PROJECT_FILE).exists() and site.store.read(
        base.tree, PROJECT_FILE
    ) is None
    unread = f"{PROJECT_FILE} is not in the base, so it was not read. Commit it first."
    if uncommitted:
        notes.append(
            Finding(code="config_not_read", severity=Severity.NOTE, path=PROJECT_FILE, message=unread)
        )
    if not settings.checks:
        detected = detect_checks(site.store, base, site.source.prefix)
        if not detected:
            advice = (
                unread if uncommitted else f'Pass --check "COMMAND", or list `checks:` in {PROJECT_FILE}.'
            )
            raise UsageError(
                "no_checks", f"No check is declared, and none of the usual ones was found. {advice}"
            )
        settings = settings.model_copy(update={"checks": detected})
        message = f"No check is declared. Detected: {', '.join(f'`{step.command}`' for step in detected)}."
        notes.append(Finding(code="check_detected", severity=Severity.NOTE, message=message))
    return settings, notes


def new_request(
    site: Site, base: Base, settings: Settings, task: Task | None = None, parent: str | None = None
) -> Request:
    return Request(
        kind="run" if task else "gate",
        source=str(site.source.root),
        directory=site.source.prefix,
        head_commit=base.head,
        base_commit=base.commit,
        task=task,
        settings=settings,
        parent_run=parent,
    )


def hidden_folder(site: Site, base: Base, settings: Settings) -> Path:
    from verilane.verify.hidden import read_hidden

    folder, root = Path(settings.hidden_tests or "").expanduser().resolve(), site.source.root
    if root.is_relative_to(folder):
        raise UsageError("bad_hidden_tests", f"--hidden-tests names {folder}, which holds the repository.")
    read_hidden(folder)
    if folder.is_relative_to(root):
        inside = f"{folder.relative_to(root).as_posix()}/"
        shown = [*site.store.files(base.tree), *ignored_files(site.store, settings.carry)]
        if any(path.startswith(inside) for path in shown):
            message = f"{folder} is part of what the agent sees. Move it out of the repository, or ignore it."
            raise UsageError("bad_hidden_tests", message)
    return folder


def _reclaimed(folder: Path) -> Path | None:
    if not re.fullmatch(r"verilane-\w{8}", folder.name):
        return None
    try:
        remove_abandoned(folder)
        folder.mkdir(mode=0o700)
    except OSError:
        return None
    return folder


def _new_work_dir(source: Source) -> Path:
    # A short path, because sockets in a sandbox's temp folder may have about 100 characters.
    try:
        parents = (Path(folder).resolve() for folder in (temp_dir(), "/tmp", "/var/tmp"))
        parent = next(folder for folder in parents if not folder.is_relative_to(source.root))
        return Path(tempfile.mkdtemp(prefix="verilane-", dir=parent))
    except (OSError, StopIteration) as error:
        cause = getattr(error, "strerror", None) or "every temp folder is inside the repository"
        raise UsageError(
            "temp_unwritable", f"Cannot make a work folder: {cause}. Set TMPDIR to a folder with room."
        ) from None


def _keep_runs_out_of(source: Source) -> None:
    """A state folder inside the repository, as on some CI runners, must not look like a change to it."""
    folder = runs_dir().resolve()
    if folder.is_relative_to(source.root) and not (folder / ".gitignore").exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
