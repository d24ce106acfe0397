"""What the commands on stored runs print with `--json`."""

from datetime import date, datetime
from typing import Literal

from verilane.contracts.agent import Usage
from verilane.contracts.base import SCHEMA_VERSION, RareText, Record, Text
from verilane.contracts.events import CommandFinished, Phase
from verilane.contracts.findings import Finding
from verilane.contracts.result import Approval, RunResult
from verilane.contracts.verdicts import Verdict


class ListedRun(Record):
    """What cannot be read from a bundle is null."""

    run_id: str
    state: Literal["finished", "running", "killed", "damaged"]
    started_at: datetime
    kind: Text | None
    source: Text | None
    task: Text | None
    """Its first 200 characters."""
    group: str | None
    parent_run: str | None
    runtime: Text | None
    model: Text | None
    verdict: Verdict | None
    terminal_reason: str | None
    files: int | None
    seconds: float | None
    cost_usd: float | None
    cost_estimated: bool
    problem: Text | None
    """Why it is damaged."""


class RunList(Record):
    schema_version: int = SCHEMA_VERSION
    more: bool
    """Whether `--limit` left some out."""
    runs: list[ListedRun]
    """Newest first."""


class ReplayedTool(Record):
    seq: int
    call_id: Text
    tool: Text
    summary: Text
    ok: bool | None = None
    """Null until it has finished."""
    subagent: RareText = None
    part_of: RareText = None


class ReplayedAttempt(Record):
    number: int
    runtime: Text
    model: Text | None = None
    repair: int = 0
    verdict: Verdict | None = None
    terminal_reason: str | None = None
    message: Text = ""
    tools: list[ReplayedTool] = []
    usage: Usage = Usage()
    review_usage: Usage | None = None


class LogProblem(Record):
    code: Literal["torn_line", "unreadable_line", "unknown_event", "gap", "out_of_order"]
    line: int
    message: Text


class Replayed(Record):
    """A run as of one event. It follows from the bytes of `events.jsonl` alone."""

    schema_version: int = SCHEMA_VERSION
    seq: int = 0
    run_id: str | None = None
    base_commit: str | None = None
    started_at: datetime | None = None
    time: datetime | None = None
    finished: bool = False
    resumes: int = 0
    phase: Phase = "prepare"
    sandbox: str | None = None
    attempts: list[ReplayedAttempt] = []
    commands: list[CommandFinished] = []
    patch_sha256: str | None = None
    changed_files: list[Text] = []
    findings: list[Finding] = []
    """Those of every attempt."""
    verdict: Verdict | None = None
    terminal_reason: str | None = None
    approval: Approval | None = None
    usage: Usage = Usage()
    problems: list[LogProblem] = []


class Recheck(Record):
    run_id: str
    """The run that was checked."""
    confirmed: list[str]
    stored_verdict: Verdict
    stored_terminal_reason: str
    same_verdict: bool


class Rechecked(RunResult):
    """The new run's result, and how it compares with the stored one."""

    recheck: Recheck


class Spending(Record):
    """A sum of what runtimes reported. It is null where none reported anything."""

    day: date | None = None
    """In UTC, by the start of the run. Null in a total."""
    runtime: Text | None = None
    runs: int = 0
    attempts: int = 0
    verified: int = 0
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    """Null if any attempt's cost is unknown."""
    known_cost_usd: float | None = None
    cost_estimated: bool = False
    unpriced_attempts: int = 0


class UsageReport(Record):
    schema_version: int = SCHEMA_VERSION
    days: list[Spending]
    runtimes: list[Spending]
    total: Spending


class Removal(Record):
    kind: Literal["run", "comparison", "eval", "work_folder", "cache", "editor_session", "served_run"]
    path: Text
    bytes: int


class Collected(Record):
    """What `gc` removed or, with `dry_run`, would remove."""

    schema_version: int = SCHEMA_VERSION
    dry_run: bool
    removed: list[Removal] = []
    running: list[str] = []
    """What was old enough to go, and is still at work."""
    failures: list[Text] = []
