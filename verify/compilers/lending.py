"""Give a bench the build caches that suit its project."""

from contextlib import suppress

from verilane.contracts.errors import VerilaneError
from verilane.contracts.events import Stage
from verilane.host.sandbox import Sandbox
from verilane.verify.job import Job


async def lend_build_caches(job: Job, stage: Stage, tree: str, sandbox: Sandbox) -> None:
    """Before any command runs there. Whatever goes wrong, a compiler merely has more to do."""
    manifests = [path for path in job.store.files(job.base.tree) if path.endswith(("go.mod", "Cargo.toml"))]
    if any(path.endswith("go.mod") for path in manifests):
        from verilane.verify.compilers import go

        with suppress(OSError, VerilaneError):
            await go.lend(job, stage, sandbox)
    if job.settings.baseline_cache and any(path.endswith("Cargo.toml") for path in manifests):
        from verilane.verify.compilers import cargo

        with suppress(OSError, VerilaneError):
            await cargo.lend(job, stage, tree, sandbox)
