"""Seccomp filters for what namespaces and Landlock do not cover, compiled to classic BPF."""

import errno
import os
import struct
import sys
from collections.abc import Sequence
from typing import NamedTuple

_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_NUMBERS = {  # x86-64, arm64; -1 where there is no such call
    "add_key": (248, 217),
    "connect": (42, 203),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "listen": (50, 201),
    "open": (2, -1),
    "openat": (257, 56),
    "openat2": (437, 437),
    "prctl": (157, 167),
    "prlimit64": (302, 261),
    "rename": (82, -1),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "request_key": (249, 218),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setsockopt": (54, 208),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "truncate": (76, 45),
}
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _NOTIFY, _FAIL, _KILL = 0x7FFF0000, 0x7FC00000, 0x00050000, 0x80000000
_DENY, _ABSENT = _FAIL | errno.EACCES, _FAIL | 38  # ENOSYS, after which libraries fall back.
_UNIX, _INET, _INET6, _NETLINK, _VSOCK = 1, 2, 10, 16, 40
_O_TRUNC = 0o1000
_STREAM, _SEQPACKET, _TCP = 1, 5, 6
_MSG_FASTOPEN, _TIOCSTI, _TIOCLINUX, _PR_SET_DUMPABLE = 0x20000000, 0x5412, 0x541C, 4


class _Is(NamedTuple):
    """A test of the low half of an argument, or of its high half."""

    argument: int
    value: int
    mask: int = 0xFFFFFFFF
    high: bool = False


_Rule = tuple[str, Sequence[_Is], int]  # The first that matches decides. Without one, a call is allowed.

_ALWAYS: Sequence[_Rule] = [
    ("io_uring_setup", [], _ABSENT),  # Its requests pass no filter.
    *((call, [], _ABSENT) for call in ("keyctl", "add_key", "request_key")),  # Keyrings hold logins.
    *(("ioctl", [_Is(1, request)], _DENY) for request in (_TIOCSTI, _TIOCLINUX)),  # Typing into terminals.
    ("socket", [_Is(0, _VSOCK)], _DENY),  # It leads to the hypervisor, from any namespace.
]


def this_machine() -> str | None:
    """Our architecture, if there is a table for it."""
    machine = os.uname().machine
    return machine if machine in _AUDIT_ARCH and sys.maxsize > 2**32 else None


def call_number(name: str, machine: str) -> int:
    return _NUMBERS[name][list(_AUDIT_ARCH).index(machine)]


def bwrap_filter(machine: str) -> bytes:
    return _compile(_ALWAYS, machine)


def rename_filter(machine: str) -> bytes:
    return _compile([(call, [], _NOTIFY) for call in ("rename", "renameat", "renameat2")], machine)


def landlock_filter(machine: str, *, abi: int, network: bool, broker: bool) -> bytes:
    rules = [
        *_ALWAYS,
        *_socket_rules(abi, network, broker),
        # Lowering another process's limits can kill it.
        ("prlimit64", [_Is(0, 0)], _ALLOW),
        ("prlimit64", [_Is(2, 0), _Is(2, 0, high=True)], _ALLOW),
        ("prlimit64", [], _FAIL | errno.EPERM),
    ]
    if abi < 3:  # Landlock does not yet guard the ways to empty a file without opening it for writing.
        rules += [("truncate", [], _DENY), ("openat2", [], _ABSENT)]
        for call, flags in (("open", 1), ("openat", 2)):
            rules += [(call, [_Is(flags, _O_TRUNC | mode, _O_TRUNC | 3)], _DENY) for mode in (0, 3)]
    if broker:
        rules += [("connect", [], _NOTIFY), ("listen", [], _NOTIFY)]
        # The broker cannot serve a process that is not dumpable, so the call succeeds and does nothing.
        rules.append(("prctl", [_Is(0, _PR_SET_DUMPABLE), _Is(1, 0)], _FAIL))
    if not network:
        # These connect without `connect`, or send packets by way of another address.
        for call, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            rules.append((call, [_Is(flags, _MSG_FASTOPEN, _MSG_FASTOPEN)], _DENY))
        for level, option in ((0, 4), (41, 6), (41, 57)):  # IP_OPTIONS, IPV6_2292PKTOPTIONS, IPV6_RTHDR
            rules.append(("setsockopt", [_Is(1, level), _Is(2, option)], _DENY))
    return _compile(rules, machine)


def _socket_rules(abi: int, network: bool, broker: bool) -> list[_Rule]:
    # Landlock guards Unix sockets from ABI 9. Before that the broker does, but a datagram needs no `connect`.
    kinds = [[]] if abi >= 9 else [[_Is(1, kind, 0xF)] for kind in (_STREAM, _SEQPACKET)]
    calls = ["socketpair", "socket"] if abi >= 9 or broker else ["socketpair"]
    rules: list[_Rule] = [(call, [_Is(0, _UNIX), *kind], _ALLOW) for call in calls for kind in kinds]
    rules.append(("socket", [_Is(0, _NETLINK), _Is(2, 0)], _ALLOW))  # Lists the interfaces.
    for family in (_INET, _INET6):
        if network:
            rules.append(("socket", [_Is(0, family)], _ALLOW))
        elif broker:
            rules += [
                ("socket", [_Is(0, family), _Is(1, _STREAM, 0xF), _Is(2, p)], _ALLOW) for p in (0, _TCP)
            ]
    return [*rules, ("socket", [], _DENY), ("socketpair", [], _DENY)]


def _compile(rules: Sequence[_Rule], machine: str) -> bytes:
    # An instruction is (operation, skip if true, skip if false, constant).
    # 32-bit and x32 calls go by other numbers, so they would slip past every rule.
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _AUDIT_ARCH[machine]), (_RETURN, 0, 0, _KILL)]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, 0x40000000), (_RETURN, 0, 0, _ABSENT)]
    for call, tests, action in rules:
        if call_number(call, machine) < 0:
            continue
        block = [(_RETURN, 0, 0, action)]
        for test in reversed(tests):
            offset = 16 + 8 * test.argument + 4 * test.high
            block[:0] = [
                (_LOAD, 0, 0, offset),
                (_AND, 0, 0, test.mask),
                (_IF_EQUAL, 0, len(block), test.value),
            ]
        program += [(_LOAD, 0, 0, 0), (_IF_EQUAL, 0, len(block), call_number(call, machine)), *block]
    program.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("<HBBI", *instruction) for instruction in program)
