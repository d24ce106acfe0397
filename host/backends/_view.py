"""A policy's paths, resolved: which real path gets which access."""

import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from typing import Literal

from verilane.host.backends._policy import Policy
from verilane.host.files import lineage
from verilane.host.surveys import surveyed

Access = Literal["read", "write", "protect", "hide"]

LINUX_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc"),
    *("/nix/store", "/gnu/store", "/run/current-system/sw"),
    # Runtimes size their thread pools and heaps by these.
    *("/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/fs/cgroup"),
    "/sys/kernel/mm/transparent_hugepage",
    # These often lead out of /etc.
    *("/etc/resolv.conf", "/etc/hosts", "/etc/localtime", "/etc/ssl/certs", "/var/lib/ca-certificates"),
)
_SECRETS = (
    *("shadow*", "gshadow*", "master.passwd", "sudoers*", "security/opasswd", "krb5.keytab", "credstore*"),
    *("ssh/ssh_host_*_key", "ssl/private", "pki/tls/private", "letsencrypt", "wireguard", "ipsec.secrets"),
    *("apt/auth.conf*", "NetworkManager/system-connections", "kubernetes", "rancher", "docker"),
)


@dataclass(frozen=True)
class View:
    tree: Path
    source: Path
    tmp: Path
    rules: dict[Path, Access]
    """Real paths that exist, each after its parents."""
    links: dict[Path, str]
    """The symbolic links on the way to them, and their targets."""

    def access(self, path: Path) -> Access:
        return next((self.rules[p] for p in lineage(path) if p in self.rules), "hide")


def resolve_view(policy: Policy, system: Iterable[str], secrets: Iterable[Path]) -> View:
    tree, source, tmp = real(policy.tree), real(policy.source), real(policy.tmp)
    view = View(tree, source, tmp, {}, {})

    def grant(paths: Iterable[Path], access: Access) -> None:
        for path in paths:
            links: dict[Path, str] = {}
            target = _follow(path, links)
            # Commands write to the tree and the temp folder, so a link in there grants nothing.
            if target and not any(own in lineage(link) for link in links for own in (tree, tmp)):
                view.rules[target] = access
                view.links.update(links)

    grant([*map(Path, system), *policy.read], "read")
    grant([*policy.write, policy.tmp], "write")
    grant([policy.tree], "read" if policy.onlooker else "write")
    _follow(policy.source, view.links)
    for path in _existing([*secrets, *policy.hide, source]):
        view.rules[path] = "hide"
    for path in _existing(policy.protect):
        if view.access(path) == "write":
            view.rules[path] = "protect"
    return View(tree, source, tmp, dict(sorted(view.rules.items())), view.links)


@surveyed
def system_secrets(etc: str = "/etc") -> Sequence[Path]:
    """The known secrets under /etc, and all else there that is kept from other users: root could read it."""
    found = {Path(path) for pattern in _SECRETS for path in glob(f"{etc}/{pattern}")}
    folders = [etc]
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                modes = [
                    (e.path, e.stat(follow_symlinks=False).st_mode) for e in entries if not e.is_symlink()
                ]
        except OSError:
            continue
        for path, mode in modes:
            if stat.S_ISSOCK(mode) or not mode & (stat.S_IXOTH if stat.S_ISDIR(mode) else stat.S_IROTH):
                found.add(Path(path))
            elif stat.S_ISDIR(mode):
                folders.append(path)
    return sorted(found)


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _existing(paths: Iterable[Path]) -> list[Path]:
    return [real(path) for path in paths if os.path.exists(path)]


def _follow(path: Path, links: dict[Path, str]) -> Path | None:
    """The real path, or None if there is none. Notes each link on the way."""
    if not os.path.exists(path):
        return None
    here, ahead = Path("/"), list(path.absolute().parts)
    while ahead:
        part = ahead.pop(0)
        step = here.parent if part == ".." else here / part
        if os.path.islink(step):
            links[step] = os.readlink(step)
            ahead[:0] = Path(links[step]).parts
        else:
            here = step
    return here
