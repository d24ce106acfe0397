"""The roles that subagents of the native lane can take."""

from typing import Annotated

from pydantic import Field, StringConstraints

from verilane.contracts.base import Strict, Text

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$")]


class Role(Strict):
    description: Annotated[Text, StringConstraints(min_length=1, max_length=200)]
    """What the parent reads, to choose a role."""
    instructions: Annotated[Text, StringConstraints(max_length=8000)] = ""
    model: Annotated[Text, StringConstraints(pattern=r"\S")] | None = None
    """Null takes the parent's."""
    max_steps: Annotated[int, Field(gt=0)] = 25


Roles = Annotated[dict[Name, Role], Field(max_length=20)]
