"""Merge the flags, the repository's `verilane.yaml` and the user's `config.yaml`."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import field_validator

from verilane.contracts.config import Options, ProjectConfig, Settings, Step, UserConfig
from verilane.contracts.errors import UsageError
from verilane.contracts.roles import Role
from verilane.contracts.sandbox import Service
from verilane.host.places import config_dir
from verilane.policy.paths import Globs
from verilane.policy.permission_rules import Rule
from verilane.policy.yaml_files import load_model
from verilane.workspace.store import Base, Store

PROJECT_FILE = "verilane.yaml"

_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_USER_ONLY = dict.fromkeys(
    UserConfig.model_fields.keys() - ProjectConfig.model_fields.keys(),
    "A repository may not set it: use a flag, or your own config.yaml.",
)


class _WithoutRoles(UserConfig):
    @field_validator("roles", mode="before")
    @classmethod
    def _set_aside(cls, roles: object) -> object:
        """Unless a setting is indented too far, since it may be a guard that the user counts on."""
        entries = roles if isinstance(roles, dict) else {}
        names = {name for name, role in entries.items() if not isinstance(role, dict | None)}
        for role in entries.values():
            names |= role.keys() - Role.model_fields.keys() if isinstance(role, dict) else set()
        return roles if names & UserConfig.model_fields.keys() else None


def read_user_config(data: bytes, name: str, *, needs_roles: bool = False) -> UserConfig:
    """A broken role stops only those who would use the roles. The others get none."""
    try:
        return load_model(data, UserConfig, name)
    except UsageError:
        if needs_roles:
            raise
    return load_model(data, _WithoutRoles, name)


def load_user_config(*, needs_roles: bool = False) -> UserConfig:
    path = config_dir() / "config.yaml"
    try:
        data = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return UserConfig.model_construct()  # Nothing to validate, so no validator to build.
    except OSError as error:
        raise UsageError("bad_config", f"Cannot read {path}: {error.strerror}.") from None
    return read_user_config(data, str(path), needs_roles=needs_roles)


def load_project_config(store: Store, base: Base) -> ProjectConfig:
    """The file as the base has it. A patch never gets to choose its own judge."""
    data = store.read(base.tree, PROJECT_FILE)
    if data is not None:
        return load_model(data, ProjectConfig, PROJECT_FILE, _USER_ONLY)
    if store.read(base.tree, "verilane.yml") is not None:
        raise UsageError("bad_config", f"Found verilane.yml. Rename it to {PROJECT_FILE}.")
    return ProjectConfig.model_construct()


def merge_settings(flags: Options, project: ProjectConfig, user: UserConfig, directory: str) -> Settings:
    """The first source that sets a value wins, except that `deny`, `permit` and `forbid` add up."""
    sources: dict[Literal["flag", "project", "user"], ProjectConfig] = {
        "flag": flags,
        "project": project,
        "user": user,
    }
    values: dict[str, Any] = {}
    for name in Settings.model_fields:
        for origin, source in sources.items():
            if (value := getattr(source, name, None)) is None:
                continue
            if name in ("checks", "setup"):
                cwd = directory if origin == "flag" else "."
                value = [Step(command=line, cwd=cwd, origin=origin) for line in value]
            values[name] = value
            break
    for name in ("deny", "permit", "forbid"):
        values[name] = [line for source in (user, project, flags) for line in getattr(source, name) or ()]
    values["user_permit"] = [*(user.permit or ()), *(flags.permit or ())]
    values["flag_permit"] = flags.permit or []
    values["flagged"] = sorted(
        name for name in Settings.model_fields if getattr(flags, name, None) is not None
    )
    values["services"] = [parse_service(text) for text in values.get("services", ())]
    settings = Settings(**values)
    for globs in (settings.allow, settings.deny, settings.carry):
        Globs(globs)
    for line in (*settings.permit, *settings.forbid):
        Rule(line)
    return settings


def without_withdrawn_permits(stored: Settings) -> Settings:
    """Less the permits that came from the user's file, and are no longer in it."""
    if stored.flagged is None:
        return stored
    standing = {*stored.flag_permit, *(load_user_config().permit or ())}
    withdrawn = Counter(line for line in stored.user_permit if line not in standing)
    # The repository may permit the same.
    permit = list(Counter(stored.permit) - withdrawn)
    own = [line for line in stored.user_permit if line in standing]
    return stored.model_copy(update={"permit": permit, "user_permit": own}) if withdrawn else stored


def check_variables(entries: Sequence[str], environ: Mapping[str, str]) -> dict[str, str]:
    """The values that `--check-env NAME[=VALUE]` gives to checks."""
    found = {}
    for entry in entries:
        name, assigned, value = entry.partition("=")
        found[name] = (
            value if assigned and _VARIABLE.fullmatch(name) else _value(name, "--check-env", environ)
        )
    return found


def passed_variables(entries: Sequence[str], runtime: str, environ: Mapping[str, str]) -> dict[str, str]:
    """The values that `--pass-env [RUNTIME:]NAME` gives to this runtime."""
    found = {}
    for entry in entries:
        if "=" in entry:
            raise UsageError("bad_variable", "--pass-env takes a name, never a value. Export the variable.")
        target, _, name = entry.rpartition(":")
        if target in ("", runtime):
            found[name] = _value(name, "--pass-env", environ)
    return found


def _value(name: str, flag: str, environ: Mapping[str, str]) -> str:
    if not _VARIABLE.fullmatch(name):
        raise UsageError("bad_variable", f"{flag} takes a variable's name, and `{name}` is none.")
    if name not in environ:
        raise UsageError("bad_variable", f"{flag} names {name}, which is not set. Export it, or drop it.")
    return environ[name]


def parse_service(text: str) -> Service:
    match = re.fullmatch(r"(?:\[([\da-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})", text.strip(), re.ASCII)
    if not match or not 0 < int(match[3]) < 65536:
        raise UsageError("bad_service", f"A service is HOST:PORT, such as localhost:5432, not `{text}`.")
    return Service(host=match[1] or match[2], port=int(match[3]))
