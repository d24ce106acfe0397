"""Try everything that a run depends on, in the way a run does, and name a remedy for each fault."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import anyio

from verilane.contracts.config import Options, ProjectConfig, UserConfig
from verilane.contracts.errors import UsageError, VerilaneError
from verilane.contracts.findings import Severity
from verilane.contracts.health import Diagnosis, DoctorReport, ProbeReport, RuntimeProbe, RuntimeStatus
from verilane.contracts.matrix import Runtime
from verilane.contracts.request import NATIVE
from verilane.contracts.sandbox import SandboxChoice
from verilane.host.backends import select_backend
from verilane.host.places import config_dir
from verilane.policy.settings import (
    PROJECT_FILE,
    check_variables,
    load_project_config,
    load_user_config,
    merge_settings,
    passed_variables,
)
from verilane.runs.bundle import runs_dir
from verilane.runs.plan import Caller, open_site
from verilane.runs.rungs import choose_rungs, with_models_resolved
from verilane.runs.staffing import user_roles
from verilane.runtimes.installed import locate
from verilane.runtimes.probe import probe
from verilane.runtimes.registry import all_runtimes, find_runtime, load_matrix
from verilane.runtimes.survey import survey
from verilane.verify.detect import detect_checks
from verilane.workspace.git import Git

_Status = Literal["ok", "warning", "fault"]

_OLDEST_GIT = (2, 34)
_LITTLE_ROOM = 500_000_000
_SANDBOXES: Sequence[SandboxChoice] = ("seatbelt",) if sys.platform == "darwin" else ("bwrap", "landlock")


async def examine(flags: Options, caller: Caller) -> DoctorReport:
    """One fault never hides another, except that a repository cannot be read without git."""
    configured = _Configured(UserConfig(), list(load_matrix().runtimes))
    config = await _user_config(configured, caller.environ)
    user = configured.user
    choice = flags.sandbox or user.sandbox or "auto"
    git = _git()
    folders = [
        _folder("state", runs_dir, "XDG_STATE_HOME"),
        _folder("temp", tempfile.gettempdir, "TMPDIR"),
    ]
    checks = [git, *await _sandboxes(choice), config]
    if git.status != "fault":
        checks += _project(caller.directory, user if config.status == "ok" else UserConfig())
    checks += folders
    try:
        statuses = await survey(
            configured.runtimes, caller.environ, sandbox=choice, pass_env=user.pass_env or (), fresh=True
        )
        checks += _runtimes(statuses, configured.defaults)
    except (OSError, VerilaneError) as error:
        detail = f"The runtimes could not be asked: {error}"
        checks.append(_found("runtime", "fault", detail, "Mend the faults above, and run this again."))
    return DoctorReport(ok=all(check.status != "fault" for check in checks), checks=checks)


async def probe_runtimes(
    names: Sequence[str], flags: Options, caller: Caller, done: Callable[[RuntimeProbe], None]
) -> ProbeReport:
    """Probe these runtimes, or all that are installed. `done` gets each result when it is ready."""
    user = load_user_config()
    if flags.sandbox == "none":
        raise UsageError("bad_usage", "A probe needs a sandbox: that is what keeps a CLI from your login.")
    if NATIVE in names:
        raise UsageError("bad_usage", f"{NATIVE} is part of Verilane, so it has no binary to probe.")
    runtimes = [find_runtime(name) for name in dict.fromkeys(names)]
    runtimes = runtimes or [runtime for runtime in all_runtimes() if locate(runtime, caller.environ)]
    if not runtimes:
        raise UsageError("no_runtime", "No coding CLI is on PATH. `verilane runtimes` says how to get one.")
    choice = flags.sandbox or user.sandbox or "auto"
    backend = await select_backend("auto" if choice == "none" else choice)
    results: dict[str, RuntimeProbe] = {}
    cores = anyio.Semaphore(min(os.cpu_count() or 1, 4))

    async def one(runtime: Runtime) -> None:
        async with cores:
            results[runtime.name] = await probe(runtime, backend, caller.environ, user.harmless_events or ())
        done(results[runtime.name])

    async with anyio.create_task_group() as group:
        for runtime in runtimes:
            group.start_soon(one, runtime)
    probes = [results[runtime.name] for runtime in runtimes]
    driven = (all if names else any)(each.sandbox for each in probes)
    broken = any(proof.status == "broken" for each in probes for proof in each.proofs)
    return ProbeReport(ok=driven and not broken, probes=probes)


def _found(
    subject: str, status: _Status, detail: str, remedy: str | None = None, name: str | None = None
) -> Diagnosis:
    return Diagnosis(subject=subject, name=name, status=status, detail=detail, remedy=remedy)


def _split(message: str, otherwise: str) -> tuple[str, str]:
    """Our errors give a cause in their first sentence, and a remedy in the rest."""
    cause, _, remedy = message.partition(". ")
    return (f"{cause}.", remedy) if remedy else (message, otherwise)


def _git() -> Diagnosis:
    remedy = f"Install git {'.'.join(map(str, _OLDEST_GIT))} or newer, and put it on PATH."
    try:
        said = Git.as_user(Path("/"))("version").decode(errors="replace").strip()
    except VerilaneError as error:
        if error.code == "git_missing":
            return _found("git", "fault", "git cannot be started.", remedy)
        return _found("git", "fault", error.message, "See that `git version` works; check your git config.")
    if tuple(map(int, re.findall(r"\d+", said)[:2])) < _OLDEST_GIT:
        return _found("git", "fault", f"{said} is too old.", remedy)
    return _found("git", "ok", said)


async def _sandboxes(choice: SandboxChoice) -> list[Diagnosis]:
    names = list(dict.fromkeys([*_SANDBOXES, *([] if choice in ("auto", "none") else [choice])]))
    proven, causes = {}, {}
    for name in names:
        try:
            proven[name] = (await select_backend(name)).report
        except VerilaneError as error:
            own = re.search(rf"^ +{name}: (.*)\n", error.message, re.MULTILINE | re.DOTALL)
            causes[name] = " ".join((own[1] if own else error.message).split())
    used = next(iter(proven), None) if choice == "auto" else choice
    checks = []
    for name in names:
        if report := proven.get(name):
            detail = f"Proven{f' ({report.version})' if report.version else ''}."
            if name == used:
                detail = "\n".join([f"{detail} Runs use it.", *(f"Gap: {gap}" for gap in report.gaps)])
            checks.append(_found("sandbox", "ok", detail, name=name))
            continue
        cause, remedy = _split(causes[name], "Use another sandbox, or another machine.")
        if name == used and proven:
            remedy += f" Or choose {next(iter(proven))}, which works."
        checks.append(_found("sandbox", "fault" if used in (name, None) else "warning", cause, remedy, name))
    if choice == "none":
        detail = "The sandbox is turned off, so no run can end verified."
        checks.append(
            _found("sandbox", "warning", detail, "Drop `sandbox: none` from your settings.", "none")
        )
    return checks


@dataclass
class _Configured:
    """The user's settings, as far as they can be read."""

    user: UserConfig
    runtimes: list[Runtime]
    defaults: Sequence[str] = ()


async def _user_config(found: _Configured, environ: Mapping[str, str]) -> Diagnosis:
    path = config_dir() / "config.yaml"
    try:
        found.user = user = load_user_config()
        found.runtimes = all_runtimes()
        with_models_resolved(merge_settings(Options(), ProjectConfig(), user, "."), environ)
        check_variables(user.check_env or (), environ)
        for entry in user.pass_env or ():
            target = entry.rpartition(":")[0]
            passed_variables([entry], target, environ)
            if target not in ("", NATIVE):
                find_runtime(target)
        if user.runtime:
            found.defaults = [rung.runtime for rung in await choose_rungs(Options(), None, environ)]
        user_roles(environ)
    except VerilaneError as error:
        return _found("user_config", "fault", error.message, f"Correct {path}.")
    if os.path.exists(path):
        return _found("user_config", "ok", str(path))
    if os.path.exists(misnamed := path.with_suffix(".yml")):
        return _found("user_config", "warning", f"{misnamed} is not read.", f"Rename it to {path.name}.")
    return _found("user_config", "ok", f"There is no {path}. The defaults apply.")


def _project(directory: Path, user: UserConfig) -> list[Diagnosis]:
    try:
        with open_site(directory) as site:
            base, source = site.store.snapshot(), site.source
            project = load_project_config(site.store, base)
            steps = merge_settings(Options(), project, user, source.prefix).checks
            detected = [] if steps else detect_checks(site.store, base, source.prefix)
            in_base = site.store.read(base.tree, PROJECT_FILE) is not None
    except OSError as error:
        return [_found("project", "fault", str(error), "Make that place readable and writable.")]
    except VerilaneError as error:
        if error.code in ("bad_config", "bad_encoding", "bad_glob"):
            return [_found("project", "fault", error.message, f"Correct {PROJECT_FILE}.")]
        elsewhere = error.code == "not_a_repository" and directory.is_dir()
        cause, remedy = _split(error.message, "Mend the repository, and run this again.")
        return [_found("project", "warning" if elsewhere else "fault", cause, remedy)]
    if commands := ", ".join(f"`{step.command}`" for step in steps or detected):
        checks = [_found("project", "ok", f"{source.root}: {'checks' if steps else 'detected'} {commands}")]
    else:
        detail = f"{source.root} declares no check, and none of the usual ones was found."
        checks = [_found("project", "warning", detail, 'Run `verilane init --check "COMMAND"`.')]
    if not in_base and os.path.lexists(source.root / PROJECT_FILE):
        detail = f"git ignores {PROJECT_FILE}, so it is not read."
        checks.append(
            _found("project", "warning", detail, f"Run `git add -f {PROJECT_FILE}`, and commit it.")
        )
    for finding in base.findings:
        cause, remedy = _split(finding.message, "Mend it if your checks depend on it.")
        status: _Status = "warning" if finding.severity in (Severity.NOTE, Severity.REVIEW) else "fault"
        checks.append(
            _found("project", status, f"{finding.path}: {cause}" if finding.path else cause, remedy)
        )
    return checks


def _folder(subject: str, find: Callable[[], Path | str], variable: str) -> Diagnosis:
    folder = None
    try:
        folder = Path(find())
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"verilane")
        free = shutil.disk_usage(folder).free
    except OSError as error:
        detail = f"Cannot write to {folder or 'any usual folder'}: {error.strerror}."
        return _found(subject, "fault", detail, f"Make it writable, or set {variable} to a folder that is.")
    if free < _LITTLE_ROOM:
        detail = f"{folder} has only {free // 10**6} MB free."
        return _found(subject, "warning", detail, f"Free some space, or point {variable} at another disk.")
    return _found(subject, "ok", str(folder))


def _runtimes(statuses: Sequence[RuntimeStatus], defaults: Sequence[str]) -> Iterator[Diagnosis]:
    shown = [each for each in statuses if each.name in defaults or (each.installed and not each.variant_of)]
    if not shown and not defaults:
        detail = "No coding CLI is on PATH. `gate` and `-r native` need none."
        yield _found("runtime", "warning", detail, "Install one: `verilane runtimes` lists the commands.")
    for status in shown:
        yield _runtime(status)


def _runtime(status: RuntimeStatus) -> Diagnosis:
    name = status.name
    install = f" with `{status.install}`" if status.install else ""
    if not status.installed:
        detail = f"Your `runtime:` names it, and `{status.executable}` is not on PATH."
        return _found("runtime", "fault", detail, f"Install it{install}, or change `runtime:`.", name)
    if status.problem:
        remedy = f"See that what {status.path} needs is on PATH, or install it again{install}."
        return _found("runtime", "fault", status.problem, remedy, name)
    facts, remedies = [f"{status.version or 'Version unknown'}, at {status.path}."], []
    if status.tested is False:
        facts.append(f"Untested (tested: {', '.join(status.tested_versions)}).")
        remedies.append(f"Run `verilane doctor --probe {name}`.")
    if status.login.state == "missing":
        facts.append("It reports no login.")
        remedies.append(status.login.advice)
    return _found(
        "runtime", "warning" if remedies else "ok", " ".join(facts), " ".join(remedies) or None, name
    )
