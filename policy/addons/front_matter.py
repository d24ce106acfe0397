"""SKILL.md in the Agent Skills format, as people write it for more lenient readers."""

import json
import re
from dataclasses import dataclass

from pydantic import ConfigDict

from verilane.contracts.base import Record, Text
from verilane.contracts.errors import UsageError
from verilane.policy.addons.content import broken
from verilane.policy.yaml_files import decode_text, load_model

SKILL_FILE = "SKILL.md"
MAX_SKILL_BYTES = 100_000
MAX_DESCRIPTION = 1024

_NAME = re.compile(r"[^\W_][\w.-]{0,63}")
_CONTROL = re.compile("[\\x00-\\x1f\\x7f-\\x9f]")
_FRONT = re.compile(r"\s*---+[^\S\n]*\n(.*?)^(?:---+|\.\.\.)[^\S\n]*$", re.S | re.M)
_ENTRY = re.compile(r"^([\w-]+)[^\S\n]*:(.*(?:\n(?:[^\S\n].*|$))*)", re.M)


class _Front(Record):
    """Other keys are for other tools. `allowed-tools` is among them: a skill permits nothing."""

    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))

    name: Text | None = None
    description: Text | None = None
    disable_model_invocation: bool | None = None


_USED = ("name", "description", "disable-model-invocation")


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    for_models: bool


def read_skill(data: bytes, folder_name: str) -> Skill:
    if len(data) > MAX_SKILL_BYTES:
        raise broken(f"{SKILL_FILE} is over {MAX_SKILL_BYTES:,} bytes. Move details to other files")
    text = decode_text(data, SKILL_FILE)
    if not (found := _FRONT.match(text)):
        raise broken(f"{SKILL_FILE} must start with `name` and `description` between two lines of `---`")
    front = _parse("\n" * text.count("\n", 0, found.start(1)) + found[1])
    if not (description := " ".join(_CONTROL.sub(" ", front.description or "").split())):
        raise broken(f"{SKILL_FILE} has no `description`, so no agent could tell when to use it")
    name = "-".join((front.name or "").split()) or "-".join(folder_name.split())
    if not _NAME.fullmatch(name):
        raise broken(f"its name must be at most 64 letters, digits and hyphens, and is `{name[:80]}`")
    body = text[found.end() :].strip()
    return Skill(name.lower(), description[:MAX_DESCRIPTION], body, not front.disable_model_invocation)


def _parse(text: str) -> _Front:
    try:
        front = _load(text)
    except UsageError as error:
        # Prose with a bare `: ` is common, and so are other tools' keys that are not YAML at all.
        entries = [_quoted(key, value) for key, value in _ENTRY.findall(text) if key in _USED]
        try:
            front = _load("\n".join(entries))
        except UsageError:
            raise error from None
        if not front.description:
            raise
        return front
    # YAML would end `Fix issue #12` at the sign, and lose the words that say when to use the skill.
    written = " ".join(dict(_ENTRY.findall(text)).get("description", "").split())
    if front.description and re.match(rf"{re.escape(front.description)} #\S", written):
        return front.model_copy(update={"description": written})
    return front


def _load(text: str) -> _Front:
    return load_model(text.encode(), _Front, SKILL_FILE)


def _quoted(key: str, value: str) -> str:
    prose = " ".join(value.split())
    if re.match(r"[|>][+-]?(?: |$)", prose):
        prose = prose.partition(" ")[2]
    elif re.fullmatch("\"[^\"]*\"|'[^']*'|[\u2018\u201c\u201e].*[\u2019\u201d\u201c]", prose):
        prose = prose[1:-1]
    return f"{key}: {json.dumps(prose, ensure_ascii=False)}"
