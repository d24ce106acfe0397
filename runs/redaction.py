"""Keep credentials out of what a run shows and logs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from verilane.contracts.verdicts import Verdict
from verilane.policy.secrets import Secrets
from verilane.runs.bundle import replace_file
from verilane.runs.history import StoredRun

_Model = TypeVar("_Model", bound=BaseModel)


def redacted(model: _Model, secrets: Secrets) -> _Model:
    """A copy with every text field redacted, at any depth."""

    def scrub(value: Any) -> Any:
        if isinstance(value, BaseModel):
            return value.model_copy(update={name: scrub(field) for name, field in value})
        if isinstance(value, list):
            return [scrub(item) for item in value]
        return secrets.redact(value) if type(value) is str else value

    result: _Model = scrub(model)
    return result


def redact_bytes(data: bytes, secrets: Secrets) -> bytes:
    return secrets.redact(data.decode("latin-1")).encode("latin-1")


def redact_logs(folder: Path, secrets: Secrets) -> None:
    for path in folder.rglob("*"):
        if path.is_file() and not path.is_symlink():
            text = path.read_bytes().decode("latin-1")
            if (clean := secrets.redact(text)) != text:
                replace_file(path, clean.encode("latin-1"))


def printable_patch(run: StoredRun, environ: Mapping[str, str]) -> bytes:
    """The patch, byte for byte if the audit found no secret in it, and otherwise redacted."""
    audited = run.result.verdict in (Verdict.VERIFIED, Verdict.FAILED, Verdict.NEEDS_REVIEW)
    if audited and not any(finding.code == "fixture_secret" for finding in run.result.findings):
        return run.patch()
    return redact_bytes(run.patch(), Secrets(environ.items()))
