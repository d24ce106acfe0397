"""JSON Schemas of everything that Verilane stores or reads."""

from typing import Any

from pydantic import TypeAdapter

from verilane.contracts.addons import HookList, HookRequest, Plugin, PluginList, SkillList, TrustReport
from verilane.contracts.base import SCHEMA_VERSION
from verilane.contracts.comparing import ComparisonEvent
from verilane.contracts.comparison import Comparison
from verilane.contracts.config import ProjectConfig, UserConfig
from verilane.contracts.evaluation import Evaluation
from verilane.contracts.events import Event
from verilane.contracts.frames import ClientFrame, ServerFrame
from verilane.contracts.health import DoctorReport, ProbeReport, RuntimeList
from verilane.contracts.history import Collected, Rechecked, Replayed, RunList, UsageReport
from verilane.contracts.mcp_report import ServerList
from verilane.contracts.memory import NoteAdded, NoteList
from verilane.contracts.orders import Delivery, Order
from verilane.contracts.request import Request
from verilane.contracts.result import Applied, RunResult
from verilane.contracts.service import QueueEntry
from verilane.contracts.session import Session
from verilane.contracts.suite import Suite
from verilane.contracts.verification import Verification

_TYPES: dict[str, Any] = {
    "request": Request,
    "session": Session,
    "event": Event,
    "verification": Verification,
    "result": RunResult,
    "applied": Applied,
    "eval": Evaluation,
    "suite": Suite,
    "comparison": Comparison,
    "job": Order,
    "job-result": Delivery,
    "comparison-event": ComparisonEvent,
    "list": RunList,
    "replay": Replayed,
    "recheck": Rechecked,
    "usage": UsageReport,
    "gc": Collected,
    "memory-add": NoteAdded,
    "memory-list": NoteList,
    "skills": SkillList,
    "hooks": HookList,
    "hook-request": HookRequest,
    "trust": TrustReport,
    "plugin": Plugin,
    "plugin-list": PluginList,
    "runtimes": RuntimeList,
    "servers": ServerList,
    "queue-entry": QueueEntry,
    "client-frame": ClientFrame,
    "server-frame": ServerFrame,
    "doctor": DoctorReport,
    "probe": ProbeReport,
    "project-config": ProjectConfig,
    "user-config": UserConfig,
}


def json_schemas() -> dict[str, dict[str, Any]]:
    return {
        name: {
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "$id": f"urn:verilane:v{SCHEMA_VERSION}:{name}",
            **TypeAdapter(kind).json_schema(),
        }
        for name, kind in _TYPES.items()
    }
