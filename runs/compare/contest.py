"""Run the candidates side by side, cross-examine them, and name the winner."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import anyio

from verilane.contracts.comparison import Candidate, Comparison, CrossCell
from verilane.contracts.config import Options
from verilane.contracts.errors import VerilaneError
from verilane.contracts.events import Event
from verilane.contracts.findings import Severity
from verilane.contracts.verdicts import Verdict
from verilane.policy.secrets import Secrets
from verilane.policy.settings import check_variables
from verilane.runs.choice import require_rules_to_hold
from verilane.runs.compare.entrant import Entrant
from verilane.runs.compare.gaps import gaps_between
from verilane.runs.compare.lineup import Entry, Terms, line_up
from verilane.runs.compare.matrix import Hearing
from verilane.runs.compare.ranking import Score, explain, in_the_field, rank
from verilane.runs.compare.record import new_comparison, save_comparison
from verilane.runs.compare.sharing import Commons, Rivals
from verilane.runs.personal import COMPARED
from verilane.runs.plan import Caller, Site, annex, new_request, open_site, settle
from verilane.runs.redaction import redacted
from verilane.runs.run import Run
from verilane.runs.rungs import credentials, with_models_resolved
from verilane.runs.source_check import check_source
from verilane.runtimes.state import state_folders
from verilane.workspace.invariant import fingerprint
from verilane.workspace.layered import damage
from verilane.workspace.names import some


class Audience:
    """Hears how a comparison is going. Candidates are named by their labels."""

    def filed(self, comparison_id: str) -> None: ...

    def lined_up(self, labels: Sequence[str]) -> None: ...

    def heard(self, label: str, event: Event) -> None: ...

    def finished(self, candidate: Candidate) -> None: ...

    def examining(self, done: int, total: int) -> None: ...


async def compare(
    text: str, terms: Terms, options: Options, caller: Caller, audience: Audience | None = None
) -> Comparison:
    entries = await line_up(text, terms, options, caller.environ)
    with open_site(caller.directory) as site, ExitStack() as stack:
        sites = {entry: stack.enter_context(annex(site)) for entry in entries}
        return await _Contest(site, sites, terms, options, caller, audience or Audience()).hold()


class _Contest:
    def __init__(
        self,
        site: Site,
        sites: dict[Entry, Site],
        terms: Terms,
        options: Options,
        caller: Caller,
        audience: Audience,
    ) -> None:
        self._site, self._sites, self._terms, self._caller = site, sites, terms, caller
        self._audience, self._entries, self._began = audience, list(sites), time.monotonic()
        self._jobs = min(terms.jobs or len(sites), len(sites))
        self._base = site.store.snapshot()
        settings, self._settings_notes = settle(site, self._base, options)
        for entry in sites:
            require_rules_to_hold(entry.task, settings)
        self._settings = settings = with_models_resolved(settings, caller.environ)
        # Each run knows every key, so that one judgment holds for all, and no log shows another's key.
        self._keys = {
            name: value
            for entry in sites
            for name, value in credentials(entry.task, settings, caller.environ, roles=COMPARED.roles).items()
        }
        variables = check_variables(settings.check_env, caller.environ)
        self._secrets = Secrets([*variables.items(), *self._keys.items()])
        self._commons = Commons()
        for runtime in (cli for entry in sites for cli in entry.clis):
            self._commons.mark(runtime, caller.environ)
        self._entrants: list[Entrant] = []
        self._scores: dict[str, Score] = {}
        self._matrix: list[CrossCell] = []
        self._notes: list[str] = []
        self._refusal: VerilaneError | None = None
        self._spoilt = False
        self._record = new_comparison(self._entries[0].task.text, str(site.source.root), self._base.commit)

    async def hold(self) -> Comparison:
        self._save("running")
        self._audience.filed(self._record.comparison_id)
        self._audience.lined_up([entry.label for entry in self._entries])
        state = "cancelled"
        try:
            with self._caller.stop or anyio.CancelScope():
                await self._race()
                self._notes += self._shared_blame()
                await self._cross_examine()
                state = "finished"
        finally:
            self._save(state)
        if self._refusal and not self._entrants:
            raise self._refusal
        return self._record

    async def _race(self) -> None:
        waiting = iter(self._entries)

        async def work() -> None:
            for entry in waiting:
                await anyio.lowlevel.checkpoint()
                if await self._enter(entry) is Verdict.VERIFIED and self._terms.first:
                    group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            for _ in range(self._jobs):
                group.start_soon(work)

    async def _enter(self, entry: Entry) -> Verdict | None:
        if hazard := self._hazard(entry):
            self._notes.append(f"{entry.label} was not started, because {hazard}.")
            return None
        try:
            entrant = self._new_entrant(entry)
        except VerilaneError as error:
            self._refusal = error
            self._notes.append(f"{entry.label} was not started. {error.message}")
            return None
        self._entrants.append(entrant)
        try:
            await entrant.compete(self._settings_notes)
        finally:
            judgment = self._commons.judgments.get(entrant.run.candidate.tree)
            self._scores[entrant.run_id] = score = entrant.score(self._entries.index(entry), judgment)
            self._notes += entrant.remarks
            self._audience.finished(score.candidate)
            with suppress(OSError):
                self._save("running")
        return score.candidate.verdict

    def _hazard(self, entry: Entry) -> str | None:
        """What an earlier candidate has left behind that this one would run, or be blamed for."""
        found = {each.code for score in self._scores.values() for each in score.candidate.findings}
        if "source_changed" in found:
            return "your repository was changed during the comparison"
        for cli in entry.clis:
            tampered = self._commons.tampered.intersection(state_folders(cli, self._caller.environ))
            if tampered and (changed := self._commons.marks[cli.name]()):
                return f"the settings of {cli.name} were changed during the comparison: {some(changed)}"
        return None

    def _shared_blame(self) -> list[str]:
        rows = [score.candidate for score in self._scores.values()]
        blamed = {
            reason: [row.label for row in rows if row.terminal_reason == reason]
            for reason in ("agent_settings_changed", "source_changed")
        }
        return [
            f"{some(labels)} all ended {reason}. They worked at once, so one may be to blame for all. "
            "--jobs 1 tells them apart."
            for reason, labels in blamed.items()
            if len(labels) > 1 and self._jobs > 1
        ]

    def _new_entrant(self, entry: Entry) -> Entrant:
        others = [each for each in self._entries if each is not entry]
        environ, settings, site = self._caller.environ, self._settings, self._sites[entry]

        def gaps(backend: str) -> list[str]:
            at_once = self._jobs > 1
            return list(
                gaps_between(
                    entry, others, backend=backend, at_once=at_once, settings=settings, environ=environ
                )
            )

        def observe(event: Event) -> None:
            rivals.heard(event)
            self._audience.heard(entry.label, event)

        hidden = [site.store.directory, *(self._sites[each].work_dir for each in others)]
        rivals = Rivals(self._commons, hidden, gaps)
        request = new_request(site, self._base, settings, entry.task)
        request = request.model_copy(update={"group": self._record.comparison_id})
        caller = replace(self._caller, observe=observe, stop=None)
        run = Run(site, self._base, request, caller, credentials=self._keys, company=rivals)
        return Entrant(entry, run, rivals)

    async def _cross_examine(self) -> None:
        parties = {each.run_id: each.party for each in self._entrants if each.party}
        verified = any(each.candidate.verdict is Verdict.VERIFIED for each in self._scores.values())
        if self._terms.first and verified:
            self._notes.append("--first stopped at the first verified patch, so none was cross-examined.")
        elif len(parties) > 1 and not any(each.tests for each in parties.values()):
            self._notes.append("No candidate brought a test that passes, so none was cross-examined.")
        elif len(parties) > 1:
            site = replace(self._site, before=fingerprint(self._site.source))
            logs = Path(self._record.comparison_dir, "logs")
            try:
                hearing = Hearing(parties, self._commons, site.work_dir, logs, self._jobs)
                self._matrix = await hearing.hold(self._audience.examining)
            finally:
                if spoilt := damage(site.store):
                    self._notes.append(spoilt.message)
                found = check_source(site, next(iter(parties.values())).job.backend)
                if paths := [each.path or "." for each in found if each.severity is Severity.REJECT]:
                    self._spoilt = True
                    self._notes.append(f"Look at these before you run anything: {some(paths)}.")

    def _save(self, state: str) -> None:
        ranked = rank(in_the_field(list(self._scores.values()), self._matrix))
        criterion, why = explain(ranked, self._matrix)
        if self._spoilt:
            criterion = None
            why = "Your repository changed during cross-examination, and a test may have done it."
        elif state == "running":
            criterion, why = None, "The comparison has not finished."
        elif state == "cancelled" and criterion:
            why = f"The comparison was stopped before its end. So far: {why}"
        started = {each.entry for each in self._entrants}
        facts = {
            "state": state,
            "seconds": round(time.monotonic() - self._began, 3),
            "candidates": [score.candidate for score in ranked],
            "not_started": [entry.label for entry in self._entries if entry not in started],
            "matrix": self._matrix,
            "winner": ranked[0].candidate.run_id if criterion else None,
            "decided_by": criterion,
            "why": why,
            "notes": self._notes,
        }
        self._record = redacted(Comparison.model_validate({**dict(self._record), **facts}), self._secrets)
        save_comparison(self._record)
