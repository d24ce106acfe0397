"""What every wire is given, and what it gives back."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from verilane.contracts.agent import Usage
from verilane.contracts.messages import Controls, JsonFormat, ToolSpec
from verilane.native.providers.endpoints import Endpoint
from verilane.native.providers.faults import classify, passing
from verilane.native.providers.history import Entry

Json = dict[str, Any]
Stop = Literal["end", "length", "refusal"]

NO_STREAMS = r"(?i)verified to stream|\bstream(ing)?\W+(is )?(not |un)supported|not support stream(ing)?\b"


@dataclass(frozen=True)
class Request:
    model: str
    system: str
    entries: list[Entry]
    tools: list[ToolSpec]
    endpoint: Endpoint
    max_output_tokens: int | None
    cache_key: str
    """The same for all requests that begin alike."""
    controls: Controls = field(default_factory=Controls)

    @property
    def effort(self) -> str | None:
        return self.controls.effort or self.endpoint.vendor.reasoning


@dataclass
class RawCall:
    id: str = ""
    name: str = ""
    arguments: str = ""


@dataclass
class Answer:
    text: str = ""
    thought: str = ""
    calls: list[RawCall] = field(default_factory=list)
    parts: list[Json] = field(default_factory=list)
    """What must go back with this answer. It marks the place of each call, and leaves out its arguments."""
    stop: Stop = "end"
    usage: Usage = field(default_factory=Usage)


class Reader(ABC):
    """Collects one answer. A shape that it does not expect raises as Python would, and the caller says so."""

    finished = False
    """The server has said that the answer is whole. Half an answer is never used."""
    closed = False
    """Nothing more will follow."""

    def take(self, event: Json | None) -> None:
        """None stands for `[DONE]`."""
        if event is None:
            self.closed = True
            self.done()
        else:
            self.event(_unless_error(event))

    def take_whole(self, document: Any) -> None:
        for each in document if isinstance(document, list) else [document]:
            self.whole(_unless_error(each))

    def answer(self) -> Answer:
        if not self.finished:
            raise passing("the stream was cut before the answer ended")
        return self.collect()

    def done(self) -> None:  # noqa: B027 - most wires have an ending of their own
        pass

    @abstractmethod
    def event(self, event: Json) -> None: ...

    @abstractmethod
    def whole(self, document: Json) -> None:
        """An answer that was not streamed."""

    @abstractmethod
    def collect(self) -> Answer: ...


class Wire(ABC):
    optional: Mapping[str, str] = {}
    """Fields that a request can do without, each with the pattern of a server's complaint about it."""
    without: tuple[str, ...] = ()
    """Fields of `Controls` that it has no way to say."""

    def lacks(self, controls: Controls, tools: list[ToolSpec]) -> Iterator[tuple[str, str]]:
        """What it cannot ask for: a field of `Controls`, or `tools`, and which values of it."""
        for name in self.without:
            if getattr(controls, name) != Controls.model_fields[name].default:
                yield name, ""

    def headers(self, key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def listing(self, base: str) -> str:
        """A path that needs the key and costs nothing."""
        return "/models"

    @abstractmethod
    def path(self, base: str, model: str) -> str: ...

    @abstractmethod
    def body(self, request: Request) -> Json: ...

    @abstractmethod
    def reader(self) -> Reader: ...


def _unless_error(event: Json) -> Json:
    if event.get("error") or event.get("errors") or "error" in (event.get("type"), event.get("object")):
        raise classify(None, json.dumps({"error": event["error"]} if event.get("error") else event))
    return event


def count(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 <= value < 1e12 else None


def inclusive_usage(total: object, read: object, written: object, output: object) -> Usage:
    """For APIs whose input figure includes the cached tokens."""
    fresh, cached, stored = count(total), count(read), count(written)
    if fresh is not None:
        fresh = max(fresh - (cached or 0) - (stored or 0), 0)
    return Usage(
        input_tokens=fresh, cache_read_tokens=cached, cache_write_tokens=stored, output_tokens=count(output)
    )


def present(**fields: Any) -> Json:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def described_schema(wanted: JsonFormat) -> Json | None:
    """For APIs that take a schema and nothing beside it."""
    schema = wanted.json_schema
    if schema is None or not wanted.description:
        return schema
    return schema | {"description": f"{wanted.description}\n\n{schema.get('description', '')}".strip()}


def named_schema(wanted: JsonFormat) -> Json:
    """As both of OpenAI's APIs take it."""
    labels = present(name=wanted.name, description=wanted.description)
    return {**labels, "schema": wanted.json_schema, "strict": wanted.strict}


def as_arguments(value: object) -> str:
    """Some servers send an object where the API has JSON text."""
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def by_role(turns: Iterable[tuple[str, list[Json]]], key: str) -> list[Json]:
    """Messages whose roles alternate."""
    merged: list[Json] = []
    for role, parts in turns:
        if merged and merged[-1]["role"] == role:
            merged[-1][key] += parts
        elif parts:
            merged.append({"role": role, key: parts})
    return merged
