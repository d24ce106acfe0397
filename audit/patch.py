"""The audit: everything that can be said about a patch without running it."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from verilane.audit.code.audit import Edit, audit_code
from verilane.audit.code.tooling import Project
from verilane.audit.leaks import audit_leaks
from verilane.audit.links import audit_links
from verilane.audit.paths import audit_paths
from verilane.contracts import limits
from verilane.contracts.findings import Finding, Severity
from verilane.policy.paths import PathRules
from verilane.policy.secrets import Secrets
from verilane.workspace.objects import REGULAR
from verilane.workspace.store import Base, Candidate, Change, Store

MAX_FILES = limits.PATCH_FILES
MAX_FILE_BYTES = limits.NEW_FILE_BYTES
MAX_PATCH_BYTES = limits.PATCH_BYTES


def audit_patch(
    store: Store,
    base: Base,
    candidate: Candidate,
    *,
    rules: PathRules,
    secrets: Secrets,
    environments: Sequence[str] = (),
    product: Collection[str] = (),
) -> list[Finding]:
    """`product` is code that would be taken for tests by its name."""
    if oversize := list(_audit_size(candidate)):
        return oversize
    changes = candidate.changes
    sides = [side for c in changes for side in ((c.old_mode, c.old_blob), (c.new_mode, c.new_blob))]
    blobs = store.blobs([blob for mode, blob in sides if blob and mode != "160000"])
    return [
        *audit_paths(changes, rules, environments),
        *audit_links(store, base, candidate),
        *audit_leaks(changes, blobs, secrets),
        *_audit_code(store, base, changes, blobs, product),
    ]


def _audit_code(
    store: Store, base: Base, changes: Sequence[Change], blobs: Mapping[str, bytes], product: Collection[str]
) -> list[Finding]:
    def content(mode: str | None, blob: str | None) -> bytes | None:
        return blobs.get(blob or "") if mode in REGULAR else None

    files = store.files(base.tree)

    def read(paths: Sequence[str]) -> dict[str, bytes]:
        # A partial clone may lack some.
        found = store.blobs(list(store.sizes(files[path][1] for path in paths)))
        return {path: found.get(files[path][1], b"") for path in paths}

    edits = [
        Edit(c.path, content(c.old_mode, c.old_blob), content(c.new_mode, c.new_blob), c.path in product)
        for c in changes
    ]
    regular = (path for path, (mode, _) in files.items() if mode in REGULAR)
    return audit_code(edits, Project(regular, read))


def _audit_size(candidate: Candidate) -> Iterator[Finding]:
    def too_large(what: str, limit: int, path: str | None = None) -> Finding:
        message = f"{what}; the limit is {limit:,}. Leave generated files out, or split the change."
        return Finding(code="patch_too_large", severity=Severity.REJECT, path=path, message=message)

    if len(candidate.changes) > MAX_FILES:
        yield too_large(f"The patch changes {len(candidate.changes):,} files", MAX_FILES)
    if len(candidate.patch) > MAX_PATCH_BYTES:
        yield too_large(f"The patch has {len(candidate.patch):,} bytes", MAX_PATCH_BYTES)
    existing = {change.old_blob for change in candidate.changes}
    for change in candidate.changes:
        if change.size > MAX_FILE_BYTES and change.old_blob is None and change.new_blob not in existing:
            yield too_large(f"The new file has {change.size:,} bytes", MAX_FILE_BYTES, change.path)
