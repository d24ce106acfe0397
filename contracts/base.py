"""What every contract model has in common."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

SCHEMA_VERSION = 1


def _encodable(value: object) -> object:
    # File names and agent output can hold lone surrogates, which JSON in UTF-8 cannot carry.
    if isinstance(value, str) and not value.isascii():
        return value.encode("utf-8", "backslashreplace").decode()
    return value


Text = Annotated[str, BeforeValidator(_encodable)]
"""A string from outside: a path, a message, a line of output."""
RareText = Annotated[Text | None, Field(exclude_if=lambda value: value is None)]
"""Left out of the JSON where it is null."""


class Bare(str):
    """A boolean or a number in a user's YAML, as it was spelled. A field of text takes the spelling."""

    __slots__ = ()


def _typed(value: object) -> object:
    if isinstance(value, dict):
        return {key: _typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_typed(each) for each in value]
    if isinstance(value, Bare):
        if value.lower() in ("true", "false"):
            return value.lower() == "true"
        return int(value) if value.lstrip("-").isdigit() else float(value)
    return value


FreeMap = Annotated[dict[str, Any], BeforeValidator(_typed)]
"""JSON of any shape, where no field says that `false` is a boolean."""


class Record(BaseModel):
    """Data that Verilane writes. Unknown fields are ignored, so a newer bundle still opens."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Strict(BaseModel):
    """Data that a person writes. An unknown field is a typo, and is refused."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")
