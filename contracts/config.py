"""Settings as people write them, and as a run uses them."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from verilane.contracts.base import Record, Strict, Text
from verilane.contracts.language_servers import LanguageServer
from verilane.contracts.mcp import McpServer, ServerName
from verilane.contracts.own_runtimes import OwnRuntime
from verilane.contracts.providers import ProviderRow
from verilane.contracts.resources import Size
from verilane.contracts.roles import Roles
from verilane.contracts.sandbox import SandboxChoice, Service


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


_Line = Annotated[Text, StringConstraints(pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")]
Lines = Annotated[list[_Line], BeforeValidator(_listed, json_schema_input_type=list[str] | str)]
"""A list of strings, none blank. One string alone stands for a list of one."""
_Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Count = Annotated[int, Field(gt=0)]


class ProjectConfig(Strict):
    """`verilane.yaml`. A repository may say what to check, and nothing about the machine."""

    version: Literal[1] = 1
    checks: Lines | None = None
    setup: Lines | None = None
    allow: Lines | None = None
    deny: Lines | None = None
    carry: Lines | None = None
    junit: Lines | None = None
    allow_preexisting: bool | None = None
    retry_flaky: Annotated[int, Field(ge=0, le=20)] | None = None
    timeout: _Amount | None = None
    permit: Lines | None = None
    forbid: Lines | None = None


class Options(ProjectConfig):
    """What a user may set, by flag or in their own file. Null leaves a setting to the next source."""

    runtime: _Line | None = None
    sandbox: SandboxChoice | None = None
    services: Lines | None = None
    check_env: Lines | None = None
    pass_env: Lines | None = None
    hidden_tests: _Line | None = None
    baseline_cache: bool | None = None
    keep_workspace: bool | None = None
    memory_limit: Size | None = None
    process_limit: _Count | None = None
    output_limit: Size | None = None
    disk_limit: Size | None = None
    repair: Annotated[int, Field(ge=0, le=20)] | None = None
    max_seconds: _Amount | None = None
    max_cost: _Amount | None = None
    max_steps: _Count | None = None
    max_tokens: _Count | None = None
    fallback_model: _Line | None = None
    reviewer: _Line | None = None
    guest: bool | None = None


class UserConfig(Options):
    """The user's `config.yaml`."""

    harmless_events: Lines | None = None
    runtimes: dict[str, OwnRuntime] | None = None
    mcp_servers: dict[ServerName, McpServer] | None = None
    providers: dict[str, ProviderRow] | None = None
    models: dict[str, _Line] | None = None
    language_servers: dict[str, LanguageServer] | None = None
    roles: Roles | None = None


class Step(Record):
    """A setup command or a check: one shell line."""

    command: Text
    cwd: Text = "."
    origin: Literal["flag", "project", "user", "detected"] = "flag"


class Settings(Record):
    """The flags, the repository's file and the user's file, merged."""

    checks: list[Step] = []
    setup: list[Step] = []
    allow: list[Text] = []
    deny: list[Text] = []
    carry: list[Text] = []
    junit: list[Text] = []
    allow_preexisting: bool = False
    retry_flaky: int = 0
    hidden_tests: Text | None = None
    baseline_cache: bool = True
    keep_workspace: bool = False
    timeout: float = 1800
    memory_limit: int | None = None
    """Null, here and in the next three, leaves it to the machine."""
    process_limit: int | None = None
    output_limit: int | None = None
    disk_limit: int | None = None
    sandbox: SandboxChoice = "auto"
    services: list[Service] = []
    check_env: list[Text] = []
    pass_env: list[Text] = []
    permit: list[Text] = []
    user_permit: list[Text] = []
    """Those of `permit` that are not the repository's. Only they can permit an MCP server's tools."""
    flag_permit: list[Text] = []
    """Those of `user_permit` that came from flags."""
    forbid: list[Text] = []
    repair: int = 1
    max_seconds: float | None = None
    max_cost: float | None = None
    max_steps: int = 100
    max_tokens: int = 5_000_000
    fallback_model: Text | None = None
    reviewer: Text | None = None
    guest: Annotated[bool, Field(exclude_if=lambda value: not value)] = False
    """The run is for somebody else, so it gets none of the user's own things, nor their subscription."""
    flagged: list[Text] | None = None
    """The settings that flags gave. Null if that is not known."""
