"""Refs and merge bases that the user named, read from the source with GitPython."""

import re

from verilane.contracts.errors import UsageError
from verilane.workspace.source import Source

_DEEPEN = "This is a shallow clone: run `git fetch --unshallow` (in GitHub Actions, set `fetch-depth: 0`)."


def resolve(source: Source, ref: str) -> str:
    """The commit that `ref` names."""
    # An id is no name to look up, and GitPython takes longer to import than a small gate's git calls to run.
    if re.fullmatch(r"[0-9a-f]{40,64}", ref) and (
        found := source.git("rev-parse", "-q", "--verify", f"{ref}^{{commit}}", ok=(0, 1, 128)).strip()
    ):
        return found.decode()
    # Peeled in a second step, since a suffix would become part of a search such as ":/fix".
    named = None if ref.startswith("-") or "\0" in ref else _ask(source, "rev-parse", "-q", "--verify", ref)
    commit = named and _ask(source, "rev-parse", "-q", "--verify", f"{named}^{{commit}}")
    if commit and commit.isalnum():
        return commit
    advice = _DEEPEN if source.shallow else "Check the name, or fetch it first."
    raise UsageError("unknown_ref", f"{ref!r} is not a commit in this repository. {advice}")


def merge_base(source: Source, a: str, b: str) -> str:
    if commit := _ask(source, "merge-base", resolve(source, a), resolve(source, b)):
        return commit
    advice = _DEEPEN if source.shallow else "Name two commits of the same history."
    raise UsageError("no_merge_base", f"{a!r} and {b!r} have no common ancestor here. {advice}")


def _ask(source: Source, *args: str) -> str | None:
    import git

    # GitPython can only add to the inherited environment, so `env -i` replaces it.
    scrubbed = ["/usr/bin/env", "-i", *(f"{name}={value}" for name, value in source.git.env.items())]
    try:
        return str(git.Git(source.root).execute([*scrubbed, "git", *args]))
    except git.GitCommandError:
        return None
