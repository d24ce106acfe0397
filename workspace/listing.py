"""A tree's files. Listings are shared, and one made from another remembers where they differ."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain
from typing import NoReturn

from verilane.workspace.names import folders_of, parents

Entry = tuple[str, str]
"""A mode and an object id."""
Edits = Mapping[str, Entry | None]
"""None removes a file."""


class Listing(dict[str, Entry]):
    """Path -> entry, in order. A `dict` for its speed, but read-only: `dict(listing)` is one's own."""

    def __init__(
        self, files: Mapping[str, Entry], origin: "Listing | None" = None, touched: Collection[str] = ()
    ) -> None:
        super().__init__(files)
        self._origin, self._touched = origin, frozenset(touched)
        self._selections: dict[object, list[str]] = {}
        self._folders: frozenset[str] | None = None

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("A tree's listing is shared, so it cannot be changed.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    @property
    def folders(self) -> frozenset[str]:
        if self._folders is None:
            origin = self._origin
            if origin is not None and all(path in self for path in self._touched):
                self._folders = origin.folders | folders_of(self._touched)
            else:
                self._folders = frozenset(folders_of(self))
        return self._folders

    def where(self, test: Callable[[str], object]) -> list[str]:
        """The paths that pass `test`, a lasting function. Related listings try each path only once."""
        if test not in self._selections:
            if self._origin is None:
                self._selections[test] = list(filter(test, self))
            else:
                self._selections[test] = self._inherit(self._origin.where(test), test)
        return list(self._selections[test])

    def with_mode(self, mode: str) -> dict[str, str]:
        """The object of each file that has this mode."""
        if mode not in self._selections:
            if self._origin is None:
                self._selections[mode] = [path for path, entry in self.items() if entry[0] == mode]
            else:
                inherited = self._origin.with_mode(mode)
                self._selections[mode] = self._inherit(inherited, lambda path: self[path][0] == mode)
        return {path: self[path][1] for path in self._selections[mode]}

    def _inherit(self, paths: Collection[str], test: Callable[[str], object]) -> list[str]:
        kept = [path for path in paths if path not in self._touched]
        return sorted(kept + [path for path in self._touched if path in self and test(path)])

    def in_the_way(self, paths: Collection[str]) -> list[str]:
        """The files that lie where these need a folder, or in a folder where these need a file."""
        new = [path for path in paths if path not in self]
        found = [folder for path in new for folder in parents(path) if folder in self]
        if inside := tuple(f"{path}/" for path in new if path in self.folders):
            found += [path for path in self if path.startswith(inside)]
        return found

    def edited(self, edits: Edits) -> "Listing":
        files = dict(self)
        for path, entry in edits.items():
            if entry:
                files[path] = entry
            else:
                files.pop(path, None)
        if any(entry and path not in self for path, entry in edits.items()):
            files = {path: files[path] for path in sorted(files)}
        return Listing(files, self._root, self._touched.union(edits))

    @property
    def _root(self) -> "Listing":
        return self if self._origin is None else self._origin


class Either(Collection[str]):
    """The paths that are in one of two listings, or in both."""

    def __init__(self, old: Listing, new: Listing) -> None:
        self._old = old
        self._added = dict.fromkeys(path for path in changed_paths(old, new) if path not in old)

    def __contains__(self, path: object) -> bool:
        return path in self._old or path in self._added

    def __iter__(self) -> Iterator[str]:
        return chain(self._old, self._added)

    def __len__(self) -> int:
        return len(self._old) + len(self._added)


def changed_paths(old: Mapping[str, Entry], new: Mapping[str, Entry]) -> list[str]:
    if isinstance(old, Listing) and isinstance(new, Listing) and old._root is new._root:
        paths = {path for path in old._touched | new._touched if old.get(path) != new.get(path)}
    else:
        paths = {path for path, _ in old.items() ^ new.items()}
    return sorted(paths, key=os.fsencode)
