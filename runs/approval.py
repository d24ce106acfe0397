"""A person accepts the review findings of exactly one patch, on the record."""

import fcntl
import getpass
import hashlib
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from verilane.contracts.errors import UsageError
from verilane.contracts.events import RunApproved
from verilane.contracts.findings import Finding, Severity, decide
from verilane.contracts.result import Approval, RunResult
from verilane.contracts.session import Session
from verilane.contracts.verdicts import Verdict
from verilane.runs.advice import advised
from verilane.runs.bundle import repair, replace_file
from verilane.runs.history import StoredRun, load_record, open_run
from verilane.runs.seal import digests_of, edited_files

# These are about the run, not the patch, so reading the patch cannot answer them.
_NOT_OF_THE_PATCH = {"unsandboxed", "source_moved"}


def open_to_approval(finding: Finding) -> bool:
    return finding.severity is Severity.REVIEW and finding.code not in _NOT_OF_THE_PATCH


def accepted(findings: Sequence[Finding]) -> list[Finding] | None:
    """The findings after an approval. None if there is nothing that one could change."""
    if decide(findings)[0] is not Verdict.NEEDS_REVIEW or not any(map(open_to_approval, findings)):
        return None
    return [each.model_copy(update={"accepted": open_to_approval(each)}) for each in findings]


@dataclass(frozen=True)
class Grant:
    """An approval that was given before the patch is judged."""

    approval: Approval
    seen: Sequence[Finding] | None = None
    """On a tree that has moved, it covers only what the person had before them."""

    def applied_to(self, findings: Sequence[Finding]) -> list[Finding] | None:
        if self.seen is not None:
            known = {(each.code, each.path) for each in self.seen if each.accepted}
            if not known.issuperset((each.code, each.path) for each in findings if open_to_approval(each)):
                return None
        return accepted(findings)


def new_approval(digest: str, via: Literal["approve", "accept"], environ: Mapping[str, str]) -> Approval:
    name = environ.get("VERILANE_APPROVER", "").strip()
    with suppress(KeyError, OSError):
        name = name or getpass.getuser()
    return Approval(patch_sha256=digest, by=name or f"uid {os.getuid()}", at=datetime.now(UTC), via=via)


def clean_digests(values: Iterable[str], *, commits: bool) -> set[str]:
    """What `--accept` names. An abbreviation is refused, since a second patch can be made to share one."""
    digests = {value.strip().lower().removeprefix("sha256:") for value in values}
    for digest in digests:
        if not re.fullmatch(r"[0-9a-f]{64}|[0-9a-f]{40}" if commits else r"[0-9a-f]{64}", digest):
            also = ", or the full id of the range's head commit" if commits else ""
            raise UsageError(
                "bad_usage", f"--accept takes all 64 digits of a run's patch_sha256{also}, not `{digest}`."
            )
    return digests


def other_patch(accept: Collection[str], digest: str) -> Finding:
    message = f"--accept names {min(accept)}, and this patch is {digest}. Nothing was accepted."
    return Finding(code="accept_mismatch", severity=Severity.NOTE, message=message)


def approve_run(run: StoredRun, environ: Mapping[str, str]) -> RunResult:
    """Amend a stored verdict. The log keeps the first one, and gains who approved it and when."""
    run.patch()
    with open(run.path / "events.jsonl", "rb") as events:
        fcntl.flock(events, fcntl.LOCK_EX)
        result = open_run(run.path).result
        if result.approval:
            return result
        findings = accepted(result.findings) if result.verdict is Verdict.NEEDS_REVIEW else None
        if findings is None:
            raise UsageError("not_approvable", _refusal(result))
        session = load_record(run.path / "session.json", Session)
        verdict, reason = decide(findings)

        def approved(approval: Approval) -> tuple[RunResult, bytes]:
            changes = {"verdict": verdict, "terminal_reason": reason, "findings": findings}
            amended = advised(result.model_copy(update={**changes, "approval": approval}), run.request)
            return amended, amended.model_dump_json(indent=2).encode() + b"\n"

        log, begun = _without_unfinished_approval(events.read())
        # With the manifest in place, a crash has left only the last step undone.
        if not (begun and session.digests == digests_of(run.path, approved(begun)[1])):
            edited = edited_files(run.path, session.digests) if session.digests else []
            if hashlib.sha256(log).hexdigest() == session.digests.get("events.jsonl"):
                edited = [name for name in edited if name != "events.jsonl"]
            if edited:
                raise UsageError("bundle_damaged", f"{run.path / edited[0]} was changed after its verdict.")
            begun = new_approval(result.patch_sha256, "approve", environ)
            _record(run.path, session, log, begun, approved(begun)[1])
        amended, data = approved(begun)
        replace_file(run.path / "result.json", data)
        repair(run.path)
    return amended


def _without_unfinished_approval(log: bytes) -> tuple[bytes, Approval | None]:
    """The log as it was before an `approve` that was cut short, and that one's approval if it is whole."""
    whole = log[: log.rfind(b"\n") + 1]
    start = whole.rfind(b"\n", 0, -1) + 1
    with suppress(ValueError):
        return whole[:start], RunApproved.model_validate_json(whole[start:]).approval
    return whole, None


def _record(bundle: Path, session: Session, log: bytes, approval: Approval, result: bytes) -> None:
    """Add the event and seal the bundle for `result`. On a full disk, do neither."""
    event = RunApproved(approval=approval, seq=log.count(b"\n") + 1, time=approval.at)
    path = bundle / "events.jsonl"
    os.truncate(path, len(log))
    try:
        with open(path, "ab") as events:
            events.write(event.model_dump_json().encode() + b"\n")
        session = session.model_copy(update={"digests": digests_of(bundle, result)})
        replace_file(bundle / "session.json", session.model_dump_json(indent=2).encode() + b"\n")
    except OSError:
        os.truncate(path, len(log))
        raise


def _refusal(result: RunResult) -> str:
    ended = f"Run {result.run_id} ended {result.verdict}"
    if result.verdict is Verdict.VERIFIED:
        return f"{ended}, so there is nothing to approve."
    if result.verdict is Verdict.NEEDS_REVIEW:
        return (
            f"{ended} ({result.terminal_reason}), which reading the patch cannot answer. {result.next_step}"
        )
    return f"{ended} ({result.terminal_reason}). An approval lifts only needs_review."
