"""Our own object database, which borrows from the source's and never writes to it.

Git refreshes the timestamp of a borrowed object whenever it is asked to write the same one. So objects
are written here directly, and the few git commands that write run without the loan.
"""

import hashlib
import os
import re
import tempfile
import threading
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from verilane.contracts.errors import UsageError, VerilaneError
from verilane.workspace.git import Git, explained, quote, split_paths
from verilane.workspace.listing import Edits, Listing, changed_paths
from verilane.workspace.listing import Entry as Entry
from verilane.workspace.names import folders_of
from verilane.workspace.reader import Reader
from verilane.workspace.source import Source, read_if_present

FILE, EXECUTABLE, SYMLINK, GITLINK = "100644", "100755", "120000", "160000"
REGULAR = (FILE, EXECUTABLE)
_TREE = "40000"
_MODES = (*REGULAR, SYMLINK, GITLINK, _TREE)


class _Irregular(Exception):
    """A tree that today's git would not write, so an edit in place might not do what the listing says."""


def object_id(algorithm: str, kind: str, size: int, chunks: Iterable[bytes]) -> str:
    digest = hashlib.new(algorithm, f"{kind} {size}\0".encode(), usedforsecurity=False)
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def create_git_dir(path: Path, source: Source, settings: str) -> None:
    """A git directory with no hooks or remotes, and with the user's ignore and attribute rules."""
    for folder in ("objects/pack", "objects/info", "refs/heads", "refs/tags", "info"):
        (path / folder).mkdir(parents=True, exist_ok=True)
    (path / "HEAD").write_text("ref: refs/heads/main\n")
    sha1 = source.object_format == "sha1"
    extensions = "" if sha1 else f"[extensions]\nobjectFormat = {source.object_format}\n"
    (path / "config").write_text(f"{extensions}[core]\nrepositoryFormatVersion = {int(not sha1)}\n{settings}")
    excludes = source.user_rules("core.excludesfile", "ignore") + b"\n"
    (path / "info/exclude").write_bytes(excludes + read_if_present(source.common_dir / "info/exclude"))
    (path / "info/attributes").write_bytes(read_if_present(source.common_dir / "info/attributes") + b"\n")
    if source.shallow:
        (path / "shallow").write_bytes(read_if_present(source.common_dir / "shallow"))


class Objects:
    @explained
    def __init__(self, source: Source, directory: Path) -> None:
        self.source = source
        self.directory = Path(os.path.abspath(directory))
        create_git_dir(self.directory, source, "bare = true\n")
        with (self.directory / "info/attributes").open("a") as attributes:
            attributes.write("* !diff !merge !whitespace\n")
        self.own_git = Git.isolated(self.directory)
        """Sees only our objects: for commands that write some."""
        loan = quote(os.fsencode(source.common_dir / "objects")).decode()
        self.git = self.own_git.using(GIT_ALTERNATE_OBJECT_DIRECTORIES=loan)
        self._lock = threading.RLock()
        self._listings: dict[str, Listing] = {}
        self._sizes: dict[str, int] = {}
        self._reader, self._measurer = Reader(self.git, content=True), Reader(self.git, content=False)

    def close(self) -> None:
        """End the git processes that wait for questions. Another question starts them again."""
        self._reader.close()
        self._measurer.close()

    @explained
    def files(self, tree: str) -> Listing:
        """Every file of a tree: path -> (mode, object id). Shared, and so read-only."""
        if tree not in self._listings:
            rows = (line.partition("\t") for line in split_paths(self.git("ls-tree", "-r", "-z", tree)))
            width = 2 * self._id_size
            listing = Listing({path: (about[:6], about[-width:]) for about, _, path in rows})
            self._listings.setdefault(tree, listing)
        return self._listings[tree]

    @property
    def _id_size(self) -> int:
        return hashlib.new(self.source.object_format, usedforsecurity=False).digest_size

    def read(self, tree: str, path: str) -> bytes | None:
        mode, oid = self.files(tree).get(path, (GITLINK, ""))
        return None if mode == GITLINK else self.blobs([oid])[oid]

    @explained
    def blobs(self, ids: Sequence[str]) -> dict[str, bytes]:
        wanted = list(dict.fromkeys(ids))
        found = self._reader.ask(wanted)
        for oid in wanted:
            if oid not in found:
                raise self.missing(f"object {oid}")
            self._sizes[oid] = found[oid][0]
        return {oid: data for oid, (_, data) in found.items()}

    def sizes(self, ids: Iterable[str]) -> dict[str, int]:
        """The size of each of these objects that exists."""
        wanted = set(ids)
        unknown = [oid for oid in wanted if oid not in self._sizes]
        self._sizes.update({oid: size for oid, (size, _) in self._measurer.ask(unknown).items()})
        return {oid: self._sizes[oid] for oid in wanted if oid in self._sizes}

    def missing(self, what: str) -> VerilaneError:
        if self.source.partial:
            return UsageError(
                "objects_missing",
                f"This partial clone has not fetched {what}. "
                "Check that commit out once, or clone without --filter.",
            )
        return VerilaneError("objects_missing", f"The repository lacks {what}. Run `git fsck` in it.")

    @explained
    def edit(self, tree: str, files: Mapping[str, tuple[str, bytes] | None]) -> str:
        """A new tree with each (mode, content) set, and each None removed. What is in the way goes."""
        return self.derive(
            tree, {path: new and (new[0], self.put("blob", new[1])) for path, new in files.items()}
        )

    def derive(self, tree: str, edits: Edits) -> str:
        """Like `edit`, with objects that exist. Only the folders above the edits are written."""
        old = self.files(tree)
        added = [path for path, entry in edits.items() if entry]
        edits = {**dict.fromkeys(old.in_the_way(added)), **edits, **dict.fromkeys(folders_of(added))}
        edits = {path: entry for path, entry in edits.items() if entry != old.get(path)}
        if not edits:
            return tree
        files = old.edited(edits)
        try:
            new = self._write(tree, edits)
        except _Irregular:
            new = self._write(None, files)
        return self._remember(new, files)

    def write_tree(self, files: Mapping[str, Entry], *, like: str | None = None) -> str:
        """`like` is a tree with mostly the same files, whose unchanged folders are taken over."""
        if like:
            return self.derive(
                like, {path: files.get(path) for path in changed_paths(self.files(like), files)}
            )
        return self._remember(self._write(None, files), Listing(dict(sorted(files.items()))))

    def _remember(self, tree: str | None, files: Listing) -> str:
        tree = tree or self.put("tree", b"")
        self._listings.setdefault(tree, files)
        return tree

    def _write(self, tree: str | None, edits: Edits) -> str | None:
        """None if nothing is left. Level by level, since folders may nest deeper than Python's calls."""
        inner: dict[str, list[str]] = defaultdict(list)
        for folder in folders_of(edits):
            inner[folder.rpartition("/")[0]].append(folder)
        rows: dict[str, dict[str, Entry]] = {}
        level = {"": tree and f"{tree}^{{tree}}"}
        while level:
            stored = self.blobs([oid for oid in level.values() if oid])
            rows |= {folder: self._rows(stored[oid]) if oid else {} for folder, oid in level.items()}
            below = {
                path: rows[folder].get(path.rpartition("/")[2]) for folder in level for path in inner[folder]
            }
            level = {path: row[1] if row and row[0] == _TREE else None for path, row in below.items()}
        for path, entry in edits.items():
            folder, _, name = path.rpartition("/")
            if entry:
                rows[folder][name] = entry
            else:
                rows[folder].pop(name, None)
        for path in reversed(list(rows)[1:]):
            folder, _, name = path.rpartition("/")
            if rows[path] and tree and edits.get(path):
                raise _Irregular  # Empty folders are left where a file is to go.
            if rows[path]:
                rows[folder][name] = (_TREE, self._put_rows(rows[path]))
            elif rows[folder].get(name, ("",))[0] == _TREE:
                del rows[folder][name]
        return self._put_rows(rows[""]) if rows[""] else None

    def _rows(self, data: bytes) -> dict[str, Entry]:
        found = re.findall(rb"(?s)(\d+) ([^\0]*)\0(.{%d})" % self._id_size, data)
        rows = {os.fsdecode(name): (mode.decode(), oid.hex()) for mode, name, oid in found}
        if len(rows) < len(found) or any("/" in name or row[0] not in _MODES for name, row in rows.items()):
            raise _Irregular
        return rows

    def _put_rows(self, rows: Mapping[str, Entry]) -> str:
        named = ((os.fsencode(name), mode, oid) for name, (mode, oid) in rows.items())
        ordered = sorted(named, key=lambda row: row[0] + b"/" if row[1] == _TREE else row[0])
        lines = (b"%s %s\0%s" % (mode.encode(), name, bytes.fromhex(oid)) for name, mode, oid in ordered)
        return self.put("tree", b"".join(lines))

    def put(self, kind: str, data: bytes) -> str:
        oid = object_id(self.source.object_format, kind, len(data), [data])
        return oid if self._loose(oid).exists() else self.put_stream(kind, len(data), [data])

    def put_stream(self, kind: str, size: int, chunks: Iterable[bytes]) -> str:
        packer = zlib.compressobj(1)
        with tempfile.NamedTemporaryFile(dir=self.directory / "objects", delete=False) as file:

            def written() -> Iterator[bytes]:
                for chunk in chunks:
                    file.write(packer.compress(chunk))
                    yield chunk

            file.write(packer.compress(f"{kind} {size}\0".encode()))
            oid = object_id(self.source.object_format, kind, size, written())
            file.write(packer.flush())
        self._loose(oid).parent.mkdir(exist_ok=True)
        os.replace(file.name, self._loose(oid))
        self._sizes[oid] = size
        return oid

    def _loose(self, oid: str) -> Path:
        return self.directory / "objects" / oid[:2] / oid[2:]

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.directory, prefix="scratch-") as folder:
            yield Path(folder)

    @contextmanager
    def index_of(self, tree: str) -> Iterator[Path]:
        """A throw-away index that holds `tree`."""
        with self.scratch() as folder:
            self.git.using(GIT_INDEX_FILE=folder / "index")("read-tree", tree)
            yield folder / "index"

    def diff(self, old: str, new: str) -> bytes:
        if old == new:
            return b""
        plain = ("--no-renames", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
        return self.git("diff-tree", "-r", "-p", "--binary", "--full-index", *plain, old, new)
