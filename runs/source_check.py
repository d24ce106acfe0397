"""Whether the user's repository is as the run found it and, if not, who could have changed it."""

import hashlib
import json

from verilane.contracts.errors import UsageError
from verilane.contracts.findings import Finding, Severity
from verilane.contracts.request import Request
from verilane.host.backends import Backend
from verilane.runs.plan import Site
from verilane.workspace.invariant import differences, fingerprint

MODES_FILE = "state/modes.json"

_MAX_LISTED = 20
# A hook is switched on by its mode alone.
_BY_MODE = ("mode", "hooks")
_REST = ""
"""A key that is no path."""


def check_source(site: Site, backend: Backend) -> list[Finding]:
    findings = []
    for difference in differences(site.before, fingerprint(site.source)):
        what = f"Your repository changed during the run ({difference.kind})"
        if backend.guards_modes if difference.kind in _BY_MODE else backend.guards_content:
            code, severity = "source_moved", Severity.REVIEW
            message = f"{what}. The sandbox rules out the agent and the checks as the author."
        else:
            code, severity = "source_changed", Severity.REJECT
            message = f"{what}, and this sandbox cannot rule out the agent or a check as the author."
        findings.append(Finding(code=code, severity=severity, path=difference.path, message=message))
    return sorted(findings, key=lambda finding: finding.severity is not Severity.REJECT)[:_MAX_LISTED]


def earlier_rejections(request: Request) -> list[Finding]:
    message = "An earlier turn was rejected as {}, and what it did may be in this patch or in your files."
    return [
        Finding(code="earlier_turn_rejected", severity=Severity.REVIEW, message=message.format(code))
        for code in (request.turn.taints if request.turn else ())
    ]


def stored_modes(site: Site, *, content: bool = False) -> bytes:
    """For a sandbox that cannot guard modes, since a crash takes the comparison in memory with it.

    `content`: it cannot guard the rest either.
    """
    facts = site.before.facts
    modes = {path: _mode(fact) for (kind, path), fact in facts.items() if kind in _BY_MODE}
    return json.dumps(modes | ({_REST: _digests(site)} if content else {})).encode()


def modes_changed_since(site: Site, stored: bytes) -> list[Finding]:
    """And whatever else `stored` has a record of."""
    try:
        old = dict(json.loads(stored))
        rest = dict(old.pop(_REST)) if _REST in old else None
    except (ValueError, TypeError):
        raise UsageError("bundle_damaged", "The run's record of your files' modes is damaged.") from None
    now = json.loads(stored_modes(site))
    changed = {path: "Its mode" for path in old.keys() & now.keys() if old[path] != now[path]}
    if rest is not None:
        present = _digests(site)
        fetched = {f"refs:{tag}" for tag in site.before.fetched_tags} - rest.keys()
        keys = (key for key in {*rest, *present} - fetched if rest.get(key) != present.get(key))
        changed = {key.partition(":")[2]: "It" for key in keys} | changed
    message = "{} changed since the run began, and this sandbox cannot rule out the run as the cause."
    return [
        Finding(code="source_changed", severity=Severity.REJECT, path=path, message=message.format(what))
        for path, what in sorted(changed.items())[:_MAX_LISTED]
    ]


def _digests(site: Site) -> dict[str, str]:
    return {
        f"{kind}:{path}": hashlib.sha256(ascii(fact).encode()).hexdigest()
        for (kind, path), fact in site.before.facts.items()
        if kind != "mode"
    }


def _mode(fact: object) -> object:
    return fact[0] if isinstance(fact, tuple) else fact
