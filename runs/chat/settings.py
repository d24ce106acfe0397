"""A turn's settings: today's flags, then those of the run that was taken up, then the present files."""

from collections.abc import Mapping, Sequence
from typing import Any

from verilane.contracts.config import Options, Settings
from verilane.contracts.findings import Finding
from verilane.policy.settings import load_project_config, load_user_config, merge_settings
from verilane.runs.plan import Site, settle
from verilane.workspace.store import Base

_PERMITS = ("permit", "user_permit", "flag_permit")
_ADDING = ("deny", "forbid", "flagged", *_PERMITS)


def its_own_settings(site: Site, base: Base, stored: Settings) -> dict[str, Any]:
    """Those that the run had from its flags, and its bans. The rest follow the files that they came from."""
    flagged = set(_probably_flagged(site, base, stored) if stored.flagged is None else stored.flagged)
    flagged -= {"keep_workspace", "flagged", *_PERMITS}
    own = {name: value for name, value in stored if name in (*flagged, "deny", "forbid")}
    return own | dict.fromkeys(_PERMITS, stored.flag_permit) | {"flagged": sorted(flagged)}


def _probably_flagged(site: Site, base: Base, stored: Settings) -> list[str]:
    project = load_project_config(site.store, base)
    plain = merge_settings(Options(), project, load_user_config(), site.source.prefix)
    # No flag unsets a value, so one that is unset came from none.
    names = [name for name, value in stored if value not in (None, getattr(plain, name))]
    return [
        name for name in names if name != "checks" or any(step.origin == "flag" for step in stored.checks)
    ]


def settle_turn(
    site: Site, base: Base, flags: Options, own: Mapping[str, Any]
) -> tuple[Settings, list[Finding]]:
    kept = {name: value for name, value in own.items() if getattr(flags, name, None) is None}
    if "checks" in kept:
        flags = flags.model_copy(update={"checks": [step.command for step in kept["checks"]]})
    if "hidden_tests" in kept:  # As a flag, it is checked against the new base.
        flags = flags.model_copy(update={"hidden_tests": kept.pop("hidden_tests")})
    settings, notes = settle(site, base, flags)
    for name in own.keys() & _ADDING:
        kept[name] = list(dict.fromkeys([*own[name], *getattr(settings, name)]))
    return settings.model_copy(update=kept), notes


def differ(one: Settings, other: Settings, names: Sequence[str]) -> bool:
    return any(getattr(one, name) != getattr(other, name) for name in names)
