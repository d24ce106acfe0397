"""What the next turn needs from the run before it, read from that run's bundle."""

from dataclasses import dataclass
from pathlib import Path

from verilane.contracts import events as ev
from verilane.contracts.agent import Outcome, Usage
from verilane.contracts.findings import Severity
from verilane.contracts.request import NATIVE, Exchange, KeyHolders, Request, Rung
from verilane.contracts.result import RunResult
from verilane.contracts.session import Standing
from verilane.contracts.verdicts import Verdict
from verilane.contracts.verification import Verification
from verilane.native.continuing import recollect
from verilane.native.conversation import Continued
from verilane.policy.conversing import remembered
from verilane.policy.instructions import why_it_failed
from verilane.policy.secrets import Secrets
from verilane.runs.earlier_keys import key_holders
from verilane.runs.fork_points import TAINTS
from verilane.runs.history import load_record
from verilane.runs.ladder import STANDING_FILE
from verilane.runs.lanes import journal_folder
from verilane.runs.replay import load_log

_MAX_REASONS = 10


@dataclass(frozen=True)
class Past:
    path: Path
    request: Request
    standing: Standing
    result: RunResult | None
    """None if the run was killed."""
    rung: Rung
    """The last agent that it had."""
    exchanges: list[Exchange]
    conversation: Outcome | None
    """What a CLI can follow up."""
    memory: Continued | None
    """What the native lane can follow up."""
    heard: bool
    """Whether the agent got as far as its prompt."""
    verdict: str
    """What the agent should know of it."""
    taints: list[str]
    changed_source: bool
    """Whether this very run may have written to the user's repository."""
    key_holders: KeyHolders

    @property
    def number(self) -> int:
        return self.exchanges[-1].number


def read_past(path: Path, secrets: Secrets) -> Past:
    request = load_record(path / "request.json", Request)
    assert request.task, "the run had an agent"
    standing = load_record(path / STANDING_FILE, Standing) if (path / STANDING_FILE).exists() else Standing()
    result = load_record(path / "result.json", RunResult) if (path / "result.json").exists() else None
    rung, turn = request.task.rungs[: standing.rung + 1][-1], request.turn
    events = load_log(path).events
    starts = (at for at, each in enumerate(events) if isinstance(each, ev.AttemptStarted) and not each.repair)
    own = [each for each in events[max(starts, default=0) :] if not ev.speaker(each)]
    said = [each.text for each in events if isinstance(each, ev.UserMessage)][1 if turn else 0 :]
    exchange = Exchange(
        number=turn.number if turn else 1,
        asked="\n".join([secrets.redact(request.task.text), *said]),
        agent=":".join(filter(None, [rung.runtime, rung.model])),
        calls=[f"{each.tool}: {each.summary}" for each in own if isinstance(each, ev.ToolStarted)],
        answer=next((each.text for each in reversed(own) if isinstance(each, ev.AgentMessage)), ""),
        verdict=str(result.verdict) if result else "none, as the run was killed",
    )
    raised = {each.finding.code for each in events if isinstance(each, ev.FindingRaised)}
    return Past(
        path=path,
        request=request,
        standing=standing,
        result=result,
        rung=rung,
        exchanges=remembered(turn.before if turn else [], exchange),
        conversation=None if rung.runtime == NATIVE else _conversation(standing, own),
        memory=recollect(journal_folder(path, standing.rung)) if rung.runtime == NATIVE else None,
        heard=any(isinstance(each, ev.AgentStarted) for each in own),
        verdict=_verdict(path, result),
        taints=sorted({*(turn.taints if turn else ()), *raised.intersection(TAINTS)}),
        changed_source="source_changed" in raised,
        key_holders=key_holders(request, events),
    )


def _conversation(standing: Standing, events: list[ev.Event]) -> Outcome | None:
    """A turn that was cut short leaves the running total as it was, so the next one counts its tokens."""
    found = standing.previous
    for event in events:
        if isinstance(event, ev.AttemptFinished) and event.outcome.conversation_id:
            found = event.outcome
        elif isinstance(event, ev.AgentStarted) and event.conversation_id:
            same = found and found.conversation_id == event.conversation_id
            used = found.conversation_usage if found and same else Usage()
            found = Outcome(conversation_id=event.conversation_id, conversation_usage=used)
    return found if found and found.conversation_id else None


def _verdict(path: Path, result: RunResult | None) -> str:
    if result is None or result.verdict is Verdict.CANCELLED:
        return "The last turn was stopped before its end, so a command or an edit may be half done."
    if result.verdict is Verdict.FAILED:
        executions = load_record(path / "verification.json", Verification).executions
        own = [each for each in executions if each.stage == "patch"]
        return "\n\n".join(why_it_failed(result.findings, result.checks, own, whose="The last turn's"))
    if result.verdict is Verdict.REJECTED:
        refused = [each for each in result.findings if each.severity is Severity.REJECT][:_MAX_REASONS]
        reasons = (f"- {each.path or each.code}: {each.message}" for each in refused)
        return "\n".join(["The patch so far was rejected.", *reasons])
    return ""
