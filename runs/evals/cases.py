"""Make a task ready to run: its repository, its hidden tests, its solution and its settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from verilane.contracts.config import Options, Settings
from verilane.contracts.errors import UsageError
from verilane.contracts.findings import Finding
from verilane.contracts.suite import SuiteTask
from verilane.host.files import remove_tree
from verilane.policy.classes import is_always_sealed, protected_by
from verilane.policy.settings import check_variables
from verilane.runs.evals.leaks import installed_answer
from verilane.runs.evals.suite import Files
from verilane.runs.evals.tasks import Spec, layered
from verilane.runs.plan import Site, open_site, settle
from verilane.runs.rungs import with_models_resolved
from verilane.workspace.copies import ignored_files
from verilane.workspace.git import Git
from verilane.workspace.intake import take_patch
from verilane.workspace.objects import EXECUTABLE, REGULAR
from verilane.workspace.store import Base, Candidate

# The same files always give the same commit.
_AUTHOR = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in {"NAME": "Verilane", "EMAIL": "verilane@example.invalid", "DATE": "@0 +0000"}.items()
}


@dataclass(frozen=True)
class Case:
    task: SuiteTask
    repository: Path
    commit: str
    settings: Settings
    notes: Sequence[Finding]
    hide: Sequence[Path]
    solution: bytes | None
    leak: Path | None
    """An installed file that holds the solution."""


def prepare(
    spec: Spec, folder: Path, flags: Options, hide: Sequence[Path], environ: Mapping[str, str], *, here: bool
) -> Case:
    """`folder` is the task's own, inside the eval's. It stays, since the task's runs refer to it.

    `here`: whether those runs are made on this machine.
    """
    task = spec.task
    repository = spec.repository or _new_repository(folder / "base" / "project", spec.files)
    with open_site(repository) as site:
        base = site.store.at(task.base or "HEAD")
        solution = _solution(site, base, spec)
        hidden = spec.hidden or (_tests_of(site, solution) if solution and task.solution_commit else {})
        _write(folder / "hidden", hidden)
        settings, notes = _settings(site, base, task, flags, folder / "hidden" if hidden else None)
        if here:
            check_variables(settings.check_env, environ)
        for path in (repository / name for name in ignored_files(site.store, settings.carry)):
            if any(map(path.is_relative_to, hide)):
                raise UsageError("answer_exposed", f"`carry` would show {path} to the agent. Narrow it.")
        leak = installed_answer(site, base, solution, settings.carry, environ) if solution and here else None
    settings, patch = with_models_resolved(settings, environ), solution.patch if solution else None
    return Case(task, repository, base.commit, settings, notes, hide, patch, leak)


def _settings(
    site: Site, base: Base, task: SuiteTask, flags: Options, hidden: Path | None
) -> tuple[Settings, list[Finding]]:
    values = {**layered(flags, task), "hidden_tests": hidden and str(hidden)}
    settings, notes = settle(site, base, flags.model_copy(update=values))
    # A command that the user typed may open a virtualenv that it names. A suite's may not.
    shared = {
        name: [step.model_copy(update={"origin": "project"}) for step in getattr(settings, name)]
        for name in ("checks", "setup")
        if getattr(flags, name) is None and getattr(task, name) is not None
    }
    return settings.model_copy(update={**shared, "hidden_tests": values["hidden_tests"]}), notes


def _solution(site: Site, base: Base, spec: Spec) -> Candidate | None:
    store = site.store
    if isinstance(spec.solution, bytes):
        return take_patch(store, base, spec.solution)
    if spec.solution:
        return store.between(base, store.edit(base.tree, spec.solution))
    if not spec.task.solution_commit:
        return None
    if not site.source.git("rev-list", "-1", spec.task.solution_commit, f"^{base.commit}", "--"):
        raise UsageError(
            "answer_exposed", "`solution_commit` is part of its base. Name the commit before it."
        )
    # What the commit did to CI or to agents' settings is no part of the task, and would need a review.
    old, new = store.files(base.tree), store.files(store.at(spec.task.solution_commit).tree)
    kept = {path: entry for path, entry in old.items() if protected_by(path)}
    return store.between(base, store.write_tree(kept | {p: e for p, e in new.items() if not protected_by(p)}))


def _tests_of(site: Site, solution: Candidate) -> Files:
    return {
        change.path: (change.new_mode, site.store.read(solution.tree, change.path) or b"")
        for change in solution.changes
        if change.new_mode and change.new_mode in REGULAR and is_always_sealed(change.path)
    }


def _write(folder: Path, files: Files) -> None:
    remove_tree(folder)
    for name, (mode, content) in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(0o755 if mode == EXECUTABLE else 0o644)


def _new_repository(root: Path, files: Files) -> Path:
    _write(root, files)
    git = Git.isolated(root / ".git").working_in(root).using(**_AUTHOR)
    git("init", "-q", "--template=", "--initial-branch=main")
    git("add", "--all", "--force")
    git("commit", "-qm", "Base")
    return root
