"""Fuzz targets. Each is a function of bytes that raises when a property breaks. See `scripts/fuzz`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

# The module of each target, and how many inputs CI tries beyond the seeds.
TARGETS = {
    "lines": ("streams", 2000),
    "sse": ("streams", 2000),
    "answers": ("answers", 1000),
    "adapters": ("adapters", 200),
    "patch_text": ("patches", 2000),
    "patch_from_git": ("patches", 30),
    "patch_beside_git": ("patches", 100),
    "junit": ("reports", 2000),
    "journal": ("reports", 2000),
    "go": ("reports", 1000),
    "libtest": ("reports", 2000),
    "edit_format": ("texts", 2000),
    "shell": ("texts", 2000),
    "yaml": ("texts", 300),
}


@dataclass(frozen=True)
class Target:
    check: Callable[[bytes], None]
    seeds: Callable[[], Sequence[bytes]]
    words: Sequence[bytes] = ()
    """For the fuzzer to insert. It cannot see into a regular expression."""
    json_lines: bool = False
    """Mutate values as well as bytes, since few changed bytes leave JSON whole."""


def target(seeds, words=(), json_lines=False):
    return lambda check: Target(check, seeds, words, json_lines)


def load(name):
    return getattr(import_module(f"fuzz.{TARGETS[name][0]}"), name)
