"""Skills, hooks and plugins: what people write, and what the commands report."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from verilane.contracts.approvals import Effect
from verilane.contracts.base import Record, Strict, Text

Kind = Literal["skill", "hook"]
Origin = Literal["user", "plugin", "repository"]
State = Literal["active", "untrusted", "changed", "broken", "unused"]
"""`changed` was trusted with other content. `unused` is sound, and left out for the reason given."""


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


class HookSpec(Strict):
    """`hook.yaml`."""

    command: Annotated[Text, StringConstraints(pattern=r"^[^\x00]*[^\s\x00][^\x00]*$")]
    description: Text = ""
    effects: Annotated[list[Effect], BeforeValidator(_listed), Field(min_length=1)] = [
        "read",
        "modify",
        "execute",
    ]
    timeout: Annotated[float, Field(gt=0, le=120)] = 30


class HookRequest(Record):
    """What a hook reads on its standard input."""

    version: Literal[1] = 1
    runtime: Text
    tool: Text
    effect: Effect
    summary: Text
    paths: list[Text]
    arguments: dict[str, Any] | None = None
    """Only the native lane knows them."""


class HookAnswer(Strict):
    """`allow` is only the lack of an objection."""

    decision: Literal["allow", "deny"] = "allow"
    reason: Text = ""


class AddonFile(Record):
    path: Text
    size: int
    executable: bool
    text: Text | None
    """Null for a binary file."""


class AddonInfo(Record):
    kind: Kind
    name: Text
    origin: Origin
    place: Text
    """Its folder: from the root for a repository's, and absolute otherwise."""
    state: State
    problem: Text | None = None
    description: Text = ""
    command: Text | None = None
    digest: str | None = None
    files: list[AddonFile] | None = None
    """Only `trust` lists them."""


class SkillList(Record):
    skills: list[AddonInfo]


class HookList(Record):
    hooks: list[AddonInfo]


class TrustReport(Record):
    items: list[AddonInfo]
    digest: str | None = None
    """Stands for all of `items` that await trust."""


class Plugin(Record):
    name: Text
    source: Text = ""
    commit: str | None = None
    items: list[AddonInfo] = []
    ignored: list[Text] = []
    """What the source holds for other tools, and was not installed."""


class PluginList(Record):
    plugins: list[Plugin]
