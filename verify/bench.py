"""A bench: one fresh copy of a tree in its own sandbox, where setup and checks run."""

import shutil
import stat
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import anyio

from verilane.contracts.config import Step
from verilane.contracts.errors import VerilaneError
from verilane.contracts.events import CommandFinished, CommandStarted, Stage
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.verification import Execution
from verilane.host import process
from verilane.host.files import remove_tree
from verilane.host.overlays import on_host
from verilane.host.residents import Residents
from verilane.host.resources import lacked_room
from verilane.host.sandbox import Access, Sandbox, open_sandbox
from verilane.verify.compilers.lending import lend_build_caches
from verilane.verify.job import Job
from verilane.verify.provenance import Provenance, secure_provenance
from verilane.verify.reporters.python import keeping_hook
from verilane.verify.reporters.report import Report, combine
from verilane.verify.reporters.rig import Plan, Rig, prepare_untouched
from verilane.workspace.copies import modified_files, move_copy, stamps
from verilane.workspace.disk import Folder
from verilane.workspace.layered import CacheChangedError, Copy, complete, damage, open_copy
from verilane.workspace.store import changed_paths

_TAIL_LINES = 40
_TAIL_CHARS = 6000
_MAX_READ_BYTES = 5_000_000
_TREES = {
    "sealed": "the new code with the base's tests and settings",
}


@dataclass(frozen=True)
class Observation:
    """One run of one check."""

    step: Step
    execution: Execution
    report: Report
    rewritten: Sequence[str] = ()
    """Tracked files whose content it changed."""
    touched: Sequence[str] = ()
    """Tracked files that it wrote to, even if it then put them back."""


class Bench:
    def __init__(self, job: Job, stage: Stage, tree: str, sandbox: Sandbox, copy: Copy) -> None:
        self.job, self.stage, self.tree, self.sandbox, self.carried = job, stage, tree, sandbox, copy.carried
        self.copy, self.residents = copy, Residents()
        self.provenance = Provenance({}, ())
        self.rewritten_by_setup: list[str] = []
        self._rig: Rig | None = None
        self._unplanted: dict[str, bytes] = {}

    async def prepare(self) -> Finding | None:
        """Get ready for checks, or say why that failed."""
        if failure := await self.set_up():
            return failure
        await self.secure()
        return None

    async def set_up(self) -> Finding | None:
        """Run the setup commands on this very tree, so that nothing built from another is left."""
        await lend_build_caches(self.job, self.stage, self.tree, self.sandbox)
        for step in self.job.settings.setup:
            execution = await self._execute("setup", self.stage, step, Access(network=True), {})
            self._announce(execution, Report())
            if not execution.passed:
                where = (
                    "the base"
                    if self.tree == self.job.base.tree
                    else _TREES.get(self.stage, "the patched tree")
                )
                message = f"Setup `{step.command}` {ending(execution)} on {where}."
                message += f" {execution.overrun.remedy}" if execution.overrun else ""
                return Finding(code="setup_failed", severity=Severity.ERROR, message=message)
        if self.job.settings.setup:
            self.rewritten_by_setup = modified_files(self.job.store, self.sandbox.tree, self.tree)
        return None

    async def secure(self) -> Sequence[Finding]:
        """Make sure that checks reach this tree's code, and no installed or built copy of the original."""
        files = self.job.store.files(self.tree)
        self.provenance = await secure_provenance(
            self.sandbox,
            tracked=list(files),
            changed=changed_paths(self.job.store.files(self.job.base.tree), files),
            carried=self.carried,
            rebuilt=bool(self.job.settings.setup),
        )
        return self.provenance.findings

    async def check(
        self, step: Step, plan: Plan | None = None, stage: Stage | None = None, timeout: float | None = None
    ) -> Observation:
        job, sandbox = self.job, self.sandbox
        if self._rig is None:
            self._rig = Rig(sandbox, job.settings.junit)
            await self._rig.install()
        access = Access(services=job.settings.services, read=[self._rig.folder], programs=self._rig.programs)
        env = {**sandbox.variables(step.cwd, access), **self.provenance.env, **job.check_env}
        if plan and plan.plant:
            # Whatever an earlier run had planted is taken out again.
            self._unplanted |= {path: self.read(path) or b"" for path in plan.plant}
            plan = replace(plan, plant={**self._unplanted, **plan.plant})
        before = stamps(job.store, sandbox.tree, self.tree)
        execution = await self._execute(
            "check", stage or self.stage, step, access, self._rig.begin(plan or Plan(), env), timeout
        )
        report = combine(self._rig.collect(), last_wins=execution.passed and not (plan and plan.lenient))
        self._announce(execution, report)
        touched = sorted({path for path, _ in before ^ stamps(job.store, sandbox.tree, self.tree)})
        modified = set(modified_files(job.store, sandbox.tree, self.tree)) if touched else set()
        return Observation(step, execution, report, [path for path in touched if path in modified], touched)

    async def move_to(self, tree: str) -> None:
        """Put another tree's files under what setup has installed."""
        await anyio.to_thread.run_sync(move_copy, self.job.store, self.sandbox.tree, self.tree, tree)
        self.tree = tree
        await self.secure()

    async def remove(self) -> None:
        await self.residents.dismiss()
        self.sandbox.give_back()
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self.copy.close)
            await anyio.to_thread.run_sync(remove_tree, self.place.parent.parent)

    @property
    def place(self) -> Path:
        """Where the copy is on disk, for the user. Of an overlay, the changes are there."""
        return on_host(self.sandbox.tree)

    def keep(self) -> bool:
        """End the copy's use and leave all its files at `place`. False if only the changed ones are there."""
        self.copy.close()
        try:
            complete(self.job.store, self.job.base, self.place)
        except VerilaneError:
            return False
        return True

    def read(self, path: str) -> bytes | None:
        """A file as the tree has it, or else as a command has built it."""
        if path in self._unplanted:
            return self._unplanted[path]
        if path in self.job.store.files(self.tree):
            return self.job.store.read(self.tree, path)
        folder = Folder(self.sandbox.tree, disposable=True)
        status = folder.status(path)
        fit = status and stat.S_ISREG(status.st_mode) and status.st_size < _MAX_READ_BYTES
        return folder.read(path, status) if status and fit else None

    async def write(self, files: Mapping[str, bytes]) -> None:
        """From inside the sandbox, since the patch's code may have put a link in the way."""
        for path, content in files.items():
            # With -p, neither the user's PATH nor the project's environment has a say.
            command = self.sandbox.command(["/bin/sh", "-c", 'command -p cat > "./$1"', "sh", path])
            (await process.run(command, stdin=content, timeout=60)).require_own_end(f"Writing {path}")

    def _announce(self, execution: Execution, report: Report) -> None:
        facts = execution.model_dump(exclude={"cwd", "log", "tail", "attempt"})
        counts = {f"tests_{outcome}": len(report.ids(outcome)) for outcome in ("passed", "failed")}
        self.job.emit(CommandFinished(**facts, **counts))

    async def _execute(
        self,
        kind: Literal["setup", "check"],
        stage: Stage,
        step: Step,
        access: Access,
        env: Mapping[str, str],
        timeout: float | None = None,
    ) -> Execution:
        job = self.job
        job.emit(CommandStarted(kind=kind, stage=stage, command=step.command))
        line = keeping_hook(step.command, self._rig.folder) if self._rig and kind == "check" else step.command
        command = self.sandbox.command(
            _shell(self.sandbox.relocated(line)), cwd=step.cwd, access=access, env=env
        )
        limits = self.sandbox.limits(job.settings)
        timeout = timeout or job.settings.timeout
        done = await process.run(command, timeout=timeout, merge_stderr=True, limits=limits)
        done.require_own_end(f"`{step.command}`")
        output = job.secrets.redact((done.stdout + done.stderr).decode("utf-8", "replace"))
        log = job.log_dir / f"{len(job.executions) + 1:02}-{stage}-{kind}.log"
        log.write_text(output, encoding="utf-8")
        execution = Execution(
            kind=kind,
            stage=stage,
            command=step.command,
            cwd=step.cwd,
            exit_code=done.exit_code,
            overrun=done.overrun,
            seconds=round(done.seconds, 3),
            log=f"{log.parent.name}/{log.name}",
            tail="\n".join(output.rstrip()[-_TAIL_CHARS:].split("\n")[-_TAIL_LINES:]),
        )
        job.executions.append(execution)
        if stage != "agent" and not done.overrun and lacked_room(limits, output):
            raise VerilaneError(
                "disk_full",
                f"`{step.command}` ran out of disk space in {job.work_dir.parent}, so its result says "
                "nothing of the code. Free some space, or set TMPDIR to a folder with room.",
            )
        return execution


def new_bench(job: Job, stage: Stage, tree: str, name: str = "") -> Bench:
    """The files go when the run's work folder does."""
    folder = job.work_dir / name if name else Path(tempfile.mkdtemp(prefix="", dir=job.work_dir))
    # Tools derive names from the project's folder, so the copy keeps that name.
    place = folder / "t" / (job.project.source.name or "root")
    place.parent.mkdir(parents=True)
    (folder / "s").mkdir()
    kept = stage == "agent" and job.settings.keep_workspace
    layered = job.backend.overlays and job.settings.baseline_cache and not kept
    copy = open_copy(job.store, job.base, place, tree=tree, carry=job.settings.carry, layered=layered)
    sandbox = open_sandbox(
        job.backend,
        job.project,
        tree=copy.path,
        scratch=folder / "s",
        installs=bool(job.settings.setup),
        environ=job.environ,
        steps=[*job.settings.setup, *job.settings.checks],
    )
    if stage != "agent":
        prepare_untouched(sandbox)
    return Bench(job, stage, tree, sandbox, copy)


@asynccontextmanager
async def open_bench(job: Job, stage: Stage, tree: str) -> AsyncIterator[Bench]:
    bench = await anyio.to_thread.run_sync(new_bench, job, stage, tree)
    try:
        yield bench
        # What the base shows is kept beyond this run. For all else, the run asks once, at its end.
        if tree == job.base.tree and (found := await anyio.to_thread.run_sync(damage, job.store)):
            raise CacheChangedError(found)
    finally:
        await bench.remove()


def ending(execution: Execution) -> str:
    if execution.overrun:
        return f"{execution.overrun.what}, and was stopped"
    if execution.exit_code is None:
        return f"ran out of time after {execution.seconds:.0f} s"
    return f"ended with exit code {execution.exit_code}"


def _shell(line: str) -> list[str]:
    """Bash where there is one, since people type for it. A script of several lines stops at a failure."""
    shell = shutil.which("bash", path="/usr/bin:/bin") or "/bin/sh"
    return [shell, "-ec" if "\n" in line.strip() else "-c", line]
