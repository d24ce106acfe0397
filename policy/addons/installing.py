"""Install a plugin from a folder or a git URL. Its files are only read: nothing is checked out or run."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from verilane.contracts.addons import Plugin
from verilane.contracts.errors import UsageError
from verilane.host.claims import claimed_folder
from verilane.host.places import config_dir
from verilane.host.process import Completed
from verilane.host.variables import PROXIES
from verilane.policy.addons.content import Disk, GitTree, Place
from verilane.policy.addons.front_matter import SKILL_FILE
from verilane.policy.addons.plugins import addons_of, plugin_folder, store_plugin
from verilane.policy.addons.trust import with_trust
from verilane.workspace.git import Git, cause
from verilane.workspace.source import open_source
from verilane.workspace.store import Store

_URL = re.compile(r"[a-z][a-z0-9+.-]*://|[\w.-]+@[\w.-]+:")
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_TO_CONNECT = ("SSH_AUTH_SOCK", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO", "SSL_CERT_FILE", *PROXIES)
_WANTS_LOGIN = re.compile("could not read (Username|Password)|Authentication failed|Permission denied \\(")
_ON_THIS_MACHINE = re.compile(r"http://([^/?#\\@]*@)?(localhost|127\.0\.0\.1|\[::1\])(:\d+)?/")
QUIET_SECONDS, FETCH_SECONDS = 30, 120
_FOR_OTHER_TOOLS = ("agents", "commands", ".mcp.json")


def install_plugin(
    source: str,
    *,
    name: str | None = None,
    ref: str | None = None,
    replace: bool = False,
    dry_run: bool = False,
) -> Plugin:
    remote = bool(_URL.match(source))
    if not remote and not os.path.isdir(source):
        raise UsageError("bad_plugin", f"`{_LOGIN.sub('', source)}` is neither a folder nor a git URL.")
    if ref and not remote:
        raise UsageError("bad_plugin", "--ref goes with a git URL. For a repository here, use file://PATH.")
    shown = _LOGIN.sub("", source) if remote else os.path.abspath(source)
    last = re.split("[/:]", shown.removesuffix("/.git").rstrip("/"))[-1].removesuffix(".git")
    folder = plugin_folder(name or "-".join(last.lower().split()))
    with _fetched(source, ref) if remote else _local(shown) as (place, commit):
        found = addons_of(place, folder)
        if not found and place.node(SKILL_FILE):
            message = f"{shown} is one skill, and not a plugin. Put its folder in {config_dir() / 'skills'}."
            raise UsageError("bad_plugin", message)
        ignored = [each for each in _FOR_OTHER_TOOLS if place.node(each)]
    if faults := [f"{each.kind} {each.path}: {each.problem}." for each in found if each.state == "broken"]:
        raise UsageError("bad_plugin", "\n".join([f"The plugin `{folder.name}` was not installed.", *faults]))
    if not (addons := [each for each in found if each.content]):
        message = f"The plugin `{folder.name}` has no skills/NAME/SKILL.md and no hooks/NAME/hook.yaml."
        raise UsageError("bad_plugin", message)
    plugin = Plugin(
        name=folder.name,
        source=shown,
        commit=commit,
        items=[with_trust(each).info() for each in addons],
        ignored=[*ignored, *(each.path for each in found if not each.content)],
    )
    if not dry_run:
        store_plugin(plugin, addons, replace=replace)
    return plugin


@contextmanager
def _local(folder: str) -> Iterator[tuple[Place, str | None]]:
    yield Disk(Path(folder)), None


@contextmanager
def _fetched(url: str, ref: str | None) -> Iterator[tuple[Place, str | None]]:
    with claimed_folder() as work:
        variables = {name: os.environ[name] for name in _TO_CONNECT if name in os.environ}
        variables |= {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": str(QUIET_SECONDS)}
        git = Git.as_user(work).using(**variables, GIT_ALLOW_PROTOCOL=_protocols(url))
        options = ["-q", "--no-checkout", "--depth=1", "--template=", *([f"--branch={ref}"] if ref else [])]
        if (done := git.attempt("clone", *options, "--", url, "clone", timeout=FETCH_SECONDS)).exit_code != 0:
            raise UsageError("bad_plugin", _LOGIN.sub("", f"Cannot fetch the plugin {url}: {_why(done)}"))
        if git.attempt("-C", "clone", "rev-parse", "--verify", "-q", "HEAD").exit_code:
            message = f"The plugin {url} has no commit on its default branch. Name a branch with --ref."
            raise UsageError("bad_plugin", _LOGIN.sub("", message))
        with closing(Store(open_source(work / "clone"), work / "git")) as store:
            base = store.at("HEAD")
            yield GitTree(store, base.tree), base.commit


def _protocols(url: str) -> str:
    if _ON_THIS_MACHINE.match(url):
        return "http:https:ssh:file"
    if url.startswith(("http://", "git://")):
        why = "anyone on the way could change it. Use an https or ssh URL"
        raise UsageError("bad_plugin", _LOGIN.sub("", f"Cannot fetch the plugin {url}: {why}."))
    return "https:ssh:file"


def _why(done: Completed) -> str:
    said, by_hand = cause(done), "clone it yourself and install the folder"
    if done.timed_out:
        return f"it did not arrive within {FETCH_SECONDS} s. Try again, or {by_hand}."
    if "Operation too slow" in said:
        return f"the server sent nothing for {QUIET_SECONDS} s. Try again, or {by_hand}."
    if _WANTS_LOGIN.search(said):
        return (
            "the server wants a login, and git has none that it accepts. Some also ask when there is no such "
            f"repository. Check the URL, set up a credential helper or an ssh key, or {by_hand}. ({said})"
        )
    return said
