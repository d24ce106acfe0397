"""Whether a run's settings ask less of a patch, or give it more, than the ones that the user chose."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from verilane.contracts.config import ProjectConfig, Settings, Step


def _same_steps(ours: Sequence[Step], theirs: Sequence[Step]) -> bool:
    return [(each.command, each.cwd) for each in ours] == [(each.command, each.cwd) for each in theirs]


def _denies_as_much(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """The last glob that matches decides, so a further `!` lifts those before it."""
    if not any(glob.startswith("!") for glob in theirs):
        return {glob for glob in ours if not glob.startswith("!")} <= set(theirs)
    unmet = list(ours)
    for glob in reversed(theirs):
        if unmet and glob == unmet[-1]:
            unmet.pop()
        elif unmet and glob.startswith("!"):
            return False
    return not unmet


_Holds = Callable[[Any, Any], bool]
_OF_AGENTS: dict[str, _Holds] = {
    "permit": lambda ours, theirs: set(theirs) <= set(ours),
    "forbid": lambda ours, theirs: set(ours) <= set(theirs),
    "pass_env": lambda ours, theirs: set(theirs) <= set(ours),
    "reviewer": lambda ours, theirs: bool(theirs or not ours),  # A run stores an alias resolved.
    "guest": operator.le,
}
_OF_THE_JUDGE: dict[str, _Holds] = {
    **{
        name: operator.eq
        for name in (*ProjectConfig.model_fields, "hidden_tests", "sandbox", "services", "check_env")
        if name in Settings.model_fields and name not in _OF_AGENTS
    },
    "checks": _same_steps,
    "setup": _same_steps,
    "deny": _denies_as_much,
}
"""A shorter `timeout` is no stricter: it ends the base's run before the tests that a patch loses."""


def laxer(ours: Settings, theirs: Settings, *, agent: bool) -> list[str]:
    """The names of those in which `theirs` may be the laxer. `agent`: whether the run has one."""
    rules = _OF_THE_JUDGE | (_OF_AGENTS if agent else {})
    return [name for name, holds in rules.items() if not holds(getattr(ours, name), getattr(theirs, name))]
