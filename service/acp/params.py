"""What an editor may send. Unknown fields are ignored, as the protocol asks."""

from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StrictInt, ValidationError, field_validator
from pydantic.alias_generators import to_camel

from verilane.contracts.base import Text
from verilane.service.jsonrpc import INVALID_PARAMS, RpcError


class Params(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, alias_generator=to_camel)


class Initialize(Params):
    protocol_version: StrictInt


class ListSessions(Params):
    cwd: Text | None = None


class NewSession(Params):
    cwd: Text
    mcp_servers: list[dict[str, object]] | None = None

    @field_validator("cwd")
    @classmethod
    def _absolute(cls, cwd: str) -> str:
        if "\0" in cwd or not Path(cwd).is_absolute():
            raise ValueError("it must be an absolute path")
        return cwd


class OfSession(Params):
    session_id: Text


class LoadSession(NewSession, OfSession):
    pass


class SetOption(OfSession):
    config_id: Literal["runtime"]
    value: Text


class Words(Params):
    type: Literal["text"]
    text: Text


class Link(Params):
    type: Literal["resource_link"]
    uri: Text


class _Contents(Params):
    uri: Text
    text: Text | None = None


class Embedded(Params):
    type: Literal["resource"]
    resource: _Contents


Block = Annotated[Words | Link | Embedded, Field(discriminator="type")]


class Prompt(OfSession):
    prompt: list[Block]


_Params = TypeVar("_Params", bound=Params)


def read(model: type[_Params], params: object) -> _Params:
    if not isinstance(params, dict):
        raise RpcError(INVALID_PARAMS, "`params` must be an object.")
    try:
        return model.model_validate(params)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place, problem = ".".join(map(str, error["loc"])), error["msg"].removeprefix("Value error, ")
        raise RpcError(INVALID_PARAMS, f"Bad `{place}`: {problem[:300]}.") from None
