"""Settings as keywords. Each means what it does in `config.yaml`, and None leaves it to the files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

from pydantic import ValidationError

from verilane.contracts.config import Options
from verilane.contracts.errors import UsageError
from verilane.contracts.sandbox import SandboxChoice

Place = str | os.PathLike[str]

_GRANTS = ("carry", "services", "check_env", "pass_env")


class GateSettings(TypedDict, total=False):
    """How a patch is judged. One string stands for a list of one."""

    checks: Sequence[str] | None
    setup: Sequence[str] | None
    allow: Sequence[str] | None
    deny: Sequence[str] | None
    carry: Sequence[str] | None
    junit: Sequence[str] | None
    allow_preexisting: bool | None
    retry_flaky: int | None
    timeout: float | None
    sandbox: SandboxChoice | None
    services: Sequence[str] | None
    check_env: Sequence[str] | None
    hidden_tests: Place | None
    baseline_cache: bool | None
    keep_workspace: bool | None
    memory_limit: str | int | None
    process_limit: int | None
    output_limit: str | int | None
    disk_limit: str | int | None
    guest: bool | None


class RunSettings(GateSettings, total=False):
    """Those, and what agents may do and spend."""

    permit: Sequence[str] | None
    forbid: Sequence[str] | None
    pass_env: Sequence[str] | None
    repair: int | None
    max_seconds: float | None
    max_cost: float | None
    max_steps: int | None
    max_tokens: int | None
    fallback_model: str | None
    reviewer: str | None


def as_options(settings: Mapping[str, object], kind: type, **more: object) -> Options:
    given = {name: value for name, value in settings.items() if value is not None}
    for name in given.keys() - kind.__annotations__.keys():
        raise _unknown(name, kind)
    if isinstance(hidden := given.get("hidden_tests"), str | os.PathLike) and os.fspath(hidden).strip():
        given["hidden_tests"] = os.path.join(os.getcwd(), os.path.expanduser(hidden))
    try:
        options = Options.model_validate(given | more)
    except ValidationError as invalid:
        name, problem = first_problem(invalid)
        raise UsageError("bad_usage", f"Bad `{name}`: {problem}.") from None
    # An empty list withdraws what the files grant, but never switches off what they demand.
    empty = [name for name, value in options if value == [] and name not in _GRANTS]
    return options.model_copy(update=dict.fromkeys(empty))


def as_path(name: str, given: object) -> Path:
    text = os.fspath(given) if isinstance(given, str | os.PathLike) else given
    if not isinstance(text, str):
        raise UsageError("bad_usage", f"Bad `{name}`: it takes a path, not {type(text).__name__}.")
    return Path(as_word(name, text))


def as_word(name: str, text: str) -> str:
    """Text that the system is to get, as a path or an argument."""
    try:
        if b"\0" not in os.fsencode(text):
            return text
    except UnicodeEncodeError:
        raise UsageError("bad_usage", f"Bad `{name}`: it is not valid Unicode.") from None
    raise UsageError("bad_usage", f"Bad `{name}`: it holds a NUL.")


def first_problem(invalid: ValidationError) -> tuple[str, str]:
    """The setting, and what is wrong with it."""
    error = invalid.errors()[0]
    problem = error["msg"].lower()
    if error["type"] == "string_pattern_mismatch":
        problem = "it holds a NUL" if "\0" in str(error["input"]) else "it is empty"
    return str(error["loc"][0]), problem.removeprefix("value error, ")


def _unknown(name: str, kind: type) -> UsageError:
    from difflib import get_close_matches

    if name in RunSettings.__annotations__:
        return UsageError("bad_usage", f"`{name}` is a setting for agents, and a gate has none.")
    close = "".join(f" Did you mean `{each}`?" for each in get_close_matches(name, kind.__annotations__, 1))
    return UsageError("bad_usage", f"There is no setting `{name}`.{close}")
