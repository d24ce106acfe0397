"""Start the app, and leave in good order."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from textual import on
from textual.app import App
from textual.message import Message

from verilane.contracts.config import Options
from verilane.display.summary import listed
from verilane.display.text import one_line, plain
from verilane.tui.conversation import Conversation
from verilane.tui.frame import Frame
from verilane.tui.session import Session

_FRAME_SECONDS = 1 / 30


class _Changed(Message):
    pass


class Verilane(App[None]):
    ENABLE_COMMAND_PALETTE = False
    TITLE = "verilane"
    CSS = "* { scrollbar-size-vertical: 1; }"

    def __init__(
        self,
        task: str | None,
        options: Options,
        directory: Path,
        model: str | None = None,
        resume: Path | None = None,
    ) -> None:
        super().__init__()
        self.session = Session(options, directory, model, resume)
        self.main = Conversation(self.session, task, may_set_up=not (options.runtime or resume))
        self._due = False

    def on_mount(self) -> None:
        self.session.changed = self._changed
        self.push_screen(self.main)
        if not self.is_headless:
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, self.exit, None, 128 + number)

    def _changed(self) -> None:
        """From either thread. However many events come, the screen is drawn once a frame."""
        if not self._due:
            self._due = True
            self.post_message(_Changed())

    @on(_Changed)
    def _schedule(self) -> None:
        self.set_timer(_FRAME_SECONDS, self._draw)

    def _draw(self) -> None:
        self._due = False
        self.session.catch_up()
        if self.screen_stack and isinstance(self.screen, Frame) and self.screen.is_mounted:
            self.screen.sync()

    def parting_words(self) -> list[str]:
        session, lines = self.session, []
        if unsent := "\n\n".join(filter(None, [*session.waiting, self.main.composer.text.strip()])):
            lines += ["Not sent:", *(f"  | {line}" for line in plain(unsent).split("\n"))]
        if (last := session.last) and (judged := session.judged):
            name, changed = last.run_id, one_line(listed(last.changed_files))
            lines.append(
                f"Run {name}: {judged.verdict}"
                + " on your changed files" * (judged is not last)
                + ", applied" * session.applied
                + f". Changed: {changed or 'nothing'}"
            )
            if changed and not session.applied:
                lines.append(f"  verilane diff {name}     prints the patch")
                if judged.verdict == "verified":
                    lines.append(f"  verilane apply {name}    takes it")
            lines.append(f"  verilane --resume {name} goes on with the conversation")
        return lines


def run_app(
    task: str | None, options: Options, directory: Path, model: str | None = None, resume: Path | None = None
) -> int:
    """0 when the user leaves, whatever the last verdict: a script wants `-p`."""
    app = Verilane(task, options, directory, model, resume)

    def hung_up(number: int, frame: object) -> None:
        """Textual cannot leave without its terminal: it waits for a writer that has died."""
        signal.signal(number, signal.SIG_IGN)
        try:
            app.session.close()
        finally:
            os._exit(128 + number)

    signal.signal(signal.SIGHUP, hung_up)
    try:
        app.run()
    finally:
        # The terminal may be gone, and the work must be kept all the same.
        if app.session.at_work:
            with suppress(OSError):
                print("Stopping the agent, and keeping its work…", file=sys.stderr, flush=True)
        try:
            app.session.close()
        finally:
            with suppress(OSError):
                for line in app.parting_words():
                    print(line, flush=True)
    return app.return_code or 0
