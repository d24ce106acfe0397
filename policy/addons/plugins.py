"""Installed plugins. Each is a link to a finished folder, so that one rename installs or replaces it."""

import fcntl
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from verilane.contracts.addons import Plugin
from verilane.contracts.errors import UsageError
from verilane.host.files import entries, read_head, remove_tree
from verilane.host.places import config_dir
from verilane.policy.addons.addon import Addon, find_addons
from verilane.policy.addons.content import Disk, Place
from verilane.policy.addons.trust import missing_hooks, revoke, revoke_scope, with_trust

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
_RECORD = "installed.json"
_VERSION = ".version-"


def plugin_folder(name: str) -> Path:
    if not _NAME.fullmatch(name):
        message = f"`{name}` cannot name a plugin. Use up to 64 small letters, digits and hyphens (--name)."
        raise UsageError("bad_plugin", message)
    return _home() / name


def addons_of(place: Place, folder: Path) -> list[Addon]:
    """Those in `place`, as they would be once it is installed at `folder`."""
    return [
        *find_addons(place, "skills", "skill", "plugin", str(folder)),
        *find_addons(place, "hooks", "hook", "plugin", str(folder)),
    ]


def installed_addons() -> list[Addon]:
    with _locked(fcntl.LOCK_SH):
        return [addon for folder in _folders() for addon in _installed(folder)]


def list_plugins() -> list[Plugin]:
    with _locked(fcntl.LOCK_SH):
        return [_described(folder) for folder in _folders()]


def store_plugin(plugin: Plugin, addons: Sequence[Addon], *, replace: bool) -> None:
    folder = plugin_folder(plugin.name)
    _home().mkdir(mode=0o700, parents=True, exist_ok=True)
    with _locked(fcntl.LOCK_EX):
        if os.path.lexists(folder) and not (replace and folder.is_symlink()):
            way = "Pass --replace, or" if folder.is_symlink() else "Remove it first, or"
            message = f"The plugin `{plugin.name}` is installed. {way} choose another --name."
            raise UsageError("plugin_exists", message)
        try:
            version = Path(tempfile.mkdtemp(prefix=_VERSION, dir=_home()))
            for addon in addons:
                assert addon.content, "broken ones were refused"
                addon.content.write(version / addon.path)
            (version / _RECORD).write_text(plugin.model_dump_json(exclude={"items"}), "utf-8")
            (link := version.with_name(f"{version.name}.link")).symlink_to(version.name)
            os.replace(link, folder)
            for dropped in missing_hooks(addons, "plugin", str(folder)):
                revoke(dropped)
        finally:
            _sweep()


def remove_plugin(name: str) -> Plugin:
    with _locked(fcntl.LOCK_EX):
        folders = {folder.name: folder for folder in _folders()}
        if name not in folders:
            known = ", ".join(folders) or "none"
            raise UsageError("unknown_plugin", f"No plugin is named `{name}`. Installed: {known}.")
        plugin = _described(folders[name])
        remove_tree(folders[name])
        revoke_scope(str(folders[name]))
        _sweep()
        return plugin


def _installed(folder: Path) -> list[Addon]:
    if not folder.is_dir():
        problem = "the plugin's files are gone. Install it again, or remove it"
        return [Addon("hook", folder.name, "plugin", str(folder), "hooks", "broken", problem)]
    found = addons_of(Disk(folder), folder)
    return [*map(with_trust, found), *missing_hooks(found, "plugin", str(folder))]


def _described(folder: Path) -> Plugin:
    plugin = Plugin(name=folder.name)
    with suppress(ValueError):
        plugin = Plugin.model_validate_json(read_head(folder / _RECORD))
    return plugin.model_copy(update={"items": [addon.info() for addon in _installed(folder)]})


def _home() -> Path:
    return config_dir() / "plugins"


def _folders() -> list[Path]:
    return [Path(each.path) for each in entries(_home()) if not (each.name.startswith(".") or each.is_file())]


def _sweep() -> None:
    """Versions that were replaced or removed, and those that a crash left unfinished."""
    used = {os.readlink(folder) for folder in _folders() if folder.is_symlink()}
    for entry in entries(_home()):
        if entry.name.startswith(_VERSION) and entry.name not in used:
            remove_tree(Path(entry.path))


@contextmanager
def _locked(mode: int) -> Iterator[None]:
    if not _home().is_dir():
        yield
        return
    descriptor = os.open(_home(), os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS locks no folders. The rename is atomic without it.
            fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)
