"""A run's folder as one file."""

import re
import shutil
import tarfile
import zlib
from pathlib import Path

from verilane.contracts.errors import VerilaneError
from verilane.runs.shelves import BUNDLE_FILES

MAX_BYTES = 20_000_000_000
MAX_FILES = 100_000
_KEPT = re.compile(r"(?:logs|attempts)(?:/(?!\.\.?(?:/|$))[^/\x00]+)+")
"""The rest of a run's folder is for `resume`, and stays on the worker."""


def _travels(name: str) -> bool:
    return name in (*BUNDLE_FILES, "base.patch") or bool(_KEPT.fullmatch(name))


def pack_bundle(folder: Path, archive: Path) -> None:
    with tarfile.open(archive, "w:gz", compresslevel=3) as tar:
        for path in sorted(folder.rglob("*")):
            name = path.relative_to(folder).as_posix()
            if _travels(name) and path.is_file() and not path.is_symlink():
                member = tarfile.TarInfo(name)
                member.size = path.stat().st_size
                with open(path, "rb") as file:
                    tar.addfile(member, file)


def unpack_bundle(archive: Path, folder: Path) -> None:
    """Into an empty folder: plain private files under a bundle's names, and nothing else."""
    size = 0
    (folder / "logs").mkdir(mode=0o700)
    try:
        with tarfile.open(archive, "r:gz") as tar:
            for count, member in enumerate(tar, 1):
                size += member.size
                content = tar.extractfile(member) if member.isreg() and _travels(member.name) else None
                if content is None:
                    raise _damaged(f"holds {member.name!r}, which is no file of a bundle")
                if size > MAX_BYTES or count > MAX_FILES:
                    raise _damaged(f"is over {MAX_BYTES:,} bytes or {MAX_FILES:,} files")
                path = folder / member.name
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.touch(mode=0o600, exist_ok=False)
                with open(path, "wb") as file:
                    shutil.copyfileobj(content, file)
    except (tarfile.TarError, EOFError, zlib.error, FileExistsError, NotADirectoryError):
        raise _damaged("is no whole archive") from None


def _damaged(problem: str) -> VerilaneError:
    return VerilaneError("bad_result", f"The worker's bundle {problem}, so it has no verdict.")
