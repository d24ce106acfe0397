"""Put a settled job in the store. The repository is only read, and no value of a variable is."""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

from verilane.contracts.config import Settings
from verilane.contracts.errors import UsageError
from verilane.contracts.findings import Finding
from verilane.contracts.fleet import Ticket
from verilane.contracts.orders import Order, Parcel
from verilane.contracts.parts import Part
from verilane.contracts.request import Request
from verilane.contracts.result import Approval
from verilane.fleet.orders import models_of, place_order
from verilane.fleet.packing import pack_histories, pack_objects
from verilane.fleet.store import MARK, SharedStore
from verilane.fleet.urls import protocol_of
from verilane.runs.plan import Site
from verilane.runs.shelves import sent_dir
from verilane.verify.hidden import read_hidden
from verilane.workspace.git import explained
from verilane.workspace.intake import take_patch
from verilane.workspace.names import some
from verilane.workspace.objects import EXECUTABLE
from verilane.workspace.store import Base, Candidate, note

SCRIPTED = "scripted/"


@explained
def send(
    store: SharedStore,
    site: Site,
    base: Base,
    request: Request,
    *,
    patch: bytes | Candidate | None = None,
    notes: Sequence[Finding] = (),
    approval: Approval | None = None,
    repo_url: str | None = None,
    key: str | None = None,
    part: Part | None = None,
) -> Ticket:
    """Blocking. A request with no task needs `patch`.

    The same `key` with the same base, patch and settings is the same job, whose one result may be there
    already, even if that is `cancelled`. With any of them changed, or with no key, it is a new job.
    """
    require_portable(request.settings)
    if key is not None and not key.strip():
        raise UsageError("bad_usage", "The job's key is blank. Give one that names this job, or none.")
    if repo_url is not None:
        protocol_of(repo_url)
    git, settings = site.store, request.settings
    candidate = take_patch(git, base, patch) if isinstance(patch, bytes) else patch
    trees = list(dict.fromkeys([base.tree, *([candidate.tree] if candidate else [])]))
    _require_outside(store, site, trees)
    hidden = read_hidden(Path(settings.hidden_tests)) if settings.hidden_tests else {}
    environments = site.source.environments()
    salt = secrets.token_bytes(32) if key is None else key.encode("utf-8", "surrogatepass")
    order = Order(
        salt=hashlib.sha256(salt).hexdigest(),
        request=request,
        histories=list(pack_histories(store, git, [base.head], trees, url=repo_url)),
        objects=pack_objects(store, git, [*trees, f"^{git.tree_of(base.head)}"]),
        base_tree=base.tree,
        patch=candidate and store.put(candidate.patch),
        patched_tree=candidate and candidate.tree,
        patch_findings=list(candidate.findings) if candidate else [],
        approval=approval,
        notes=[*notes, *_left_behind(settings, environments)],
        hidden_tests={
            path: Parcel(blob=store.put(data), executable=mode == EXECUTABLE)
            for path, (mode, data) in hidden.items()
        },
        scripts={
            name: store.put_file(Path(name.removeprefix(SCRIPTED)))
            for name in models_of(request)
            if name.startswith(SCRIPTED)
        },
        environments=environments,
        part=part,
    )
    ticket = place_order(store, order)
    for folder in (sent_dir().parent, sent_dir()):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (sent_dir() / ticket.job_id).touch()
    return ticket


def require_portable(settings: Settings) -> None:
    for flag, entries in (("--check-env", settings.check_env), ("--pass-env", settings.pass_env)):
        if names := [entry.partition("=")[0] for entry in entries if "=" in entry]:
            raise UsageError(
                "bad_variable",
                f"{flag} gives {names[0]} a value, and values never travel to a worker. Name it alone, and "
                "set it on the workers. One that is no secret can go in the check: `NAME=VALUE COMMAND`.",
            )
    if settings.keep_workspace:
        raise UsageError("bad_usage", "--keep-workspace cannot keep a worker's copy. Leave it out.")


def _require_outside(store: SharedStore, site: Site, trees: Sequence[str]) -> None:
    """Or every job's hidden tests would be among the files of the next one."""
    mark, root = Path(store.url).resolve() / MARK, site.source.root
    if store.url.startswith("/") and mark.is_relative_to(root):
        name = mark.relative_to(root).as_posix()
        if any(name in site.store.files(tree) for tree in trees):
            message = f"The store {store.url} is part of what would be sent. Move it out of the repository."
            raise UsageError("bad_store", message)


def _left_behind(settings: Settings, environments: Sequence[str]) -> Iterator[Finding]:
    if settings.carry:
        yield note(
            "carry_not_sent",
            f"`carry:` files ({some(settings.carry)}) may be secrets, so the worker does not get them. "
            "If the checks need them, make them with `setup:`.",
        )
    if environments and not settings.setup:
        yield note(
            "environment_not_sent",
            f"The worker does not get {some(environments)}. "
            "If the checks need what is installed there, declare `setup:` or pass --setup.",
        )
