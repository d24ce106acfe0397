"""An overlay that only this process and its sandboxes see, and that cannot outlive them.

It is mounted in a namespace that nothing but our descriptors keeps alive. We reach its files by way of
`/proc/PID/fd/N`, which stands for that namespace's root. `os.path.realpath` drops that prefix, and so
does git: use `real_path`, and start no unconfined program on such a path.
"""

import os
import re
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import verilane
from verilane.host.children import socket_pair

_BOOT = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from verilane.host._supervisor.overlay import mount; mount(*sys.argv[2:])"
)
_DOOR = re.compile(r"/proc/\d+/fd/\d+(?=/)")
_MAX_LINKS = 40
_mounted: dict[Path, "Overlay"] = {}


@dataclass(frozen=True, eq=False)
class Overlay:
    path: Path
    """The merged files."""
    namespace: int
    root: int
    calls: dict[str, int]
    filter: bytes

    def orders(self) -> dict[str, object]:
        """What a supervisor needs to take a command there."""
        return {
            "namespace": f"/proc/{os.getpid()}/fd/{self.namespace}",
            "seccomp": self.calls["seccomp"],
            "filter": self.filter,
            "renames": [self.path.stat().st_dev, self.calls["rename"], self.calls["renameat2"]],
        }

    def close(self) -> None:
        if _mounted.get(self.path) is self:
            del _mounted[self.path]
            os.close(self.root)
            os.close(self.namespace)


def mount_overlay(lower: Path, upper: Path, work: Path) -> Overlay | None:
    """None where the machine does not allow it. To everyone else, `upper` stays a folder of changes."""
    # Late, since the backends import this module.
    from verilane.host.backends._seccomp import call_number, rename_filter, this_machine

    if not (machine := this_machine()):
        return None
    calls = {name: call_number(name, machine) for name in ("seccomp", "rename", "renameat2")}
    code = rename_filter(machine)
    upper = upper.resolve()
    package = os.path.dirname(os.path.dirname(os.path.abspath(verilane.__file__)))
    ours, theirs = socket_pair()
    with ours:
        with theirs:
            words = [theirs.fileno(), calls["seccomp"], code.hex()]
            argv = [sys.executable, "-I", "-S", "-c", _BOOT, package, *words, lower, upper, work]
            # It needs no supervisor, since it starts nothing and waits for nothing.
            subprocess.run(
                list(map(str, argv)),
                env={},
                input=b"",
                capture_output=True,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                check=False,
            )
        held = socket.recv_fds(ours, 1, 2)[1]
    for descriptor in held:
        os.set_inheritable(descriptor, False)
    if len(held) == 2 and os.path.isdir(path := Path(f"/proc/{os.getpid()}/fd/{held[1]}{upper}")):
        _mounted[path] = Overlay(path, held[0], held[1], calls, code)
        return _mounted[path]
    for descriptor in held:
        os.close(descriptor)
    return None


def overlay_at(path: Path) -> Overlay | None:
    """Raises for one that was closed: its upper folder alone must never pass for the tree."""
    if _DOOR.match(str(path)) and path not in _mounted:
        raise FileNotFoundError(f"the copy at {on_host(path)} is no longer mounted")
    return _mounted.get(path)


def on_host(path: Path) -> Path:
    """The same place without our way into its namespace. Any other path is returned as it is."""
    door = _DOOR.match(str(path))
    return Path(str(path)[door.end() :]) if door else path


def real_path(path: Path) -> Path:
    """`os.path.realpath`, which stays in an overlay's namespace if it starts there."""
    if not (door := _DOOR.match(str(path))):
        return Path(os.path.realpath(path))
    here, ahead, links = Path("/"), list(on_host(path).parts), 0
    while ahead:
        part = ahead.pop(0)
        step = here.parent if part == ".." else here / part
        if links < _MAX_LINKS and os.path.islink(f"{door[0]}{step}"):
            ahead[:0] = Path(os.readlink(f"{door[0]}{step}")).parts
            links += 1
        else:
            here = step
    return Path(f"{door[0]}{here}")
