"""The user's repository. Everything here only reads it."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from verilane.contracts.errors import UsageError
from verilane.workspace.git import Git, cause, explained, join_paths, split_paths
from verilane.workspace.names import is_cache_folder, is_environment

_OLDEST_GIT = (2, 31)
Mark = tuple[int, int, int, int, int]
"""A file's size, mtime, ctime, mode and inode."""


@dataclass(frozen=True)
class Source:
    root: Path
    git_dir: Path
    common_dir: Path
    prefix: str
    """Where the user stands, relative to the root; "." at the root."""
    object_format: str = "sha1"
    hashes: dict[str, tuple[Mark, str]] = field(default_factory=dict, compare=False, repr=False)
    """Each file's hash and its mark then, so that a second fingerprint reads only what changed."""

    @property
    def git(self) -> Git:
        return Git.as_user(self.root).using(GIT_DIR=self.git_dir, GIT_WORK_TREE=self.root)

    @cached_property
    def settings(self) -> dict[str, str]:
        """The git settings in force, with section and key names in lower case."""
        entries = (entry.partition("\n") for entry in split_paths(self.git("config", "-z", "--list")))
        return {key: value if has_value else "true" for key, has_value, value in entries}

    def enabled(self, key: str, *, default: bool) -> bool:
        if key not in self.settings:
            return default
        return self.settings[key].lower() not in ("false", "no", "off", "0", "")

    @property
    def shallow(self) -> bool:
        return (self.common_dir / "shallow").is_file()

    @property
    def partial(self) -> bool:
        return any(key == "extensions.partialclone" or key.endswith(".promisor") for key in self.settings)

    @property
    def sparse_index(self) -> bool:
        return self.enabled("index.sparse", default=False)

    def head(self) -> str:
        commit = self.git("rev-parse", "-q", "--verify", "HEAD^{commit}", ok=(0, 1)).decode().strip()
        if not commit:
            raise _no_commits(self.root)
        return commit

    def user_rules(self, setting: str, name: str) -> bytes:
        """The user's global `ignore` or `attributes` file."""
        default = f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/{name}"
        return read_if_present(self.root / os.path.expanduser(self.settings.get(setting, default)))

    @explained
    def environments(self) -> list[str]:
        """Virtual environments and node_modules that git does not track, at any depth."""
        untracked = split_paths(self.git("ls-files", "-z", "--others", "--directory"))
        pending, found = [path.rstrip("/") for path in untracked], []
        while pending:
            path = pending.pop()
            location = f"{self.root}/{path}"
            if is_environment(location):
                found.append(path)
            elif not (os.path.islink(location) or is_cache_folder(location) or is_checkout(location)):
                pending += [f"{path}/{entry.name}" for entry in entries(location) if _is_folder(entry)]
        return sorted(found)

    @explained
    def private_paths(self) -> list[Path]:
        """The git directories and the other worktrees: what a sandbox must not show."""
        paths = [self.git_dir, self.common_dir]
        if self.common_dir.name == ".git":
            paths.append(self.common_dir.parent)
        for entry in entries(self.common_dir / "worktrees"):
            if link := read_if_present(Path(entry.path, "gitdir")).rstrip(b"\n"):
                paths.append(Path(entry.path, os.fsdecode(link)).parent.resolve())
        return [path for path in dict.fromkeys(paths) if path != self.root and path.exists()]

    def submodule(self, path: str) -> "Source | None":
        """The repository checked out at `path`, if there is one."""
        directory = self.root / path
        if directory.resolve() != directory or not os.path.lexists(directory / ".git"):
            return None
        try:
            inner = open_source(directory)
        except UsageError:
            return None
        return inner if inner.root == directory else None


@explained
def open_source(directory: Path) -> Source:
    directory = Path(os.path.realpath(directory))
    if not directory.is_dir():
        raise UsageError("not_a_repository", f"{directory} is not a folder. Name a git repository with -C.")
    git = Git.as_user(directory)
    places = ("--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir")
    done = git.attempt("rev-parse", "--show-object-format", *places, "-q", "--verify", "HEAD^{commit}")
    lines = os.fsdecode(done.stdout).split("\n")[:-1]
    if done.exit_code == 0 and len(lines) == 5:
        root, git_dir, common_dir = (Path(os.path.realpath(line)) for line in lines[1:4])
        return Source(root, git_dir, common_dir, os.path.relpath(directory, root), lines[0])
    version = git("version").decode().strip()
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        raise UsageError("git_too_old", f"This is {version}. Install git 2.34 or newer.")
    if done.exit_code == 1:
        raise _no_commits(directory)
    if done.exit_code == 0:
        raise UsageError("unusable_repository", f"{str(directory)!r} has a line break in it. Rename it.")
    if b"not a git repository" in done.stderr:
        message = f"{directory} is not in a git repository. Run `git init` and commit, or name one with -C."
        raise UsageError("not_a_repository", message)
    if b"work tree" in done.stderr:
        message = f"{directory} has no working files. Run this in a checkout, or name one with -C."
        raise UsageError("not_a_repository", message)
    raise UsageError("unusable_repository", f"git cannot open {directory}: {cause(done)}")


def _no_commits(directory: Path) -> UsageError:
    return UsageError("no_commits", f"The repository at {directory} has no commits. Make a first commit.")


def is_checkout(location: str) -> bool:
    """Whether this folder is a linked worktree or a submodule, which have a file for `.git`."""
    return os.path.isfile(f"{location}/.git")


def ignored(git: Git, paths: list[str]) -> set[str]:
    """Those of `paths` that the ignore rules of git's working folder match."""
    if not paths:
        return set()
    # The "./" keeps a leading colon from being read as pathspec magic.
    names = join_paths(f"./{path}" for path in paths)
    output = git("check-ignore", "--no-index", "-z", "--stdin", stdin=names, ok=(0, 1))
    return {path.removeprefix("./") for path in split_paths(output)}


def entries(location: str | Path) -> Iterator[os.DirEntry[str]]:
    """What a folder holds. Like git, pass over a folder that cannot be read."""
    try:
        with os.scandir(location) as listing:
            return iter(list(listing))
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return iter(())


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return entry.name != ".git" and os.path.isdir(entry.path)


def read_if_present(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.is_file() else b""
    except (FileNotFoundError, PermissionError):
        return b""
