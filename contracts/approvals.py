"""An agent's request for permission."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

from pydantic import Field

from verilane.contracts.base import RareText, Record, Text

Effect = Literal["read", "modify", "execute"]
_RARE = Field(exclude_if=lambda value: not value)


class Argument(Record):
    name: Text
    """For a nested one, the way to it: `rows[0].id`."""
    value: Text
    """A string as it is, in quotes only if it could pass for something else. Otherwise JSON."""


class Permission(Record):
    tool: Text
    effect: Effect = "execute"
    """What cannot be classified counts as `execute`."""
    summary: Text = ""
    """The command, or what the agent says it wants to do."""
    paths: list[Text] = []
    cwd: RareText = None
    """The folder that it would run in, if the CLI names one. From the root, if it is in the copy."""
    arguments: Annotated[list[Argument], _RARE] = []
    """All that a CLI told of the call. `approval.decided` does not repeat them."""
    cut: Annotated[int, _RARE] = 0
    """How many characters of the arguments are left out."""
    whole: Annotated[bool, _RARE] = False
    """Whether this is all of the request. Only then can it be allowed for the run."""


Approver = Callable[[Permission], Awaitable[bool]]
Answer = Literal["once", "run", "deny"]
"""`run` allows the same request, from the same runtime, until the run or the conversation is over."""
Ask = Callable[[Permission], Awaitable[Answer]]
