"""bubblewrap: new namespaces, and a file system that holds only what the policy lists."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from verilane.contracts.sandbox import SandboxReport
from verilane.host._supervisor.linux import landlock_abi
from verilane.host.backends._policy import Policy, UnusableError, resolve_services
from verilane.host.backends._probe import prove
from verilane.host.backends._seccomp import bwrap_filter, this_machine
from verilane.host.backends._view import LINUX_SYSTEM, View, real, resolve_view, system_secrets
from verilane.host.files import lineage
from verilane.host.overlays import on_host, overlay_at
from verilane.host.process import Command, Jail, call

_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL")
_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


@dataclass
class Bwrap:
    program: str
    report: SandboxReport
    overlays: bool
    mounts: bool = True
    guards_content: bool = False
    guards_modes: bool = False

    def confine(self, command: Command, policy: Policy) -> Command:
        services = resolve_services(policy)
        machine = this_machine()
        options = [*_ISOLATION, *(["--share-net"] if policy.network else [])]
        if policy.nested and os.geteuid() == 0:
            options += ["--unshare-user", "--uid", "65534", "--gid", "65534"]
        settings = {
            "program": self.program,
            "options": [*options, *_file_system(policy)],
            "files": _hosts_file(policy, services),
            "filter": bwrap_filter(machine) if machine else b"",
            "network": policy.network,
            "services": services,
            "overlay": overlay.orders() if (overlay := overlay_at(policy.tree)) else None,
        }
        return replace(command, jail=Jail("bwrap", settings))


async def open_bwrap() -> Bwrap:
    program = shutil.which("bwrap")
    if program is None:
        raise UnusableError("It is not on PATH. Install the package `bubblewrap`.")
    program = os.path.abspath(program)
    match = re.search(
        rb"(\d+)\.(\d+)[.\d]*", call([program, "--version"], cwd=Path("/"), env={}, timeout=20).stdout
    )
    version = (int(match[1]), int(match[2])) if match else None
    if version and version < (0, 5):
        raise UnusableError(f"{program} is older than 0.5. Upgrade the package `bubblewrap`.")
    gaps = []
    if landlock_abi() < 6:
        gaps.append(
            "With the network on (the agent, setup), the host's abstract Unix sockets can be reached."
        )
    if not this_machine():
        gaps.append("There is no seccomp filter for this processor, so kernel keyrings can be reached.")
    with suppress(OSError):
        # A read-only mount over each of its fifty files would double the time that a sandbox takes to start.
        if os.geteuid() == 0 == os.stat("/proc/version").st_uid:
            gaps.append("As root, a command can change the modes of the kernel's files in /proc.")
    report = SandboxReport(backend="bwrap", version=match[0].decode() if match else None, gaps=gaps)
    try:
        if version and version >= (0, 11):
            try:
                return await prove(Bwrap(program, report, overlays=True))
            except UnusableError:
                pass  # Overlays also depend on the kernel and the file system. We can do without.
        return await prove(Bwrap(program, report, overlays=False))
    except UnusableError as error:
        raise UnusableError(f"{error} {_remedy()}") from None


def _remedy() -> str:
    if os.path.exists(_APPARMOR) and _APPARMOR.read_text().strip() == "1":
        return (
            "AppArmor restricts user namespaces here, as on Ubuntu 24.04: "
            "give bwrap an AppArmor profile with the rule `userns,`."
        )
    return (
        "It needs user namespaces. On Ubuntu 24.04, give bwrap an AppArmor profile with the rule `userns,`. "
        "Start a container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
        "--security-opt systempaths=unconfined`."
    )


@dataclass(frozen=True)
class _Mount:
    options: tuple[str | Path, ...]
    """All but the place."""
    shows: Path | None = None
    """The host path whose content it shows."""


def _file_system(policy: Policy) -> list[str]:
    view = resolve_view(replace(policy, tree=on_host(policy.tree)), LINUX_SYSTEM, system_secrets())
    mounts = _mounts(policy, view)
    _mask(mounts, view)
    options: list[str | Path] = []
    for place in sorted(mounts):
        if _way_is_clear(place, mounts, view, policy.tree):
            options += [*mounts[place].options, place]
    for place, target in view.links.items():
        behind = _behind(place, mounts)
        if behind is None and place not in mounts and place.parts[1] not in ("proc", "dev"):
            options += ["--symlink", target, place]
        elif behind and behind.is_relative_to(view.tmp) and _way_is_clear(place, mounts, view, policy.tree):
            # The temp folder lasts, and bubblewrap before 0.9 fails on a link that is already there.
            behind.parent.mkdir(parents=True, exist_ok=True)
            if not os.path.lexists(behind):
                behind.symlink_to(target)
    if policy.onlooker:  # Last, since mount points are made in it.
        options += ["--remount-ro", view.source]
    return [str(option) for option in options]


def _mounts(policy: Policy, view: View) -> dict[Path, _Mount]:
    mounts = {Path("/var/tmp"): _Mount(("--dir",))}
    for path, access in view.rules.items():
        if access != "hide":
            mounts[path] = _Mount(("--bind" if access == "write" else "--ro-bind", path), path)
        if access in ("hide", "protect"):
            # A mount point cannot be renamed, but a plain folder above it could be, and then replaced.
            for folder in takewhile(lambda parent: view.access(parent) == "write", path.parents):
                mounts[folder] = _Mount(("--bind", folder), folder)

    def inside(place: Path) -> Path:
        for root in (policy.source, view.source):  # Links in the source say nothing about the tree.
            if place.is_relative_to(root):
                return view.source / place.relative_to(root)
        return real(place)

    for path, place in policy.aliases:
        if os.path.exists(path):
            mounts[inside(place)] = _Mount(("--ro-bind", real(path)), real(path))
    for layer in policy.layers:
        if os.path.exists(layer.lower):
            layer.upper.mkdir(parents=True, exist_ok=True)
            layer.work.mkdir(parents=True, exist_ok=True)
            lower = real(layer.lower)
            upper = real(layer.upper)
            # Two mounts at once must not share a work folder.
            frozen = ("--overlay-src", upper, "--ro-overlay")
            top = frozen if policy.onlooker else ("--overlay", upper, real(layer.work))
            mounts[inside(layer.at)] = _Mount(("--overlay-src", lower, *top), lower)
    if os.geteuid() == 0:  # These go by owner, so root could write to them without any capability.
        for path in (
            Path("/proc", name) for name in ("sys", "fs", "acpi", "scsi", "asound", "dynamic_debug")
        ):
            if os.path.exists(path):
                mounts[path] = _Mount(("--ro-bind", path))
    return mounts | {
        Path("/proc"): _Mount(("--proc",)),
        Path("/dev"): _Mount(("--dev",)),
        real(Path("/tmp")): _Mount(("--bind", view.tmp), view.tmp),
        view.source: _Mount(("--bind", view.tree), view.tree),
    }


def _mask(mounts: dict[Path, _Mount], view: View) -> None:
    """Cover each hidden path, wherever a mount would show it."""
    showing: dict[Path | None, list[Path]] = {}
    for place, mount in mounts.items():
        showing.setdefault(mount.shows, []).append(place)
    for path in (path for path, access in view.rules.items() if access == "hide"):
        for parent in lineage(path)[1:]:
            for place in (root / path.relative_to(parent) for root in showing.get(parent, ())):
                if place not in mounts and _behind(place, mounts) == path:
                    mounts[place] = _Mount(("--tmpfs",) if path.is_dir() else ("--ro-bind", "/dev/null"))


def _behind(place: Path, mounts: dict[Path, _Mount]) -> Path | None:
    """The host path that would be seen at a place, if nothing were mounted on it."""
    for parent in lineage(place)[1:]:
        if mount := mounts.get(parent):
            return mount.shows / place.relative_to(parent) if mount.shows else None
    return None


def _way_is_clear(place: Path, mounts: dict[Path, _Mount], view: View, tree: Path) -> bool:
    """bubblewrap follows links to a mount point, and earlier commands can have planted some."""
    behind = _behind(place, mounts)
    for own, step in ((view.tmp, view.tmp), (view.tree, tree)):
        if behind and own in lineage(behind):
            for part in behind.relative_to(own).parts:
                step /= part
                if os.path.islink(step):
                    if behind.is_relative_to(view.tree):
                        return False
                    step.unlink()
    return True


def _hosts_file(policy: Policy, services: list[tuple[list[str], int]]) -> list[tuple[str, bytes]]:
    hosts = real(Path("/etc/hosts"))
    if not services or not hosts.is_file():
        return []
    lines = [
        f"{address} {service.host}\n"
        for service, (addresses, _) in zip(policy.services, services, strict=True)
        for address in addresses
        if address != service.host.strip("[]")
    ]
    return [(str(hosts), hosts.read_bytes() + b"\n" + "".join(lines).encode())] if lines else []
