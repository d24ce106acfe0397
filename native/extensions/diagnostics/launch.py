"""The command of a language server. Nobody approves its start, so the project has no say in what runs."""

import os
import shutil
from pathlib import Path

from verilane.contracts.language_servers import LanguageServer
from verilane.host.process import Command
from verilane.host.sandbox import Access, Sandbox
from verilane.host.toolchains import Home, follow_programs
from verilane.host.variables import SEARCH_PATHS
from verilane.native.extensions.diagnostics.wire import BrokenError


def command_for(config: LanguageServer, sandbox: Sandbox) -> Command:
    user, project = Home(sandbox.environ), sandbox.project
    roots = [Path(os.path.realpath(each)) for each in (project.source, *project.hide)]

    def in_repository(path: str | Path) -> bool:
        spellings = (Path(os.path.normpath(path)), Path(os.path.realpath(path)))
        return any(each.is_relative_to(root) for each in spellings for root in roots)

    def outside(places: str) -> str:
        absolute = filter(os.path.isabs, places.split(os.pathsep))
        return os.pathsep.join(each for each in absolute if not in_repository(each))

    def expanded(word: str) -> str:
        return str(user.path / word[2:]) if word.startswith("~/") else word

    env = {name: outside(sandbox.environ[name]) for name in SEARCH_PATHS & sandbox.environ.keys()}
    env["PATH"] = outside(sandbox.environ.get("PATH", os.defpath))
    first, *arguments = map(expanded, config.command)
    if not (found := shutil.which(first, path=env["PATH"])):
        where = "is not an executable file" if "/" in first else "is not on your PATH, outside the repository"
        raise BrokenError(f"could not be started: `{first}` {where}")
    named = [Path(word) for word in arguments if os.path.isabs(word) and os.path.isfile(word)]
    for path in (Path(found), *follow_programs(user, [Path(found)]).read, *named):
        if in_repository(path):
            raise BrokenError(f"was not started: {path} lies in the repository. Install the server elsewhere")
    # `python -m` and `npx` look for code where they stand.
    (empty := sandbox.scratch / "empty").mkdir(exist_ok=True)
    read = [empty, *named, *(Path(expanded(place)) for place in config.read)]
    access = Access(programs=[Path(found)], read=read, onlooker=True)
    here = sandbox.variables()
    env |= {name: here[name] for name in ("VIRTUAL_ENV",) if name in here}
    return sandbox.command([found, *arguments], cwd=str(empty), access=access, env=env | config.env)
