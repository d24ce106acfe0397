"""A patch as whole files before and after, for a client that draws its own diffs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from verilane.policy.secrets import Secrets
from verilane.policy.yaml_files import as_text
from verilane.workspace.store import Change, Store

_MAX_FILE_BYTES, _MAX_BYTES = 1_000_000, 4_000_000
_KINDS = {"100644": "a plain file", "100755": "an executable", "120000": "a link", "160000": "a submodule"}


@dataclass(frozen=True)
class ChangedText:
    path: str
    old: str | None = None
    """None for a new file."""
    new: str | None = None
    """None if it cannot be shown as text."""
    remark: str = ""
    """What the two texts do not show."""


def changed_texts(store: Store, changes: Sequence[Change], secrets: Secrets) -> Iterator[ChangedText]:
    def blobs_of(change: Change) -> list[str]:
        sides = ((change.old_blob, change.old_mode), (change.new_blob, change.new_mode))
        return [blob for blob, mode in sides if blob and mode != "160000"]

    sizes, room, fitting = store.sizes(blob for each in changes for blob in blobs_of(each)), _MAX_BYTES, set()
    for change in changes:
        if (size := sum(sizes.get(blob, _MAX_BYTES) for blob in blobs_of(change))) <= min(
            room, _MAX_FILE_BYTES
        ):
            room -= size
            fitting.add(change)
    data = store.blobs(list({blob for change in fitting for blob in blobs_of(change)}))
    for change in changes:
        old, new = (as_text(data.get(blob or "", b"")) for blob in (change.old_blob, change.new_blob))
        remarks = _remarks(change)
        if change not in fitting or old is None or new is None:
            why = "binary" if change in fitting else "too large to show"
            yield ChangedText(change.path, remark=", ".join([*remarks, why]))
            continue
        if old == new and change.old_blob != change.new_blob and not remarks:
            remarks.append("only its line ends or its encoding change" if change.old_blob else "empty")
        before = secrets.redact(old) if change.old_blob else None
        yield ChangedText(change.path, before, secrets.redact(new), ", ".join(remarks))


def _remarks(change: Change) -> list[str]:
    if change.new_mode is None:
        return ["deleted"]
    if change.new_mode != (change.old_mode or "100644"):
        return [f"becomes {_KINDS[change.new_mode]}"]
    return [] if change.new_mode.startswith("100") else [_KINDS[change.new_mode]]
