"""All skills and hooks that a run could use, and which of them it does."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from verilane.contracts.errors import VerilaneError
from verilane.host.places import config_dir
from verilane.policy.addons.addon import Addon, find_addons
from verilane.policy.addons.content import Disk, GitTree, OwnDisk
from verilane.policy.addons.front_matter import SKILL_FILE
from verilane.policy.addons.plugins import installed_addons
from verilane.policy.addons.trust import missing_hooks, with_trust
from verilane.workspace.store import Base, Store

MAX_SKILLS = 64
SHARED_FOLDERS = (".agents/skills", ".claude/skills", ".github/skills")
"""Coding CLIs look in these by themselves."""
CLI_FOLDERS = (*SHARED_FOLDERS, ".agent/skills", ".cursor/skills")
"""With those that only some CLIs read, and that cannot be trusted."""
_SKILL_FOLDERS = (".verilane/skills", *SHARED_FOLDERS)
_BESIDE_SKILLS = {"readme.md", "license", ".gitkeep", ".gitignore", ".ds_store"}
_MAX_ENTRIES = 1000


def gather(repository: tuple[Store, Base] | None) -> list[Addon]:
    """A repository's come from the base. Of skills with one name the first is used, and every hook is."""
    own, found = OwnDisk(config_dir()), _of_repository(*repository) if repository else []
    found += find_addons(own, "skills", "skill", "user", str(config_dir()))
    found += find_addons(own, "hooks", "hook", "user", str(config_dir()))
    return list(_offered([*map(with_trust, found), *installed_addons()]))


def trusted_folders(tree: Path, addons: Sequence[Addon]) -> list[str]:
    """The shared folders that hold only active skills, in the copy as earlier turns left it."""
    active = [each for each in addons if each.in_repository and each.skill and each.state == "active"]
    digests = {each.path: each.content.digest for each in active if each.content}
    return [folder for folder in SHARED_FOLDERS if _holds_only(Disk(tree), folder, digests)]


def _holds_only(place: Disk, folder: str, digests: Mapping[str, str]) -> bool:
    """A CLI may look deeper than `find_addons` does, and under names that it passes over."""
    pending = [folder]
    with suppress(VerilaneError, OSError, ValueError):
        for _ in range(_MAX_ENTRIES):
            if not pending:
                return True
            node = place.node(real := place.resolve(path := pending.pop()))
            if node and real in digests:
                if place.read(real).digest != digests[real]:
                    break
            elif node and node.kind == "folder":
                pending += [f"{real}/{name}" for name in place.names(real)]
            elif node and path.rpartition("/")[2].lower() not in _BESIDE_SKILLS:
                break
    return False


def _of_repository(store: Store, base: Base) -> list[Addon]:
    tree, root = GitTree(store, base.tree), str(store.source.root)
    found = find_addons(tree, ".verilane/hooks", "hook", "repository", root)
    for folder in _SKILL_FOLDERS:
        found += find_addons(tree, folder, "skill", "repository", root)
    found += missing_hooks(found, "repository", root)
    found += islice(_in_subfolders(store.files(base.tree), {each.path for each in found}, root), MAX_SKILLS)
    # One of these folders is often a link to another.
    return list({(each.kind, each.path): each for each in found}.values())


def _in_subfolders(files: Iterable[str], known: Collection[str], root: str) -> Iterator[Addon]:
    """Listed, so that the user learns why they are not used."""
    problem = "it is in a subfolder. To use it, link to it from .verilane/skills"
    for folder in (path.rpartition("/")[0] for path in files if path.endswith(f"/{SKILL_FILE}")):
        if folder not in known and any(f"/{each}/" in folder for each in _SKILL_FOLDERS):
            yield Addon("skill", folder.rpartition("/")[2], "repository", root, folder, "unused", problem)


def _offered(addons: Sequence[Addon]) -> Iterator[Addon]:
    taken: dict[str, Addon] = {}
    for addon in addons:
        problem = None
        if addon.skill and addon.state == "active":
            if not addon.skill.for_models:
                problem = "it sets `disable-model-invocation`"
            elif addon.name in taken:
                problem = f"{taken[addon.name].place} has the same name"
            elif len(taken) == MAX_SKILLS:
                problem = f"only {MAX_SKILLS} skills are offered"
            else:
                taken[addon.name] = addon
        yield replace(addon, state="unused", problem=problem) if problem else addon
