"""One conversation as the app holds it: the projection, and what the user has asked for. No widgets."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import anyio

from verilane.contracts import events as ev
from verilane.contracts.approvals import Permission
from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.result import Applied, RunResult
from verilane.contracts.verdicts import Verdict
from verilane.runs.apply import apply_run
from verilane.runs.chat import Answer, Chat, open_chat
from verilane.runs.chat.installed import require_installed
from verilane.runs.history import open_run
from verilane.runs.plan import Caller
from verilane.runs.rungs import choose_rungs
from verilane.tui.engine import Engine
from verilane.tui.projection import Item, View, fold, label, project

_Result = TypeVar("_Result")


@dataclass(eq=False)
class Question:
    permission: Permission
    answer: "asyncio.Future[Answer]" = field(repr=False)
    """It belongs to the engine's loop."""


class Session:
    def __init__(self, options: Options, directory: Path, model: str | None, resume: Path | None) -> None:
        self.engine, self.options, self.caller = Engine(), options, Caller(directory=directory.absolute())
        self.changed: Callable[[], object] = lambda: None
        """Called from either thread."""
        self.view = View()
        self.busy = ""
        """What is being done, if anything. One thing is done at a time."""
        self.in_turn = self.stopping = self.applied = False
        self.at_work = False
        """The engine's own word for it, which outlasts the screen."""
        self.waiting: list[str] = []
        """What the user has sent, and the agent has not heard."""
        self.rivals = ""
        """The runtimes of a comparison that is under way."""
        self.lacks_checks = False
        self.questions: list[Question] = []
        self.last: RunResult | None = None
        self._model, self._resume = model, resume
        self._chat: Chat | None = None
        self._rung = label(options.runtime or "", model)
        self._stop_other: anyio.CancelScope | None = None
        self._events: deque[ev.Event] = deque()
        self._steering = self._heard = False

    @property
    def runtime(self) -> str:
        """The one at work or, between turns, the one that the next message goes to."""
        return label(self.view.runtime, self.view.model) if self.in_turn else self.rivals or self._rung

    @property
    def judged(self) -> RunResult | None:
        """The latest word on the last turn's patch, which applying may have judged again."""
        return (self._chat and self._chat.recheck) or self.last

    def is_last(self, bundle: Path) -> bool:
        return self.last is not None and self.last.run_id == bundle.name

    def catch_up(self) -> None:
        while self._events:
            event = self._events.popleft()
            self.view = fold(self.view, event)
            if isinstance(event, ev.UserMessage) and self.waiting:
                del self.waiting[0]
                self._heard = True

    def add(self, item: Item) -> None:
        self.catch_up()
        self.view = self.view.plus(item)
        self.changed()

    def say(self, text: str, style: str = "dim") -> None:
        self.catch_up()
        self.view = self.view.noted(text, style)
        self.changed()

    def report(self, error: VerilaneError) -> None:
        self.say("error: " + error.message.replace("\n", "\n  | "), "red")

    async def open(self) -> None:
        await self._do("Opening the workspace", self._opened)

    async def start_over(self, resume: Path | None) -> None:
        """If the other conversation does not open, the next message opens this one again."""

        async def reopen() -> None:
            flags, model = self.options, self._model
            rung = self._chat.rung if self._chat else None
            self._chat, back = None, Path(self.last.run_dir) if self.last else None
            await self.engine.held.aclose()
            self._resume = resume
            if resume is None and rung and not flags.runtime:  # It may be a resumed run's.
                self.options, self._model = flags.model_copy(update={"runtime": rung.runtime}), rung.model
            try:
                await self._opened()
            except Exception:
                self._resume = back
                raise
            finally:
                self.options, self._model = flags, model

        await self._do("Opening the workspace", reopen)
        self.applied = False
        if resume is None:
            self.view = View()

    async def switch(self, runtime: str) -> None:
        async def switch() -> None:
            before = self.options, self._model, self.lacks_checks
            self.options, self._model = self.options.model_copy(update={"runtime": runtime}), None
            try:
                if self._chat:
                    await self._chat.switch(runtime)
                else:
                    first, *_ = await choose_rungs(self.options, None, self.caller.environ)
                    require_installed(first, self.caller.environ)
                    await self._opened()
            except VerilaneError as error:
                # The choice stands, if only something else keeps the conversation from opening.
                if error.code != "no_checks":
                    self.options, self._model, self.lacks_checks = before
                raise

        await self._do("Changing the runtime", switch)

    async def check_with(self, command: str) -> None:
        """For a project that has no check, until the app is closed."""
        if self._chat:
            known = ", ".join(f"`{step.command}`" for step in self._chat.settings.checks)
            raise UsageError("bad_usage", f"This conversation has its checks: {known}.")
        self.options = self.options.model_copy(update={"checks": [command]})
        await self.open()

    async def apply(self, bundle: Path) -> Applied:
        """The last turn's patch, or any stored run's. `cancel` stops the checks that it may run first."""
        own = self.is_last(bundle)

        async def apply() -> Applied:
            if own:
                return await (await self._opened()).apply()
            self._stop_other = anyio.CancelScope()
            return await apply_run(open_run(bundle), replace(self.caller, stop=self._stop_other))

        applied = await self._do("Applying", apply)
        if own:
            self.applied = applied.status in ("applied", "already_applied")
        return applied

    def send(self, text: str) -> None:
        """Line it up for `talk`, or pass it to the turn that is under way."""
        self.waiting.append(text)
        if self._steering and self._chat:
            self.engine.tell(self._chat.steer, text)
        self.changed()

    async def talk(self) -> None:
        """Turns, until nothing waits. After an error or a cancel, what was not heard stays in `waiting`."""
        while self.waiting:
            self.waiting[:] = ["\n\n".join(self.waiting)]
            self._heard = False
            result = await self._turn(self.waiting[0])
            if not self._heard:
                return
            if self.stopping or result is None or result.verdict in (Verdict.CANCELLED, Verdict.ERROR):
                return

    async def _turn(self, text: str) -> RunResult | None:
        async def send() -> RunResult | None:
            assert self._chat, "the conversation is open"
            self.at_work = True
            try:
                return None if self.stopping else await self._chat.send(text)
            finally:
                self.last, self.at_work = self._chat.last, False

        if self._chat is None:
            await self.open()
        self.view = replace(self.view, runtime=self._rung, model=None)
        # What was typed while it opened is not steered, and so must not be overtaken.
        self.in_turn, self._steering, self.applied = True, len(self.waiting) == 1, False
        try:
            return await self._do("Starting", send)
        finally:
            self.in_turn = self._steering = False
            if self._chat:
                self.engine.tell(self._chat.unheard)  # They are in `waiting` too.

    def cancel(self) -> None:
        def cancel() -> None:
            for each in (self._chat, self._stop_other):
                if each:
                    each.cancel()

        self.stopping = True
        self.engine.tell(cancel)
        self.changed()

    def answer(self, question: Question, answer: Answer) -> None:
        def give() -> None:
            if not question.answer.done():
                question.answer.set_result(answer)

        self._withdraw(question)
        self.engine.tell(give)

    def close(self) -> None:
        self.changed = lambda: None
        self.cancel()
        try:
            self.engine.close()
        finally:
            self.catch_up()

    async def _do(self, what: str, work: Callable[[], Awaitable[_Result]]) -> _Result:
        self.busy, before = what, self._chat
        self.changed()
        try:
            return await self.engine.in_order(work)
        finally:
            self.busy = ""
            self.catch_up()
            if chat := self._chat:
                self._rung = label(chat.rung.runtime, chat.rung.model)
                self.last = self.last if chat is before else chat.last
                if chat is not before and chat.past:
                    self.view = project(chat.past)
            self.changed()

    # These run on the engine's thread.

    async def _opened(self) -> Chat:
        if self._chat is None:
            caller = replace(self.caller, observe=self._observe)
            opening = open_chat(self.options, caller, model=self._model, resume=self._resume, ask=self._ask)
            try:
                self.lacks_checks = False
                self._chat = await self.engine.held.enter_async_context(opening)
            except VerilaneError as error:
                if error.code == "no_checks" and self._resume is None:
                    first, *_ = await choose_rungs(self.options, self._model, caller.environ)
                    self._rung, self.lacks_checks = label(first.runtime, first.model), True
                raise
        return self._chat

    def _observe(self, event: ev.Event) -> None:
        # The run that `apply` may start is no turn.
        if self.at_work:
            self._events.append(event)
            self.changed()

    async def _ask(self, permission: Permission) -> Answer:
        question = Question(permission, asyncio.get_running_loop().create_future())
        self.questions.append(question)
        self.changed()
        try:
            return await question.answer
        finally:
            self._withdraw(question)

    def _withdraw(self, question: Question) -> None:
        with suppress(ValueError):
            self.questions.remove(question)
        self.changed()
