"""Get every Python that a check starts to load our hook for pytest and unittest.

`-p` in PYTEST_ADDOPTS would break a check that sets its own PYTHONPATH, and tox drops both variables.
So the hook comes in at start-up by every door there is, and a check that shuts them all merely has no
per-test results.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from verilane.host.files import entries, real_folder, remove_tree
from verilane.host.process import run
from verilane.host.sandbox import Sandbox

_PROGRAMS = ("python", "python3", "pytest", "py.test")
_TOOLS = (".tox", ".nox")
_USER_SITES = [f".local/lib/python3.{minor}/site-packages" for minor in range(8, 17)]
_ANY_USER_SITE = ".local/lib/*/site-packages"
_PATH_FILE = "zz_verilane.pth"
_OPENED = "doors-opened"
_SETS_PATH = re.compile(r"""(?:^|[;&|(\n])\s*(?:(?:env|export|\w+=\S*)\s+)*PYTHONPATH=(?=["']?[^\s"';])""")
# Setup has had its hands on these folders, so they are written from inside the sandbox.
_WRITE_PATH_FILES = f"""
line=$1 user=$2; shift 2
command -p mkdir -p $user
for prefix in "$@" "$HOME/.local"; do
    for site in "$prefix"/lib/*/site-packages; do printf '%s\\n' "$line" > "$site/{_PATH_FILE}"; done
done
"""


def open_doors(sandbox: Sandbox, folder: Path) -> None:
    """Write the path files from outside, which is safe only before any command has run.

    They do nothing until `folder` is there. Where setup or a tool makes environments, `install` writes them.
    """
    if sandbox.installs or any(entries(sandbox.tree / tool) for tool in _TOOLS):
        return
    own = [(sandbox.home, path) for path in _USER_SITES]
    own += [(sandbox.home, str(p.relative_to(sandbox.home))) for p in sandbox.home.glob(_ANY_USER_SITE)]
    for top, path in (*own, *sandbox.site_folders):
        if not (site := real_folder(top, path)):
            return
        remove_tree(site / _PATH_FILE)
        (site / _PATH_FILE).write_text(_start_line(folder) + "\n")
    (sandbox.scratch / _OPENED).touch()


async def install(sandbox: Sandbox, folder: Path) -> None:
    if not (sandbox.scratch / _OPENED).exists():
        prefixes = {str(each.path) for each in sandbox.environments() if each.python}
        prefixes |= {str(sandbox.root / path) for path in _tool_environments(sandbox)}
        arguments = [_start_line(folder), " ".join(_USER_SITES), *sorted(prefixes)]
        argv = ["/bin/sh", "-c", f"cd && {{ {_WRITE_PATH_FILES} }}", "sh", *arguments]
        await run(sandbox.command(argv), timeout=60)
    _wrap_foreign_programs(sandbox, folder)


def _start_line(folder: Path) -> str:
    start = str(folder / "python" / "sitecustomize.py")
    return (
        f"import os; p = {start!a}; os.access(p, os.R_OK) and "
        "exec(__import__('_frozen_importlib_external').SourceFileLoader('hook', p).get_code('hook'), "
        "{'__file__': p, '__name__': 'hook'})"
    )


def variables(folder: Path, env: Mapping[str, str]) -> dict[str, str]:
    override = "testenv.pass_env+=PYTHONPATH"
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder / "python"), env.get("PYTHONPATH")])),
        "TOX_OVERRIDE": ";".join(filter(None, [env.get("TOX_OVERRIDE"), override])),
    }


def keeping_hook(line: str, folder: Path) -> str:
    """A check that sets PYTHONPATH for an interpreter which we cannot wrap would shut the last door."""
    hook = shlex.quote(str(folder / "python"))
    return _SETS_PATH.sub(lambda match: f"{match[0]}{hook}:", line) if hook[0] != "'" else line


def _tool_environments(sandbox: Sandbox) -> Iterator[str]:
    yield from sandbox.project.environments
    for tool in _TOOLS:
        yield from (f"{tool}/{entry.name}" for entry in entries(sandbox.tree / tool))


def _wrap_foreign_programs(sandbox: Sandbox, folder: Path) -> None:
    """A virtualenv that is merely on PATH is read-only, and does not look at the user site."""
    if sandbox.installs or any(each.python for each in sandbox.environments()):
        return
    path, hook = sandbox.variables()["PATH"], shlex.quote(str(folder / "python"))
    for name in _PROGRAMS:
        found = (found := shutil.which(name, path=path)) and os.path.normpath(found)
        if found and any(
            (Path(p).parent.parent / "pyvenv.cfg").exists() for p in (found, os.path.realpath(found))
        ):
            (shim := folder / "bin" / name).write_text(
                f'#!/bin/sh\ncase ":$PYTHONPATH:" in *:{hook}:*) ;;\n'
                f'*) export PYTHONPATH={hook}"${{PYTHONPATH:+:$PYTHONPATH}}" ;; esac\n'
                f'exec {shlex.quote(found)} "$@"\n'
            )
            shim.chmod(0o755)
