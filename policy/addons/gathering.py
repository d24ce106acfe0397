"""All skills and hooks that a run could use, and which of them it does."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from verilane.host.places import config_dir
from verilane.policy.addons.addon import Addon, find_addons
from verilane.policy.addons.content import GitTree, OwnDisk
from verilane.policy.addons.plugins import installed_addons
from verilane.policy.addons.trust import missing_hooks, with_trust
from verilane.workspace.store import Base, Store

MAX_SKILLS = 64
SHARED_FOLDERS = (".agents/skills", ".claude/skills", ".github/skills")
"""Coding CLIs look in these by themselves."""


def gather(repository: tuple[Store, Base] | None) -> list[Addon]:
    """A repository's come from the base. Of skills with one name the first is used, and every hook is."""
    own, found = OwnDisk(config_dir()), _of_repository(*repository) if repository else []
    found += find_addons(own, "skills", "skill", "user", str(config_dir()))
    found += find_addons(own, "hooks", "hook", "user", str(config_dir()))
    return list(_offered([*map(with_trust, found), *installed_addons()]))


def _of_repository(store: Store, base: Base) -> list[Addon]:
    tree, root = GitTree(store, base.tree), str(store.source.root)
    found = find_addons(tree, ".verilane/hooks", "hook", "repository", root)
    for folder in (".verilane/skills", *SHARED_FOLDERS):
        found += find_addons(tree, folder, "skill", "repository", root)
    found += missing_hooks(found, "repository", root)
    # One of these folders is often a link to another.
    return list({(each.kind, each.path): each for each in found}.values())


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
