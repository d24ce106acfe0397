"""The commands for skills, hooks, plugins and trust."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, Typer

from verilane.cli import options as flag
from verilane.cli.screen import Screen

plugin = Typer(help="Install packages of skills and hooks.", rich_markup_mode=None, add_completion=False)
trust = Typer(
    help="Read a repository's or a plugin's skills and hooks, and let them run.",
    rich_markup_mode=None,
    add_completion=False,
)


def skills(directory: flag.Directory = Path(), as_json: flag.Json = False) -> None:
    """List the skills that agents get here, and those that they do not."""
    from verilane.cli import addons, engine
    from verilane.contracts.addons import SkillList
    from verilane.runs.addons import survey

    found = [each.info() for each in survey(directory) if each.kind == "skill"]
    if as_json:
        engine.print_json(SkillList(skills=found))
    else:
        addons.print_list(found, "skills", "SKILL.md")


def hooks(directory: flag.Directory = Path(), as_json: flag.Json = False) -> None:
    """List the hooks that can deny an agent's calls here."""
    from verilane.cli import addons, engine
    from verilane.contracts.addons import HookList
    from verilane.runs.addons import survey

    found = [each.info() for each in survey(directory) if each.kind == "hook"]
    if as_json:
        engine.print_json(HookList(hooks=found))
    else:
        addons.print_list(found, "hooks", "hook.yaml")


@trust.callback(invoke_without_command=True)
def show(context: Context, directory: flag.Directory = Path(), as_json: flag.Json = False) -> None:
    from verilane.cli import addons, engine
    from verilane.contracts.errors import UsageError
    from verilane.runs.addons import review

    if context.invoked_subcommand:
        if as_json or directory != Path():
            raise UsageError("bad_usage", f"Put the flags after `{context.invoked_subcommand}`.")
    elif as_json:
        engine.print_json(review(directory))
    else:
        addons.print_review(review(directory), directory)


@trust.command()
def grant(
    digest: Annotated[str, Argument(metavar="DIGEST", help="As `verilane trust` shows it.")],
    directory: flag.Directory = Path(),
    as_json: flag.Json = False,
) -> None:
    """Trust the content that has this digest."""
    from verilane.cli import addons
    from verilane.runs.addons import grant_trust

    addons.print_change(grant_trust(directory, digest), "Trusted", as_json)


@trust.command()
def revoke(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="A skill or hook. Default: all of this repository's.")
    ] = None,
    directory: flag.Directory = Path(),
    as_json: flag.Json = False,
) -> None:
    """Take trust back."""
    from verilane.cli import addons
    from verilane.runs.addons import revoke_trust

    addons.print_change(revoke_trust(directory, name), "Revoked", as_json)


@plugin.command()
def install(
    source: Annotated[str, Argument(metavar="FOLDER|URL")],
    name: Annotated[str | None, Option("--name", help="Default: the last part of the source.")] = None,
    ref: Annotated[str | None, Option("--ref", help="A branch or tag of a git URL.")] = None,
    replace: Annotated[bool, Option("--replace", help="Take the place of one with this name.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what it holds and would run.")] = False,
    as_json: flag.Json = False,
) -> None:
    """Install a plugin. Nothing of it runs, and its hooks wait for your trust."""
    from verilane.cli import addons, engine
    from verilane.policy.addons.installing import install_plugin

    done = install_plugin(source, name=name, ref=ref, replace=replace, dry_run=dry_run)
    if as_json:
        engine.print_json(done)
    else:
        addons.print_plugins([done], "Would install " if dry_run else "Installed ")


@plugin.command("list")
def list_(as_json: flag.Json = False) -> None:
    """List the installed plugins, and what they hold."""
    from verilane.cli import addons, engine
    from verilane.contracts.addons import PluginList
    from verilane.policy.addons.plugins import list_plugins

    found = list_plugins()
    if as_json:
        engine.print_json(PluginList(plugins=found))
    elif found:
        addons.print_plugins(found)
    else:
        Screen(sys.stderr).line("No plugins. Add one with `verilane plugin install FOLDER|URL`.")


@plugin.command()
def remove(name: Annotated[str, Argument(metavar="NAME")], as_json: flag.Json = False) -> None:
    """Remove a plugin, and the trust in its hooks."""
    from verilane.cli import engine
    from verilane.policy.addons.plugins import remove_plugin

    gone = remove_plugin(name)
    if as_json:
        engine.print_json(gone)
    else:
        Screen(sys.stdout).line(f"Removed {gone.name}.")
