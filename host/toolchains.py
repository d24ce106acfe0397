"""Finding the folders that the user's tools need, without exposing what lies around them."""

import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from verilane.host import places
from verilane.host.files import entries, lineage, read_head
from verilane.host.relocation import parse_script
from verilane.host.surveys import surveyed
from verilane.host.variables import SEARCH_PATHS

# Every backend shows these, so there is nothing to find in them.
_SYSTEM = ("/usr/", "/bin/", "/sbin/", "/lib/", "/lib64/", "/etc/", "/System/")
_SYSTEM_BINS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
_OFTEN_LINKED = ("python3", "python", "node", "npm", "java", "go", "cargo", "ruby", "dotnet")

# A variable that names a toolchain, and where the tool looks when it is not set.
_HOMES = {
    "PYENV_ROOT": ("~/.pyenv",),
    "RBENV_ROOT": ("~/.rbenv",),
    "NODENV_ROOT": ("~/.nodenv",),
    "GOENV_ROOT": ("~/.goenv",),
    "ASDF_DATA_DIR": ("~/.asdf",),
    "MISE_DATA_DIR": ("DATA/mise",),
    "NVM_DIR": ("~/.nvm", "CONFIG/nvm"),
    "FNM_DIR": ("DATA/fnm", "~/.fnm"),
    "VOLTA_HOME": ("~/.volta",),
    "PNPM_HOME": ("DATA/pnpm", "~/Library/pnpm"),
    "RUSTUP_HOME": ("~/.rustup",),
    "PLAYWRIGHT_BROWSERS_PATH": ("CACHE/ms-playwright", "~/Library/Caches/ms-playwright"),
    **dict.fromkeys(("ASDF_DIR", "GOROOT", "JAVA_HOME", "CONDA_PREFIX", "DOTNET_ROOT", "GEM_HOME"), ()),
    **dict.fromkeys(("ANDROID_HOME", "CUDA_HOME", "SDKROOT", "DEVELOPER_DIR"), ()),
}
_XDG_DEFAULTS = {"CONFIG": ".config", "DATA": ".local/share", "STATE": ".local/state", "CACHE": ".cache"}

_INSTALLATION = (
    *("conda-meta", "include/node", "lib/rustlib", "pkg/tool", "lib/modules", "lib/ruby", "lib/erlang"),
    *("lib/python*/os.py", "lib/pypy*/os.py", "bin/m2.conf", "lib/gradle-*.jar", "share/cmake-*"),
)
_HOMEBREW = ("bin", "sbin", "lib", "include", "share", "opt", "Cellar", "Frameworks", "etc/ca-certificates")
_PROJECT = (".git", ".hg", ".env", "pyproject.toml", "package.json", "Cargo.toml", "go.mod", "Gemfile")
_PERSONAL = ("Documents", "Desktop", "Downloads", "Library", "Library/Application Support", "Library/Caches")
_SECRETS = (
    *("~/.ssh", "~/.gnupg", "~/.aws", "~/.azure", "~/.kube", "~/.netrc", "~/.npmrc", "~/.pypirc"),
    *("~/.git-credentials", "~/.docker/config.json", "~/.m2/settings.xml", "~/.gem/credentials"),
    *("CONFIG/gh", "CONFIG/gcloud", "DATA/keyrings", "DATA/uv/credentials"),
)
_LOGIN_FOLDERS = ("~/.claude", "~/.codex", "~/.gemini", "~/.docker", "~/.pi", "DATA/opencode")
_LOGIN_VARIABLES = ("CODEX_HOME", "CLAUDE_CONFIG_DIR")
_SECRETS_INSIDE = ("etc/npmrc", ".npmrc", ".condarc", "pip.conf", ".env", ".env.local", ".git/config")
# Each version of Node that a manager installed can have a token of its own.
_MANAGED_SECRETS = ("*/etc/npmrc", "*/*/etc/npmrc")
_VERSION_FOLDERS = ("versions", "installs", "node-versions")


class Home:
    """The user's real home, and the rule for what may be shown to a sandbox."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self.path = Path(os.path.abspath(environ.get("HOME") or os.path.expanduser("~")))
        self._roots = {"~": self.path} | {
            name: self.named(f"XDG_{name}_HOME") or self.path / default
            for name, default in _XDG_DEFAULTS.items()
        }
        self.cargo = self.named("CARGO_HOME") or self.path / ".cargo"
        secrets = [*map(self.expand, _SECRETS), self.cargo / "credentials", self.cargo / "credentials.toml"]
        self.own = [places.config_dir(), places.state_dir(), places.cache_dir()]
        self.own += [self.expand(f"{name}/verilane") for name in ("CONFIG", "STATE", "CACHE")]
        self._closed = {_real(path) for path in (*secrets, *self.own)}
        shared = [
            *self._roots.values(),
            *(self.path / name for name in (*_XDG_DEFAULTS.values(), *_PERSONAL)),
        ]
        shared += [*map(self.expand, _LOGIN_FOLDERS), Path(os.path.expanduser("~"))]
        shared += filter(None, map(self.named, (*_LOGIN_VARIABLES, "TMPDIR")))
        shared += map(Path, ("/tmp", "/var/tmp", "/run", "/home", "/mnt", "/media", "/srv"))
        self._too_wide = {above for path in (*map(_real, shared), *self._closed) for above in lineage(path)}

    def named(self, variable: str) -> Path | None:
        value = self.environ.get(variable, "")
        return Path(os.path.normpath(value)) if os.path.isabs(value) else None

    def expand(self, pattern: str) -> Path:
        root, _, rest = pattern.partition("/")
        return self._roots[root] / rest

    def may_show(self, path: Path) -> bool:
        """False for a secret, and for a folder that holds one or that many programs share."""
        real = _real(path)
        return os.path.exists(real) and real not in self._too_wide and self._closed.isdisjoint(lineage(real))

    def may_grant(self, path: Path) -> bool:
        """For a path that the user names: nothing in a CLI's login folder either."""
        folders = [*map(self.expand, _LOGIN_FOLDERS), *map(self.named, _LOGIN_VARIABLES)]
        return self.may_show(path) and not any(
            each and _real(each) in lineage(_real(path)) for each in folders
        )


@dataclass(frozen=True)
class Toolchains:
    read: tuple[Path, ...]
    hide: tuple[Path, ...]
    env: Mapping[str, str]
    """Tells each tool where it lives, since HOME no longer does."""


def find_toolchains(environ: Mapping[str, str]) -> Toolchains:
    """Everything that PATH and the toolchain variables lead to. Searched once for each environment."""
    return _find_toolchains(frozenset(environ.items()))


def follow_programs(home: Home, programs: Iterable[Path], *, folders: Iterable[Path] = ()) -> Toolchains:
    """What these executables need in order to start, and these folders of executables."""
    search = _Search(home)
    for program in programs:
        search.program(program)
    for folder in folders:
        search.bin_folder(folder)
    return search.result({})


@surveyed
def _find_toolchains(variables: frozenset[tuple[str, str]]) -> Toolchains:
    environ = dict(variables)
    home = Home(environ)
    search = _Search(home)
    env = {}
    for name, defaults in _HOMES.items():
        found = home.named(name) or next(filter(os.path.isdir, map(home.expand, defaults)), None)
        if found and search.show(found):
            env[name] = str(found)
    path = environ.get("PATH", os.defpath)
    for folder in _absolute(path):
        search.bin_folder(folder)
    for name in _OFTEN_LINKED:
        if (program := shutil.which(name, path=path)) and os.path.isabs(program):
            search.program(Path(program))
    for name in SEARCH_PATHS & environ.keys():
        for folder in _absolute(environ[name]):
            search.show(folder)
    for store in ("/nix/store", "/gnu/store"):
        search.show(Path(store))
    return search.result(env)


class _Search:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._shown: dict[Path, bool] = {}
        self._seen: set[tuple[str, Path]] = set()

    def result(self, env: Mapping[str, str]) -> Toolchains:
        shown = {path for path, allowed in self._shown.items() if allowed}
        shown |= {_real(path) for path in shown}
        return Toolchains(
            read=tuple(sorted(p for p in shown if shown.isdisjoint(lineage(p)[1:]) and not _is_system(p))),
            hide=tuple(secret for path in sorted(shown) for secret in secrets_inside(path)),
            env=env,
        )

    def show(self, path: Path) -> bool:
        if path not in self._shown:
            self._shown[path] = self._home.may_show(path)
        return self._shown[path]

    def bin_folder(self, folder: Path) -> None:
        if not self._first("bin", folder) or str(_real(folder)) in _SYSTEM_BINS:
            return
        whole = not _is_project(folder) and self.show(folder)
        if whole:
            self._installation(folder)
        for entry in entries(folder):
            path = Path(entry)
            if whole and not entry.is_symlink():
                self._interpreter(path)
            elif not entry.name.startswith(".") and (whole or _is_program(path)):
                self.program(path, shown=whole)

    def program(self, path: Path, *, shown: bool = False) -> None:
        if not self._first("program", path) or not os.path.isfile(path):
            return
        if not shown:
            self.show(path)
            self._surroundings(path)
        if os.path.islink(path):
            self.program(Path(os.path.normpath(_real(path.parent) / os.readlink(path))))
        else:
            self._interpreter(path)

    def _interpreter(self, path: Path) -> None:
        script = parse_script(read_head(path, 1024))
        if script and os.path.isabs(script.interpreter):
            self.program(Path(os.path.normpath(script.interpreter)))

    def _surroundings(self, program: Path) -> None:
        folder = program.parent
        if not self._first("around", folder) or _is_system(folder):
            return
        data = self._home.expand("DATA/")
        if "node_modules" in folder.parts:
            # The outermost one, since a package's dependencies may be hoisted beside it.
            self.show(modules := Path(*folder.parts[: folder.parts.index("node_modules") + 1]))
            # Bun finds that folder by listing its parent, which Landlock allows only if it is shown.
            if _holds_only_packages(modules.parent):
                self.show(modules.parent)
        elif folder.name in ("bin", "sbin"):
            if self._installation(folder):
                self.show(folder)
        elif (data in folder.parents or Path("/opt") in folder.parents) and not _is_project(folder):
            self.show(folder)

    def _installation(self, bin_folder: Path) -> bool:
        """Show what belongs to the programs in this folder. False if that is not an installation."""
        prefix = bin_folder.parent
        if "node_modules" in bin_folder.parts:
            self._surroundings(bin_folder / "program")
        if bin_folder.name not in ("bin", "sbin") or _is_system(prefix) or not self._first("prefix", prefix):
            return False
        if os.path.isfile(prefix / "pyvenv.cfg"):
            self._parts(prefix, ("pyvenv.cfg", "lib", "lib64", "include", "share"))
            if base := _virtualenv_settings(prefix).get("home"):
                self._surroundings(Path(base, "python"))
        elif os.path.isdir(prefix / "Cellar"):
            self._parts(prefix, _HOMEBREW)
        elif prefix == self._home.path or _is_project(prefix):
            return False
        elif not (_holds(prefix, _INSTALLATION) and self.show(prefix)):
            self._parts(prefix, ("lib", "lib64", "libexec"))
            return False
        return True

    def _parts(self, prefix: Path, names: Iterable[str]) -> None:
        for name in names:
            self.show(prefix / name)

    def _first(self, step: str, path: Path) -> bool:
        new = (step, path) not in self._seen
        self._seen.add((step, path))
        return new


def secrets_inside(folder: Path) -> list[Path]:
    """Files only: under Landlock, hiding a subfolder would make `folder` impossible to list."""
    found = [folder / name for name in _SECRETS_INSIDE]
    for versions in filter(os.path.isdir, (folder / name for name in _VERSION_FOLDERS)):
        found += [path for pattern in _MANAGED_SECRETS for path in versions.glob(pattern)]
    return list(filter(os.path.isfile, found))


def _holds_only_packages(folder: Path) -> bool:
    """True for a place like Bun's global folder: a manifest, what it installed, and nobody's own files."""
    known = ("node_modules", "bin", "package.json", "package-lock.json", "bun.lock", "bun.lockb")
    return all(entry.name in known or _is_empty_file(entry.path) for entry in entries(folder))


def _is_empty_file(path: str) -> bool:
    return os.path.isfile(path) and not read_head(Path(path), 1)


def _virtualenv_settings(folder: Path) -> dict[str, str]:
    lines = os.fsdecode(read_head(folder / "pyvenv.cfg", 65536)).splitlines()
    return {key.strip(): value.strip() for key, _, value in (line.partition("=") for line in lines)}


def _absolute(search_path: str) -> list[Path]:
    return [Path(os.path.normpath(entry)) for entry in search_path.split(os.pathsep) if os.path.isabs(entry)]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_system(path: Path) -> bool:
    return f"{path}/".startswith(_SYSTEM)


def _is_project(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in _PROJECT)


def _is_program(path: Path) -> bool:
    """By content, since some file systems call every file executable."""
    return os.access(path, os.X_OK) and read_head(path, 4).startswith(
        (b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe")
    )


def _holds(folder: Path, patterns: Iterable[str]) -> bool:
    try:
        return any(next(folder.glob(pattern), None) for pattern in patterns)
    except OSError:
        return False
