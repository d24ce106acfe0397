"""Copy our own scripts into a sandbox, with their bytecode, since they cannot save any there."""

import os
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path


def stage_modules(sources: Iterable[Path], folder: Path) -> None:
    """Bytecode for another version of Python, or for older source, is passed over by whoever loads them."""
    (caches := folder / "__pycache__").mkdir(parents=True, exist_ok=True)
    for source in sources:
        shutil.copy2(source, folder)
        cache = Path(cache_from_source(str(source)))
        with suppress(OSError):
            if _is_older(cache, source) and not sys.dont_write_bytecode and os.access(source.parent, os.W_OK):
                # This saves the bytecode, as an import would.
                SourceFileLoader(source.stem, str(source)).get_code(source.stem)
            shutil.copyfile(cache, caches / cache.name)


def _is_older(cache: Path, source: Path) -> bool:
    return not cache.exists() or cache.stat().st_mtime_ns < source.stat().st_mtime_ns
