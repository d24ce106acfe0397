"""How a run ended: `result.json`, and what `--json` prints."""

from datetime import datetime
from typing import Literal

from verilane.contracts.agent import Usage
from verilane.contracts.base import SCHEMA_VERSION, RareText, Record, Text
from verilane.contracts.evidence import CheckResult, Evidence
from verilane.contracts.findings import Finding
from verilane.contracts.sandbox import SandboxReport
from verilane.contracts.verdicts import Verdict, exit_code


class Approval(Record):
    """A person's acceptance of the review findings of exactly one patch."""

    patch_sha256: str
    by: Text
    at: datetime
    via: Literal["approve", "accept", "apply"]
    """`apply` carries an approval over to the same patch, merged onto a tree that has moved."""


class Attempt(Record):
    runtime: Text
    verdict: Verdict
    terminal_reason: str
    model: Text | None = None
    version: Text | None = None
    conversation_id: Text | None = None
    message: Text = ""
    """The agent's own last words. They are no evidence."""
    resets_at: datetime | None = None
    usage: Usage = Usage()
    review_usage: Usage | None = None
    """What the reviewer model spent on this patch."""
    repair: int = 0
    """How many failed patches of this agent's came before it."""
    patch: str | None = None
    """Where its patch is kept, relative to the bundle. Null if it changed nothing."""
    patch_sha256: str | None = None
    findings: list[Finding] = []
    """Those that decided its verdict."""


class RunResult(Record):
    schema_version: int = SCHEMA_VERSION
    run_id: str
    run_dir: Text
    verdict: Verdict
    terminal_reason: str
    next_step: Text
    runtime: Text | None
    """Who wrote the patch. Null for a patch given to `gate`."""
    base_commit: str
    patch_sha256: str
    changed_files: list[Text]
    evidence: Evidence
    evidence_tests: list[Text] = []
    """The tests, or the checks that have none, which fail without the patch and pass with it."""
    checks: list[CheckResult] = []
    approval: Approval | None = None
    findings: list[Finding]
    attempts: list[Attempt]
    sandbox: SandboxReport
    usage: Usage
    seconds: float
    workspace: Text | None = None
    """With --keep-workspace: the copy that holds the patch."""
    worker: RareText = None
    """Who judged it, if that was another machine."""

    @property
    def exit_code(self) -> int:
        return exit_code(self.verdict, self.terminal_reason)


class Applied(Record):
    """What `apply` did."""

    schema_version: int = SCHEMA_VERSION
    run_id: str
    source: Text
    status: Literal["applied", "already_applied", "conflict", "not_verified"]
    changed_files: list[Text] = []
    conflicts: list[Text] = []
    recheck: RunResult | None = None
    """The second verdict, when the tree had moved since the run."""
    branch: Text | None = None
    commit: str | None = None
    """With --branch: the new commit."""
    notes: list[Text] = []

    @property
    def exit_code(self) -> int:
        if self.status == "not_verified" and self.recheck:
            return self.recheck.exit_code
        return 1 if self.status == "conflict" else 0
