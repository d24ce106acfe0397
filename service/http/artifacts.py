"""The files of a run that a client may have. A name is looked up among them, and never joined to a path.

`request.json` and `state/` stay behind, since they can hold the values of the operator's variables.
"""

import os
from collections.abc import AsyncGenerator, Mapping
from pathlib import Path

import anyio

from verilane.contracts.comparison import Comparison
from verilane.contracts.service import QueueEntry
from verilane.host.files import entries
from verilane.runs.history import open_run
from verilane.runs.redaction import printable_patch
from verilane.runs.shelves import runs_dir
from verilane.service.http.outcomes import folder_of, status_of
from verilane.service.http.streams import CHUNK_BYTES

_PATCH = "changes.patch"
_FILES = ("result.json", _PATCH, "base.patch", "verification.json", "events.jsonl")


def files_of(entry: QueueEntry) -> dict[str, Path]:
    """None until there is a result: an agent's raw stream is redacted only when its turn ends. Blocking."""
    status = status_of(entry)
    outcome = status.result or status.comparison
    if not isinstance(outcome, Comparison):
        return _of_bundle(folder_of(entry)) if outcome else {}
    found = {"comparison.json": folder_of(entry) / "comparison.json"}
    for bundle in (runs_dir() / each.run_id for each in outcome.candidates if each.run_id in entry.bundles):
        if (bundle / "result.json").exists():
            found |= {f"{bundle.name}/{name}": path for name, path in _of_bundle(bundle).items()}
    return found


def _of_bundle(bundle: Path) -> dict[str, Path]:
    names = [*_FILES, *(f"logs/{each.name}" for each in entries(bundle / "logs"))]
    if open_run(bundle).request.settings.hidden_tests:  # The patch's code can print them.
        names = [name for name in names if name != "verification.json" and "-hidden-" not in name]
    root = bundle.resolve()
    return {name: path for name in names if (path := root / name).is_file() and path.resolve() == path}


def made_safe(path: Path, environ: Mapping[str, str]) -> bytes | None:
    """A patch as `verilane diff` prints it. None for a file that goes out as it is. Blocking."""
    return printable_patch(open_run(path.parent), environ) if path.name == _PATCH else None


def size_of(path: Path, environ: Mapping[str, str]) -> int:
    data = made_safe(path, environ)
    return os.path.getsize(path) if data is None else len(data)


async def chunks(path: Path, data: bytes | None) -> AsyncGenerator[bytes]:
    if data is not None:
        for start in range(0, len(data), CHUNK_BYTES):
            yield data[start : start + CHUNK_BYTES]
        return
    with open(path, "rb") as file:
        while chunk := await anyio.to_thread.run_sync(file.read, CHUNK_BYTES):
            yield chunk
