"""An MCP server that the user allows, in their own `config.yaml`."""

import re
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StringConstraints, field_validator, model_validator

from verilane.contracts.base import Strict

TOOL_PREFIX = "mcp__"
WORKSPACE = "{workspace}"
VARIABLE = re.compile(r"\{env:([A-Za-z_][A-Za-z0-9_]*)\}")
"""In an argument, in `env` or in the URL, it stands for one of the user's variables."""

_LOCAL_ONLY = {"env", "pass_env", "network", "workspace", "read", "write", "sandbox"}
_REMOTE_ONLY = {"headers", "header_env", "token_env", "oauth"}


def _server_name(name: str) -> str:
    # `__` parts a server's name from its tool's.
    if len(name) > 24 or not re.fullmatch(r"[A-Za-z0-9]+([_-][A-Za-z0-9]+)*", name):
        raise ValueError("a server's name is at most 24 letters and digits, with single - or _ between them")
    return name


def check_endpoint(url: str) -> None:
    """The error quotes nothing of it."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("it must be an http:// or https:// address")
    if "@" in parts.netloc:
        raise ValueError("it must not hold a password. Use `token_env` or `header_env`")


ServerName = Annotated[str, AfterValidator(_server_name)]
_Word = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]
_Place = Annotated[str, StringConstraints(pattern=r"^(~/|/)[^\x00]*$")]
_Variable = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_Header = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]+$")]
_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class OAuthSettings(Strict):
    scopes: list[Annotated[str, StringConstraints(pattern=r"^[!#-\[\]-~]+$")]] | None = None
    """Default: those that the server asks for."""
    client_id: str | None = None
    """Of a public client that you registered yourself, with `issuer`."""
    issuer: str | None = None
    callback_port: Annotated[int, Field(gt=0, lt=65536)] | None = None

    @model_validator(mode="after")
    def _client_has_issuer(self) -> Self:
        if self.client_id and not self.issuer:
            raise ValueError("`client_id` needs `issuer`, the authorization server that it is registered at")
        return self


class McpServer(Strict):
    command: Annotated[list[_Word], Field(min_length=1)] | None = None
    """A program that speaks MCP on its standard streams, and its arguments."""
    env: dict[_Variable, _Word] = {}
    pass_env: list[_Variable] = []
    network: bool = False
    workspace: bool = False
    """Whether it may read the agent's copy, whose path takes the place of `{workspace}`."""
    read: list[_Place] = []
    write: list[_Place] = []
    sandbox: bool = True

    url: str | None = None
    """A Streamable HTTP endpoint."""
    headers: dict[_Header, Annotated[str, StringConstraints(pattern=r"^[!-~]([ -~]*[!-~])?$")]] = {}
    header_env: dict[_Header, _Variable] = {}
    """Headers whose values are secrets, and the variable that holds each."""
    token_env: _Variable | None = None
    """The variable that holds a bearer token, in place of a login."""
    oauth: OAuthSettings | None = None

    enabled: bool = True
    tools: list[str] | None = None
    """Globs for the server's own names of the tools to offer. Default: all."""
    trust_read_only: bool = False
    """Its resources, its prompts and the tools that it marks read-only count as `read`."""
    timeout: _Seconds = 120
    start_timeout: _Seconds = 30

    @model_validator(mode="before")
    @classmethod
    def _not_in_another_clients_form(cls, given: object) -> object:
        if isinstance(given, dict) and ("args" in given or isinstance(given.get("command"), str)):
            raise ValueError(
                "`command` is one list of the program and its arguments, as in [node, ~/server.js]"
            )
        return given

    @field_validator("headers")
    @classmethod
    def _are_fixed(cls, headers: dict[str, str]) -> dict[str, str]:
        if any(map(VARIABLE.search, headers.values())):
            raise ValueError("these are sent as they stand. For a variable, use `token_env` or `header_env`")
        return headers

    @field_validator("command")
    @classmethod
    def _not_from_the_repository(cls, command: list[str] | None) -> list[str] | None:
        if command and (not command[0] or ("/" in command[0] and not command[0].startswith(("/", "~/")))):
            raise ValueError("the program must be a name on PATH or an absolute path")
        if command and VARIABLE.search(command[0]):
            raise ValueError("the program cannot come from a variable")
        if command and (WORKSPACE in command[0] or any(f"{WORKSPACE}/" in word for word in command)):
            raise ValueError(f"{WORKSPACE} cannot lead to a program or a file: the agent writes those")
        return command

    @field_validator("url")
    @classmethod
    def _is_an_endpoint(cls, url: str | None) -> str | None:
        if url is not None and not VARIABLE.match(url):
            check_endpoint(VARIABLE.sub("1", url))
        return url

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either `command` or `url`")
        if stray := self.model_fields_set & (_LOCAL_ONLY if self.url else _REMOTE_ONLY):
            raise ValueError(f"`{min(stray)}` goes with `{'command' if self.url else 'url'}`")
        if not self.workspace and any(WORKSPACE in w for w in (*(self.command or ()), *self.env.values())):
            raise ValueError(f"{WORKSPACE} needs `workspace: true`")
        return self
