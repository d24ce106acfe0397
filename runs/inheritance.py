"""Which of a bundle's stored settings hold when its patch is judged again. Anyone can write a bundle."""

from pathlib import PurePosixPath
from typing import Any

from verilane.contracts.config import Options, ProjectConfig, Settings
from verilane.contracts.errors import UsageError
from verilane.contracts.findings import Finding, Severity
from verilane.policy.paths import Globs
from verilane.policy.settings import load_project_config, load_user_config, merge_settings
from verilane.runs.history import StoredRun, is_own
from verilane.runs.plan import Site, hidden_folder
from verilane.workspace.store import Base

_NEVER = {"sandbox": "--sandbox", "services": "--service", "check_env": "--check-env"}
# These read the user's files, get the network, forgive a failure, or take more of the machine.
_IF_OWN = {
    "setup": "--setup",
    "carry": "carry:",
    "junit": "junit:",
    "hidden_tests": "--hidden-tests",
    "allow_preexisting": "--allow-preexisting",
    "retry_flaky": "--retry-flaky",
    "timeout": "--timeout",
    "memory_limit": "--memory-limit",
    "process_limit": "--process-limit",
    "output_limit": "--output-limit",
    "disk_limit": "--disk-limit",
}


def inherited(run: StoredRun, site: Site, base: Base, flags: Options) -> tuple[Settings, list[Finding]]:
    """The settings, and findings on what was left behind."""
    stored, own = run.request.settings, is_own(run.path)
    # The uncommitted work in a stranger's base is the stranger's too.
    project = load_project_config(site.store, base if own else site.store.base_on(base.head, None))
    fresh = merge_settings(flags, project, load_user_config(), site.source.prefix)
    taken: dict[str, Any] = {
        name: getattr(stored, name) for name in _IF_OWN if own and getattr(flags, name) is None
    }
    if flags.checks is None:
        # A stranger's `true` must not stand in for the repository's own checks.
        ours = [] if own or not project.checks else fresh.checks
        known = {(step.command, step.cwd) for step in ours}
        taken["checks"] = [*ours, *(step for step in stored.checks if (step.command, step.cwd) not in known)]
    if flags.allow is None and (own or not fresh.allow):
        taken["allow"] = stored.allow
    taken["deny"] = [*stored.deny, *(glob for glob in fresh.deny if not own or glob in (flags.deny or ()))]
    settings = fresh.model_copy(update={**taken, "baseline_cache": False})
    _require_sound(run, settings)
    if settings.hidden_tests:
        settings = settings.model_copy(update={"hidden_tests": str(hidden_folder(site, base, settings))})
    return settings, _left_behind(stored, settings, flags)


def brought_up_to_date(stored: Settings, site: Site, then: Base, now: Base) -> Settings:
    """With what has changed in `verilane.yaml` between two bases. The run's flags and bans still hold."""
    before, present = (load_project_config(site.store, base) for base in (then, now))
    changed = [name for name in ProjectConfig.model_fields if getattr(before, name) != getattr(present, name)]
    if not changed:
        return stored
    user = load_user_config()
    was, fresh = (merge_settings(Options(), each, user, site.source.prefix) for each in (before, present))
    taken: dict[str, Any] = {}
    for name in changed:
        own, value = getattr(stored, name), getattr(fresh, name)
        if name in ("deny", "forbid"):
            taken[name] = list(dict.fromkeys([*own, *value]))
        elif name == "checks":  # Detected ones give way to declared ones.
            taken[name] = value if value and all(step.origin != "flag" for step in own) else own
        elif own == getattr(was, name) and name not in (stored.flagged or ()):
            taken[name] = value
    return stored.model_copy(update=taken)


def _require_sound(run: StoredRun, settings: Settings) -> None:
    if not settings.checks:
        raise UsageError("no_checks", f'{run.path} names no check. Pass --check "COMMAND".')
    for step in (*settings.checks, *settings.setup):
        folder = PurePosixPath(step.cwd)
        if folder.is_absolute() or ".." in folder.parts or "\0" in step.cwd + step.command:
            raise UsageError("bundle_damaged", f"{run.path} has a command that cannot run in the repository.")
    Globs(settings.allow)
    Globs(settings.deny)


def _left_behind(stored: Settings, settings: Settings, flags: Options) -> list[Finding]:
    dropped = [
        flag
        for name, flag in (_NEVER | _IF_OWN).items()
        if getattr(stored, name) not in (getattr(Settings(), name), getattr(settings, name))
        and getattr(flags, name) is None
    ]
    findings = []
    if dropped:
        message = f"Not taken from the bundle: {', '.join(dropped)}. Give again those that you want."
        findings.append(Finding(code="settings_not_taken", severity=Severity.NOTE, message=message))
    if stored.hidden_tests and not settings.hidden_tests:
        message = "The stored run had hidden tests, and this one has none. Name them with --hidden-tests."
        findings.append(Finding(code="hidden_tests_not_run", severity=Severity.REVIEW, message=message))
    return findings
