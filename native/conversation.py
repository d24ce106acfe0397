"""All that the loop knows, as a function of the journal's entries. A resumed run replays them."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from verilane.contracts.agent import Outcome, Usage
from verilane.contracts.base import Record, Text
from verilane.contracts.messages import Message, ModelTurn, ToolCall
from verilane.contracts.verdicts import Failure

LOST = "lost"
"""In place of a checkpoint that could not be taken."""
_CALL_AS_TEXT = re.compile(
    r'"name":\s*"\w+",\s*"(?:arguments|parameters)":|<function=\w+>|<tool_call>|\[TOOL_CALLS\]'
)


class Ending(NamedTuple):
    failure: Failure | None
    message: str
    resets_at: datetime | None = None


class _Entry(Record):
    patch: Annotated[str, Field(pattern=r"^([0-9a-f]{64}|lost)$")] | None = None
    """The SHA-256 of the checkpoint that holds from here on."""
    seq: int | None = None
    """The run's event from which this entry holds."""


class Begun(_Entry):
    kind: Literal["begun"] = "begun"
    turn: int
    text: Text
    prompt_version: int
    copy_id: int


class Resumed(_Entry):
    kind: Literal["resumed"] = "resumed"
    copy_id: int


class Told(_Entry):
    kind: Literal["told"] = "told"
    text: Text


class Answered(_Entry):
    kind: Literal["answered"] = "answered"
    answer: ModelTurn
    tokens: int
    """In and out together, estimated where the provider gave no count."""


class Launched(_Entry):
    """A process is about to start, whose effects may reach beyond the files."""

    kind: Literal["launched"] = "launched"
    tool: Text
    summary: Text


class Finished(_Entry):
    """The result of the first call that had none."""

    kind: Literal["finished"] = "finished"
    ok: bool
    output: Text
    seen: dict[Text, str | None] = {}
    gave_up: Text | None = None


class Charged(_Entry):
    """A subagent's model has answered."""

    kind: Literal["charged"] = "charged"
    usage: Usage = Usage()
    tokens: int
    step: bool = True
    """False for a summary, which is no step of the parent's either."""


class Reported(_Entry):
    """A subagent of the first call without a result is over."""

    kind: Literal["reported"] = "reported"
    task: Text
    state: Literal["done", "failed", "skipped"]
    text: Text


class Compacted(_Entry):
    kind: Literal["compacted"] = "compacted"
    messages: list[Message]
    summary: Text
    dropped: int
    summarised: bool
    usage: Usage = Usage()
    tokens: int = 0


class Ended(_Entry):
    kind: Literal["ended"] = "ended"
    outcome: Outcome


class Forked(_Entry):
    """All before this was another run's, which paid for it. The present turn is this run's first."""

    kind: Literal["forked"] = "forked"


class Continued(_Entry):
    """The first entry of a later turn of a conversation: what the model knew after the turn before."""

    kind: Literal["continued"] = "continued"
    messages: list[Message]
    task: Text
    summary: Text = ""
    measured: tuple[int, int] = (0, 0)
    seen: dict[Text, str] = {}


Entry = Annotated[
    Begun
    | Resumed
    | Told
    | Answered
    | Launched
    | Finished
    | Charged
    | Reported
    | Compacted
    | Ended
    | Forked
    | Continued,
    Field(discriminator="kind"),
]


@dataclass
class Tally:
    """What the guards count. Each turn starts a new one."""

    steps: int = 0
    tokens: int = 0
    cost_usd: float = 0
    unpriced: int = 0
    cut_off: int = 0
    """Answers in a row that hit the output limit without a call."""
    miswritten: int = 0
    """Answers in a row that spelled a call out in their text, as small models do, and made none."""
    usage: Usage = field(default_factory=Usage)
    prints: list[str] = field(default_factory=list)
    """For each step: its calls, their results and the state of the files, hashed."""
    gave_up: str | None = None


class Conversation:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.pending: list[ToolCall] = []
        self.answer: ModelTurn | None = None
        """The model's latest, until something other than its results has been said."""
        self.prompts: list[str] = []
        self.continued = False
        """If so, the second of the `prompts` is the user's latest message."""
        self.summary = ""
        self.measured = (0, 0)
        """How many tokens the first so many messages came to, when last sent."""
        self.seen: dict[str, str] = {}
        """The digest of each file as the model last knew it."""
        self.turn: int | None = None
        self.outcomes: dict[int, Outcome] = {}
        self.tally, self.usage = Tally(), Usage()
        self.unlisted_cost = 0.0
        """What was paid in ended turns that name no total, since some answer in them had no price."""
        self.model: str | None = None
        self.patch: str | None = None
        self.copy: int | None = None
        self.running: Launched | None = None
        self.reports: dict[str, Reported] = {}
        """Of the subagents that the first pending call has had so far."""
        self.lost_files = False
        """The copy was rebuilt after commands had run in it, and the model has not been told."""
        self._ran_commands = False
        self._step: list[object] = []

    def apply(self, entry: Entry) -> None:
        self.patch = entry.patch or self.patch
        match entry:
            case Begun():
                self._skip_pending()
                self.turn, self.copy, self.tally, self.answer = entry.turn, entry.copy_id, Tally(), None
                self.prompts.append(entry.text)
                self.messages.append(Message(role="user", text=entry.text))
            case Resumed():
                self.copy, self.running = entry.copy_id, None
                self.lost_files, self._ran_commands = self.lost_files or self._ran_commands, False
            case Told():
                self.answer, self.lost_files = None, False
                self.messages.append(Message(role="user", text=entry.text))
            case Answered():
                self._answered(entry)
            case Launched():
                self.running = entry
                self._ran_commands |= entry.tool in ("run_command", "tool_transaction")
            case Finished():
                self._finished(entry)
            case Charged():
                self.tally.steps += entry.step
                self._spend(entry.usage, entry.tokens)
            case Reported():
                self.reports[entry.task] = entry
            case Compacted():
                self.messages, self.summary, self.measured = list(entry.messages), entry.summary, (0, 0)
                if entry.tokens:
                    self._spend(entry.usage, entry.tokens)
            case Ended():
                self._skip_pending()
                self.outcomes[self.turn or 0] = entry.outcome
                if entry.outcome.usage.cost_usd is None:
                    self.unlisted_cost += self.tally.cost_usd
            case Continued():
                self.messages, self.prompts, self.seen = list(entry.messages), [entry.task], dict(entry.seen)
                self.summary, self.measured, self.continued = entry.summary, entry.measured, True
            case Forked():
                self.outcomes = {0: self.outcomes[self.turn]} if self.turn in self.outcomes else {}
                self.tally = Tally(cut_off=self.tally.cut_off, gave_up=self.tally.gave_up)
                self.turn, self.usage, self.running = 0, Usage(), None
                self.unlisted_cost = 0

    def _answered(self, entry: Answered) -> None:
        answer, message = entry.answer, entry.answer.message
        if not (message.text.strip() or message.tool_calls):  # Several APIs refuse an empty message.
            message = Message(role="assistant", text="(no answer)")
        self.messages.append(message)
        self.answer, self.model, self.pending, self._step = answer, answer.model, list(message.tool_calls), []
        self.measured = (entry.tokens, len(self.messages))
        self.tally.steps += 1
        cut_off = answer.stop_reason == "length" and not message.tool_calls
        self.tally.cut_off = self.tally.cut_off + 1 if cut_off else 0
        miswritten = not message.tool_calls and _CALL_AS_TEXT.search(message.text)
        self.tally.miswritten = self.tally.miswritten + 1 if miswritten else 0
        self._spend(answer.usage, entry.tokens)

    def _finished(self, entry: Finished) -> None:
        call, self.running = self.pending.pop(0), None
        self.reports.clear()
        self.messages.append(Message(role="tool", call_id=call.id, text=entry.output, is_error=not entry.ok))
        self.seen = {path: digest for path, digest in (self.seen | entry.seen).items() if digest}
        self.tally.gave_up = entry.gave_up
        # Timings and addresses differ between two runs of the same command.
        ran = call.name.startswith(("run_", "tool_transaction"))
        output = re.sub(r"0x\w+|\d+", "", entry.output) if ran else entry.output
        self._step += [call.name, _canonical(call.arguments), output]
        if not self.pending:
            self.tally.prints.append(hashlib.sha256(ascii([self._step, self.patch]).encode()).hexdigest())

    def _spend(self, usage: Usage, tokens: int) -> None:
        tally = self.tally
        tally.usage, self.usage = tally.usage.plus(usage), self.usage.plus(usage)
        tally.tokens += tokens
        tally.cost_usd += usage.cost_usd or 0
        tally.unpriced += usage.cost_usd is None

    def _skip_pending(self) -> None:
        """Every call needs a result, or the conversation could not go on."""
        text = "The turn ended before this call was carried out."
        self.messages += [Message(role="tool", call_id=c.id, text=text, is_error=True) for c in self.pending]
        self.pending, self.running = [], None
        self.reports.clear()


def _canonical(arguments: str) -> str:
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(arguments), sort_keys=True)
    return arguments
