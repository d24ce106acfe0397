"""What a sandbox is asked to allow, in words that every backend understands."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from verilane.contracts.errors import UsageError
from verilane.contracts.sandbox import SandboxReport, Service
from verilane.host.process import Command


@dataclass(frozen=True)
class Layer:
    """`lower` appears at `at`, and writes land in `upper`, where they last. Needs `Backend.overlays`."""

    lower: Path
    upper: Path
    work: Path
    at: Path


@dataclass(frozen=True)
class Policy:
    """The system folders, less their secrets, and what is listed here. Everything else is denied.

    Missing paths are skipped. The most specific rule wins; for one and the same path, the strictest of
    `hide` and `protect`, then `write`, then `read`.
    """

    tree: Path
    """The disposable copy, writable."""
    source: Path
    """The user's repository, never readable. With `Backend.mounts`, `tree` appears here."""
    tmp: Path
    """A private temp folder, writable. With `Backend.mounts` it is also /tmp."""
    read: Sequence[Path] = ()
    write: Sequence[Path] = ()
    protect: Sequence[Path] = ()
    """Inside `write`, but read-only where the backend can do that."""
    hide: Sequence[Path] = ()
    aliases: Sequence[tuple[Path, Path]] = ()
    """A host path and where it appears, read-only. Needs `Backend.mounts`."""
    layers: Sequence[Layer] = ()
    network: bool = False
    """Without it, a command reaches only `services` and the servers that it started."""
    services: Sequence[Service] = ()
    keychain: bool = False
    """Whether the macOS Keychain, which holds an agent's login, can be reached."""
    nested: bool = False
    """The command starts a sandbox of its own, which root without capabilities cannot do."""
    onlooker: bool = False
    """The tree and the layers are read-only, so the command may run beside others that write to them."""


class Backend(Protocol):
    report: SandboxReport
    mounts: bool
    overlays: bool
    guards_content: bool
    """A confined command cannot be the author of a change to the content of the source."""
    guards_modes: bool
    """Nor of a change to its modes."""

    def confine(self, command: Command, policy: Policy) -> Command:
        """The same command, sandboxed. Its `cwd` is the path as seen inside."""


class UnusableError(Exception):
    """Why one backend cannot be used on this machine, and the remedy."""


def resolve_services(policy: Policy) -> list[tuple[list[str], int]]:
    """The addresses and port of each service. They are looked up here, as a sandbox has no DNS."""
    resolved = []
    for service in () if policy.network else policy.services:
        try:
            found = socket.getaddrinfo(service.host.strip("[]"), service.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise UsageError(
                "unknown_service",
                f"The service {service.host}:{service.port} has no address ({error}). "
                "Check the name, or give the address itself.",
            ) from None
        resolved.append((list(dict.fromkeys(str(entry[4][0]) for entry in found)), service.port))
    return resolved
