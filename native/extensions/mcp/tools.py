"""A server's tools, and four for its resources and prompts, as tools of the loop."""

import json
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, ClassVar

from verilane.contracts.approvals import Effect
from verilane.contracts.mcp import TOOL_PREFIX
from verilane.contracts.messages import ToolSpec
from verilane.native.extensions.mcp import results
from verilane.native.extensions.mcp.ground import ServerError
from verilane.native.extensions.mcp.link import Link
from verilane.native.extensions.mcp.specs import Json, parameters, tool_name
from verilane.native.tools.base import Result, Tool
from verilane.native.tools.errors import ToolError
from verilane.native.tools.kit import Kit
from verilane.policy.permissions import Decision, Permissions

_MAX_DESCRIPTION, _MAX_SCHEMA = 2000, 20_000
_MAX_TEXT = 1_000_000
"""What is searched for secrets. Far less reaches the model."""


@dataclass(frozen=True)
class Offer:
    """Two are equal if the model and the rules could not tell them apart."""

    spec: ToolSpec
    own_name: str
    """With the server's prefix, but as the server spells the tool."""
    effect: Effect
    properties: dict[str, str]
    call: Callable[[Json], Awaitable[Result]] = field(compare=False)

    def judge(self, permissions: Permissions) -> Decision:
        return permissions.server_tool([self.spec.name, self.own_name], self.effect)


class ServerTool(Tool):
    verbatim = True
    offer: ClassVar[Offer]
    arguments: dict[str, Any]

    @classmethod
    def spec(cls) -> ToolSpec:
        return cls.offer.spec

    @classmethod
    def usage(cls) -> str:
        return f"Call {cls.name} with one JSON object that fits its schema."

    def summary(self) -> str:
        return json.dumps(self._sent(), ensure_ascii=False)

    def judge(self, kit: Kit) -> Decision:
        return self.offer.judge(kit.permissions)

    async def run(self, kit: Kit) -> Result:
        try:
            result = await self.offer.call(self._sent())
        except ServerError as error:
            return Result(str(error), ok=False)
        if len(text := result.text) > _MAX_TEXT:
            # Both cuts lie in the middle, which the dispatcher leaves out with any halved secret.
            text = text[: _MAX_TEXT // 2] + text[-_MAX_TEXT // 2 :]
            text += f"\n[The whole answer has {len(result.text):,} characters.]"
        return Result(text, ok=result.ok)

    def _sent(self) -> Json:
        return {self.offer.properties.get(name, name): value for name, value in self.arguments.items()}


def as_tool(offered: Offer) -> type[Tool]:
    class Offered(ServerTool):
        name, effect, offer = offered.spec.name, offered.effect, offered

    return Offered


def offers(link: Link) -> list[Offer]:
    found: dict[str, Offer] = {}
    for each in () if link.fault else _offers(link):
        if len(json.dumps(each.spec.parameters)) > _MAX_SCHEMA:
            link.warn(f"has a tool whose schema is too large to offer: {each.spec.name}")
        elif found.setdefault(each.spec.name, each) is not each:
            link.warn(f"has two tools called {each.spec.name}. Only the first is offered")
    own = [*_OURS, *(tool.name for tool in link.tools)]
    for glob in () if link.fault else link.server.tools or ():
        if not any(fnmatchcase(name, glob) for name in own):
            link.warn(f"has no tool that matches `{glob}`. It has: {', '.join(own[len(_OURS) :]) or 'none'}")
    return list(found.values())


def _offers(link: Link) -> Iterator[Offer]:
    server, redact = link.server, link.ground.redact

    def cleaned(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: cleaned(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(cleaned, value))
        return redact(value) if isinstance(value, str) else value

    def offer(
        name: str, shown: str, words: str, schema: Json, reads: bool, call: Callable[..., Awaitable[Result]]
    ) -> Iterator[Offer]:
        if server.tools is None or any(fnmatchcase(name, glob) for glob in server.tools):
            plain, properties = parameters(cleaned(schema))
            spec = ToolSpec(name=shown, description=redact(words)[:_MAX_DESCRIPTION], parameters=plain)
            effect: Effect = "read" if reads and server.trust_read_only else "execute"
            own_name = f"{TOOL_PREFIX}{link.name}__{name}"
            yield Offer(spec, own_name, effect, properties, partial(_covered, call, link))

    for name, (kind, words, schema, call) in _OURS.items():
        if getattr(link.capabilities, kind):
            yield from offer(name, tool_name(link.name, name), words.format(link.name), schema, True, call)
    for tool in link.tools:
        hints = tool.annotations
        reads = bool(hints and hints.read_only_hint and not hints.destructive_hint)
        words = tool.description or tool.title or f"A tool of the server {link.name}."
        shown = tool_name(link.name, tool.name, _OURS)
        yield from offer(tool.name, shown, words, tool.input_schema, reads, partial(_call, tool.name))


async def _covered(call: Callable[..., Awaitable[Result]], link: Link, arguments: Json) -> Result:
    result = await call(link, arguments)
    return Result(link.ground.cover(result.text), ok=result.ok)


async def _call(name: str, link: Link, arguments: Json) -> Result:
    try:
        result = await link.ask(lambda client: client.call_tool(name, arguments))
    finally:
        # Over HTTP, word of a change that this call made may come after its answer.
        if link.capabilities.tools and link.capabilities.tools.list_changed:
            link.changed.add("tools")
    return Result(results.tool_text(result), ok=not result.is_error)


async def _list_resources(link: Link, arguments: Json) -> Result:
    found = await link.pages("list_resources", "resources")
    try:
        found += await link.pages("list_resource_templates", "resource_templates")
    except ServerError:
        if link.fault:  # Otherwise it only lacks templates, as many do.
            raise
    return Result("\n".join(map(results.resource_line, found)) or "No resources.")


async def _read_resource(link: Link, arguments: Json) -> Result:
    if not isinstance(uri := arguments.get("uri"), str):
        raise ToolError("Give the resource's `uri`.")
    return Result(results.resource_text(await link.ask(lambda client: client.read_resource(uri))))


async def prompt_lines(link: Link, seconds: float | None = None) -> list[str]:
    return list(map(results.prompt_line, await link.pages("list_prompts", "prompts", seconds)))


async def _list_prompts(link: Link, arguments: Json) -> Result:
    return Result("\n".join(await prompt_lines(link)) or "No prompts.")


async def get_prompt(link: Link, arguments: Json) -> Result:
    name, given = arguments.get("name"), arguments.get("arguments") or {}
    if not (isinstance(name, str) and isinstance(given, dict)):
        raise ToolError("Give the prompt's `name`, and its `arguments` as an object.")
    values = {key: each if isinstance(each, str) else json.dumps(each) for key, each in given.items()}
    return Result(results.prompt_text(await link.ask(lambda client: client.get_prompt(name, values))))


_TEXT = {"type": "string"}
_OURS: dict[str, tuple[str, str, Json, Callable[[Link, Json], Awaitable[Result]]]] = {
    "list_resources": ("resources", "List the resources of {}, and its URI templates.", {}, _list_resources),
    "read_resource": (
        "resources",
        "Read a resource of {}. Fill in a template's {{parts}} yourself.",
        {"properties": {"uri": _TEXT}, "required": ["uri"]},
        _read_resource,
    ),
    "list_prompts": ("prompts", "List the prompts of {}, with their arguments.", {}, _list_prompts),
    "get_prompt": (
        "prompts",
        "Get the text of a prompt of {}.",
        {
            "properties": {"name": _TEXT, "arguments": {"type": "object", "additionalProperties": _TEXT}},
            "required": ["name"],
        },
        get_prompt,
    ),
}
