"""Turning a patch, as a person saved it, into a tree: all of it or none.

The patch is parsed strictly, repaired where only one reading is possible, and written out again in
git's own form. Git applies that, and the changes are read from the resulting tree.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from verilane.workspace.applying import apply_patch
from verilane.workspace.git import explained, quote
from verilane.workspace.names import forbidden
from verilane.workspace.objects import GITLINK, Entry
from verilane.workspace.patch_endings import fit
from verilane.workspace.patch_parser import FileDiff, Hunk, parse
from verilane.workspace.patch_paths import Habits, paths_of
from verilane.workspace.patch_text import TooLargeError, patch_lines, unreadable
from verilane.workspace.store import Base, Candidate, Store, note, refusal


@dataclass(frozen=True)
class _Edit:
    diff: FileDiff
    old: str
    new: str


@explained
def take_patch(store: Store, base: Base, data: bytes) -> Candidate:
    repairs: list[str] = []
    try:
        lines = patch_lines(data, repairs)
        if not any(line.strip() for line in lines):
            return Candidate(base.tree, b"", ())
        diffs = parse(lines, repairs)
    except TooLargeError as error:
        return refusal(base, data, error.code, error.message)
    edits = _resolve(diffs, store.files(base.tree), repairs)
    candidate = _denied(base, data, edits) or _apply(store, base, data, edits, repairs)
    notes = [note("patch_repaired", repair) for repair in dict.fromkeys(repairs)]
    return replace(candidate, findings=[*candidate.findings, *notes])


def _resolve(diffs: list[FileDiff], files: Mapping[str, Entry], repairs: list[str]) -> list[_Edit]:
    edits, known, blocks = [], set(files), dict[str, int]()
    habits = Habits(diffs)
    for diff in diffs:
        old, new = paths_of(diff, habits, known, repairs)
        if blocks.setdefault(new, diff.block) != diff.block:
            problem = f"changes {new} in a second fenced block, which may replace the first. Keep only one."
            raise unreadable(problem, diff.line)
        if not diff.git and old not in known and [hunk.old_start for hunk in diff.hunks] == [0]:
            diff.created = True
        known.add(new)
        edits.append(_Edit(diff, old, new))
    return edits


def _denied(base: Base, data: bytes, edits: list[_Edit]) -> Candidate | None:
    for edit in edits:
        symlink = b"120000" in (edit.diff.headers.get(b"new file mode"), edit.diff.headers.get(b"new mode"))
        for path in (edit.old, edit.new):
            if reason := "has a NUL in it" if "\0" in path else forbidden(path, symlink=symlink):
                return refusal(base, data, "path_denied", f"{path} {reason}.", path)
    return None


def _apply(store: Store, base: Base, data: bytes, edits: list[_Edit], repairs: list[str]) -> Candidate:
    tree = base.tree
    for step in _steps(edits):
        files = store.files(tree)
        changed = {edit.old: files[edit.old] for edit in step if edit.diff.hunks and edit.old in files}
        ids = {path: oid for path, (mode, oid) in changed.items() if mode != GITLINK}
        blobs = store.blobs(list(ids.values()))
        patch = bytearray()
        for edit in step:
            hunks = edit.diff.hunks
            if edit.diff.created or edit.old in ids:
                content = b"" if edit.diff.created else blobs[ids[edit.old]]
                hunks = fit(edit.diff, content, store.source.object_format, repairs)
            patch += _header(edit, files) + b"".join(map(_hunk, hunks))
        no_context = not any(hunk.side(b" ") for edit in step for hunk in edit.diff.hunks)
        named = {path for edit in step for path in (edit.old, edit.new)}
        applied = apply_patch(store, base, tree, bytes(patch), zero_context=no_context, paths=named)
        if not applied.tree:
            code = "path_denied" if "invalid path" in applied.cause else "patch_does_not_apply"
            message = f"The patch does not apply to {base.head[:12]}: {applied.cause}. {_advice(step, files)}"
            return refusal(base, data, code, message)
        tree = applied.tree
    return store.between(base, tree)


def _steps(edits: list[_Edit]) -> Iterator[list[_Edit]]:
    """Runs of edits that each start from one tree: a commit, or until a file comes up again."""
    step: list[_Edit] = []
    written: set[str] = set()
    for edit in edits:
        if step and (edit.diff.commit != step[-1].diff.commit or edit.new in written):
            yield step
            step, written = [], set()
        step.append(edit)
        if not edit.diff.deleted:
            written.add(edit.new)
    yield step


def _advice(step: list[_Edit], files: Mapping[str, Entry]) -> str:
    for edit in step:
        if not edit.diff.created and edit.old not in files:
            elsewhere = [path for path in files if path.endswith(f"/{edit.old}")]
            if elsewhere:
                return f"Paths must start at the repository's root, as in {elsewhere[0]}."
    return "Name the commit that it was made from with --base, or make it again."


def _header(edit: _Edit, files: Mapping[str, Entry]) -> bytes:
    diff = edit.diff
    old, new = os.fsencode(edit.old), os.fsencode(edit.new)
    headers = dict(diff.headers)
    if diff.created:
        headers = {b"new file mode": b"100644"} | headers
    elif diff.deleted:
        headers = {b"deleted file mode": files.get(edit.old, ("100644",))[0].encode()} | headers
    lines = [b"diff --git %s %s" % (quote(b"a/" + old), quote(b"b/" + new))]
    for key, value in headers.items():
        named = quote(old) if key.endswith(b" from") else quote(new) if key.endswith(b" to") else value
        lines.append(b"%s %s" % (key, named))
    if diff.binary:
        lines += [b"GIT binary patch", *diff.binary]
    elif diff.hunks:
        lines.append(b"--- " + (b"/dev/null" if diff.created else quote(b"a/" + old)))
        lines.append(b"+++ " + (b"/dev/null" if diff.deleted else quote(b"b/" + new)))
    return b"\n".join(lines) + b"\n"


def _hunk(hunk: Hunk) -> bytes:
    counts = (hunk.old_start, len(hunk.side(b" -")), hunk.new_start, len(hunk.side(b" +")))
    unended = b"\n\\ No newline at end of file\n"
    rows = (sign + text + (b"" if text.endswith(b"\n") else unended) for sign, text in hunk.rows)
    return b"@@ -%d,%d +%d,%d @@\n" % counts + b"".join(rows)
