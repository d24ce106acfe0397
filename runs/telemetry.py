"""A stored run as an OpenTelemetry trace in OTLP's JSON encoding, under the GenAI semantic conventions."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from verilane import __version__
from verilane.contracts import events as ev
from verilane.contracts.agent import Usage
from verilane.contracts.errors import UsageError
from verilane.contracts.request import NATIVE, Request
from verilane.contracts.verdicts import Verdict
from verilane.policy.secrets import Secrets
from verilane.runs.history import load_record
from verilane.runs.replay import load_log, replay
from verilane.workspace.reports import remember_report, tracked_part

Json = dict[str, Any]

SCHEMA_URL = "https://opentelemetry.io/schemas/1.41.0"

_INTERNAL, _CLIENT, _ERROR = 1, 3, 2
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_MEANT_TO_PASS = ("patch", "sealed", "hidden")


def traces(bundles: Sequence[Path], environ: Mapping[str, str], *, content: bool = False) -> Json:
    """An ExportTraceServiceRequest with one trace for each run. The same run always gives the same ids."""
    secrets = Secrets(environ.items()) if content else None
    service = {"service.name": environ.get("OTEL_SERVICE_NAME") or "verilane", "service.version": __version__}
    scope = {
        "scope": {"name": "verilane", "version": __version__},
        "schemaUrl": SCHEMA_URL,
        "spans": [span for bundle in bundles for span in _Trace(bundle, secrets).spans()],
    }
    return {"resourceSpans": [{"resource": {"attributes": _attributes(service)}, "scopeSpans": [scope]}]}


def write_traces(request: Json, path: Path) -> None:
    """One line, as a collector's file receiver reads it."""
    data = json.dumps(request).encode() + b"\n"
    if tracked := tracked_part(path):
        raise UsageError("bad_usage", f"git tracks {tracked}, so it is not overwritten. Name another file.")
    try:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            remember_report(path, data)
            file.write(data)
    except OSError as error:
        raise UsageError("bad_usage", f"Cannot write {path}: {error.strerror}.") from None


class _Span:
    def __init__(self, name: str, start: datetime, parent: "_Span | None", facts: Json, kind: int) -> None:
        self.name, self.start, self.parent, self.facts, self.kind = name, start, parent, facts, kind
        self.end: datetime | None = None
        self.events: list[Json] = []
        self.id = ""

    def close(self, end: datetime, facts: Json | None = None, error: str | None = None) -> None:
        self.end = max(end, self.start)
        self.facts |= {**(facts or {}), "error.type": error}


class _Trace:
    def __init__(self, bundle: Path, secrets: Secrets | None) -> None:
        """Without `secrets`, nothing that a person or a model wrote is exported."""
        self._request, self._log = load_record(bundle / "request.json", Request), load_log(bundle)
        self._state, self._secrets = replay(self._log), secrets
        self._run_id = self._state.run_id or bundle.name
        self._spans: list[_Span] = []
        self._now = self._before = self._state.started_at or _EPOCH
        self._agent: _Span | None = None
        self._pending: dict[tuple[str, ...], _Span] = {}
        name = f"verilane {self._request.kind}"
        facts = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": name}
        agents = self._request.task is not None
        self._root = self._open(f"invoke_workflow {name}" if agents else name, None, facts if agents else {})

    def spans(self) -> list[Json]:
        for event in self._log.events:
            self._before, self._now = self._now, event.time or self._now
            self._of_agent(event)
            self._of_judge(event)
            if isinstance(event, ev.RunResumed | ev.RunFinished):
                self._cut_short(self._before if isinstance(event, ev.RunResumed) else self._now)
        self._cut_short(self._now)
        self._close_root()
        return [self._encoded(span) for span in self._spans]

    def _of_agent(self, event: ev.Event) -> None:
        agent, who = self._agent, {"verilane.subagent": ev.speaker(event)}
        match event:
            case ev.AttemptStarted():
                self._agent = self._open(f"invoke_agent {event.runtime}", self._root, self._invoked(event))
            case ev.AttemptFinished(outcome=outcome) if agent:
                facts = {
                    "gen_ai.conversation.id": outcome.conversation_id,
                    "gen_ai.agent.version": outcome.version,
                    "gen_ai.output.messages": self._message("assistant", outcome.message),
                }
                agent.close(
                    self._now, facts | _usage(outcome.usage), outcome.failure and outcome.failure.value
                )
                self._agent = None
            case ev.ModelAnswered():
                provider, model = _split(event.model)
                facts = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": provider}
                span = self._open(f"chat {model}", agent or self._root, facts | who, _CLIENT)
                # The log has no event for the request. It was sent once the event before had happened.
                span.start = min(self._before, self._now)
                span.close(self._now, {"gen_ai.request.model": model, **_usage(event.usage)})
            case ev.ToolStarted():
                facts = {
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.name": event.tool,
                    "gen_ai.tool.call.id": event.call_id,
                    "gen_ai.tool.call.arguments": self._content(event.summary),
                }
                span = self._open(f"execute_tool {event.tool}", agent or self._root, facts | who)
                self._pending["tool", event.call_id] = span
            case ev.ToolFinished() if tool := self._pending.pop(("tool", event.call_id), None):
                said = {"gen_ai.tool.call.result": self._content(event.output)}
                tool.close(self._now, said, None if event.ok else "tool_error")

    def _of_judge(self, event: ev.Event) -> None:
        match event:
            case ev.CommandStarted():
                facts: Json = {
                    "verilane.stage": event.stage,
                    "verilane.command": self._content(event.command),
                }
                span = self._open(f"{event.kind} {event.stage}", self._agent or self._root, facts)
                self._pending[event.kind, event.stage, event.command] = span
            case ev.CommandFinished() if ran := self._pending.pop(
                (event.kind, event.stage, event.command), None
            ):
                facts = {
                    "process.exit.code": event.exit_code,
                    "verilane.tests.passed": event.tests_passed,
                    "verilane.tests.failed": event.tests_failed,
                }
                failed = event.exit_code != 0 and (event.kind == "setup" or event.stage in _MEANT_TO_PASS)
                stop = "over_limit" if event.overrun else "timeout"
                error = stop if event.exit_code is None else f"{event.kind}_failed"
                # A command that ran beside others is logged once it has ended.
                ran.start = min(ran.start, self._now - timedelta(seconds=event.seconds))
                ran.close(self._now, facts, error if failed else None)
            case ev.FindingRaised(finding=finding):
                facts = {
                    "verilane.finding.code": finding.code,
                    "verilane.finding.severity": finding.severity.value,
                    "verilane.finding.path": self._content(finding.path),
                    "verilane.finding.message": self._content(finding.message),
                }
                self._mark("verilane.finding", facts)
            case ev.AttemptJudged(attempt=attempt):
                label = {"gen_ai.evaluation.score.label": attempt.verdict.value}
                self._mark(
                    "gen_ai.evaluation.result", {"gen_ai.evaluation.name": "verilane.verdict", **label}
                )

    def _invoked(self, event: ev.AttemptStarted) -> Json:
        # Which provider a CLI is set up to call is not known here, so it stands for its own.
        provider, model = (
            _split(event.model or "") if event.runtime == NATIVE else (event.runtime, event.model)
        )
        task = self._request.task
        return {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": event.runtime,
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model,
            "gen_ai.input.messages": self._message("user", task.text if task and not event.repair else ""),
            "verilane.attempt": event.number,
            "verilane.repair": event.repair,
        }

    def _cut_short(self, end: datetime) -> None:
        for span in self._spans[1:]:
            if span.end is None:
                span.close(end, error="interrupted")
        self._agent, self._pending = None, {}

    def _close_root(self) -> None:
        state = self._state
        facts = {
            "verilane.run.id": self._run_id,
            "verilane.run.parent": self._request.parent_run,
            "verilane.run.group": self._request.group,
            "verilane.verdict": state.verdict and state.verdict.value,
            "verilane.terminal_reason": state.terminal_reason,
            "verilane.sandbox": state.sandbox,
            "verilane.patch.sha256": state.patch_sha256,
            "verilane.patch.files": len(state.changed_files),
        }
        error = state.terminal_reason if state.verdict is Verdict.ERROR else None
        self._root.close(self._now, facts, error if state.finished else "unfinished")

    def _open(self, name: str, parent: _Span | None, facts: Json, kind: int = _INTERNAL) -> _Span:
        span = _Span(name, self._now, parent, facts, kind)
        span.id = _hex(f"{self._run_id}/{len(self._spans)}", 16)
        self._spans.append(span)
        return span

    def _mark(self, name: str, facts: Json) -> None:
        event = {"timeUnixNano": _nanos(self._now), "name": name, "attributes": _attributes(facts)}
        self._root.events.append(event)

    def _content(self, text: str | None) -> str | None:
        return self._secrets.redact(text) if self._secrets and text else None

    def _message(self, role: str, text: str) -> str | None:
        ending = {"finish_reason": "stop"} if role == "assistant" else {}
        said = self._content(text)
        return said and json.dumps([{"role": role, "parts": [{"type": "text", "content": said}], **ending}])

    def _encoded(self, span: _Span) -> Json:
        return {
            "traceId": _hex(self._run_id, 32),
            "spanId": span.id,
            **({"parentSpanId": span.parent.id} if span.parent else {}),
            "name": span.name,
            "kind": span.kind,
            "startTimeUnixNano": _nanos(span.start),
            "endTimeUnixNano": _nanos(span.end or span.start),
            "attributes": _attributes(span.facts),
            "events": span.events,
            "status": {"code": _ERROR} if span.facts["error.type"] else {},
        }


def _usage(usage: Usage) -> Json:
    """The conventions count cached tokens as input too."""
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    return {
        "gen_ai.usage.input_tokens": None if usage.input_tokens is None else usage.input_tokens + cached,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "verilane.cost.usd": usage.cost_usd,
        "verilane.cost.estimated": None if usage.cost_usd is None else usage.cost_estimated,
    }


def _split(name: str) -> tuple[str, str]:
    provider, _, model = name.partition("/")
    return _PROVIDERS.get(provider, provider), Path(model).name if provider == "scripted" else model


def _attributes(facts: Json) -> list[Json]:
    return [{"key": key, "value": _value(value)} for key, value in facts.items() if value is not None]


def _value(value: object) -> Json:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    return {"doubleValue": value} if isinstance(value, float) else {"stringValue": value}


def _nanos(when: datetime) -> str:
    return str((when - _EPOCH) // timedelta(microseconds=1) * 1000)


def _hex(text: str, length: int) -> str:
    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:length]
