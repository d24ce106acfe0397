"""Keeping a repository's hooks, plugins and MCP servers from the CLI, without recording a deletion.

An agent works in the tree in between, so nothing here follows a link.
"""

import os
import stat
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from shutil import move

from verilane.host.files import entries, remove_tree


@contextmanager
def hidden_settings(
    tree: Path,
    names: Sequence[str],
    cwd: str,
    shelf_in: Path,
    *,
    elsewhere: Sequence[PurePosixPath] = (),
    but: Collection[str] = (),
) -> Iterator[list[str]]:
    """Move `names` away, in every folder from the root down to `cwd`, and yield what was moved.

    Those with a leading dot go from the folders `elsewhere` too. The paths in `but` stay.
    What the agent writes in their place stays, so that the audit sees it.
    """
    shelf = Path(tempfile.mkdtemp(prefix="hidden-", dir=shelf_in))
    moved: list[PurePosixPath] = []
    try:
        above = [PurePosixPath(cwd), *PurePosixPath(cwd).parents]
        for folder in dict.fromkeys([*above, *elsewhere]):
            for name in names if folder in above else _dotted(names):
                if str(folder / name) not in but and (found := _first_to_hide(tree, folder / name)):
                    _enter(tree / found.parent)
                    move(tree / found, shelf / str(len(moved)))
                    moved.append(found)
        yield [str(path) for path in moved]
    finally:
        for index, path in reversed(list(enumerate(moved))):
            if all(_enter(tree / parent) for parent in reversed(path.parents)):
                _put_back(shelf / str(index), tree / path)
        remove_tree(shelf)


def folders_with(tree: Path, names: Sequence[str], skip: Collection[str]) -> list[PurePosixPath]:
    """Those that may hold one of `names`: a CLI looks beside the files that it works on. Blocking."""
    starts = {name.partition("/")[0].lower() for name in _dotted(names)}
    pending, found = [""], set[str]()
    while pending and starts:
        for entry in entries(tree / (folder := pending.pop())):
            if entry.name.lower() in starts:
                found.add(folder)
            path = folder + entry.name
            if entry.is_dir(follow_symlinks=False) and path != ".git" and path not in skip:
                pending.append(f"{path}/")
    return [PurePosixPath(folder) for folder in sorted(found)]


def _dotted(names: Sequence[str]) -> list[str]:
    """Away from where the CLI starts, a plain name such as `mcp.json` is likely the project's own file."""
    return [name for name in names if name.startswith(".")]


def _first_to_hide(tree: Path, path: PurePosixPath) -> PurePosixPath | None:
    """The path itself, or a link on the way to it."""
    for step in (*reversed(path.parents[:-1]), path):
        if os.path.islink(tree / step):
            return step
    return path if os.path.lexists(tree / path) else None


def _enter(folder: Path) -> bool:
    """Make `folder` a real folder that can be written, unless something else has taken its name."""
    if not os.path.lexists(folder):
        folder.mkdir()
    mode = folder.lstat().st_mode
    if stat.S_ISDIR(mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
        folder.chmod(mode | stat.S_IRWXU)
    return stat.S_ISDIR(mode)


def _put_back(kept: Path, place: Path) -> None:
    if not os.path.lexists(place):
        move(kept, place)
    elif kept.is_dir() and not kept.is_symlink() and _enter(place):
        for child in list(kept.iterdir()):
            _put_back(child, place / child.name)
