"""A patch to read, approve and apply, and its verdict in full."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from textual import events

from verilane.contracts.result import RunResult
from verilane.contracts.verdicts import Verdict
from verilane.display.live_result import VERDICT_STYLES
from verilane.display.patch import print_patch
from verilane.display.summary import print_applied, print_finding, print_result
from verilane.runs.apply import may_apply
from verilane.runs.approval import accepted, approve_run
from verilane.runs.history import open_run
from verilane.runs.redaction import printable_patch
from verilane.tui.frame import Page
from verilane.tui.projection import Note
from verilane.tui.session import Session
from verilane.tui.sheet import Sheet


def verdict_page(bundle: Path) -> Note:
    run, sheet = open_run(bundle), Sheet()
    print_result(sheet, run.result, run.verification)
    return sheet.note()


class Review(Page):
    """Of the conversation's last turn, or of any stored run."""

    def __init__(self, session: Session, bundle: Path) -> None:
        super().__init__(session, f"patch of {bundle.name}")
        self._bundle = bundle
        self._result: RunResult | None = None
        self._asked: Callable[[], Awaitable[None]] | None = None
        self._acting = False

    def about_conversation(self) -> bool:
        return self.session.is_last(self._bundle)

    def keys(self) -> dict[str, str]:
        if self.session.busy and self._acting:
            return {"Esc": "cancel"}
        keys = {"Esc": "back", "n p": "next, previous file"}
        if self._result and may_apply(self._result):
            keys["a"] = "apply"
        elif (
            self._result and self._result.verdict is Verdict.NEEDS_REVIEW and accepted(self._result.findings)
        ):
            keys["v"] = "vouch for the findings"
        return keys

    def on_mount(self) -> None:
        self.attempt(self._load)

    def on_key(self, event: events.Key) -> None:
        """Two keys, so that words typed ahead change no file."""
        asked, self._asked = self._asked, None
        if self._acting:
            event.stop()
            if event.key in ("escape", "ctrl+c"):
                self.session.cancel()
        elif asked:
            self.remark("")
            event.stop()
            if event.key == "y":
                self._acting = True
                self.attempt(lambda: self._act(asked))
        elif event.key in ("a", "v") and self.session.busy:
            self.remark("The agent is still at work. Wait for its verdict, or cancel the turn.", "yellow")
        elif event.key == "a" and self._result:
            self._asked = self._apply
            self.remark("Apply this patch to your working tree? y to apply", "bold yellow")
        elif event.key == "v" and self._result:
            self._asked = self._approve
            self.remark("Accept the review findings, under your name? y to approve", "bold yellow")
        elif event.key in ("n", "p"):
            self._to_file(1 if event.key == "n" else -1)

    def _to_file(self, step: int) -> None:
        starts = [index for index, line in enumerate(self.paper.lines) if line.plain.startswith("diff --git")]
        if beyond := [index for index in starts[::step] if (index - self.paper.scroll_y) * step > 0]:
            self.paper.scroll_to(y=beyond[0], animate=False)

    async def _act(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        finally:
            self._acting = False

    async def _load(self) -> None:
        def read() -> tuple[RunResult, Note, int]:
            run, sheet = open_run(self._bundle), Sheet()
            result, patch = run.result, printable_patch(run, self.session.caller.environ)
            shown = (self.about_conversation() and self.session.judged) or result
            colour = VERDICT_STYLES.get(shown.verdict, "yellow")
            again = ", as judged again on your files" * (shown.run_id != result.run_id)
            sheet.line(
                (f" {shown.verdict} ", f"bold reverse {colour}"), f" by {result.runtime or 'a patch'}{again}"
            )
            for finding in shown.findings:
                if finding.severity != "note":
                    print_finding(sheet, finding)
            if patch != run.patch():
                sheet.line(("Secrets are redacted.", "yellow"))
            sheet.line()
            prose = len(sheet.lines)
            print_patch(sheet, patch.decode("utf-8", "backslashreplace") or "There is no change.")
            return result, sheet.note(), prose

        self._result, note, prose = await self.session.engine.read(read)
        self.paper.show(note, exact_from=prose)

    async def _approve(self) -> None:
        session = self.session
        result = await session.engine.read(
            lambda: approve_run(open_run(self._bundle), session.caller.environ)
        )
        if self.about_conversation():
            session.last = result
        session.say(f"You approved run {result.run_id}, which is {result.verdict}.")
        await self._load()

    async def _apply(self) -> None:
        session, sheet = self.session, Sheet()
        self.remark("Applying. If your files have changed meanwhile, the checks run again first.", "cyan")
        applied = await session.apply(self._bundle)
        print_applied(sheet, applied)
        if applied.recheck and applied.status == "not_verified":
            for finding in applied.recheck.findings:
                print_finding(sheet, finding)
        session.add(sheet.note())
        while len(self.app.screen_stack) > 2:
            self.app.pop_screen()
