"""The conversation itself: it settles each turn, and hands it to the ladder."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import anyio

from verilane.contracts.agent import Outcome, Usage
from verilane.contracts.config import Options, Settings
from verilane.contracts.errors import UsageError
from verilane.contracts.events import Event
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.request import ChatTurn, KeyHolders, Request, Rung, Task
from verilane.contracts.result import Applied, RunResult
from verilane.contracts.session import Session, Standing
from verilane.native.continuing import continue_in
from verilane.policy import conversing
from verilane.policy.secrets import Secrets
from verilane.runs.apply import apply_run
from verilane.runs.chat import reopening
from verilane.runs.chat.files import Files, Moved
from verilane.runs.chat.past import Past, read_past
from verilane.runs.chat.settings import its_own_settings, settle_turn
from verilane.runs.chat.texts import ChangedText, changed_texts
from verilane.runs.choice import require_rules_to_hold
from verilane.runs.earlier_keys import earlier_keys
from verilane.runs.history import load_record, open_run
from verilane.runs.ladder import STANDING_FILE, Ladder, Pickup, cost_so_far
from verilane.runs.lanes import journal_folder
from verilane.runs.plan import Caller, Site, new_request, open_site
from verilane.runs.resume import START_FILE
from verilane.runs.run import Run
from verilane.runs.rungs import choose_rungs, credentials, with_models_resolved
from verilane.runs.seat import Ask, Seat
from verilane.runs.source_check import MODES_FILE, modes_changed_since
from verilane.verify.job import Job
from verilane.workspace.names import some

SET_ASIDE_FILE = "state/set-aside.patch"

_IN_THE_COPY = ("setup", "carry", "sandbox")
_IN_THE_BRIEFING = ("checks", "allow", "deny", "forbid")


@dataclass(frozen=True)
class Attachment:
    name: str
    text: str


@asynccontextmanager
async def open_chat(
    options: Options,
    caller: Caller,
    *,
    model: str | None = None,
    resume: Path | None = None,
    ask: Ask | None = None,
    inherit: bool = True,
) -> AsyncIterator["Chat"]:
    """`resume` is a bundle. Without `ask`, requests are decided as in a headless run.
    Without `inherit`, the flags of the resumed run are dropped.

    A cancel scope serves once, so `caller.stop` is the first turn's. `Chat.cancel` stops any.
    """
    known = Secrets(caller.environ.items())
    past = reopening.open_past(resume, known) if resume else None
    if past and not options.runtime:
        own = Options(runtime=past.rung.runtime)
        rungs = await choose_rungs(own, model, caller.environ) if model else [past.rung]
    else:
        rungs = await choose_rungs(options, model, caller.environ)
    directory, left, seat = caller.directory, None, Seat(ask)
    if past:
        inner = Path(past.request.source, past.request.directory)
        directory = inner if inner.is_dir() else Path(past.request.source)
        left = Path(load_record(past.path / "session.json", Session).work_dir)
    # CLIs file their conversations by the copy's path. But a folder that is still there may hold work.
    with open_site(directory, work_dir=None if left and left.exists() else left) as site:
        if past and left:
            files = Files(site, seat, *reopening.stored_work(site, past, left))
        else:
            base = await anyio.to_thread.run_sync(site.store.snapshot)
            files = Files(site, seat, base, site.store.between(base, base.tree))
        chat = Chat(site, seat, files, options, caller, rungs, past, inherit=inherit)
        try:
            yield chat
        finally:
            await seat.end_servers()
            if not site.keep:
                await seat.drop_copy()


class Chat:
    """Made by `open_chat`. It does one thing at a time, and only `steer` and `cancel` come in between."""

    def __init__(
        self,
        site: Site,
        seat: Seat,
        files: Files,
        options: Options,
        caller: Caller,
        rungs: Sequence[Rung],
        past: Past | None,
        *,
        inherit: bool = True,
    ) -> None:
        self._site, self._seat, self._files, self._options, self._caller = site, seat, files, options, caller
        self.rung = rungs[0]
        """The runtime at work."""
        self._fallbacks = [] if past else list(rungs[1:])
        """For the first turn alone, since the next agent on a ladder starts without the work so far."""
        self.last: RunResult | None = past.result if past else None
        self.usage = Usage()
        """Of the turns since it was opened."""
        self.past: list[Event] = []
        """When resumed: the earlier turns' events."""
        self._before, self._stop, self._busy = past, caller.stop, False
        self._own_settings: dict[str, Any] = {}
        self._keys: dict[str, str] = {}
        self._spent, self._diverged = 0.0, False
        self._news: list[str] = []
        """What the agent has yet to hear."""
        self._moves: list[Moved] = []
        self._notes: list[Finding] = []
        """For the next turn's verdict."""
        if past:
            self._take_up(past)
        if not inherit:
            self._own_settings = {}
        self._settings = self._settle([self.rung, *self._fallbacks])[0]

    @property
    def patch(self) -> bytes:
        """The whole change so far, less what has been applied."""
        return self._files.work.patch

    @property
    def settings(self) -> Settings:
        """As the latest turn had them."""
        return self._settings

    def changed_texts(self) -> list[ChangedText]:
        """`patch` file by file, without secrets. Blocking."""
        return list(changed_texts(self._site.store, self._files.work.changes, self._secrets))

    async def send(self, text: str, *, context: Sequence[Attachment] = ()) -> RunResult:
        """One turn, judged."""
        if not text.strip():
            raise UsageError("empty_task", "The message is empty. Say what the agent should do.")
        with self._alone():
            self._stop = self._stop or anyio.CancelScope()
            try:
                return await self._turn(text, context)
            finally:
                self._stop = None

    def steer(self, text: str) -> None:
        """The native lane hears this before its next step."""
        if text.strip():
            self._seat.steered.append(text)

    def unheard(self) -> list[str]:
        """Take what was steered and not delivered."""
        return self._seat.take_steered()

    def cancel(self) -> None:
        """End the turn as `cancelled`. The work and the conversation stay."""
        if self._busy and self._stop:
            self._stop.cancel()

    async def switch(self, runtime: str) -> None:
        """To NAME[:MODEL], from the next turn on."""
        with self._alone():
            flags = self._options.model_copy(update={"runtime": runtime.strip() or ","})
            rung, *more = await choose_rungs(flags, None, self._caller.environ)
            if more:
                raise UsageError("bad_usage", "A conversation has one runtime at a time. Name one.")
            self._settle([rung])
            self.rung, self._fallbacks = rung, []

    async def apply(self, *, force: bool = False) -> Applied:
        """Take the last turn's patch into the user's files. Later turns build on those."""
        if self.last is None:
            raise UsageError("nothing_to_apply", "No turn has a verdict yet, so there is nothing to apply.")
        with self._alone():
            self._stop = anyio.CancelScope()
            try:
                caller = replace(self._caller, stop=self._stop)
                applied = await apply_run(open_run(Path(self.last.run_dir)), caller, force=force)
            finally:
                self._stop = None
            if applied.status in ("applied", "already_applied"):
                self._moves.append(await self._files.catch_up())
            return applied

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if self._busy:
            raise UsageError("turn_active", "The agent is still at work. Wait for it, or cancel the turn.")
        self._busy = True
        try:
            yield
        finally:
            self._busy = False

    def _take_up(self, past: Past) -> None:
        request, environ = past.request, self._caller.environ
        self.past = reopening.earlier_events(past.path, Secrets(environ.items()))
        self._own_settings = its_own_settings(self._site, self._files.base, request.settings)
        self._keys = earlier_keys(past.key_holders, environ)
        self._diverged = bool(past.conversation) and reopening.was_continued(past.path)
        self._news = [*([] if request.turn else [conversing.USER_IS_HERE]), conversing.NEW_COPY]
        if past.result is None and (past.path / MODES_FILE).exists():
            self._notes += modes_changed_since(self._site, (past.path / MODES_FILE).read_bytes())

    def _settle(self, rungs: Sequence[Rung]) -> tuple[Settings, list[Finding]]:
        settings, notes = settle_turn(self._site, self._files.base, self._options, self._own_settings)
        settings = with_models_resolved(settings, self._caller.environ)
        require_rules_to_hold(Task(text="", **dict(rungs[0]), fallbacks=list(rungs[1:])), settings)
        return settings, notes

    async def _turn(self, text: str, context: Sequence[Attachment]) -> RunResult:
        files, task = self._files, Task(text=text, **dict(self.rung), fallbacks=self._fallbacks)
        had_copy = self._seat.bench is not None
        self._moves.append(await files.catch_up())
        settings, notes = self._settle(task.rungs)
        if settings.max_cost is not None and self._spent >= settings.max_cost:
            message = (
                f"This conversation has cost ${self._spent:.4f}, of ${settings.max_cost:g} (--max-cost)."
            )
            raise UsageError("budget_spent", f"{message} Continue it with a new budget.")
        if _differ(settings, self._settings, _IN_THE_COPY):
            await self._seat.drop_copy()
        if had_copy and not self._seat.bench:
            self._news.append(conversing.NEW_COPY)
        self._settings = settings
        # A key of an earlier runtime may still lie in the copy.
        found = credentials(task, settings, self._caller.environ)
        self._keys |= {name: value for name, value in found.items() if name not in self._keys}

        caller = replace(self._caller, stop=self._stop, deltas=True)
        request = self._request(task, settings, context)
        run = Run(self._site, files.base, request, caller, credentials=self._keys)
        standing, start = self._begin(run), files.work
        notes += [*self._reports(run), *_cut_short(context)]

        async def work(job: Job) -> None:
            await Ladder(run, job, task, Pickup(standing, start), seat=self._seat).climb()

        try:
            return await run.conduct(work, notes)
        finally:
            if not run.result or (self._stop and self._stop.cancel_called):
                await self._seat.end_servers()
            self._end(run)

    def _request(self, task: Task, settings: Settings, context: Sequence[Attachment]) -> Request:
        before, secrets = self._before, self._secrets
        for moved in self._moves:
            self._news += [conversing.user_edits(moved.paths)] if before and moved.paths else []
            self._news += [conversing.set_aside(moved.set_aside)] if moved.conflicts else []
        verdict = [before.verdict] if before and before.verdict and self._files.work.changes else []
        attached = conversing.attached([(each.name, secrets.redact(each.text)) for each in context])
        turn = ChatTurn(
            number=before.number + 1 if before else 1,
            before=before.exchanges if before else [],
            preface=[secrets.redact(each) for each in dict.fromkeys([*verdict, *self._news, *attached])],
            attachments=[secrets.redact(each.name) for each in context],
            spent_usd=self._spent,
            taints=self._taints(before) if before else [],
            key_holders=before.key_holders if before else KeyHolders(),
        )
        parent = before.path.name if before else None
        request = new_request(self._site, self._files.base, settings, task, parent)
        return request.model_copy(update={"turn": turn})

    def _taints(self, before: Past) -> list[str]:
        """What an agent wrote to the user's files is in the base, so an empty patch does not clear that.

        The user does, by taking the patch of a turn that told them so and left their files alone.
        """
        if self._files.work.changes:
            return before.taints
        offered = before.result and before.result.changed_files and not before.changed_source
        taken = offered and not any(moved.conflicts for moved in self._moves)
        return [] if taken else [code for code in before.taints if code == "source_changed"]

    def _begin(self, run: Run) -> Standing:
        """Put all that the turn builds on into its own bundle."""
        before, work, previous = self._before, self._files.work, None
        if before and before.rung == self.rung:
            if before.memory:
                continue_in(journal_folder(run.bundle.path, 0), before.memory, work.patch)
                previous = Outcome()
            elif not (
                self._diverged or _differ(run.request.settings, before.request.settings, _IN_THE_BRIEFING)
            ):
                previous = before.conversation
        standing = Standing(previous=previous)
        run.bundle.write(START_FILE, work.patch)
        run.store(STANDING_FILE, standing)
        run.pick_up(standing, work)
        return standing

    def _reports(self, run: Run) -> list[Finding]:
        notes, self._notes = self._notes, []
        moves, self._moves = self._moves, []
        if conflicts := [path for moved in moves for path in moved.conflicts]:
            run.bundle.write(SET_ASIDE_FILE, b"".join(moved.set_aside for moved in moves))
            message = (
                f"You changed the same lines of {some(conflicts)} as the agent, and yours stay. The agent is "
                f"told. {run.bundle.path / SET_ASIDE_FILE} brings its version back."
            )
            notes.append(Finding(code="work_set_aside", severity=Severity.NOTE, message=message))
        return notes

    def _end(self, run: Run) -> None:
        refused = not run.candidate.changes and any(
            each.severity is Severity.REJECT for each in run.candidate.findings
        )
        if not refused:  # Such a copy gives no patch, and the agent may yet mend it.
            self._files.take(replace(run.candidate, findings=()))
        if run.result:
            self.last, self.usage = run.result, self.usage.plus(run.result.usage)
        self._spent += cost_so_far(run, 1 + len(self._fallbacks))
        self._before = read_past(run.bundle.path, self._secrets)
        self.rung, self._fallbacks = self._before.rung, []
        if self._before.heard:
            self._news, self._diverged = [], False

    @property
    def _secrets(self) -> Secrets:
        return Secrets([*self._caller.environ.items(), *self._keys.items()])


def _cut_short(context: Sequence[Attachment]) -> Iterator[Finding]:
    share = conversing.attachment_share(len(context))
    if long := [each.name for each in context if len(each.text) > share]:
        message = f"The agent got only the start and the end of {some(long)}: {share:,} characters of each."
        yield Finding(code="attachment_cut", severity=Severity.NOTE, message=message)


def _differ(one: Settings, other: Settings, names: Sequence[str]) -> bool:
    return any(getattr(one, name) != getattr(other, name) for name in names)
