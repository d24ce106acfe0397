"""What a comparison needs of a candidate beyond its result. It travels among the logs of its bundle."""

import json
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from verilane.contracts.base import SCHEMA_VERSION
from verilane.contracts.comparison import PatchSize
from verilane.contracts.errors import UsageError
from verilane.contracts.findings import Finding
from verilane.policy.secrets import Secrets
from verilane.runs.compare.ring import Showing
from verilane.runs.redaction import redacted
from verilane.verify.proof import Proof
from verilane.verify.reporters.report import Report

FILE = "logs/testimony.json"


@dataclass(frozen=True)
class Testimony:
    size: PatchSize
    inert: bool = False
    findings: list[Finding] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    has_tests: bool = False
    proof: Proof | None = None
    """If it takes part in cross-examination."""
    schema_version: int = SCHEMA_VERSION


_STORED = TypeAdapter(Testimony)


def testify(showing: Showing, proof: Proof, secrets: Secrets) -> bytes:
    def bare(report: Report) -> Report:
        """Nothing reads the messages, and they may hold a secret. So may the name of a test."""
        cases = (
            replace(case, id=secrets.redact(case.id), title=secrets.redact(case.title), message="")
            for case in report.cases.values()
        )
        return replace(report, cases={case.id: case for case in cases})

    checks = [redacted(check, secrets) for check in proof.checks]
    reports = [(bare(before), bare(after)) for before, after in proof.reports]
    testimony = Testimony(
        showing.score.candidate.patch_size,
        showing.score.inert,
        [redacted(finding, secrets) for finding in showing.score.findings],
        [secrets.redact(remark) for remark in showing.remarks],
        showing.has_tests,
        Proof(checks=checks, reports=reports) if showing.examined else None,
    )
    return json.dumps(_STORED.dump_python(testimony)).encode()


def read_testimony(data: bytes) -> Testimony:
    try:
        if (testimony := _STORED.validate_python(json.loads(data))).schema_version <= SCHEMA_VERSION:
            return testimony
    except (ValueError, RecursionError):
        pass
    raise UsageError("bad_job", "A candidate's test results are damaged, or are from a newer Verilane.")
