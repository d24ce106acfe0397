"""Delegate a coding task to an agent, and let code decide whether the patch is verified."""

__version__ = "0.1.0"
__all__ = ['Answer', 'Applied', 'Attempt', 'Bundle', 'Cancel', 'Candidate', 'CheckResult', 'Comparison', 'ComparisonEvent', 'Event', 'Finding', 'Fleet', 'GateSettings', 'Permission', 'Request', 'RunResult', 'RunSettings', 'Severity', 'Stream', 'Usage', 'UsageError', 'Verdict', 'Verification', 'VerilaneError', 'aio', 'apply', 'compare', 'gate', 'open_bundle', 'resume', 'run', 'stream']

# Every command and every supervisor imports this file, so it imports nothing, not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from verilane import aio
    from verilane.api.blocking import apply, compare, gate, resume, run
    from verilane.api.bundles import Bundle, open_bundle
    from verilane.api.settings import GateSettings, RunSettings
    from verilane.api.streams import Stream, stream
    from verilane.contracts.agent import Usage
    from verilane.contracts.approvals import Answer, Permission
    from verilane.contracts.comparing import ComparisonEvent
    from verilane.contracts.comparison import Candidate, Comparison
    from verilane.contracts.errors import UsageError, VerilaneError
    from verilane.contracts.events import Event
    from verilane.contracts.evidence import CheckResult
    from verilane.contracts.findings import Finding, Severity
    from verilane.contracts.fleet import Fleet
    from verilane.contracts.request import Request
    from verilane.contracts.result import Applied, Attempt, RunResult
    from verilane.contracts.verdicts import Verdict
    from verilane.contracts.verification import Verification
    from verilane.runs.cancel import Cancel
else:
    _HOMES = {'api.blocking': 'apply compare gate resume run', 'api.bundles': 'Bundle open_bundle', 'api.settings': 'GateSettings RunSettings', 'api.streams': 'Stream stream', 'contracts.agent': 'Usage', 'contracts.approvals': 'Answer Permission', 'contracts.comparing': 'ComparisonEvent', 'contracts.comparison': 'Candidate Comparison', 'contracts.errors': 'UsageError VerilaneError', 'contracts.events': 'Event', 'contracts.evidence': 'CheckResult', 'contracts.findings': 'Finding Severity', 'contracts.fleet': 'Fleet', 'contracts.request': 'Request', 'contracts.result': 'Applied Attempt RunResult', 'contracts.verdicts': 'Verdict', 'contracts.verification': 'Verification', 'runs.cancel': 'Cancel'}

    def __getattr__(name):
        from importlib import import_module

        if name == "aio":
            return import_module("verilane.aio")
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"verilane.{home}"), name)
        raise AttributeError(f"module 'verilane' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]
