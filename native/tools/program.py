"""Several reads in one call, with loops and conditions. It is unrolled and checked before any of it runs."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import count

import anyio
from pydantic import Field

from verilane.native.tools.base import Result, Tool
from verilane.native.tools.compound import TEXT, Compound, Entries, Json, decoded, list_of, read_entry
from verilane.native.tools.errors import ToolError
from verilane.native.tools.kit import Kit
from verilane.native.tools.reading import FOOTER
from verilane.policy.permissions import Decision

MAX_CALLS, MAX_DEPTH, SECONDS = 40, 2, 60.0
_LEAST_ROOM, _MAX_ITEM, _HEADING = 1000, 1000, 120
_CONTROL = ("repeat", "if_contains", "steps")
_STEP: Json = {
    **dict.fromkeys(("tool", "path", "pattern", "glob", "if_contains"), TEXT),
    **{key: {"type": "integer"} for key in ("offset", "limit")},
    "ignore_case": {"type": "boolean"},
    "repeat": {"type": "array", "items": TEXT},
}


@dataclass(frozen=True)
class _Block:
    condition: str
    body: "Sequence[Tool | _Block]"


class ToolProgram(Compound):
    """Make up to 40 reads in order. A step is a read-only `tool` with its arguments, or a group of `steps`.
    With `if_contains` it runs only if the latest result holds that text. With `repeat` it runs once for each
    value, which stands in for {item}."""

    name, effect = "tool_program", "read"
    arguments = {"steps": list_of(_STEP | {"steps": list_of(_STEP, "tool")})}
    steps: Entries = Field(min_length=1)

    def summary(self) -> str:
        return ", ".join(dict.fromkeys(str(step.get("tool") or "steps") for step in self.steps))

    def judge(self, kit: Kit) -> Decision:
        self._unrolled(kit)
        return Decision(True, "it only reads, and each step is decided on by itself")

    async def run(self, kit: Kit) -> Result:
        run = _Run(kit, kit.limit - FOOTER)
        with anyio.move_on_after(SECONDS) as clock:
            await run.perform(self._unrolled(kit))
        if clock.cancelled_caught:
            run.stop(f"it has run for {SECONDS:.0f} s")
        return Result("\n".join(run.said), ok=run.ok, seen=run.seen)

    def _unrolled(self, kit: Kit) -> list[_Block]:
        reads = {tool.name: tool for tool in kit.clerk.offered if tool.effect == "read" and not tool.compound}
        return _unroll(self.steps, reads, count(1), (), None)


def _unroll(
    steps: object,
    tools: Mapping[str, type[Tool]],
    calls: Iterator[int],
    at: tuple[int, ...],
    item: str | None,
) -> list[_Block]:
    if len(at) >= MAX_DEPTH:
        raise _bad(at, "a group cannot hold another group")
    if not (isinstance(steps, list) and steps and all(isinstance(step, dict) for step in steps)):
        raise _bad(at, "`steps` must be a list of objects")
    blocks = []
    for number, step in enumerate(steps, 1):
        here, body = (*at, number), list[Tool | _Block]()
        condition = step.get("if_contains") or ""
        call = {key: value for key, value in step.items() if key not in _CONTROL and value is not None}
        if not isinstance(condition, str):
            raise _bad(here, "`if_contains` must be a text")
        if step.get("steps") and call:
            raise _bad(here, f"a group of `steps` takes no `{min(call)}`")
        for value in _values(step.get("repeat"), here, item):
            if step.get("steps"):
                body += _unroll(decoded(step["steps"]), tools, calls, here, value)
            elif next(calls) > MAX_CALLS:
                raise _bad(here, f"a program makes at most {MAX_CALLS} calls, repeats included")
            else:
                body.append(read_entry(_filled(call, value), tools, _place(here)))
        blocks.append(_Block(condition if item is None else condition.replace("{item}", item), body))
    return blocks


def _values(repeat: object, at: tuple[int, ...], outer: str | None) -> Sequence[str | None]:
    """A count stands for the numbers up to it. Values may build on the item of the group around them."""
    if (repeat := decoded(repeat)) in (None, []):
        return [outer]
    if type(repeat) is int and repeat > 0:
        repeat = list(range(1, min(repeat, MAX_CALLS + 1) + 1))
    if not (isinstance(repeat, list) and all(isinstance(each, str | int) for each in repeat)):
        raise _bad(at, "`repeat` must be a list of texts")
    values = [_filled({"": str(each)[: _MAX_ITEM + 1]}, outer)[""] for each in repeat[: MAX_CALLS + 1]]
    if max(map(len, values)) > _MAX_ITEM:
        raise _bad(at, f"a value of `repeat` has at most {_MAX_ITEM} characters")
    return values


def _filled(arguments: Json, item: str | None, *, deep: bool = True) -> Json:
    def fill(value: object) -> object:
        if isinstance(value, dict) and deep:
            return _filled(value, item, deep=False)
        return value.replace("{item}", item) if isinstance(value, str) and item is not None else value

    return {key: fill(value) for key, value in arguments.items()}


def _place(at: tuple[int, ...]) -> str:
    return f"Step {'.'.join(map(str, at))}"


def _bad(at: tuple[int, ...], why: str) -> ToolError:
    return ToolError(f"Nothing was done. {_place(at)}: {why}.")


@dataclass
class _Run:
    kit: Kit
    room: int
    said: list[str] = field(default_factory=list)
    seen: dict[str, str | None] = field(default_factory=dict)
    latest: str = ""
    ok: bool = True
    stopped: bool = False

    async def perform(self, body: Sequence[Tool | _Block]) -> None:
        for step in body:
            if self.stopped:
                return
            if self.room < _LEAST_ROOM:
                self.stop("its output is full")
            elif isinstance(step, Tool):
                await self._call(step)
            elif step.condition in self.latest:
                await self.perform(step.body)
            else:
                self._say(f"## Skipped: no {self._brief(step.condition)!r} in the latest result")

    def stop(self, why: str) -> None:
        self.ok, self.stopped = False, True
        self.said.append(f"[The program was stopped here: {why}. Ask for the rest in another call.]")

    async def _call(self, tool: Tool) -> None:
        # Each step gets only the room that is left, so what counts as read is what the model is shown.
        kit = copy(self.kit)
        kit.limit = self.room - 2 * _HEADING
        result = await kit.clerk.inner(tool, kit)
        heading = f"## {self._brief(f'{tool.name} {tool.summary()}')}{'' if result.ok else ' (failed)'}"
        self._say(f"{heading}\n{result.text}")
        self.seen |= result.seen
        self.ok &= result.ok
        self.latest = result.text if result.ok else ""

    def _brief(self, text: str) -> str:
        return " ".join(self.kit.clerk.shown(text).split())[:_HEADING]

    def _say(self, text: str) -> None:
        self.said.append(text)
        self.room -= len(text) + 1
