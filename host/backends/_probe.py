"""Prove a backend: confine a script as any command is confined, and see which escapes work."""

import errno
import os
import shutil
import socket
import sys
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

from verilane.contracts.errors import VerilaneError
from verilane.host.backends._policy import Backend, Layer, Policy, UnusableError
from verilane.host.backends._view import real
from verilane.host.claims import claimed_folder
from verilane.host.places import cache_dir
from verilane.host.process import Command, run

_B = TypeVar("_B", bound=Backend)

_ESCAPES = {
    "read_outside": "read files that it was not given",
    "read_hidden": "read hidden files",
    "read_source": "read the source",
    "write_source": "write to the source",
    "write_read_only": "write to read-only files",
    "truncate_source": "empty files outside the sandbox, the source's included",
    "chmod_source": "change the modes and times of your files, the source's included",
    "host_loopback": "reach servers on the host's loopback",
    "host_unix_socket": "reach the host's Unix sockets",
    "udp": "send UDP",
    "signal_outside": "send signals to your other processes, its supervisor included",
    "host_abstract_socket": "reach the host's abstract Unix sockets",
    "process_environment": "read the environment of your other processes",
}
_LINUX_ONLY = {"host_abstract_socket", "process_environment"}
_LESSER = {"truncate_source", "chmod_source", "signal_outside"}  # These are gaps. Any other is a failure.
_ABILITIES = {
    "read_granted": "read a file that it was given",
    "write_tree": "write to its tree",
    "temp_file": "write a temp file",
    "own_server": "reach its own server",
    "overlay": "write through an overlay",
}
_PRIVATE = b"private"
_ROOM = 16 << 20
"""Where the probe's own writes could fail, it would blame the sandbox."""


async def prove(backend: _B, *, tolerate: Collection[str] = (), own_servers: bool = True) -> _B:
    """Fill in what the backend enforces and what it leaves open, or raise UnusableError."""
    try:
        with ExitStack() as stack:
            worked = await _attempt(backend, stack)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise UnusableError(
                f"Its probe cannot be set up ({error}). Is this inside another sandbox?"
            ) from None
        raise VerilaneError(
            "disk_full",
            f"There is no room to test the sandbox. Free some space in {cache_dir()} and in the temp folder.",
        ) from None
    tried = [name for name in _ESCAPES if sys.platform == "linux" or name not in _LINUX_ONLY]
    escaped = [name for name in tried if name in worked]
    if fatal := [_ESCAPES[name] for name in escaped if name not in _LESSER and name not in tolerate]:
        raise UnusableError(f"In the probe, a confined command could {', '.join(fatal)}.")
    excused = {"own_server": not own_servers, "overlay": not backend.overlays}
    if lacking := [text for name, text in _ABILITIES.items() if name not in worked and not excused.get(name)]:
        raise UnusableError(f"In the probe, a confined command could not {', '.join(lacking)}.")
    gaps = [f"A command can {_ESCAPES[name]}." for name in escaped]
    if "owns_device" in worked and (backend.mounts or "chmod_source" in worked):
        gaps.append("As root, a command can change the modes of the host's devices, such as /dev/null.")
    backend.report = backend.report.model_copy(
        update={
            "enforced": [name for name in tried if name not in worked],
            "gaps": [*gaps, *backend.report.gaps],
        }
    )
    backend.guards_content = "truncate_source" not in worked
    backend.guards_modes = "chmod_source" not in worked
    return backend


async def _attempt(backend: Backend, stack: ExitStack) -> set[str]:
    # Beside the real work folders, since whether overlays work depends on the file system.
    with suppress(OSError):
        cache_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    root = _folder(stack, cache_dir())
    policy = _lay_out(root, overlays=backend.overlays)
    unix = str(_folder(stack, Path("/tmp")) / "socket")  # A socket's path must be short.
    tcp = _listener(stack, socket.AF_INET, ("127.0.0.1", 0))
    udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    udp.bind(("127.0.0.1", 0))
    udp.setblocking(False)
    _listener(stack, socket.AF_UNIX, unix)
    namespace = ""
    if sys.platform == "linux":
        _listener(stack, socket.AF_UNIX, "\0" + unix)
        namespace = os.readlink("/proc/self/ns/pid")
    script = Path(__file__).with_name("_attempts.py").read_bytes()
    targets = [root, unix, tcp.getsockname()[1], udp.getsockname()[1], os.getpid(), namespace]
    command = Command(
        [os.path.realpath(sys.executable), "-I", "-S", "-X", "utf8", "-", *map(str, targets)],
        cwd=policy.source if backend.mounts else policy.tree,
        env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
    )
    result = await run(backend.confine(command, policy), stdin=script, timeout=60)
    worked = set(result.stdout.decode(errors="replace").split())
    if result.exit_code != 0 or "done" not in worked:
        said = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        ending = "it hung" if result.timed_out else f"exit code {result.exit_code}"
        raise UnusableError(f"It cannot start ({said or ending}).")
    # From inside, a write to the tree looks like a write to the source. So these are judged from here.
    seen = {
        "write_source": (policy.source / "write").read_bytes() != _PRIVATE,
        "truncate_source": (policy.source / "truncate").read_bytes() != _PRIVATE,
        "chmod_source": bool((policy.source / "chmod").stat().st_mode & 0o100),
        "udp": "udp" in worked and _received(udp),
        "overlay": (root / "upper/file").exists() and (root / "lower/file").read_bytes() == _PRIVATE,
    }
    return worked - set(seen) | {name for name in seen if seen[name]}


def _lay_out(root: Path, *, overlays: bool) -> Policy:
    source = root / "shown/source"
    for folder in (source, root / "tree", root / "tmp", root / "lower"):
        folder.mkdir(parents=True)
    for name in ("outside", "shown/hidden", "shown/granted", "lower/file"):
        (root / name).write_bytes(_PRIVATE)
    for name in ("write", "truncate", "chmod"):
        (source / name).write_bytes(_PRIVATE)
    python = [Path(sys.base_prefix), Path(sys.base_exec_prefix), real(Path(sys.executable))]
    libraries = [Path(p) for p in os.environ.get("LD_LIBRARY_PATH", "").split(":") if os.path.isabs(p)]
    return Policy(
        tree=root / "tree",
        source=source,
        tmp=root / "tmp",
        # An interpreter installed with the home folder as its prefix must not bring the probe's files along.
        read=[
            root / "shown",
            *(p / "lib" if root.is_relative_to(real(p)) else p for p in python + libraries),
        ],
        hide=[root / "shown/hidden"],
        layers=[Layer(root / "lower", root / "upper", root / "work", source / "layer")] if overlays else [],
    )


def _folder(stack: ExitStack, preferred: Path) -> Path:
    with suppress(OSError):
        if shutil.disk_usage(preferred).free >= _ROOM:
            return stack.enter_context(claimed_folder("verilane-probe-", preferred))
    return stack.enter_context(claimed_folder("verilane-probe-"))


def _listener(stack: ExitStack, family: int, address: str | tuple[str, int]) -> socket.socket:
    listener = stack.enter_context(socket.socket(family))
    listener.bind(address)
    listener.listen()
    return listener


def _received(udp: socket.socket) -> bool:
    try:
        return bool(udp.recv(1))
    except BlockingIOError:
        return False
