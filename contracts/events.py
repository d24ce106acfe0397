"""Everything that happens in a run, as one tagged union. `events.jsonl` holds one per line."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from verilane.contracts.agent import Outcome, Usage
from verilane.contracts.approvals import Permission
from verilane.contracts.base import SCHEMA_VERSION, RareText, Record, Text
from verilane.contracts.findings import Finding
from verilane.contracts.resources import Overrun
from verilane.contracts.result import Approval, Attempt
from verilane.contracts.sandbox import SandboxReport
from verilane.contracts.verdicts import Verdict

Phase = Literal["prepare", "baseline", "agent", "audit", "verify", "review", "source_check"]
Stage = Literal["base", "agent", "patch", "sealed", "hidden", "canary", "new_tests", "census"]
"""The tree that a setup command or a check runs on."""


class _Event(Record):
    """The bundle sets `seq` and `time` when it appends the event."""

    schema_version: int = SCHEMA_VERSION
    seq: int = 0
    time: datetime | None = None


class _Spoken(_Event):
    subagent: RareText = None
    """The subagent that this comes from. The agent's own events have none."""


class RunStarted(_Event):
    type: Literal["run.started"] = "run.started"
    run_id: str
    base_commit: str


class SandboxReady(_Event):
    type: Literal["sandbox.ready"] = "sandbox.ready"
    sandbox: SandboxReport


class PhaseStarted(_Event):
    type: Literal["phase.started"] = "phase.started"
    phase: Phase


class AttemptStarted(_Event):
    type: Literal["attempt.started"] = "attempt.started"
    runtime: Text
    model: Text | None = None
    number: int = 1
    repair: int = 0
    """How many failed patches of this agent's came before it."""


class UserMessage(_Event):
    """What the user said in a conversation: a turn's text, or words that reached the agent during one."""

    type: Literal["user.message"] = "user.message"
    text: Text
    attachments: list[Text] = []
    """The names of the texts that came with it."""


class AgentStarted(_Spoken):
    type: Literal["agent.started"] = "agent.started"
    conversation_id: Text | None = None
    model: Text | None = None


class AgentDelta(_Event):
    """A piece of the message being written. It is shown live and never stored, so its `seq` is 0.

    The whole `agent.message` follows and takes the pieces' place, unless the turn is cut short.
    """

    type: Literal["agent.delta"] = "agent.delta"
    text: Text
    restart: bool = False
    """The pieces so far came from a call that failed. Drop them."""


class AgentMessage(_Spoken):
    type: Literal["agent.message"] = "agent.message"
    text: Text


class AgentThought(_Spoken):
    type: Literal["agent.thought"] = "agent.thought"
    text: Text


class AgentNotice(_Spoken):
    """A warning, a retry or a banner: worth showing, and no part of the agent's answer."""

    type: Literal["agent.notice"] = "agent.notice"
    text: Text
    job: RareText = None
    """Set once a fleet has the job: the id that `verilane fetch` takes."""


class ModelRetry(_Spoken):
    type: Literal["model.retry"] = "model.retry"
    model: Text
    attempt: int
    """The attempt that has just failed, from 1."""
    wait_seconds: float
    reason: Text


class ModelFallback(_Spoken):
    type: Literal["model.fallback"] = "model.fallback"
    model: Text
    fallback: Text
    reason: Text


class ModelAnswered(_Spoken):
    type: Literal["model.answered"] = "model.answered"
    model: Text
    usage: Usage


class ContextCompacted(_Spoken):
    type: Literal["context.compacted"] = "context.compacted"
    messages_dropped: int
    summarised: bool
    """False when the model gave no summary, and a list of what was done stands in."""


class ToolStarted(_Spoken):
    type: Literal["tool.started"] = "tool.started"
    call_id: Text
    tool: Text
    summary: Text = ""
    part_of: RareText = None
    """The call of a program, a transaction or subagents that this one belongs to."""


class ToolFinished(_Spoken):
    type: Literal["tool.finished"] = "tool.finished"
    call_id: Text
    ok: bool
    output: Text = ""


class ApprovalRequested(_Event):
    """The user is being asked. `approval.decided` follows, unless the turn is cut short."""

    type: Literal["approval.requested"] = "approval.requested"
    permission: Permission


class ApprovalDecided(_Spoken):
    type: Literal["approval.decided"] = "approval.decided"
    permission: Permission
    allowed: bool
    reason: Text = ""


class AttemptFinished(_Event):
    type: Literal["attempt.finished"] = "attempt.finished"
    outcome: Outcome


class AttemptJudged(_Event):
    type: Literal["attempt.judged"] = "attempt.judged"
    attempt: Attempt


class RunResumed(_Event):
    type: Literal["run.resumed"] = "run.resumed"
    run_id: RareText = None


class PatchCaptured(_Event):
    type: Literal["patch.captured"] = "patch.captured"
    patch_sha256: str
    changed_files: list[Text]


class FindingRaised(_Event):
    type: Literal["finding.raised"] = "finding.raised"
    finding: Finding


class CommandStarted(_Event):
    type: Literal["command.started"] = "command.started"
    kind: Literal["setup", "check"]
    stage: Stage
    command: Text


class CommandFinished(_Event):
    type: Literal["command.finished"] = "command.finished"
    kind: Literal["setup", "check"]
    stage: Stage
    command: Text
    exit_code: int | None
    """Null when the command ran out of time, or was stopped at another limit."""
    overrun: Overrun | None = None
    seconds: float
    tests_passed: int = 0
    tests_failed: int = 0


class RunApproved(_Event):
    type: Literal["run.approved"] = "run.approved"
    approval: Approval


class RunFinished(_Event):
    type: Literal["run.finished"] = "run.finished"
    verdict: Verdict
    terminal_reason: str


Event = Annotated[
    RunStarted
    | SandboxReady
    | PhaseStarted
    | AttemptStarted
    | UserMessage
    | AgentStarted
    | AgentDelta
    | AgentMessage
    | AgentThought
    | AgentNotice
    | ModelRetry
    | ModelFallback
    | ModelAnswered
    | ContextCompacted
    | ToolStarted
    | ToolFinished
    | ApprovalRequested
    | ApprovalDecided
    | AttemptFinished
    | AttemptJudged
    | RunResumed
    | PatchCaptured
    | FindingRaised
    | CommandStarted
    | CommandFinished
    | RunApproved
    | RunFinished,
    Field(discriminator="type"),
]

Emit = Callable[[Event], None]


def speaker(event: Event) -> str | None:
    """The name of the subagent that an event comes from, if it comes from one."""
    return event.subagent if isinstance(event, _Spoken) else None
