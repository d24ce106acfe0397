"""The rows that time `--help`, `gate` and `run` beside the plain way."""

import shlex
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.cost.lab import Argv, BenchError, Lab, Sample, Timed, tool
from benchmarks.cost.projects import CHECK, Project, git, many_files, real_suite, three_tests
from benchmarks.cost.row import Row, Sides

AGENT = "qwen"  # Not Gemini CLI, which acpx starts twice, to ask for its version.
TASK = "Fix the failing test."
WORKTREE = "`git worktree add`, apply, check, remove"


def verified(timed: Timed, project: Project, *, cached: bool | None) -> Sample:
    result = timed.json
    timed.require(timed.exit_code == 0 and result["verdict"] == "verified", "the verdict `verified`")
    (check,) = result["checks"]
    timed.require(check["tests_passed"] >= project.passing, f"{project.passing} tests to pass")
    timed.require(check["canary"] == "caught", "the canary to be caught")
    return timed.require(cached in (None, check["baseline_cached"]), f"baseline_cached to be {cached}")


def _passed(timed: Timed, project: Project) -> Sample:
    summary = f"\n{project.passing} passed"
    return timed.require(timed.exit_code == 0 and summary in timed.stdout, f"{project.passing} tests to pass")


def gate(lab: Lab, project: Project, *, cached: bool | None, env: Mapping[str, str] = {}) -> Sample:
    argv = [*lab.verilane, "gate", "--patch", project.patch(), "--check", CHECK, "--json"]
    return verified(lab.time(argv, project.root, env), project, cached=cached)


def _worktree(lab: Lab, project: Project) -> Sample:
    script = f"""git worktree add --quiet --detach "$1"
    (cd "$1" && git apply "$2" && {CHECK})
    git worktree remove --force "$1" """
    argv = ["sh", "-ec", script, "sh", lab.folder / "tmp/worktree", project.patch()]
    return _passed(lab.time(argv, project.root), project)


def _help(lab: Lab) -> Sides:
    def ours() -> Sample:
        timed = lab.time([*lab.verilane, "--help"], lab.folder)
        return timed.require(timed.exit_code == 0 and " gate " in timed.stdout, "the list of commands")

    def bare() -> Sample:
        timed = lab.time([lab.python, "-c", ""], lab.folder)
        return timed.require(timed.exit_code == 0, "Python to start")

    return Sides(ours, bare)


def _warm_gate(make: Callable[[Lab], Project], lab: Lab) -> Sides:
    project = make(lab)
    gate(lab, project, cached=None)
    return Sides(partial(gate, lab, project, cached=True), partial(_worktree, lab, project))


def _cold_gate(make: Callable[[Lab], Project], lab: Lab) -> Sides:
    project = make(lab)
    gate(lab, three_tests(lab), cached=None)  # Python's own compiling is part of the install.

    def ours() -> Sample:
        empty = lab.folder / "cold"
        env = {"XDG_CACHE_HOME": f"{empty}/cache", "XDG_STATE_HOME": f"{empty}/state"}
        sample = gate(lab, project, cached=False, env=env)
        shutil.rmtree(empty)
        return sample

    return Sides(ours, partial(_worktree, lab, project))


def _acp(lab: Lab) -> Sides:
    """Both sides start the same agent with the same arguments and variables, offline, on a new commit."""
    from support.offline import NoNamespaceError, offline
    from support.real_cli import RealCli, run_here
    from verilane.runtimes.scripted import Say, Shell

    acpx, project = tool("acpx"), three_tests(lab, "acp")
    tool(AGENT)
    cli = RealCli(AGENT, lab.folder)
    runtime, scripted = cli.runtime, cli.runtime.scripted
    path = lab.environment(project.root / ".venv/bin", cli.bin, tool("node").parent)["PATH"]
    fix = f"sed 's/{project.old}/{project.new}/' {project.path} > fixed && mv fixed {project.path}"
    script = [Shell(fix), Say("Fixed.")]

    def with_model(argv: Argv, cwd: Path, env: Mapping[str, str]) -> Any:
        cli.env = {**env, "PATH": path}
        try:
            return offline(run_here, cli, script, argv, cwd)[0]
        except NoNamespaceError as error:
            raise BenchError(f"A real agent runs only offline, which needs {error}") from None

    def ours() -> Sample:
        project.move_on(lab)
        argv = [*lab.verilane, "run", TASK, "-r", AGENT, "-m", scripted.model, "--check", CHECK, "--json"]
        argv += [word for name in scripted.env for word in ("--pass-env", name)]
        return verified(lab.time(argv, project.root, run=with_model), project, cached=False)

    def plain() -> Sample:
        agent = shlex.join([runtime.executable, *runtime.args, f"{runtime.acp.model_flag}={scripted.model}"])
        line = shlex.join([str(acpx), "--approve-all", "--agent", agent, "exec", TASK])
        timed = lab.time(["sh", "-c", f"{line} && {CHECK}"], project.root, runtime.set_variables, with_model)
        git(lab, project.root, "checkout", "--", project.path)
        git(lab, project.root, "clean", "-dfx", "--exclude=/.venv")
        return _passed(timed, project)

    return Sides(ours, plain)


_large = partial(many_files, count=50_000)
GOALS = [
    Row("help", "`verilane --help`", '`python -c ""`', 10, 21, _help),
    Row("gate", "`gate`, three tests, baseline cached", WORKTREE, 2.5, 7, partial(_warm_gate, three_tests)),
    Row(
        "suite", "`gate`, a real suite, baseline cached", "the same", 1.2, 5, partial(_warm_gate, real_suite)
    ),
    Row("large", "`gate`, 50,000 files, warm", "the same", 0.4, 3, partial(_warm_gate, _large)),
    Row("acp", "`run` on an ACP agent, a new base", "`acpx exec`, then the check", 1.0, 5, _acp),
]
COLD = [
    Row(f"cold-{name}", f"`gate`, {work}, nothing cached", WORKTREE, None, rounds, prepare, warm=False)
    for name, work, rounds, prepare in (
        ("gate", "three tests", 3, partial(_cold_gate, three_tests)),
        ("suite", "a real suite", 1, partial(_cold_gate, real_suite)),
        ("large", "50,000 files", 1, partial(_cold_gate, _large)),
    )
]
