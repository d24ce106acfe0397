"""Seatbelt, the sandbox of macOS, through `sandbox-exec`. This has not been run on a Mac."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path

from verilane.contracts.errors import UsageError
from verilane.contracts.sandbox import SandboxReport
from verilane.host.backends._policy import Policy, UnusableError, resolve_services
from verilane.host.backends._probe import prove
from verilane.host.backends._view import View, resolve_view, system_secrets
from verilane.host.process import Command, Jail

_PROGRAM = "/usr/bin/sandbox-exec"
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/etc", "/var/db/timezone", "/var/db/dyld", "/var/select", "/nix/store"),
    # Not all of /System: the users' folders are under /System/Volumes/Data.
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/etc/resolv.conf"),
    *("/Library/Apple", "/Library/Developer", "/Library/Frameworks", "/Library/Java", "/Library/Preferences"),
    *("/Applications/Xcode.app", "/opt/homebrew", "/opt/local"),
)
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow file-read-metadata)
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/tty") (literal "/dev/ptmx")
  (literal "/dev/dtracehelper") (subpath "/dev/fd"))
(allow file-read* file-write* file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow system-socket (socket-domain AF_UNIX))"""
_LOOKUPS = ("system.opendirectoryd.libinfo", "system.notification_center", "bsd.dirhelper", "logd")
_NETWORK_LOOKUPS = (
    *("SystemConfiguration.configd", "SystemConfiguration.DNSConfiguration"),
    *("dnssd.service", "networkd", "ocspd", "trustd", "trustd.agent"),
)
_KEYCHAIN_LOOKUPS = ("SecurityServer", "securityd.xpc", "security.agent")
_GAPS = [
    "Checks have no limit on memory or processes.",
    "This backend has not been run on a Mac by its makers. The probe is the only evidence for it.",
    "The names and sizes of files outside the sandbox can be seen.",
    "A daemon that leaves its process group and loses its parent outlives the command.",
]


@dataclass
class Seatbelt:
    report: SandboxReport
    mounts: bool = False
    overlays: bool = False
    guards_content: bool = False
    guards_modes: bool = False

    def confine(self, command: Command, policy: Policy) -> Command:
        if policy.keychain:
            policy = replace(
                policy,
                read=[*policy.read, Path("/Library/Keychains"), Path("/var/db/mds")],
                write=[*policy.write, Path.home() / "Library/Keychains"],
            )
        services = resolve_services(policy)
        if not all(ip_address(address).is_loopback for addresses, _ in services for address in addresses):
            raise UsageError(
                "remote_service",
                "Seatbelt can open only services on this machine. Forward a local port to it, and name that.",
            )
        view = resolve_view(policy, _SYSTEM, system_secrets())
        text = profile(view, network=policy.network, keychain=policy.keychain)
        # `sandbox-exec` fails with 71 when it cannot start a program; `env` gives 127 or 126.
        runner = [] if "=" in command.argv[0] else ["/usr/bin/env"]
        return replace(command, jail=Jail("plain", {"wrapper": [_PROGRAM, "-p", text, *runner]}))


async def open_seatbelt() -> Seatbelt:
    if not os.path.exists(_PROGRAM):
        raise UnusableError(f"{_PROGRAM} is missing.")
    try:
        # A profile cannot tell the command's loopback from the host's, and honest tests need theirs.
        backend = Seatbelt(SandboxReport(backend="seatbelt", gaps=_GAPS))
        return await prove(backend, tolerate=["host_loopback"])
    except UnusableError as error:
        raise UnusableError(
            f"{error} Sandboxes do not nest on macOS: start Verilane outside of one."
        ) from None


def profile(view: View, *, network: bool, keychain: bool) -> str:
    """The profile's text. Of two rules that match, the later wins."""
    lines = [_BASE, _lookups(_LOOKUPS), *_file_rules(view)]
    if network:
        lines += [
            "(allow system-socket)",
            '(allow network-bind network-inbound (local ip "*:*"))',
            '(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))',
            _lookups(_NETWORK_LOOKUPS),
        ]
    else:
        lines += [
            '(allow network-bind network-inbound (local tcp "localhost:*"))',
            '(allow network-outbound (remote tcp "localhost:*"))',
        ]
    if keychain:
        lines.append(_lookups(_KEYCHAIN_LOOKUPS))
    return "\n".join(lines) + "\n"


def _file_rules(view: View) -> Iterator[str]:
    for path, access in view.rules.items():
        where = f"(subpath {_quote(path)})"
        yield f"({'deny' if access == 'hide' else 'allow'} file-read* file-map-executable {where})"
        if access == "write":
            yield f"(allow file-write* network-bind network-inbound network-outbound {where})"
        elif view.access(path.parent) == "write":
            yield f"(deny file-write* network-bind network-outbound {where})"
    # Rules go by path, so moving a folder would carry what is hidden or protected out from under them.
    guarded = [path for path, access in view.rules.items() if access != "write"]
    for folder in sorted({parent for path in guarded for parent in path.parents}):
        if view.access(folder) == "write":
            yield f"(deny file-write-unlink (literal {_quote(folder)}))"
    # The way to a readable path can lead through a hidden folder.
    for folder in sorted({p for path, a in view.rules.items() if a != "hide" for p in path.parents}):
        if any(view.rules.get(above) == "hide" for above in (folder, *folder.parents)):
            yield f"(allow file-read-metadata (literal {_quote(folder)}))"


def _lookups(names: Sequence[str]) -> str:
    return "(allow mach-lookup" + "".join(f'\n  (global-name "com.apple.{name}")' for name in names) + ")"


def _quote(path: Path) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}
    return '"' + str(path).translate(str.maketrans(escapes)) + '"'
