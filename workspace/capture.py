"""The patch is the difference between a copy's final files and the base. Its .git is never read."""

import errno
import os
import stat
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from verilane.contracts import limits
from verilane.contracts.findings import Finding, Severity
from verilane.host.overlays import on_host
from verilane.workspace import names
from verilane.workspace.copies import read_entries, resized, suspects
from verilane.workspace.disk import MEMORY_LIMIT, Folder, mode_of
from verilane.workspace.git import explained
from verilane.workspace.layered import complete
from verilane.workspace.objects import GITLINK, REGULAR, SYMLINK
from verilane.workspace.source import ignored
from verilane.workspace.store import Base, Candidate, Store, note, refusal


@explained
def capture(store: Store, base: Base, directory: Path, *, exclude: Sequence[str] = ()) -> Candidate:
    """Call this once nothing can still write. `exclude`: environments and carried files that we put there."""
    complete(store, base, directory)
    return _capture(store, base, directory, exclude)


def _capture(store: Store, base: Base, directory: Path, exclude: Sequence[str]) -> Candidate:
    folder, old = Folder(directory, disposable=True), store.files(base.tree)
    try:
        new, left_out = _new_files(store, base, folder, {os.path.normpath(path) for path in exclude})
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        return refusal(base, b"", "path_denied", "The copy has folders nested too deeply to check out.")
    if len(new) > limits.COPY_NEW_FILES:
        return _too_many(base, new)
    for path, status in new.items():
        if reason := names.forbidden(path, symlink=mode_of(status) == SYMLINK):
            return refusal(base, b"", "path_denied", f"{path} {reason}.", path)
    gone, touched = suspects(store, folder, base.tree)
    # Sizes come first, so that nothing huge is read; then again, for files rewritten at their old size.
    if too_large := _too_large(base, resized(store, folder, base.tree, touched | new)):
        return too_large
    entries = read_entries(store, folder, base.tree, touched | new)
    changed = {path: entry for path, entry in entries.items() if entry != old.get(path)}
    if too_large := _too_large(base, {p: s.st_size for p, s in (touched | new).items() if p in changed}):
        return too_large
    for path, (mode, _) in changed.items():
        if reason := names.forbidden(path, symlink=mode == SYMLINK):
            return refusal(base, b"", "path_denied", f"{path} {reason}.", path)

    candidate = store.between(base, store.derive(base.tree, {**dict.fromkeys(gone), **changed}))
    findings = _submodule_edits(store, base, folder, exclude)
    if left_out:
        findings.append(note("left_out", f"Left out as ignored or generated: {names.some(left_out, 8)}."))
    return replace(candidate, findings=findings)


def _too_many(base: Base, paths: Collection[str]) -> Candidate:
    fullest = Counter(path.partition("/")[0] for path in paths).most_common(1)[0][0]
    message = (
        f"The copy has {len(paths):,} new files, over the limit of {limits.COPY_NEW_FILES:,}. "
        f"If {fullest} is generated, add it to .gitignore."
    )
    return refusal(base, b"", "patch_too_large", message, fullest)


def _too_large(base: Base, sizes: dict[str, int]) -> Candidate | None:
    total = sum(sizes.values())
    if total <= MEMORY_LIMIT:
        return None
    largest = max(sizes, key=sizes.__getitem__)
    message = (
        f"The changed files hold {total / 1e6:,.0f} MB, over the limit of {MEMORY_LIMIT // 10**6} MB. "
        f"The largest is {largest}; if it is generated, add it to .gitignore."
    )
    return refusal(base, b"", "patch_too_large", message, largest)


def _new_files(
    store: Store, base: Base, folder: Folder, exclude: Collection[str]
) -> tuple[dict[str, os.stat_result], set[str]]:
    """The files that the base lacks and the patch should have, and the names of what it should not."""
    old = store.files(base.tree)
    known = old.folders
    # Of an overlay, only the upper folder is listed: whatever it lacks is as the base has it.
    listed = on_host(folder.root)
    new, left_out = {}, set()
    pending = [""] if folder.is_folder("") else []
    while pending:
        prefix = pending.pop()
        for name in os.listdir(listed / prefix):
            path = prefix + name
            if name == ".git" or path in exclude or not (status := folder.status(path)):
                continue
            location = f"{folder.root}/{path}"
            if stat.S_ISDIR(status.st_mode):
                if path not in known and (names.is_environment(location) or names.is_cache_folder(location)):
                    left_out.add(f"{path}/")
                elif path not in old or old[path][0] != GITLINK:
                    pending.append(f"{path}/")
            elif mode_of(status) is None:
                left_out.add(path)
            elif path not in old:
                if names.is_cache_file(path) or names.is_placeholder(path, status.st_size):
                    left_out.add(path)
                else:
                    new[path] = status
    dropped = _ignored_by_base(store, base, list(new))
    new = {path: status for path, status in new.items() if path not in dropped}
    known |= names.folders_of(new)
    left_out |= {next((f"{up}/" for up in names.parents(path) if up not in known), path) for path in dropped}
    return new, left_out


def _ignored_by_base(store: Store, base: Base, paths: list[str]) -> set[str]:
    if not paths:
        return set()
    above, unfetched = names.folders_of(paths) | {""}, store.unfetched(base.tree)
    files = store.files(base.tree)
    rules = {
        path: files[path][1]
        for path in (os.path.join(folder, ".gitignore") for folder in above)
        if path in files and files[path][0] in REGULAR and path not in unfetched and not names.forbidden(path)
    }
    blobs = store.blobs(list(rules.values()))
    with store.scratch() as scratch:
        for path, oid in rules.items():
            (scratch / path).parent.mkdir(parents=True, exist_ok=True)
            (scratch / path).write_bytes(blobs[oid])
        return ignored(store.git.working_in(scratch), paths)


def _submodule_edits(store: Store, base: Base, folder: Folder, exclude: Sequence[str]) -> list[Finding]:
    """A patch cannot carry an edit inside a submodule, so a person has to hear of it."""
    findings = []
    for path, oid in store.files(base.tree).with_mode(GITLINK).items():
        if not folder.is_folder(path):
            continue
        if supplied := store.submodule(path, oid):
            within = [name.removeprefix(f"{path}/") for name in exclude if name.startswith(f"{path}/")]
            inner = _capture(*supplied, folder.root / path, within)
            edited = [change.path for change in inner.changes]
            edited += [found.path or "." for found in inner.findings if found.severity is not Severity.NOTE]
        else:
            edited = [name for name in os.listdir(folder.root / path) if name != ".git"]
        if edited:
            message = (
                f"The agent edited {names.some(edited)} inside the submodule {path}. A patch cannot carry "
                "that, so it is left out and unchecked. Run the task in the submodule itself."
            )
            findings.append(
                Finding(code="submodule_edited", severity=Severity.REVIEW, path=path, message=message)
            )
    return findings
