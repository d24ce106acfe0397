"""What the native lane needs of a run for its transactions and its subagents."""

import threading
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio

from verilane.contracts.errors import UsageError
from verilane.contracts.roles import Role
from verilane.host.sandbox import Sandbox
from verilane.native.desk import Staff
from verilane.policy.settings import load_user_config
from verilane.verify.bench import Bench, new_bench
from verilane.verify.job import Job
from verilane.workspace.capture import capture
from verilane.workspace.copies import move_copy
from verilane.workspace.intake import take_patch


def user_roles(environ: Mapping[str, str]) -> dict[str, Role]:
    """With their models' full names."""
    from verilane.native.providers import resolve_model

    found = {}
    for name, role in (load_user_config(needs_roles=True).roles or {}).items():
        try:
            found[name] = role.model_copy(update={"model": role.model and resolve_model(role.model, environ)})
        except UsageError as error:
            raise UsageError(error.code, f"The role `{name}` in config.yaml: {error.message}") from None
    return found


def staff(job: Job, roles: Mapping[str, Role]) -> Staff:
    from verilane.native.providers import open_model

    # Nothing runs in these copies, and `--keep-workspace` is about the parent's.
    brief = replace(job, settings=job.settings.model_copy(update={"setup": [], "keep_workspace": False}))
    one_by_one = threading.Lock()

    def make(patch: bytes) -> Bench:
        with one_by_one:
            return new_bench(brief, "agent", _tree(job, patch))

    @asynccontextmanager
    async def copy(patch: bytes) -> AsyncIterator[Sandbox]:
        bench = await anyio.to_thread.run_sync(make, patch)
        try:
            yield bench.sandbox
        finally:
            await bench.remove()

    fallback = job.settings.fallback_model
    return Staff(
        roles, copy, lambda name, emit: open_model(name, fallback=fallback, environ=job.environ, emit=emit)
    )


def restore(bench: Bench, patch: bytes) -> None:
    """Make the copy's patch that one again. Blocking."""
    job, tree = bench.job, bench.sandbox.tree
    now = capture(job.store, job.base, tree, exclude=[*job.project.environments, *bench.carried])
    move_copy(job.store, tree, now.tree, _tree(job, patch))


def _tree(job: Job, patch: bytes) -> str:
    candidate = take_patch(job.store, job.base, patch)
    if patch and not candidate.changes:
        reasons = " ".join(finding.message for finding in candidate.findings)
        raise UsageError("patch_does_not_apply", f"The work so far cannot be checked out. {reasons}")
    return candidate.tree
