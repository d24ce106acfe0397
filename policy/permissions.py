"""What the native lane's model may do: the floor, then `forbid`, then `permit`, then the default."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from verilane.contracts.approvals import Effect
from verilane.contracts.config import Settings
from verilane.policy.paths import PathRules
from verilane.policy.permission_rules import Rule
from verilane.policy.shell import UNKNOWN, Script, Segment, UnclearError
from verilane.policy.wrappers import program_of, unfold
from verilane.workspace.names import forbidden, parents

_NEVER = re.compile(r"sudo|su|doas|pkexec|shutdown|reboot|halt|poweroff|u?mount|mkfs(\..*)?")
_VITAL = re.compile(rf"(/+|~\w*/?|(\.\./)*\.\./?|\.git/?){UNKNOWN}?")
_INERT = {"cd", "true", "false", ":"}
_DEVICES = {"/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"}
_MAX_FOLDERS = 64

Locate = Callable[[str], str | None]
"""Where a path leads once links are followed, from the copy's root. None if that is out of bounds."""


@dataclass(frozen=True)
class Decision:
    allowed: bool
    reason: str
    open: bool = False
    """No rule spoke, so a person may still say yes."""


def strictest(decisions: Iterable[Decision]) -> Decision:
    found = list(decisions)
    refusals = sorted((each for each in found if not each.allowed), key=lambda each: each.open)
    return refusals[0] if refusals else Decision(True, "; ".join(dict.fromkeys(e.reason for e in found)))


class Permissions:
    def __init__(
        self, settings: Settings, environments: Sequence[str] = (), *, confined: bool = True
    ) -> None:
        """Raises UsageError for a bad rule."""
        self._permit = [Rule(line) for line in settings.permit]
        self._users = [rule for rule in self._permit if rule.line in settings.user_permit]
        self._forbid = [Rule(line) for line in settings.forbid]
        self._paths = PathRules(settings.allow, settings.deny)
        self._environments = {name.lower() for name in environments}
        self._confined = confined

    def could_execute(self, *, asking: bool) -> bool:
        """Whether any command at all could be allowed."""
        barred = any(rule.effect == "execute" and rule.pattern in ("", "*") for rule in self._forbid)
        permitted = any(rule.effect == "execute" and not rule.names_tools for rule in self._permit)
        return self._confined and not barred and (asking or permitted)

    def server_tool(self, names: Sequence[str], effect: Effect) -> Decision:
        """An MCP tool, by each of its names. It acts beyond the copy, so a repository cannot permit it."""
        for allowed, verb, rules in ((False, "forbidden", self._forbid), (True, "permitted", self._users)):
            for rule in rules:
                if any(rule.covers_tool(effect, name) for name in names):
                    return Decision(allowed, f"{verb} by the rule `{rule.line}`")
        if effect == "read":
            return Decision(True, "it only reads, by the word of a server that the user trusts")
        return Decision(False, f"no rule permits `{names[0]}`", open=True)

    def file(self, effect: Effect, path: str, spelled: str | None = None) -> Decision:
        """`path` is resolved, and starts at the root. `spelled` is the link that led there, if one did."""
        if why := forbidden(path) or (effect == "modify" and self._unpatchable(path)):
            return Decision(False, f"{path} {why}")
        for name in (path, spelled or path):
            if rule := next((rule for rule in self._forbid if rule.covers(effect, name)), None):
                return Decision(False, f"{name} is forbidden by the rule `{rule.line}`")
        if rule := next((rule for rule in self._permit if rule.covers(effect, path)), None):
            return Decision(True, f"permitted by the rule `{rule.line}`")
        return Decision(
            True, f"{'reads' if effect == 'read' else 'edits'} in the copy are allowed by default"
        )

    def check(self, line: str) -> Decision:
        """The user wrote this line and the judge will run it, so only `forbid` can keep the model from it."""
        segments = [Segment(tuple(line.split()))]
        with suppress(UnclearError):
            segments = unfold(line).segments or segments
        refusals = filter(None, map(self._forbidden, segments))
        return next(refusals, Decision(True, "declared checks are allowed by default"))

    def command(self, line: str, locate: Locate) -> Decision:
        """For a shell line that starts in the copy's root. Every part of it has to be allowed."""
        if not self._confined:
            return Decision(False, "commands are never run without a sandbox")
        try:
            script = unfold(line)
        except UnclearError as error:
            return Decision(False, f"the command cannot be judged: {error}")
        floor = [Decision(False, f"`{each}` is never allowed") for each in script.segments if ruinous(each)]
        verdicts = list(filter(None, map(self._segment, script.segments)))
        # A line of nothing but `cd` or `> file` is still a shell, which somebody has to have allowed.
        verdicts = verdicts or [self._forbidden(Segment(())) or self._permitted(_first(script))]
        return strictest([*floor, *self._file_refusals(script, locate), *verdicts])

    def _unpatchable(self, path: str) -> str | None:
        if shared := self._environments.intersection(map(str.lower, (*parents(path), path))):
            return f"lies in the installed dependencies ({min(shared)}), which a patch cannot change"
        if re.search(r"(^|/)__pycache__(/|$)|\.py[co]$", path, re.IGNORECASE):
            return "is bytecode, which a patch may not hold"
        return self._paths.refusal(path)

    def _segment(self, segment: Segment) -> Decision | None:
        inert = segment.wraps or (segment.words and segment.words[0] in _INERT and not segment.assignments)
        return self._forbidden(segment) or (None if inert else self._permitted(segment))

    def _forbidden(self, segment: Segment) -> Decision | None:
        rule = next((rule for rule in self._forbid if rule.may_match(segment)), None)
        return Decision(False, f"`{segment}` is forbidden by the rule `{rule.line}`") if rule else None

    def _permitted(self, segment: Segment) -> Decision:
        if rule := next((rule for rule in self._permit if rule.surely_matches(segment)), None):
            return Decision(True, f"permitted by the rule `{rule.line}`")
        return Decision(False, f"no rule permits `{segment}`", open=True)

    def _file_refusals(self, script: Script, locate: Locate) -> Iterator[Decision]:
        folders = possible_folders(script)
        for effect, target in script.redirects:
            for path in (posixpath.join(each, target) for each in folders if target not in _DEVICES):
                if UNKNOWN in path:
                    yield Decision(False, "the file of a redirection in it is only known at run time")
                elif target.startswith("~") or (found := locate(path)) is None:
                    yield Decision(False, f"{target} is outside the workspace, or in .git")
                elif not (decision := self.file(effect, found)).allowed:
                    yield decision
        secret = [rule for rule in self._forbid if rule.effect == "read" and rule.pattern]
        words = dict.fromkeys(word for each in script.segments for word in each.words[1:] if secret)
        for word in (word.rpartition("=")[2] for word in words):
            for path in (posixpath.join(each, word).replace(UNKNOWN, "*") for each in folders):
                for rule in (rule for rule in secret if rule.covers("read", locate(path) or path)):
                    yield Decision(False, f"{path.removeprefix('./')} is forbidden by the rule `{rule.line}`")


def _first(script: Script) -> Segment:
    return next((each for each in script.segments if not each.wraps), Segment(()))


def ruinous(segment: Segment) -> bool:
    program = program_of(segment)
    if program == "rm":
        return any(_VITAL.fullmatch(posixpath.normpath(word)) for word in segment.words[1:])
    return _NEVER.fullmatch(program) is not None


def possible_folders(script: Script) -> list[str]:
    """Where the line may be standing. Any `cd` may fail, or happen in a subshell."""
    folders = ["."]
    for segment in script.segments:
        if program_of(segment) in ("cd", "pushd", "popd") or "-execdir" in segment.words:
            plain = len(segment.words) == 2 and not segment.words[1].startswith(("-", "+", "~"))
            if not plain or len(folders) > _MAX_FOLDERS:
                return [*folders, UNKNOWN]
            folders += [posixpath.join(each, segment.words[1]) for each in folders]
    return folders
