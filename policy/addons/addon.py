"""One skill or hook, and how to find those in a folder."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from verilane.contracts.addons import AddonFile, AddonInfo, HookSpec, Kind, Origin, State
from verilane.contracts.errors import VerilaneError
from verilane.policy.addons.content import Content, Place, broken
from verilane.policy.addons.front_matter import SKILL_FILE, Skill, read_skill
from verilane.policy.yaml_files import load_model

HOOK_FILE = "hook.yaml"
MAX_FOUND = 200
"""In one folder."""
_MAX_GROUPING = 3


@dataclass(frozen=True)
class Addon:
    kind: Kind
    name: str
    origin: Origin
    scope: str
    """The repository's root, the plugin's folder or the user's."""
    path: str
    """Its folder within `scope`."""
    state: State = "active"
    problem: str | None = None
    content: Content | None = None
    skill: Skill | None = None
    hook: HookSpec | None = None

    @property
    def place(self) -> str:
        return self.path if self.in_repository else posixpath.join(self.scope, self.path)

    @property
    def in_repository(self) -> bool:
        return self.origin == "repository"

    @property
    def title(self) -> str:
        return f"{self.kind} `{self.name}` ({self.place})"

    @property
    def needs_trust(self) -> bool:
        """Installing a plugin is consent to its skills. Its hooks would run unasked, so they need more."""
        return self.in_repository or (self.origin == "plugin" and self.kind == "hook")

    @property
    def awaits_trust(self) -> bool:
        return self.state in ("untrusted", "changed")

    @property
    def guards(self) -> bool:
        """A hook that the user chose. If it cannot run it denies, so that no edit can switch it off."""
        return self.kind == "hook" and self.state in ("active", "broken", "changed")

    @property
    def fault(self) -> str | None:
        if self.state == "changed":
            return "it has changed since you trusted it. See `verilane trust`"
        return self.problem

    def failing(self, problem: str) -> "Addon":
        return replace(self, state="broken", problem=problem)

    def info(self, *, files: bool = False) -> AddonInfo:
        about, listed = self.skill or self.hook, None
        if files and self.content:
            listed = [
                AddonFile(path=path, size=len(file.data), executable=file.executable, text=_text(file.data))
                for path, file in self.content.files.items()
            ]
        return AddonInfo(
            kind=self.kind,
            name=self.name,
            origin=self.origin,
            place=self.place,
            state=self.state,
            problem=self.fault,
            description=about.description if about else "",
            command=self.hook.command if self.hook else None,
            digest=self.content.digest if self.content else None,
            files=listed,
        )


def _text(data: bytes) -> str | None:
    """A shell runs a script with a stray byte or NUL in it, so those must not keep it from being shown."""
    odd = data.decode("utf-8", "replace").count("\ufffd")
    return None if odd > len(data) / 10 and b"\0" in data else data.decode("utf-8", "backslashreplace")


def find_addons(place: Place, folder: str, kind: Kind, origin: Origin, scope: str) -> list[Addon]:
    """Whatever cannot be read is listed as broken: a guard must not vanish without a word."""
    root = Addon(kind, posixpath.basename(folder), origin, scope, folder)
    found = list(islice(_search(place, root, 0), MAX_FOUND + 1))
    if len(found) > MAX_FOUND:
        found[-1] = root.failing(f"only its first {MAX_FOUND} {kind}s were read")
    return found


def _search(place: Place, addon: Addon, depth: int) -> Iterator[Addon]:
    try:
        real = place.resolve(addon.path)
        node = place.node(real)
        if node is None and (depth or place.node(addon.path)):
            raise broken("it is a link to nothing")
        if node and node.kind == "other":
            raise broken("it is a submodule or a special file")
        if node and node.kind == "file" and addon.kind == "hook" and not addon.name.endswith(".md"):
            yield replace(addon, state="unused", problem=f"a hook is a folder that holds a {HOOK_FILE}")
        if node and node.kind == "file" and addon.kind == "skill" and depth == 1 and _is_loose(addon.name):
            yield replace(addon, state="unused", problem=f"a skill is a folder that holds a {SKILL_FILE}")
        if node is None or node.kind == "file":
            return
        names = [name for name in place.names(real) if not name.startswith(".") and name != "__pycache__"]
        is_skill = addon.kind == "skill" and SKILL_FILE.lower() in map(str.lower, names)
        if is_skill and not depth:
            yield addon.failing(f"its {SKILL_FILE} belongs in a folder of its own, named for the skill")
        if depth and (addon.kind == "hook" or is_skill):
            addon = replace(addon, path=real) if addon.in_repository else addon
            addon = replace(addon, content=place.read(real))
            yield _parsed(addon)
            return
        empty = True
        for name in names if depth <= _MAX_GROUPING else ():
            for each in _search(place, replace(addon, name=name, path=f"{addon.path}/{name}"), depth + 1):
                empty = False
                yield each
        if empty and depth == 1:
            raise broken(f"it has no {SKILL_FILE}")
    except VerilaneError as error:
        yield addon.failing(error.message.rstrip("."))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        yield addon.failing(f"it cannot be read: {cause}")


def _is_loose(name: str) -> bool:
    return name.lower().endswith(".md") and name.lower() not in ("readme.md", SKILL_FILE.lower())


def _parsed(addon: Addon) -> Addon:
    assert addon.content
    files = addon.content.files
    if addon.kind == "hook":
        if HOOK_FILE not in files:
            raise broken(f"it has no {HOOK_FILE}")
        return replace(addon, hook=load_model(files[HOOK_FILE].data, HookSpec, HOOK_FILE))
    if (name := skill_file(addon.content)) is None:
        raise broken(f"its {SKILL_FILE} is not a file")
    skill = read_skill(files[name].data, addon.name)
    return replace(addon, name=skill.name, skill=skill)


def skill_file(content: Content) -> str | None:
    return min((name for name in content.files if name.lower() == SKILL_FILE.lower()), default=None)
