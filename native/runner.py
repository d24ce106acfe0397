"""The loop: ask the model, run the tools that it calls, and go on until it calls none or a guard ends it."""

from collections.abc import Sequence
from pathlib import Path

from verilane.contracts.agent import Outcome
from verilane.contracts.config import Settings
from verilane.contracts.events import AgentMessage, AgentNotice, AgentStarted, AgentThought, ContextCompacted
from verilane.contracts.messages import Model, ModelError
from verilane.contracts.verdicts import Failure
from verilane.host.residents import at_work
from verilane.native import compaction, guards, prompt
from verilane.native.conversation import Answered, Begun, Ended, Ending, Resumed, Told
from verilane.native.desk import Allowance, Desk
from verilane.native.dispatch import Dispatcher
from verilane.native.extensions import open_extensions
from verilane.native.extensions.base import Extension, Scene
from verilane.native.journal import Journal
from verilane.native.providers.pieces import pieces_to

_MAX_OVERFLOWS = 4


async def run_native(
    model: Model,
    prompt: str,
    turn: int,
    desk: Desk,
    allowance: Allowance,
    own: Sequence[Extension] = (),
    *,
    streams: bool = False,
) -> Outcome:
    """One turn: the task first, then each round of feedback. What the journal holds is never done again."""
    journal = Journal(desk.journal, desk.secrets, desk.last_event)
    if turn not in journal.conversation.outcomes:
        journal.refuse_if_unsafe(desk.settings)
        async with at_work(desk.residents) as residents:
            scene = Scene(desk, model, allowance, journal, residents)
            async with open_extensions(scene) as extensions:
                await _Loop(scene, [*extensions, *own], streams=streams).take_turn(prompt, turn)
    return journal.conversation.outcomes[turn]


async def take_turn(scene: Scene, extensions: Sequence[Extension], prompt: str, turn: int) -> Outcome:
    """The loop with just these extensions, as a subagent has it."""
    await _Loop(scene, extensions).take_turn(prompt, turn)
    return scene.journal.conversation.outcomes[turn]


def recover(journal: Path, settings: Settings) -> bytes | None:
    """The patch to rebuild the copy from, before `run_native` goes on. None if there is no journal."""
    found = Journal(journal)
    found.refuse_if_unsafe(settings)
    return found.checkpoint()


def unfinished(journal: Path, turn: int) -> Outcome | None:
    """Who has answered in that turn so far, and at what cost. None unless it has begun and not ended."""
    conversation = Journal(journal).conversation
    if conversation.turn != turn or turn in conversation.outcomes:
        return None
    return Outcome(model=conversation.model, usage=conversation.tally.usage)


class _Loop:
    def __init__(self, scene: Scene, extensions: Sequence[Extension], *, streams: bool = False) -> None:
        self.streams = streams
        self.model, self.desk, self.journal = scene.model, scene.desk, scene.journal
        self.allowance, self.conversation, self.extensions = (
            scene.allowance,
            scene.journal.conversation,
            extensions,
        )
        self.tools = Dispatcher(self.desk, self.journal, self.model.context_tokens, extensions)
        added = [text for extension in extensions for text in extension.sections().values()]
        self.system = prompt.system_prompt(self.desk, commands=self.tools.offers_commands, added=added)

    @property
    def overhead(self) -> int:
        return compaction.overhead(self.system, self.tools.specs)

    async def take_turn(self, text: str, turn: int) -> None:
        journal, conversation, copy = self.journal, self.conversation, self.desk.sandbox.opened_ns
        if conversation.copy not in (None, copy):
            journal.add(Resumed(copy_id=copy))
        if conversation.turn != turn:
            patch = await journal.keep(self.desk.patch)
            journal.add(Begun(turn=turn, text=text, prompt_version=prompt.VERSION, copy_id=copy, patch=patch))
        self.desk.emit(AgentStarted(model=self.model.name))

        ending = guards.out_of_time(self.allowance)
        with self.desk.clock.limit(self.allowance.seconds):
            try:
                ending = await self.work()
            except ModelError as error:
                ending = Ending(error.failure, error.message, error.resets_at)
        outcome = Outcome(
            failure=ending.failure,
            message=self.desk.secrets.redact(ending.message),
            resets_at=ending.resets_at,
            model=conversation.model or self.model.name,
            usage=conversation.tally.usage,
            conversation_usage=conversation.usage,
        )
        # A tool that the deadline cut short may have changed files.
        last = await journal.keep(self.desk.patch) if conversation.pending else None
        journal.add(Ended(outcome=outcome, patch=last))

    async def work(self) -> Ending:
        conversation, overflows = self.conversation, 0
        while True:
            await self.tools.run_pending()
            if ending := guards.ending(conversation, self.desk.settings, self.allowance):
                return ending
            news = [prompt.reminder(conversation), *[await each.news() for each in self.extensions]]
            if text := "\n\n".join(filter(None, news)):
                self.journal.add(Told(text=self.desk.secrets.redact(text)))
            if compaction.is_due(conversation, self.model.context_tokens, self.overhead):
                await self.compact(overflowed=False)
                if ending := guards.spent(conversation.tally, self.desk.settings, self.allowance):
                    return ending
            try:
                await self.ask()
                overflows = 0
            except ModelError as error:
                overflows += 1
                curable = error.failure is Failure.CONTEXT_OVERFLOW and overflows <= _MAX_OVERFLOWS
                if not (curable and await self.compact(overflowed=True)):
                    raise

    async def ask(self) -> None:
        messages = list(self.conversation.messages)
        with pieces_to(self.desk.emit if self.streams else None):
            answer = await self.model.complete(self.system, messages, self.tools.specs)
        tokens = compaction.tokens_used(answer, messages, self.overhead)
        self.journal.add(Answered(answer=answer.model_copy(update={"thought": ""}), tokens=tokens))
        emit, redact = self.desk.emit, self.desk.secrets.redact
        if answer.thought.strip():
            emit(AgentThought(text=redact(answer.thought)))
        if answer.message.text.strip():
            emit(AgentMessage(text=redact(answer.message.text)))
        if notice := guards.blind_spot(self.conversation.tally, answer, self.allowance):
            emit(AgentNotice(text=notice))

    async def compact(self, *, overflowed: bool) -> bool:
        entry = await compaction.compact(self.conversation, self.model, self.overhead, overflowed=overflowed)
        if entry:
            self.journal.add(entry)
            self.desk.emit(ContextCompacted(messages_dropped=entry.dropped, summarised=entry.summarised))
        return entry is not None
