"""`forbid` rules, as far as they reach an external CLI: its requests for permission, and its patch.

What no rule forbids is left to the headless policy. So `permit` has nothing to add, and the native
lane's floor does not apply: the sandbox is the boundary.
"""

import os
import posixpath
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from verilane.contracts.approvals import Effect, Permission
from verilane.contracts.findings import Finding, Severity
from verilane.host.overlays import on_host, real_path
from verilane.policy.permission_rules import Rule
from verilane.policy.permissions import possible_folders
from verilane.policy.shell import UNKNOWN, Script, Segment, UnclearError
from verilane.policy.wrappers import unfold

SHELL_TOOLS = {"shell", "bash", "execute"}


class CliRules:
    def __init__(self, forbid: Sequence[str], *, tree: Path, root: Path) -> None:
        """The copy is at `tree`, and the CLI sees it at `root`."""
        self._rules = [Rule(line) for line in forbid]
        self._tree, self._root = real_path(tree), root

    def briefing(self) -> str:
        """A section for the prompt, since some agents end their turn at the first refusal."""
        rules = ", ".join(f"`{rule.line}`" for rule in self._rules)
        return (
            f"# Forbidden\nDo not read, modify or execute what these rules name: {rules}.\n"
            "Keep shell lines plain. One is refused if its words do not show what it runs, as with "
            "functions, `case`, `[[ ]]`, arithmetic and unquoted here-documents."
        )

    def refusal(self, permission: Permission) -> str | None:
        """Why the request must be refused, if it must."""
        if permission.effect != "execute":
            return next(self._files(permission.effect, permission.paths or [""]), None)
        try:
            script = unfold(_as_written(permission))
        except UnclearError as error:
            if permission.tool.lower() in SHELL_TOOLS:
                return f"the command cannot be judged: {error}"
            script = Script([Segment(tuple(permission.summary.split()))])  # An address, or plain words.
        return next(self._commands(script), None)

    def plainly(self, permission: Permission) -> Permission:
        """For a hook, which cannot see the copy: the command as written, and paths from the root."""
        paths = [name for path in permission.paths for name in [*self._names(path)] or [path]]
        plain = {"summary": _as_written(permission), "paths": list(dict.fromkeys(paths))}
        return Permission.model_validate(dict(permission) | plain)

    def findings(self, changed: Iterable[str]) -> Iterator[Finding]:
        """A command can edit a file without naming it, so `modify` rules are held against the patch too."""
        for path in changed:
            if rule := next((rule for rule in self._rules if rule.covers("modify", path)), None):
                message = f"Changing this path is forbidden by the rule `{rule.line}`."
                yield Finding(code="path_denied", severity=Severity.REJECT, path=path, message=message)

    def _commands(self, script: Script) -> Iterator[str]:
        for segment in script.segments or [Segment(())]:
            for rule in self._rules:
                if rule.may_match(segment):
                    yield f"`{segment}` is forbidden by the rule `{rule.line}`"
        named: list[tuple[Effect, str]] = [*script.redirects]
        if any(rule.effect == "read" and rule.pattern for rule in self._rules):
            named += [
                ("read", word.rpartition("=")[2]) for each in script.segments for word in each.words[1:]
            ]
        folders = possible_folders(script)
        for effect, name in dict.fromkeys(named):
            paths = (posixpath.join(folder, name).replace(UNKNOWN, "*") for folder in folders)
            yield from self._files(effect, [path for path in paths if not path.startswith("/dev/")])

    def _files(self, effect: Effect, paths: Sequence[str]) -> Iterator[str]:
        for rule in (rule for rule in self._rules if rule.effect == effect):
            for path in paths:
                if not rule.pattern or any(rule.covers(effect, name) for name in self._names(path)):
                    yield f"{path.removeprefix('./') or effect} is forbidden by the rule `{rule.line}`"

    def _names(self, path: str) -> Iterator[str]:
        """From the copy's root: the path as it is spelled, and where its links lead."""
        if "\0" not in path and (spelled := self._inside(os.path.normpath(self._root / path))):
            yield spelled
        if real := self.locate(path):
            yield real

    def locate(self, path: str) -> str | None:
        """Where the path leads, from the copy's root. None if that is not in the copy."""
        with suppress(ValueError):
            given = self._root / path
            here = self._tree / given.relative_to(self._root) if given.is_relative_to(self._root) else given
            return self._inside(str(on_host(real_path(here))))
        return None

    def _inside(self, path: str) -> str | None:
        for top in (on_host(self._tree), self._root):
            if top in Path(path).parents:
                return Path(path).relative_to(top).as_posix()
        return None


def shell_line(permission: Permission) -> str | None:
    """None if the request is for another tool than a shell."""
    return _as_written(permission) if permission.tool.lower() in SHELL_TOOLS else None


def _as_written(permission: Permission) -> str:
    """Codex shows the shell that it puts around every line, which a rule on `bash` does not mean."""
    if permission.tool == "shell":
        with suppress(ValueError):
            match shlex.split(permission.summary):
                case [shell, "-c" | "-lc", line] if posixpath.basename(shell) in ("sh", "bash", "zsh"):
                    return line
    return permission.summary
