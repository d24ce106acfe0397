"""The runtimes that there are to choose from, and the one to use when the user names none."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from verilane.contracts.config import Options, Settings
from verilane.contracts.errors import UsageError
from verilane.contracts.health import RuntimeList, RuntimeStatus
from verilane.contracts.request import NATIVE, Task
from verilane.host.places import config_dir
from verilane.policy.settings import load_user_config
from verilane.runtimes.installed import locate
from verilane.runtimes.registry import all_runtimes, find_runtime, require
from verilane.runtimes.survey import survey, variant_of


async def list_runtimes(environ: Mapping[str, str], *, fresh: bool = False) -> RuntimeList:
    user = load_user_config()
    statuses = await survey(
        all_runtimes(), environ, sandbox=user.sandbox or "auto", pass_env=user.pass_env or (), fresh=fresh
    )
    usable = choices(statuses)
    default = user.runtime or (usable[0].name if len(usable) == 1 else None)
    return RuntimeList(default=default, runtimes=statuses)


def choices(statuses: Sequence[RuntimeStatus]) -> list[RuntimeStatus]:
    """One for each program. A login is only advice, and must not decide which provider gets the code."""
    return [status for status in statuses if status.usable and status.variant_of is None]


async def only_usable(flags: Options, user: Options, environ: Mapping[str, str]) -> str:
    programs = [runtime for runtime in all_runtimes() if variant_of(runtime) is None]
    installed = [runtime for runtime in programs if locate(runtime, environ)]
    if not installed:
        ways = [f"{runtime.name}: {runtime.install}" for runtime in programs if runtime.install]
        head = "No coding CLI is on PATH. Use a model directly with -r native:PROVIDER/MODEL, or install one:"
        raise UsageError("no_runtime", "\n".join([head, *ways]))
    if len(installed) == 1:
        return installed[0].name
    statuses = await survey(
        installed,
        environ,
        sandbox=flags.sandbox or user.sandbox or "auto",
        pass_env=flags.pass_env or user.pass_env or (),
    )
    usable = choices(statuses)
    if len(usable) == 1:
        return usable[0].name
    if not usable:
        lines = ["No installed runtime starts:", *(f"{each.name}: {each.problem}" for each in statuses)]
    else:
        head = (
            f"Several runtimes are usable. Name one with -r, or set `runtime:` in {config_dir()}/config.yaml:"
        )
        lines = [head, *map(_offer, usable)]
    raise UsageError("no_runtime", "\n".join(lines))


@contextmanager
def choosing_for_workers() -> Iterator[None]:
    """Advice to install a CLI on this machine would not help."""
    try:
        yield
    except UsageError as error:
        if error.code != "no_runtime":
            raise
        message = "Name a runtime that the workers offer, as with -r codex. It need not be installed here."
        raise UsageError(error.code, message) from None


def require_rules_to_hold(task: Task, settings: Settings) -> None:
    """A CLI that never asks for permission would pass over `forbid` rules without a word."""
    for rung in task.rungs:
        if settings.forbid and rung.runtime != NATIVE:
            require(find_runtime(rung.runtime), "approvals", ", so `forbid` rules could not hold")


def _offer(status: RuntimeStatus) -> str:
    name = " ".join(filter(None, [status.title, status.version]))
    return f"-r {status.name}  ({name}{', no stored login' if status.login.state == 'missing' else ''})"
