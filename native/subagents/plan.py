"""The tasks of one call, checked as a whole and put in order."""

from collections import Counter
from collections.abc import Collection, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Annotated

from pydantic import AliasChoices, Field, StringConstraints, ValidationError

from verilane.contracts.base import Strict, Text
from verilane.contracts.config import Lines
from verilane.contracts.roles import Name
from verilane.native.tools.compound import Json
from verilane.native.tools.errors import ToolError

MAX_TASKS, WAVE = 12, 4


class Assignment(Strict):
    name: Name = Field(validation_alias=AliasChoices("name", "id"))
    role: str
    task: Annotated[Text, StringConstraints(strip_whitespace=True, min_length=1, max_length=20_000)]
    after: Lines = Field([], validation_alias=AliasChoices("after", "depends_on"))
    paths: Lines = []


def waves(entries: Sequence[Json], roles: Collection[str]) -> list[list[Assignment]]:
    """Each wave holds the first tasks, in the order given, whose dependencies lie in earlier waves."""
    tasks = [_read(number, entry) for number, entry in enumerate(entries, 1)]
    names = Counter(task.name for task in tasks)
    for task in tasks:
        if names[task.name] > 1:
            raise refused(f"Two tasks are named `{task.name}`.")
        if task.role not in roles:
            raise refused(f"There is no role `{task.role[:80]}`. The roles are: {', '.join(roles)}.")
        if unknown := set(task.after) - names.keys():
            raise refused(f"`{task.name}` comes after `{min(unknown)[:80]}`, which is no task of this call.")
    try:
        TopologicalSorter({task.name: task.after for task in tasks}).prepare()
    except CycleError as error:
        raise refused(f"These tasks wait for each other: {' -> '.join(error.args[1])}.") from None
    found, placed = [], set[str]()
    while ready := [task for task in tasks if task.name not in placed and placed.issuperset(task.after)]:
        found.append(ready[:WAVE])
        placed.update(task.name for task in found[-1])
    return found


def refused(why: str) -> ToolError:
    return ToolError(f"No subagent was started. {why}")


def _read(number: int, entry: Json) -> Assignment:
    try:
        return Assignment.model_validate({key: value for key, value in entry.items() if value is not None})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise refused(f"Task {number}, `{str(error['loc'][0])[:80]}`: {error['msg']}.") from None
