"""A comparison on this machine, whose candidates share its sandbox, baseline and CLIs."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from verilane.contracts.events import Emit
from verilane.policy.secrets import Secrets
from verilane.policy.settings import check_variables
from verilane.runs.choice import require_rules_to_hold
from verilane.runs.compare.entrant import Entrant, Field
from verilane.runs.compare.lineup import Entry
from verilane.runs.compare.matrix import cross_examine
from verilane.runs.compare.ring import Minutes, Progress, Showing, Stage
from verilane.runs.compare.sharing import Commons
from verilane.runs.personal import COMPARED
from verilane.runs.plan import annex
from verilane.runs.rungs import credentials
from verilane.runtimes.state import state_folders
from verilane.verify.cross_tests import Party
from verilane.workspace.names import some


class HomeRing:
    def __init__(self, stage: Stage, stack: ExitStack) -> None:
        self._stage, settings, environ = stage, stage.settings, stage.caller.environ
        self._sites = {entry: stack.enter_context(annex(stage.site)) for entry in stage.entries}
        for entry in stage.entries:
            require_rules_to_hold(entry.task, settings)
        # Each run knows every key, so that one judgment holds for all, and no log shows another's key.
        self._keys = {
            name: value
            for entry in stage.entries
            for name, value in credentials(entry.task, settings, environ, roles=COMPARED.roles).items()
        }
        self.secrets = Secrets([*check_variables(settings.check_env, environ).items(), *self._keys.items()])
        self._commons = Commons()
        for runtime in (cli for entry in stage.entries for cli in entry.clis):
            self._commons.mark(runtime, environ)
        self._found: set[str] = set()
        self._parties: dict[str, Party] = {}

    def hazard(self, entry: Entry) -> str | None:
        if "source_changed" in self._found:
            return "your repository was changed during the comparison"
        for cli in entry.clis:
            tampered = self._commons.tampered.intersection(state_folders(cli, self._stage.caller.environ))
            if tampered and (changed := self._commons.marks[cli.name]()):
                return f"the settings of {cli.name} were changed during the comparison: {some(changed)}"
        return None

    async def compete(
        self, entry: Entry, group: str, observe: Emit, ended: Callable[[Showing], None]
    ) -> None:
        stage = self._stage
        others = [each for each in stage.entries if each is not entry]
        hidden = [stage.site.store.directory, *(self._sites[each].work_dir for each in others)]
        field = Field(others, stage.jobs > 1, self._commons, hidden, self._keys)
        caller = replace(stage.caller, observe=observe, stop=None)
        entrant = Entrant(entry, field, self._sites[entry], stage.base, stage.request(entry, group), caller)
        try:
            await entrant.compete(stage.notes)
        finally:
            showing = entrant.showing(stage.entries.index(entry))
            self._found.update(each.code for each in showing.score.candidate.findings)
            if entrant.party:
                self._parties[entrant.run_id] = entrant.party
            ended(showing)

    async def examine(self, runs: Sequence[str], logs: Path, progress: Progress, minutes: Minutes) -> None:
        parties, stage = {run: self._parties[run] for run in runs}, self._stage
        await cross_examine(stage.site, parties, self._commons, logs, stage.jobs, progress, minutes)
