"""The one place that starts git, and what its failures mean to the user."""

import errno
import functools
import os
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ParamSpec, TypeVar

from verilane.contracts.errors import UsageError, VerilaneError
from verilane.host.process import Completed, call

_P = ParamSpec("_P")
_T = TypeVar("_T")

_TO_START = ("PATH", "DEVELOPER_DIR", "LD_LIBRARY_PATH")
_TO_FIND_SETTINGS = (
    "HOME",
    "XDG_CONFIG_HOME",
    "SUDO_UID",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
)
_ALWAYS = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    # A partial clone fetches what it lacks. Versions that ignore the first variable obey the second.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
}
# Empty, since git before 2.36 takes "false" for the name of a program.
_NO_FSMONITOR = ("core.fsmonitor", "")


@dataclass(frozen=True)
class Git:
    """Git in one folder, with a complete environment."""

    cwd: Path
    env: Mapping[str, str]

    @classmethod
    def as_user(cls, cwd: Path) -> "Git":
        """For reading the user's repository with the user's settings."""
        # CI images declare trusted folders through the environment; no other setting is taken from there.
        trusted = [
            ("safe.directory", os.environ.get(name.replace("KEY", "VALUE"), ""))
            for name, value in os.environ.items()
            if name.startswith("GIT_CONFIG_KEY_") and value.lower() == "safe.directory"
        ]
        return cls(cwd, _environment(_TO_START + _TO_FIND_SETTINGS, trusted))

    @classmethod
    def isolated(cls, git_dir: Path) -> "Git":
        """For a git directory that we made, with no settings but its own."""
        env = {"GIT_DIR": str(git_dir), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        return cls(git_dir, _environment(_TO_START, []) | env)

    def using(self, **variables: str | Path) -> "Git":
        return Git(self.cwd, {**self.env, **{name: str(value) for name, value in variables.items()}})

    def working_in(self, directory: Path) -> "Git":
        return Git(directory, {**self.env, "GIT_WORK_TREE": str(directory)})

    def attempt(self, *args: str, stdin: bytes = b"", timeout: float = 1800) -> Completed:
        """Run a command whose failure is an answer. A full disk or a missing git never is."""
        done = call(["git", *args], cwd=self.cwd, env=self.env, stdin=stdin, timeout=timeout)
        if done.exit_code in (126, 127) and self.cwd.is_dir():
            raise UsageError("git_missing", "git could not be started. Install git 2.34 or newer.")
        if done.exit_code and self._ran_out_of_room(done.stderr):
            raise _disk_full(self.cwd)
        return done

    def __call__(self, *args: str, stdin: bytes = b"", ok: tuple[int, ...] = (0,)) -> bytes:
        done = self.attempt(*args, stdin=stdin)
        if done.exit_code not in ok:
            raise VerilaneError("git_failed", f"`git {args[0]}` failed in {self.cwd}: {cause(done)}")
        return done.stdout

    def _ran_out_of_room(self, said: bytes) -> bool:
        if b"Out of diskspace" in said or any(os.strerror(code).encode() in said for code in _FULL):
            return True
        # Several of git's messages for a failed write leave out the reason.
        return any(word in said for word in (b"write", b"unable to")) and _nearly_full(self.cwd)


def _environment(inherit: Iterable[str], settings: list[tuple[str, str]]) -> dict[str, str]:
    env = {name: os.environ[name] for name in inherit if name in os.environ} | _ALWAYS
    settings = [*settings, _NO_FSMONITOR]
    env["GIT_CONFIG_COUNT"] = str(len(settings))
    for number, (key, value) in enumerate(settings):
        env[f"GIT_CONFIG_KEY_{number}"], env[f"GIT_CONFIG_VALUE_{number}"] = key, value
    return env


def cause(done: Completed) -> str:
    """What git said, on one line."""
    if done.timed_out:
        return "it did not finish in time"
    lines = done.stderr.decode(errors="replace").splitlines()
    said = [line.removeprefix("fatal: ").removeprefix("error: ").strip() for line in lines if line.strip()]
    return "; ".join(said[:6])[:1000] or f"exit code {done.exit_code}"


def split_paths(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def join_paths(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))


def quote(name: bytes) -> bytes:
    """A name in git's C-style quotes."""
    escaped = (bytes([c]) if 32 <= c < 127 and c not in b'"\\' else b"\\%03o" % c for c in name)
    return b'"' + b"".join(escaped) + b'"'


_FULL = (errno.ENOSPC, errno.EDQUOT)


def _nearly_full(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < 1_000_000


def _disk_full(where: object) -> VerilaneError:
    place = f" at {where}" if where else ""
    return VerilaneError("disk_full", f"The disk is full{place}. Free some space and try again.")


def explained(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Turn a failure of the file system into a message."""

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            return function(*args, **kwargs)
        except OSError as error:
            name = os.fsdecode(error.filename) if isinstance(error.filename, str | bytes | Path) else None
            if error.errno in _FULL:
                raise _disk_full(name) from error
            message = f"Could not use {name or 'a file'}: {error.strerror or error}. Fix that and try again."
            raise VerilaneError("file_error", message) from error

    return wrapper
