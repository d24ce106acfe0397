"""The conversation itself: it settles each turn, and hands it to the ladder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio

from verilane.contracts.agent import Usage
from verilane.contracts.config import Options, Settings
from verilane.contracts.errors import UsageError
from verilane.contracts.events import Event
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.request import Rung, Task
from verilane.contracts.result import Applied, RunResult
from verilane.policy import conversing
from verilane.policy.secrets import Secrets
from verilane.runs.apply import apply_run
from verilane.runs.chat.files import Files
from verilane.runs.chat.handover import Attachment, Handover
from verilane.runs.chat.installed import require_installed
from verilane.runs.chat.past import Past, read_past
from verilane.runs.chat.reopening import earlier_events
from verilane.runs.chat.settings import differ, its_own_settings, settle_turn
from verilane.runs.chat.texts import ChangedText, changed_texts
from verilane.runs.choice import require_rules_to_hold
from verilane.runs.earlier_keys import earlier_keys
from verilane.runs.history import open_run
from verilane.runs.ladder import Ladder, Pickup, cost_so_far
from verilane.runs.plan import Caller, Site, new_request
from verilane.runs.run import Run
from verilane.runs.rungs import choose_rungs, credentials, with_models_resolved
from verilane.runs.seat import Seat
from verilane.verify.job import Job

_IN_THE_COPY = ("setup", "carry", "sandbox")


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
        """None if the latest turn was cut off, since an earlier verdict is not about its work."""
        self.recheck: RunResult | None = None
        """That turn's patch as `apply` judged it again, on files that had moved. It outdates `last`."""
        self.usage = Usage()
        """Of the turns since it was opened."""
        self.past: list[Event] = []
        """When resumed: the earlier turns' events."""
        self._handover, self._stop, self._busy = Handover(site, past), caller.stop, False
        self._own_settings: dict[str, Any] = {}
        self._keys: dict[str, str] = {}
        self._spent = 0.0
        if past:
            self.past = earlier_events(past.path, Secrets(caller.environ.items()))
            self._keys = earlier_keys(past.key_holders, caller.environ)
            if inherit:
                self._own_settings = its_own_settings(site, files.base, past.request.settings)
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
            require_installed(rung, self._caller.environ)
            self.rung, self._fallbacks = rung, []

    async def apply(self, *, force: bool = False) -> Applied:
        """Take the last turn's patch into the user's files. Later turns build on those."""
        if self.last is None:
            raise UsageError("nothing_to_apply", "There is no verdict yet, and so nothing to apply.")
        with self._alone():
            self._stop = anyio.CancelScope()
            try:
                caller = replace(self._caller, stop=self._stop)
                applied = await apply_run(open_run(Path(self.last.run_dir)), caller, force=force)
            finally:
                self._stop = None
            if applied.recheck or applied.status == "applied":
                self.recheck = applied.recheck
            if applied.status in ("applied", "already_applied"):
                self._handover.moves.append(await self._files.catch_up())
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

    def _settle(self, rungs: Sequence[Rung]) -> tuple[Settings, list[Finding]]:
        settings, notes = settle_turn(self._site, self._files.base, self._options, self._own_settings)
        settings = with_models_resolved(settings, self._caller.environ)
        require_rules_to_hold(Task(text="", **dict(rungs[0]), fallbacks=list(rungs[1:])), settings)
        return settings, notes

    async def _turn(self, text: str, context: Sequence[Attachment]) -> RunResult:
        files, task = self._files, Task(text=text, **dict(self.rung), fallbacks=self._fallbacks)
        handover, had_copy = self._handover, self._seat.bench is not None
        handover.moves.append(await files.catch_up())
        settings, notes = self._settle(task.rungs)
        if settings.max_cost is not None and self._spent >= settings.max_cost:
            message = (
                f"This conversation has cost ${self._spent:.4f}, of ${settings.max_cost:g} (--max-cost)."
            )
            raise UsageError("budget_spent", f"{message} Continue it with a new budget.")
        if differ(settings, self._settings, _IN_THE_COPY):
            await self._seat.drop_copy()
        if had_copy and not self._seat.bench:
            handover.news.append(conversing.NEW_COPY)
        self._settings = settings
        # A key of an earlier runtime may still lie in the copy.
        found = credentials(task, settings, self._caller.environ)
        self._keys |= {name: value for name, value in found.items() if name not in self._keys}

        caller = replace(self._caller, stop=self._stop, deltas=True)
        parent = handover.before.path.name if handover.before else None
        turn = handover.turn(files.work, context, self._secrets, self._spent)
        request = new_request(self._site, files.base, settings, task, parent).model_copy(
            update={"turn": turn}
        )
        run = Run(self._site, files.base, request, caller, credentials=self._keys)
        standing, start = handover.begin(run, self.rung, files.work), files.work
        notes += handover.reports(run, context)

        async def work(job: Job) -> None:
            await Ladder(run, job, task, Pickup(standing, start), seat=self._seat).climb()

        try:
            return await run.conduct(work, notes)
        finally:
            if not run.result or (self._stop and self._stop.cancel_called):
                await self._seat.end_servers()
            self._end(run)

    def _end(self, run: Run) -> None:
        refused = not run.candidate.changes and any(
            each.severity is Severity.REJECT for each in run.candidate.findings
        )
        if not refused:  # Such a copy gives no patch, and the agent may yet mend it.
            self._files.take(replace(run.candidate, findings=()))
        self.last, self.recheck = run.result, None
        if run.result:
            self.usage = self.usage.plus(run.result.usage)
        self._spent += cost_so_far(run, 1 + len(self._fallbacks))
        self._handover.end(past := read_past(run.bundle.path, self._secrets))
        self.rung, self._fallbacks = past.rung, []

    @property
    def _secrets(self) -> Secrets:
        return Secrets([*self._caller.environ.items(), *self._keys.items()])
