"""The command of a stdio server: the user's own program, with what they granted and nothing more."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from verilane.contracts.mcp import WORKSPACE, McpServer
from verilane.host.backends import Policy
from verilane.host.overlays import on_host, real_path
from verilane.host.process import Command
from verilane.host.residents import holds_onlookers
from verilane.host.toolchains import Home, find_toolchains, follow_programs, secrets_inside
from verilane.host.variables import AGENT_MARK
from verilane.native.extensions.mcp.ground import Ground, ServerError

_MOUNT_POINT = Path("/verilane-workspace")
"""Not the source's own path, where an editable install would find the agent's code and run it."""


class _Repository:
    """The source and its git folders: whatever a project may have written."""

    def __init__(self, ground: Ground) -> None:
        project = ground.project
        roots = [project.source, *project.hide] if project else []
        self.roots = [Path(os.path.realpath(root)) for root in roots]

    def holds(self, path: Path) -> bool:
        spellings = (Path(os.path.normpath(path)), Path(os.path.realpath(path)))
        return any(each.is_relative_to(root) for each in spellings for root in self.roots)

    def without(self, paths: Iterable[Path]) -> list[Path]:
        return [path for path in paths if not self.holds(path)]


def seen_at(tree: Path, server: McpServer, ground: Ground) -> Path:
    """Where the server finds `tree`."""
    return _MOUNT_POINT if server.sandbox and ground.backend and ground.backend.mounts else real_path(tree)


def writable(server: McpServer, ground: Ground) -> list[Path]:
    user = Home(ground.environ)
    return [Path(os.path.realpath(_expanded(place, user))) for place in server.write]


def spares_the_copy(server: McpServer, ground: Ground) -> bool:
    """Whether nothing that we start for it can change the agent's copy, or the judge's beside it."""
    if server.url:
        return True
    if not (server.sandbox and ground.backend and ground.copy and holds_onlookers(ground.backend)):
        return False
    copy = Path(os.path.realpath(on_host(ground.copy)))
    return not any(
        copy.is_relative_to(each) or each.is_relative_to(copy) for each in writable(server, ground)
    )


def command_for(server: McpServer, ground: Ground, folder: Path) -> Command:
    """`folder` is empty, and becomes the server's home and working folder. Blocking."""
    assert server.command
    user, repository = Home(ground.environ), _Repository(ground)
    entries = map(Path, filter(os.path.isabs, ground.environ.get("PATH", os.defpath).split(os.pathsep)))
    search = os.pathsep.join(map(str, repository.without(entries)))
    first, *arguments = [ground.expand(_expanded(word, user)) for word in server.command]
    ground.veil.hide_arguments([first, *arguments])
    if not (found := shutil.which(first, path=search)):
        where = "is not an executable file" if "/" in first else "is not on PATH, outside the repository"
        raise ServerError(f"cannot start: `{first}` {where}")
    named = [Path(word) for word in (each.rpartition("=")[2] for each in arguments) if os.path.isabs(word)]
    program = follow_programs(user, [Path(found)])
    for path in (Path(found), *program.read, *named):
        if repository.holds(path):
            raise ServerError(
                f"was not started: {path} lies in the repository. Install the server elsewhere. "
                f"To let it read the project, set `workspace: true` and pass it `{WORKSPACE}`"
            )

    home, tmp, empty = (folder / name for name in ("home", "tmp", "empty"))
    for each in (home, tmp, empty):
        each.mkdir()
    tree = ground.copy if server.workspace and ground.copy else empty
    toolchains = find_toolchains(ground.environ)
    passed = {name: ground.variable(name) for name in server.pass_env}
    fixed = {name: ground.expand(text) for name, text in server.env.items()}
    ground.learn([*passed.items(), *fixed.items()])
    for name, value in passed.items():
        ground.veil.hide_setting(name, value)
    ground.veil.hide_arguments([first, *(f"{name}={text}" for name, text in fixed.items())])

    root = str(seen_at(tree, server, ground))
    env = {"PATH": search, "HOME": str(home if server.sandbox else user.path), "TMPDIR": str(tmp)}
    env |= (
        dict(toolchains.env) | passed | {name: text.replace(WORKSPACE, root) for name, text in fixed.items()}
    )
    env[AGENT_MARK] = "1"
    # It stands in an empty folder, since `python -m` and `npx` look for code where they stand.
    command = Command([found, *(word.replace(WORKSPACE, root) for word in arguments)], home, env)
    if not server.sandbox:
        return command
    if not ground.backend or ground.backend.report.backend == "none":
        raise ServerError("was not started, since there is no sandbox. `sandbox: false` would run it bare")
    read = [_granted(place, user, repository, write=False) for place in server.read]
    write = [_granted(place, user, repository, write=True) for place in server.write]
    files = [path for path in named if os.path.isfile(path) and user.may_grant(path)]
    policy = Policy(
        tree=tree,
        onlooker=True,
        source=_MOUNT_POINT,
        tmp=tmp,
        read=[*repository.without(toolchains.read), *program.read, *files, *read],
        write=[home, *write],
        hide=[
            *repository.roots,
            *user.own,
            *repository.without([*toolchains.hide, *program.hide]),
            *(secret for path in (*read, *write) for secret in secrets_inside(path)),
        ],
        network=server.network,
    )
    return ground.backend.confine(command, policy)


def _expanded(word: str, user: Home) -> str:
    return str(user.expand(word)) if word.startswith("~/") else word


def _granted(place: str, user: Home, repository: _Repository, *, write: bool) -> Path:
    path = Path(_expanded(place, user))
    real = Path(os.path.realpath(path))
    if not os.path.exists(real):
        why = "does not exist"
    elif repository.holds(path) or (write and any(root.is_relative_to(real) for root in repository.roots)):
        why = "would open the repository. `workspace: true` shows it the agent's copy"
    elif not user.may_grant(path):
        why = "holds logins or keys, or is shared by many programs. Name a folder of its own"
    else:
        return path
    raise ServerError(f"was not started: {place}, which it is to {'write' if write else 'read'}, {why}")
