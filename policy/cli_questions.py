"""Which of a CLI's requests go to a user who is there to ask. `forbid` has been applied before."""

from collections.abc import Sequence
from contextlib import suppress

from verilane.contracts.approvals import Permission
from verilane.contracts.config import Settings
from verilane.policy.cli_rules import CliRules, shell_line
from verilane.policy.permissions import Decision, Permissions, ruinous, strictest
from verilane.policy.secrets import why_unshowable
from verilane.policy.shell import UnclearError
from verilane.policy.wrappers import unfold

_ASK = Decision(False, "no rule permits it", open=True)


class CliQuestions:
    """As in the native lane: work on the copy's files, declared checks and `permit` need no question."""

    def __init__(self, settings: Settings, environments: Sequence[str], rules: CliRules) -> None:
        self._checks = {step.command.strip() for step in settings.checks}
        self._permissions, self._rules = Permissions(settings, environments), rules

    def decide(self, permission: Permission) -> Decision:
        decision = self._by_the_rules(permission)
        texts = [permission.summary, permission.cwd or ""]
        texts += [text for each in permission.arguments for text in (each.name, each.value)]
        if decision.open and (reason := next(filter(None, map(why_unshowable, texts)), None)):
            return Decision(False, reason)
        return decision

    def _by_the_rules(self, permission: Permission) -> Decision:
        if permission.effect == "execute":
            line = shell_line(permission)
            return _ASK if line is None else self._command(line)
        return strictest([self._file(permission, path) for path in permission.paths] or [_ASK])

    def _file(self, permission: Permission, path: str) -> Decision:
        if not path.startswith("~") and (found := self._rules.locate(path)) is not None:
            return self._permissions.file(permission.effect, found)
        return _ASK if permission.effect == "read" else Decision(False, f"{path} is outside the workspace")

    def _command(self, line: str) -> Decision:
        if line.strip() in self._checks:
            return Decision(True, "declared checks are allowed by default")
        with suppress(UnclearError):
            if never := next(filter(ruinous, unfold(line).segments), None):
                return Decision(False, f"`{never}` is never allowed")
        # A CLI cannot be taught to keep its lines plain, so what no rule can judge is for the user to read.
        decision = self._permissions.command(line, self._rules.locate)
        return decision if decision.allowed else _ASK
