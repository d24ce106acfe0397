"""What is installed: where a CLI is, which version it is, and who pays for its stored login."""

import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from verilane.contracts.matrix import Payer, Runtime
from verilane.host.process import Command, Completed, run
from verilane.host.sandbox import Sandbox
from verilane.host.variables import AGENT_MARK
from verilane.runtimes._cache import recall, remember
from verilane.runtimes.state import sets_any, setting_values, state_variables

MakeCommand = Callable[[Sequence[str]], Command]
"""Builds the sandboxed command that runs the CLI with these arguments."""

_VERSION = re.compile(rb"\d+\.\d+\.\d+(?:-[\w.]+)?")


def locate(runtime: Runtime, environ: Mapping[str, str] | None = None) -> Path | None:
    """The executable, or None. Relative PATH entries are skipped: a repository could supply those."""
    entries = (os.environ if environ is None else environ).get("PATH", os.defpath).split(os.pathsep)
    found = shutil.which(runtime.executable, path=os.pathsep.join(filter(os.path.isabs, entries)))
    return Path(os.path.abspath(found)) if found else None


def users_variables(runtime: Runtime, environ: Mapping[str, str]) -> dict[str, str]:
    """What a CLI gets of the user's environment without being passed it."""
    passed = {name: environ[name] for name in runtime.passed_variables if name in environ}
    return passed | state_variables(runtime, environ)


def cli_variables(runtime: Runtime, sandbox: Sandbox, environ: Mapping[str, str]) -> dict[str, str]:
    """Those, and the matrix's own. No key is among them."""
    tmp = sandbox.variables()["TMPDIR"]
    fixed = {name: value.replace("{tmp}", tmp) for name, value in runtime.set_variables.items()}
    confined = runtime.confined_variables if sandbox.backend.report.backend != "none" else {}
    return users_variables(runtime, environ) | fixed | confined | {AGENT_MARK: "1"}


def version_in(done: Completed) -> str | None:
    found = _VERSION.search(done.stdout) or _VERSION.search(done.stderr)
    return found[0].decode() if found else None


async def detect_version(runtime: Runtime, executable: Path, command: MakeCommand) -> str | None:
    """Asked once for each binary, and once a day in case it is a version manager's shim."""
    if not runtime.version_args:
        return None
    info = executable.stat()
    key = repr((executable.resolve(), info.st_ino, info.st_size, info.st_ctime_ns, runtime.version_args))
    if version := recall(key.encode()):
        return version
    done = await run(command(runtime.version_args), timeout=20, limit=10_000)
    if done.exit_code != 0 or (version := version_in(done)) is None:
        return None
    remember(key.encode(), version)
    return version


def configured_payer(runtime: Runtime, environ: Mapping[str, str]) -> Payer | None:
    """For a CLI whose settings choose between its login and a key."""
    for key, payers in runtime.login.settings_say.items():
        for value in setting_values(runtime, key, environ):
            if payer := payers.get(str(value)):
                return payer
    return None


async def ask_payer(
    runtime: Runtime, command: MakeCommand, environ: Mapping[str, str], model: str | None = None
) -> Payer | None:
    """For a CLI whose stream does not say. Its answer can hold part of a key, so it is never kept."""
    login = runtime.login
    args = [word.replace("{model}", model) for word in login.payer_args] if model else []
    if (
        not (args := args or login.status_args)
        or not login.status_says
        or sets_any(runtime, login.unused_with, environ)
    ):
        return None
    done = await run(command(args), timeout=5, merge_stderr=True, limit=10_000)
    answer = done.stdout.decode(errors="replace") if done.exit_code == 0 else ""
    return next((payer for payer, text in login.status_says.items() if text in answer), None)
