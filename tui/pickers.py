"""Choose a runtime, or a past run."""

from pathlib import Path

from textual.app import ComposeResult
from textual.binding import Binding
from textual.widgets import Input, OptionList
from textual.widgets.option_list import Option

from verilane.contracts.health import RuntimeStatus
from verilane.display.live_result import VERDICT_STYLES
from verilane.display.text import one_line
from verilane.host.places import state_dir
from verilane.policy.settings import load_user_config
from verilane.runs.choice import list_runtimes
from verilane.runs.history import record_kind
from verilane.runs.listing import Filter, Row, list_runs
from verilane.runs.shelves import repository_around, runs_dir
from verilane.tui.frame import Frame, Line
from verilane.tui.session import Session
from verilane.tui.sheet import text_of

_LOGINS = {"stored": "logged in", "passed": "key passed", "missing": "not logged in", "unknown": ""}
_MAX_RUNS = 200


def runtime_option(status: RuntimeStatus) -> Option:
    about = f"{status.version or '':<12}{_LOGINS[status.login.state]}" if status.usable else status.problem
    return Option(
        text_of((f"{status.name:<18}", "bold"), (about or "", "dim")), status.name, not status.usable
    )


class Picker(Frame[str | None]):
    """A list under an input box. The arrows move in the list while typing goes on."""

    DEFAULT_CSS = """
    Picker > Line { padding: 0 1; }
    Picker OptionList { height: 1fr; max-height: 100%; border: none; background: $background;
                        text-wrap: nowrap; text-overflow: ellipsis; }
    """
    BINDINGS = [Binding("escape", "dismiss"), Binding("up", "move(-1)"), Binding("down", "move(1)")]

    def __init__(self, session: Session, heading: str, about: str, placeholder: str) -> None:
        super().__init__(session, heading)
        self._about, self.entry, self.choices = Line(about), Input(placeholder=placeholder), OptionList()
        self.choices.can_focus = False

    def body(self) -> ComposeResult:
        yield from (self._about, self.entry, self.choices)

    def keys(self) -> dict[str, str]:
        return {"↑↓": "move", "Enter": "choose", "Esc": "back"}

    def offer(self, options: list[Option]) -> None:
        self.choices.set_options(options)
        self.choices.action_first()

    def action_move(self, step: int) -> None:
        (self.choices.action_cursor_down if step > 0 else self.choices.action_cursor_up)()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(event.option.id)


class RuntimePicker(Picker):
    def __init__(self, session: Session) -> None:
        about = "Who goes on with the work? The workspace stays as it is."
        super().__init__(
            session, "runtime", about, "Choose below, or type NAME[:MODEL], such as native:PROVIDER/MODEL"
        )

    def on_mount(self) -> None:
        self.attempt(self._load)

    async def _load(self) -> None:
        engine = self.session.engine
        self.remark("Looking for runtimes…", "dim")
        found = await engine.beside(lambda: list_runtimes(self.session.caller.environ))
        aliases = (await engine.read(load_user_config)).models or {}
        options = {each.name: runtime_option(each) for each in found.runtimes if each.installed}
        others = {f"native:@{name.lstrip('@')}": model for name, model in aliases.items()}
        for name, about in ({found.default: "your default"} | others if found.default else others).items():
            options.setdefault(name, Option(text_of((f"{name:<17} ", "bold"), (about, "dim")), name))
        self.offer(list(options.values()))
        self.remark("" if options else "No coding CLI is installed. /setup says how to get one.", "dim")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.value.strip():
            self.dismiss(event.value.strip())
        else:
            self.choices.action_select()


class RunPicker(Picker):
    """Gives the folder of a run or of a comparison."""

    def __init__(self, session: Session) -> None:
        about = "Resume a run of this repository, or open a comparison."
        super().__init__(session, "past runs", about, "type to filter")
        self._found: list[Option] = []

    def on_mount(self) -> None:
        self.attempt(self._load)

    async def _load(self) -> None:
        self._found = await self.session.engine.read(lambda: _past(self.session.caller.directory))
        self.on_input_changed()

    def on_input_changed(self) -> None:
        wanted = self.entry.value.casefold()
        self.offer([each for each in self._found if wanted in f"{each.prompt}".casefold()])
        self.remark("" if self.choices.option_count else "There is no such run here.", "dim")

    def on_input_submitted(self) -> None:
        self.choices.action_select()


def _past(directory: Path) -> list[Option]:
    rows, _ = list_runs(Filter(source=repository_around(directory)), _MAX_RUNS)
    options: dict[Path, Option] = {}
    for row in rows:
        whole = state_dir() / "comparisons" / (row["group"] or "-")
        if record_kind(whole) == "comparison":
            options.setdefault(whole, _run_option(row, whole, "comparison", ""))
        elif row["task"] and not row["group"]:
            folder = runs_dir() / row["run_id"]
            options[folder] = _run_option(row, folder, row["verdict"] or row["state"], row["runtime"] or "")
    return list(options.values())


def _run_option(row: Row, folder: Path, state: str, runtime: str) -> Option:
    when = row["started_at"][5:16].replace("T", " ")
    style = next((style for verdict, style in VERDICT_STYLES.items() if verdict == state), "yellow")
    task = " ".join((row["task"] or "").split())
    spans = (f"{when}Z  ", "dim"), (f"{state:<13}", style), (f"{one_line(runtime, 10):<11}", "cyan"), task
    return Option(text_of(*spans), str(folder))
