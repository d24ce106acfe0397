"""The id of each working file's bytes, worked out once for as long as the file's stat data holds.

What a large repository took long to learn is kept between runs. Since a file's mark includes its ctime,
a kept id is used only for the very bytes that it was made from.
"""

import marshal
import sys
import time
from collections.abc import Mapping
from contextlib import suppress

from verilane.host.caches import GIGABYTE, Cache, cache_key
from verilane.workspace.conversion import source_conversions
from verilane.workspace.disk import Stamp, mode_of, stamp
from verilane.workspace.index import Index
from verilane.workspace.source import Mark, Source
from verilane.workspace.worktree import Worktree, mark_of, stamp_in

DIGESTS = Cache("digests", max_bytes=GIGABYTE // 2)
Seen = tuple[Mark, str | Stamp]
"""A file's mark and the id of its bytes, or its stamp if it cannot be read."""

_CLOCK_TICK = 2  # seconds, on the coarsest file systems
# Up to here, reading the files is quicker than asking git or the cache.
_FEW_FILES, _FEW_BYTES = 300, 5_000_000


def digests(worktree: Worktree, *, keep: bool) -> dict[str, Seen]:
    """`keep`: whether the cache may be used."""
    source, marks, known = worktree.source, worktree.marks, worktree.source.hashes
    if keep and not known and _is_much(marks):
        known.update(_recall(source))
    found: dict[str, Seen] = {}
    unknown: dict[str, Mark] = {}
    for path, mark in marks.items():
        if (seen := known.get(path)) and seen[0] == mark:
            found[path] = seen
        else:
            unknown[path] = mark
    indexed = _from_index(source, unknown) if _is_much(unknown) else {}
    for path, mark in unknown.items():
        if path in indexed:
            found[path] = known[path] = (mark, indexed[path])
        elif read := _read(worktree, path):
            found[path] = read
    if keep and _is_much(
        {path: mark for path, mark in unknown.items() if known.get(path) is found.get(path)}
    ):
        _keep(source, {path: known[path] for path in found if path in known})
    return found


def _is_much(marks: Mapping[str, Mark]) -> bool:
    return len(marks) > _FEW_FILES or sum(stamp_in(mark)[0] for mark in marks.values()) > _FEW_BYTES


def _read(worktree: Worktree, path: str) -> Seen | None:
    status = worktree.folder.status(path)
    if not status or not mode_of(status):
        return None
    settled = status.st_ctime < time.time() - _CLOCK_TICK
    try:
        seen = (mark_of(status), worktree.folder.blob_id(path, status, worktree.source.object_format))
    except (PermissionError, FileNotFoundError, BlockingIOError):
        return mark_of(status), stamp(status)
    if settled:
        worktree.source.hashes[path] = seen
    return seen


def _from_index(source: Source, marks: Mapping[str, Mark]) -> dict[str, str]:
    """The index knows the files that it saw last and stores as they are."""
    firsts = ((path, rows[0]) for path, rows in Index(source, stamps=True).rows.items() if path in marks)
    known = {path: row.entry[1] for path, row in firsts if row.stamp == stamp_in(marks[path])}
    sizes = _sizes(source, set(known.values()))
    known = {path: oid for path, oid in known.items() if sizes.get(oid) == stamp_in(marks[path])[0]}
    if any(key.startswith("filter.") and not key.startswith("filter.lfs.") for key in source.settings):
        rules = source_conversions(source, known)
        return {path: oid for path, oid in known.items() if not rules[path].driver}
    return known


def _sizes(source: Source, ids: set[str]) -> dict[str, int]:
    if not ids:
        return {}
    # In a partial clone git may stop at a blob that it lacks; the remaining files are then hashed.
    done = source.git.attempt("cat-file", "--batch-check", "--buffer", stdin="\n".join([*ids, ""]).encode())
    rows = (line.split() for line in done.stdout.decode().splitlines())
    return {row[0]: int(row[2]) for row in rows if len(row) == 3}


def _key(source: Source) -> str:
    return cache_key(
        str(source.root), source.object_format, sys.version_info[:2], sys.getfilesystemencoding()
    )


def _recall(source: Source) -> dict[str, tuple[Mark, str]]:
    if entry := DIGESTS.take(_key(source)):
        try:
            return dict(marshal.loads((entry.path / "digests").read_bytes()))
        except (OSError, EOFError, ValueError, TypeError):
            pass
        finally:
            entry.release()
    return {}


def _keep(source: Source, known: dict[str, tuple[Mark, str]]) -> None:
    # Another run is writing the same, or there is no room: the next run is only slower.
    with suppress(OSError), DIGESTS.draft(_key(source)) as draft:
        (draft.path / "digests").write_bytes(marshal.dumps(known))
        DIGESTS.publish(draft).release()
