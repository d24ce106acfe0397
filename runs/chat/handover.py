"""What one turn hands to the next: the agent's memory and news, and what the verdict must still say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from verilane.contracts.agent import Outcome
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.request import ChatTurn, KeyHolders, Rung
from verilane.contracts.session import Standing
from verilane.native.continuing import continue_in
from verilane.policy import conversing
from verilane.policy.secrets import Secrets
from verilane.runs.chat.files import Moved
from verilane.runs.chat.past import Past
from verilane.runs.chat.reopening import was_continued
from verilane.runs.chat.settings import differ
from verilane.runs.ladder import STANDING_FILE
from verilane.runs.lanes import journal_folder
from verilane.runs.plan import Site
from verilane.runs.resume import START_FILE
from verilane.runs.run import Run
from verilane.runs.source_check import MODES_FILE, modes_changed_since
from verilane.workspace.names import some
from verilane.workspace.store import Candidate

SET_ASIDE_FILE = "state/set-aside.patch"

_IN_THE_BRIEFING = ("checks", "allow", "deny", "forbid")


@dataclass(frozen=True)
class Attachment:
    name: str
    text: str


class Handover:
    def __init__(self, site: Site, past: Past | None) -> None:
        self.before = past
        self.news: list[str] = []
        """What the agent has yet to hear."""
        self.moves: list[Moved] = []
        self._notes: list[Finding] = []
        """For the next turn's verdict."""
        self._diverged = bool(past and past.conversation and was_continued(past.path))
        if past:
            self.news = [*([] if past.request.turn else [conversing.USER_IS_HERE]), conversing.NEW_COPY]
            if past.result is None and (past.path / MODES_FILE).exists():
                self._notes += modes_changed_since(site, (past.path / MODES_FILE).read_bytes())

    def turn(
        self, work: Candidate, context: Sequence[Attachment], secrets: Secrets, spent: float
    ) -> ChatTurn:
        before = self.before
        for moved in self.moves:
            self.news += [conversing.user_edits(moved.paths)] if before and moved.paths else []
            self.news += [conversing.set_aside(moved.set_aside)] if moved.conflicts else []
        verdict = [before.verdict] if before and before.verdict and work.changes else []
        attached = conversing.attached([(each.name, secrets.redact(each.text)) for each in context])
        return ChatTurn(
            number=before.number + 1 if before else 1,
            before=before.exchanges if before else [],
            preface=[secrets.redact(each) for each in dict.fromkeys([*verdict, *self.news, *attached])],
            attachments=[secrets.redact(each.name) for each in context],
            spent_usd=spent,
            taints=self._taints(before, work) if before else [],
            key_holders=before.key_holders if before else KeyHolders(),
        )

    def begin(self, run: Run, rung: Rung, work: Candidate) -> Standing:
        """Put all that the turn builds on into its own bundle."""
        before, previous = self.before, None
        if before and before.rung == rung:
            if before.memory:
                continue_in(journal_folder(run.bundle.path, 0), before.memory, work.patch)
                previous = Outcome()
            elif not (
                self._diverged or differ(run.request.settings, before.request.settings, _IN_THE_BRIEFING)
            ):
                previous = before.conversation
        standing = Standing(previous=previous)
        run.bundle.write(START_FILE, work.patch)
        run.store(STANDING_FILE, standing)
        run.pick_up(standing, work)
        return standing

    def reports(self, run: Run, context: Sequence[Attachment]) -> list[Finding]:
        notes, self._notes = self._notes, []
        moves, self.moves = self.moves, []
        if conflicts := [path for moved in moves for path in moved.conflicts]:
            run.bundle.write(SET_ASIDE_FILE, b"".join(moved.set_aside for moved in moves))
            message = (
                f"You changed the same lines of {some(conflicts)} as the agent, and yours stay. The agent is "
                f"told. {run.bundle.path / SET_ASIDE_FILE} brings its version back."
            )
            notes.append(Finding(code="work_set_aside", severity=Severity.NOTE, message=message))
        return [*notes, *_cut_short(context)]

    def end(self, past: Past) -> None:
        self.before = past
        if past.heard:
            self.news, self._diverged = [], False

    def _taints(self, before: Past, work: Candidate) -> list[str]:
        """What an agent wrote to the user's files is in the base, so an empty patch does not clear that.

        The user does, by taking the patch of a turn that told them so and left their files alone.
        """
        if work.changes:
            return before.taints
        offered = before.result and before.result.changed_files and not before.changed_source
        taken = offered and not any(moved.conflicts for moved in self.moves)
        return [] if taken else [code for code in before.taints if code == "source_changed"]


def _cut_short(context: Sequence[Attachment]) -> Iterator[Finding]:
    share = conversing.attachment_share(len(context))
    if long := [each.name for each in context if len(each.text) > share]:
        message = f"The agent got only the start and the end of {some(long)}: {share:,} characters of each."
        yield Finding(code="attachment_cut", severity=Severity.NOTE, message=message)
