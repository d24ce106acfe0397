"""The main screen."""

import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding

from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.result import RunResult
from verilane.runs.first_start import is_first_start
from verilane.runs.history import record_kind
from verilane.tui.approval import ApprovalBox
from verilane.tui.commands import COMMANDS, completions, help_page, parse
from verilane.tui.comparing import Contest, Ranking
from verilane.tui.composer import Composer
from verilane.tui.frame import Frame, Line, Page
from verilane.tui.paper import Transcript
from verilane.tui.pickers import RunPicker, RuntimePicker
from verilane.tui.review import Review, verdict_page
from verilane.tui.session import Session
from verilane.tui.setup import Setup

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_WELCOME = """
Say what you want changed. The agent works in a sandboxed copy, your checks
judge each turn, and your files change only when you apply."""


def _bundle_of(result: RunResult | None) -> Path:
    if result is None:
        raise UsageError("nothing_yet", "There is no verdict yet. Send a message, and that turn is judged.")
    return Path(result.run_dir)


class Conversation(Frame[None]):
    AUTO_FOCUS = "Composer"
    DEFAULT_CSS = """
    Conversation #status, Conversation #waiting { height: 1; padding: 0 1; text-wrap: nowrap;
                                                  text-overflow: ellipsis; }
    """
    BINDINGS = [
        *(Binding(each.key, f"command('{each.name}')", priority=True) for each in COMMANDS if each.key),
        Binding("escape", "escape"),
        Binding("ctrl+c", "interrupt", priority=True),
        Binding("ctrl+g", "to_request", priority=True),
    ]

    def __init__(self, session: Session, task: str | None, *, may_set_up: bool) -> None:
        super().__init__(session, session.caller.directory.resolve().name)
        self.transcript, self.box, self.composer = Transcript(), ApprovalBox(), Composer()
        self._status, self._waiting = Line(id="status"), Line(id="waiting")
        self._first, self._may_set_up = task, may_set_up
        self.occupied, self._since, self._warned = False, 0.0, False

    def body(self) -> ComposeResult:
        yield from (self.transcript, self.box, self._waiting, self._status, self.composer)

    def keys(self) -> dict[str, str]:
        if self.transcript.has_focus:
            return {"↑↓": "row", "Enter": "open or close", "End": "to the end", "Tab": "back to typing"}
        if self.session.in_turn:
            return {"Esc": "cancel", "Enter": "tell the agent", "Tab": "rows", "F1": "help"}
        return {"F1": "help", "F2": "runtime", "F3": "diff", "F4": "runs", "F5": "compare", "Ctrl+Q": "quit"}

    def on_mount(self) -> None:
        self.set_interval(0.1, self._show_status)
        self.composer.placeholder = "A task, or / for commands"
        if self._first and self._first.strip():
            self.session.send(self._first)
        self._occupy(self._begin)

    async def _begin(self) -> None:
        session = self.session
        if not session.waiting:
            session.say(_WELCOME)
        if self._may_set_up and await session.engine.read(is_first_start):
            await self._set_up()
        await session.open()
        if "," in (session.options.runtime or "") and session.last is None:
            session.say(f"{session.runtime} starts. The others take over only if the first turn fails.")

    def sync(self) -> None:
        session = self.session
        super().sync()
        self.transcript.follow(session.view)
        question = next(iter(session.questions), None)
        if question is not self.box.question:
            # A key meant for one request must not answer the next.
            if self.focused is self.box.paper:
                self.set_focus(self.composer)
            self.box.ask(question)
            if question:
                self.app.bell()
        self._waiting.display = bool(session.waiting)
        self._waiting.put(
            ("waiting: ", "dim"), (" · ".join(session.waiting)[:400].replace("\n", " "), "italic")
        )
        self._show_status()

    def _show_status(self) -> None:
        session, now = self.session, time.monotonic()
        below = int(self.transcript.max_scroll_y - self.transcript.scroll_y)
        more = (f"  ↓ {below:,} more lines", "yellow") if below > 0 else ""
        if found := completions(self.composer.text):
            about = f"{found[0].takes}  {found[0].about}" if len(found) == 1 else ""
            self._status.put((" ".join(f"/{each.name}" for each in found), "cyan"), (f" {about}", "dim"))
        elif session.busy:
            doing = (
                session.in_turn and ("Stopping" if session.stopping else session.view.doing)
            ) or session.busy
            mark = "?" if session.questions else _SPINNER[int(now * 10) % len(_SPINNER)]
            self._status.put((f"{mark} {doing}", "cyan"), (f"  {now - self._since:.0f} s", "dim"), more)
        else:
            self._status.put(("Ctrl+C again to quit", "yellow") if self._warned else "", more)

    def report(self, error: VerilaneError) -> None:
        session = self.session
        session.report(error)
        if error.code == "no_checks" and session.lacks_checks:
            session.say(
                f"{session.runtime} is chosen, and starts once there is a check to judge its work.", ""
            )
            session.say("Type /check COMMAND, or let /setup save one in verilane.yaml.", "")
            if self.composer.text:
                session.say("Ctrl+C empties the box, and Up brings your message back.")
        elif error.code == "no_runtime":
            session.say("/setup helps with this, and /runtime NAME[:MODEL] stands for -r.")
        elif error.code == "no_checks":
            session.say("/setup helps with this.")

    def _occupy(self, work: Callable[[], Awaitable[object]] | None = None) -> None:
        """Do this, then send what has been typed meanwhile. What is not heard goes back into the box."""
        session = self.session

        async def occupied() -> None:
            try:
                if work:
                    await work()
                await session.talk()
            finally:
                self.occupied = False
                if session.waiting and self.app.is_running:
                    self.composer.give_back("\n\n".join(session.waiting))
                    session.waiting.clear()

        if self.occupied:
            raise UsageError("busy", "The agent is still at work. Wait for its verdict, or press Esc.")
        self.occupied, self._since, session.stopping = True, time.monotonic(), False
        self.attempt(occupied)

    def on_composer_submitted(self, event: Composer.Submitted) -> None:
        self.transcript.to_end()
        if command := parse(event.text):
            self.action_command(*command, typed=event.text)
            return
        self.session.send(event.text)
        if not self.occupied:
            self._occupy()

    def on_text_area_changed(self) -> None:
        self._warned = False
        self._show_status()

    def on_descendant_focus(self) -> None:
        self.sync()

    def on_key(self, event: events.Key) -> None:
        """Typing among the rows goes on in the box."""
        if self.transcript.has_focus and event.is_printable and event.key != "space":
            self.set_focus(self.composer)
            self.composer.insert(event.character or "")

    def on_approval_box_answered(self, event: ApprovalBox.Answered) -> None:
        self.session.answer(event.question, event.answer)
        self.sync()

    def action_to_request(self) -> None:
        if self.box.question:
            self.box.take_keys()

    def action_page(self, step: int) -> None:
        self.transcript.scroll_relative(y=step * (self.transcript.size.height - 1), animate=False)

    def action_escape(self) -> None:
        if self.focused is not self.composer:
            self.set_focus(self.composer)
        elif self.occupied:
            self.session.cancel()

    def action_interrupt(self) -> None:
        if text := self.get_selected_text() or self.composer.selected_text:
            self.app.copy_to_clipboard(text)
            self.clear_selection()
            self.composer.move_cursor(self.composer.cursor_location)
        elif self.occupied:
            self.session.cancel()
        elif self.composer.text:
            self.composer.put_aside()
        elif self._warned:
            self.app.exit()
        else:
            self._warned = True

    def action_command(self, name: str, argument: str = "", typed: str = "") -> None:
        try:
            known = next((each for each in COMMANDS if each.name == name), None)
            if known is None or (argument and not known.takes):
                problem = f"/{name} takes nothing after it" if known else f"There is no /{name}"
                raise UsageError("bad_usage", f"{problem}. See /help. Put a space first to send it as text.")
            self._command(name, argument)
        except VerilaneError as error:
            self.report(error)
            self.composer.give_back(typed)

    def _command(self, name: str, argument: str) -> None:
        session, app = self.session, self.app
        match name:
            case "help":
                app.push_screen(Page(session, "help", help_page()))
            case "quit":
                app.exit()
            case "diff":
                app.push_screen(Review(session, _bundle_of(session.last)))
            case "verdict":
                bundle = _bundle_of(session.judged)
                self.attempt(lambda: self._verdict(bundle))
            case "runtime":
                self._occupy(lambda: self._switch(argument))
            case "runs":
                self._occupy(self._past)
            case "compare":
                self._occupy(lambda: self._compare(argument))
            case "new":
                self._occupy(lambda: self._start_over(None))
            case "check":
                if not argument:
                    raise UsageError("bad_usage", "/check needs a command, as in /check make test.")
                self._occupy(lambda: self._check_with(argument))
            case "setup":
                self._occupy(self._set_up)

    async def _verdict(self, bundle: Path) -> None:
        note = await self.session.engine.read(lambda: verdict_page(bundle))
        self.app.push_screen(Page(self.session, f"verdict of {bundle.name}", note))

    async def _switch(self, name: str) -> None:
        picked = None if name else await self.app.push_screen_wait(RuntimePicker(self.session))
        if chosen := name or picked:
            try:
                await self.session.switch(chosen)
            except VerilaneError as error:
                if error.code != "no_checks" and not self.composer.text:
                    self.composer.give_back(f"/runtime {chosen}")
                raise
            self.session.say(f"{self.session.runtime} goes on from here, in the same workspace.")

    async def _check_with(self, command: str) -> None:
        await self.session.check_with(command)
        self.session.say(f"`{command}` judges each turn.")

    async def _set_up(self) -> None:
        if chosen := await self.app.push_screen_wait(Setup(self.session)):
            await self.session.switch(chosen)

    async def _compare(self, task: str) -> None:
        outcome = await self.app.push_screen_wait(Contest(self.session, task))
        if isinstance(outcome, Path):
            self.app.push_screen(Ranking(self.session, outcome))
        elif outcome:
            self.composer.give_back(f"/compare {outcome}")

    async def _past(self) -> None:
        if chosen := await self.app.push_screen_wait(RunPicker(self.session)):
            if record_kind(Path(chosen)) == "comparison":
                self.app.push_screen(Ranking(self.session, Path(chosen)))
            else:
                await self._start_over(Path(chosen))

    async def _start_over(self, resume: Path | None) -> None:
        session, before = self.session, self.session.last
        await session.start_over(resume)
        self.transcript.forget()
        if resume is None:
            session.say(_WELCOME)
        if before and before.changed_files and Path(before.run_dir) != resume:
            session.say(f"The conversation before this one is kept, as run {before.run_id}.")
