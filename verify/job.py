"""What verification needs to know about a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from verilane.contracts.config import Settings
from verilane.contracts.events import Emit
from verilane.contracts.verification import Execution
from verilane.host.backends import Backend
from verilane.host.sandbox import Project
from verilane.policy.secrets import Secrets
from verilane.workspace.store import Base, Store

if TYPE_CHECKING:
    from verilane.verify.baseline import Baseline


@dataclass(frozen=True)
class Job:
    store: Store
    base: Base
    settings: Settings
    backend: Backend
    project: Project
    environ: Mapping[str, str]
    check_env: Mapping[str, str]
    secrets: Secrets
    work_dir: Path
    log_dir: Path
    emit: Emit
    needs_evidence: bool = False
    """The patch has a task to do, so the base's failures are forgiven only if it mends something."""
    absent_environments: Sequence[str] = ()
    """Those of a job's sender, which a patch must keep out of though they are not here."""
    baselines: dict[bool, "Baseline"] = field(default_factory=dict)
    """Those already taken, by whether their runners were lenient."""
    baseline_lock: anyio.Lock = field(default_factory=anyio.Lock)
    """Jobs that share `baselines` share this too."""
    executions: list[Execution] = field(default_factory=list)
    """Every command that has run so far, so that a cancelled run keeps its record."""
