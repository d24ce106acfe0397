"""The first start: a runtime, its login or key, and the checks."""

from collections.abc import Awaitable, Callable

from textual.app import ComposeResult, SuspendNotSupported
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.widget import Widget
from textual.widgets import Input, OptionList
from textual.widgets.option_list import Option

from verilane.contracts.errors import VerilaneError
from verilane.contracts.request import NATIVE
from verilane.native.providers.endpoints import key_variable
from verilane.native.providers.login import keep_key, login_endpoint
from verilane.native.providers.vendors import Vendor, vendors
from verilane.runs.choice import list_runtimes
from verilane.runs.first_start import checks_here, mark_started, save_runtime, try_runtime
from verilane.runs.login import log_in
from verilane.runs.starter import write_starter
from verilane.tui.frame import Frame, Line
from verilane.tui.pickers import runtime_option
from verilane.tui.session import Session
from verilane.tui.sheet import text_of

_Step = Callable[[str], Awaitable[None]]
_ORIGINS = {"flag": "from --check", "project": "from verilane.yaml", "user": "from your config.yaml"}


def _choice(name: str, about: str = "", id: str = "") -> Option:
    return Option(text_of((f"{name:<17} ", "bold"), (about, "dim")), id or name)


class Setup(Frame[str | None]):
    """Gives the chosen runtime. Each step shows one question, and names the step that takes its answer."""

    DEFAULT_CSS = """
    Setup VerticalScroll { padding: 1 1 0 1; }
    Setup OptionList, Setup Input { margin: 1 0; }
    """
    BINDINGS = [Binding("escape", "leave"), Binding("ctrl+r", "begin")]

    def __init__(self, session: Session) -> None:
        super().__init__(session, "set-up")
        self._panel = VerticalScroll(can_focus=False)
        self._next: _Step | None = None
        self._runtime, self._saved = "", False
        self._vendors: dict[str, Vendor] = {}

    def body(self) -> ComposeResult:
        yield self._panel

    def keys(self) -> dict[str, str]:
        return {"Enter": "go on", "Ctrl+R": "from the start", "Esc": "skip (/setup comes back)"}

    def on_mount(self) -> None:
        mark_started()
        self.action_begin()

    def action_begin(self) -> None:
        self.workers.cancel_node(self)
        self.attempt(self._runtimes)

    def action_leave(self) -> None:
        self.dismiss(self._runtime if self._saved else None)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self._answer(event.option.id or "")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self._answer(event.value.strip())

    def _answer(self, value: str) -> None:
        async def take(step: _Step) -> None:
            try:
                await step(value)
            finally:
                self._next = self._next or step

        if step := self._next:
            self._next = None
            self.remark("")
            self.attempt(lambda: take(step))

    async def _ask(self, title: str, then: _Step, *widgets: Widget) -> None:
        await self._panel.remove_children()
        await self._panel.mount(Line((title, "bold")), *widgets)
        next(each for each in widgets if each.can_focus).focus(scroll_visible=False)
        self._next = then

    async def _runtimes(self) -> None:
        engine = self.session.engine
        self.remark("Looking for runtimes…", "dim")
        found = await engine.beside(lambda: list_runtimes(self.session.caller.environ))
        self._vendors = await engine.read(vendors)
        programs = [each for each in found.runtimes if each.variant_of is None]
        menu = OptionList(
            *(runtime_option(each) for each in programs if each.installed),
            _choice(NATIVE, "no CLI: a model, by an API key or on your own server"),
        )
        absent = [Line((f"{each.name:<18}{each.install}", "dim")) for each in programs if not each.installed]
        self.remark("")
        rest = [Line("Not installed:"), *absent] if absent else []
        await self._ask("1 of 3: Who should do the work?", self._chosen, menu, *rest)
        menu.action_first()

    async def _chosen(self, name: str) -> None:
        if name != NATIVE:
            self._runtime = name
            await self._offer_test()
            return
        environ = self.session.caller.environ
        menu = OptionList(
            *(
                _choice(each.name, f"{variable} is set" if (variable := key_variable(each, environ)) else "")
                for each in self._vendors.values()
            )
        )
        await self._ask("1 of 3: Which provider?", self._provider, menu)

    async def _provider(self, name: str) -> None:
        vendor, engine, environ = self._vendors[name], self.session.engine, self.session.caller.environ
        endpoint = await engine.read(lambda: login_endpoint(vendor, environ))

        async def key(text: str) -> None:
            if text:
                self.remark(f"Testing the key at {endpoint.url}…", "cyan")
                kept = await engine.beside(lambda: keep_key(endpoint, text, environ))
                said = f"The key could not be tested: {kept.untested}." if kept.untested else "The key works."
                self.remark(f"{said} Stored in {kept.place}.", "yellow" if kept.untested else "green")
            await self._ask(f"2 of 3: Which model of {name}?", model, Input(placeholder="the model's name"))

        async def model(text: str) -> None:
            if not text:
                raise VerilaneError("no_model", f"Type a model's name, as {name} spells it.")
            self._runtime = f"{NATIVE}:{name}/{text}"
            await self._offer_test()

        variable = key_variable(vendor, environ)
        about = (
            f"It is tested at once, and sent only to {endpoint.url}. Leave it empty if you need no new one."
        )
        lines = [Line(about), *([Line(f"{variable} is set, and outranks it.")] if variable else [])]
        await self._ask(f"2 of 3: Your key for {name}", key, *lines, Input(password=True))

    async def _offer_test(self) -> None:
        options = [_choice("Test it", "one short message, at your cost; none of your code", "test")]
        if not self._runtime.startswith(f"{NATIVE}:"):
            options.append(
                _choice("Log in", f"the login of {self._runtime} itself, and then that test", "login")
            )
        options.append(_choice("Go on untested", id="skip"))
        await self._ask(f"2 of 3: Does {self._runtime} answer?", self._tested, OptionList(*options))

    async def _tested(self, choice: str) -> None:
        session, runtime = self.session, self._runtime
        if choice == "login":
            self._log_in()
        if choice != "skip":
            self.remark(f"Asking {runtime}…", "cyan")
            if why := await session.engine.beside(
                lambda: try_runtime(runtime, session.options, session.caller)
            ):
                raise VerilaneError("no_answer", why)
        try:
            path = await session.engine.read(lambda: save_runtime(runtime))
            self.remark(f"{runtime} answers. " * (choice != "skip") + f"Saved in {path}.", "green")
        except VerilaneError as error:
            self.report(error)
        self._saved = True
        await self._checks()

    def _log_in(self) -> None:
        outcome: int | VerilaneError
        try:
            with self.app.suspend():
                # An exception must not pass through `suspend`, which would leave the screen off.
                try:
                    outcome = log_in(self._runtime, (), self.session.caller.environ, print)
                except VerilaneError as error:
                    outcome = error
        except SuspendNotSupported:
            outcome = VerilaneError("no_terminal", f"Run `verilane login {self._runtime}` in a terminal.")
        if isinstance(outcome, VerilaneError):
            raise outcome
        if outcome:
            raise VerilaneError("auth", f"The login of {self._runtime} ended with exit code {outcome}.")

    async def _checks(self) -> None:
        session = self.session
        steps = await session.engine.read(lambda: checks_here(session.caller.directory, session.options))
        lines = [
            Line("  ", (step.command, "cyan"), (f"  {_ORIGINS.get(step.origin, 'detected')}", "dim"))
            for step in steps
        ]
        title = "3 of 3: These checks judge every patch" if steps else "3 of 3: No check was found"
        if steps and steps[0].origin != "detected":
            await self._ask(title, self._finish, *lines, OptionList(_choice("Start", id="start")))
            return
        about = "Or type another check" if steps else "Type one that must pass, such as `make test`"
        hint = "Enter to use these" if steps else "a shell line"
        entry = Input(placeholder=hint)
        await self._ask(
            title, self._declare, *lines, entry, Line((f"{about}. It goes into verilane.yaml.", "dim"))
        )

    async def _declare(self, check: str) -> None:
        if check:
            path, _ = await self.session.engine.read(
                lambda: write_starter(self.session.caller.directory, [check])
            )
            self.session.say(f"Wrote {path}. Commit it.")
        self.action_leave()

    async def _finish(self, _: str) -> None:
        self.action_leave()
