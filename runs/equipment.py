"""The skills and hooks of one turn, in either lane, and what the user must hear about them."""

from collections.abc import Iterator
from pathlib import Path

from verilane.contracts.events import AgentNotice
from verilane.contracts.findings import Finding
from verilane.contracts.matrix import Runtime
from verilane.contracts.request import NATIVE
from verilane.host.files import remove_tree
from verilane.host.sandbox import Sandbox
from verilane.policy.addons.addon import skill_file
from verilane.policy.addons.gathering import gather, trusted_folders
from verilane.policy.addons.hooks import Hooks
from verilane.runs.personal import personal
from verilane.runs.run import Run
from verilane.runtimes.state import state_folders
from verilane.workspace.names import some
from verilane.workspace.store import note

_HEAD = "# Skills\nThese hold instructions for certain kinds of work."
_NATIVE = "When one fits the task, load it with `read_skill` before you begin."
_CLI = (
    "When one fits the task, read its file before you begin, with the shell if a file tool refuses. "
    "Paths in a skill start at its folder, which is read-only and no part of the repository."
)


class Equipment:
    def __init__(self, run: Run, sandbox: Sandbox, runtime: Runtime | None) -> None:
        """`runtime` is None for the native lane. Blocking."""
        self._run, self._sandbox, self._runtime = run, sandbox, runtime
        self._folder = sandbox.scratch / "skills"
        found = gather((run.site.store, run.base))
        if not (own := personal(run.request)).addons:
            found = [each for each in found if each.kind == "hook" and (own.hooks or not each.in_repository)]
        self._found = found
        self.shown = trusted_folders(sandbox.tree, found) if runtime else []
        """Where a CLI may find skills by itself."""
        self.skills = {
            self._folder / each.name: each for each in found if each.skill and each.state == "active"
        }
        """By the folder where the agent can read each."""
        self._hooks = [each for each in found if each.guards]
        self.hooks: Hooks | None = None
        if self._hooks and not (runtime and runtime.capabilities.approvals == "no"):
            name, writable = NATIVE, list[Path]()
            if runtime:
                name, writable = runtime.name, state_folders(runtime, sandbox.environ)
            self.hooks = Hooks(self._hooks, name, sandbox, run.request.settings, run.secrets, writable)
        self._lend_skills()

    @property
    def sections(self) -> list[str]:
        """For the prompt: names and descriptions, and nothing of a skill's body."""
        rows = []
        for folder, addon in self.skills.items():
            assert addon.skill and addon.content
            file = f" ({folder}/{skill_file(addon.content)})" if self._runtime else ""
            rows.append(f"- {addon.name}{file}: {addon.skill.description}")
        head = f"{_HEAD} {_CLI if self._runtime else _NATIVE}"
        return [self._run.secrets.redact("\n".join([head, *rows]))] if rows else []

    def announce(self) -> None:
        """Before the turn, while stopping it still saves its cost."""
        run, notes = self._run, list(self._notes())
        for label, addons in (("Skills", list(self.skills.values())), ("Hooks", self._hooks)):
            if named := [
                f"{a.name}@{a.content.digest[:8]}" for a in addons if a.content and a.state == "active"
            ]:
                run.emit(AgentNotice(text=f"{label}: {', '.join(named)}."))
        for finding in notes:
            run.emit(AgentNotice(text=finding.message))
        run.report(notes)

    def _lend_skills(self) -> None:
        remove_tree(self._folder)
        for folder, addon in list(self.skills.items()):
            assert addon.content
            try:
                addon.content.write(folder)
            except OSError as error:
                del self.skills[folder]
                self._found.append(addon.failing(f"it cannot be copied: {error.strerror}"))
        if self.skills:
            self._sandbox.lend(self._folder)

    def _notes(self) -> Iterator[Finding]:
        for kind in ("hook", "skill"):
            if waiting := [
                each for each in self._found if each.awaits_trust and each.kind == kind and not each.guards
            ]:
                names = some({each.name for each in waiting})
                how = "Run `verilane trust` to read the content and trust it."
                yield note("not_trusted", f"Not trusted, so not run: the {kind} {names}. {how}")
        for addon in self._found:
            if addon.guards and addon.state != "active":
                yield note("hook_broken", f"The {addon.title} denies every call: {addon.fault}.")
            elif addon.state == "broken" or (addon.kind == "hook" and addon.state == "unused"):
                yield note(f"{addon.kind}_broken", f"The {addon.title} was left out: {addon.problem}.")
        if self._hooks:
            yield from self._gaps(some({each.name for each in self._hooks}))

    def _gaps(self, names: str) -> Iterator[Finding]:
        if self._runtime and not self.hooks:
            why = f"{self._runtime.name} never asks for permission"
            yield note("hooks_unbound", f"No hook binds this attempt ({names}): {why}.")
        elif self._runtime:
            yield note(
                "hooks_partial",
                f"Hooks ({names}) bind only what {self._runtime.name} asks about. "
                "It may read files, and run commands that it deems safe, without asking.",
            )
        if self.hooks and self._sandbox.backend.report.backend == "none":
            yield note("hooks_partial", f"Without a sandbox, a command can tamper with the hooks ({names}).")
